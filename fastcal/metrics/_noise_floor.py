"""The ECE that noise alone would give."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from typing_extensions import Unpack

from fastcal._core import (
    Array,
    Data,
    LateProgress,
    Pairs,
    Seed,
    check_choice,
    check_integer,
    generator,
    row_slices,
    to_host,
)
from fastcal.metrics._bins import NORMS, bin_pairs, check_bins, over_sets, sums_by_bin
from fastcal.metrics._reading import Options, metric, read
from fastcal.metrics._totals import Totals

# A bin whose outcomes have this variance, in units of the largest squared weight, has a sum so near
# normal that the mean of its gap is off by under 1e-4 of itself.
_NORMAL_VARIANCE = 1000


def _drawn_errors(
    pairs: Pairs, bins: int, binning: str, norm: str, draws: int, random: np.random.Generator
) -> Iterator[Array]:
    """The errors of outcomes that are drawn from the forecasts, a few draws at a time."""
    forecasts, indices = pairs.forecasts, bin_pairs(pairs, bins, binning)[0]
    totals = Totals.of(sums_by_bin(pairs, indices, bins))
    weights = torch.ones_like(forecasts) if pairs.weights is None else pairs.weights
    spreads = (forecasts * (1 - forecasts)).clamp_(min=0).mul_(weights.square())
    variances = Totals.of(sums_by_bin(pairs._replace(weights=spreads), indices, bins)).weight[0]
    is_normal = variances >= _NORMAL_VARIANCE * float(weights.max()) ** 2
    # The other bins' rows are drawn one by one, in the order of their bins.
    others = torch.from_numpy(~is_normal).to(indices.device)[indices].nonzero()[:, 0]
    others = others[indices[others].argsort(stable=True)]
    forecasts, weights = forecasts[others], weights[others]
    ends = torch.from_numpy(np.append(0, (totals.rows[0] * ~is_normal).cumsum())).long()
    for part in row_slices(draws, max(len(others), bins)):
        count = len(range(draws)[part])
        uniform = torch.from_numpy(random.random((count, len(others)))).to(forecasts.device)
        running = F.pad(uniform.lt_(forecasts).mul_(weights).cumsum_(1), (1, 0))
        gaps = to_host(running[:, ends.to(running.device)].diff()) - totals.forecast
        gaps[:, is_normal] = random.normal(0, variances[is_normal] ** 0.5, (count, is_normal.sum()))
        yield dataclasses.replace(totals, gap=gaps).errors(norm)


@metric
def ece_noise_floor(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    binning: str = "width",
    norm: str = "l1",
    draws: int = 200,
    random_state: Seed = None,
    **options: Unpack[Options],
) -> float:
    """The mean :func:`ece` that these predictions would show if they were perfectly calibrated.

    Outcomes are drawn from the forecasts ``draws`` times. The labels only say which rows to ignore.
    Weights must not depend on the labels, as those that undo a resampling of classes do.

    Args:
        bins, level, binning, norm: As in :func:`ece`.
        draws: The number of sets of outcomes to average over.
        random_state: A seed or a generator for the draws.

    Returns:
        A number from 0 to 1, to compare with :func:`ece` under the same options.

    Example:
        >>> floor = fastcal.metrics.ece_noise_floor([0.5] * 100, [1] * 100, random_state=0)
        >>> round(floor, 2)
        0.04
    """
    check_bins(bins)
    check_choice("norm", norm, NORMS)
    draws, random = check_integer("draws", draws, 1), generator(random_state)
    predictions = read(probs, labels, options)
    level, errors = predictions.level(level), []
    total = draws * (predictions.classes if level == "marginal" else 1)
    with LateProgress("noise floor") as progress:
        for pairs in predictions.pairs(level):
            for part in _drawn_errors(pairs, bins, binning, norm, draws, random):
                errors += part.tolist()
                progress(len(errors) / total)
    return float(over_sets(np.reshape(errors, (-1, draws)), norm).mean())
