"""The ECE that noise alone would give."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import (
    MOST_COUNTED,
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
from fastcal.metrics._bins import NORMS, bin_pairs, check_bins, over_sets, pair_totals
from fastcal.metrics._copies import read_units
from fastcal.metrics._flips import flips
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options
from fastcal.metrics._totals import sums_at, tilted

# A bin whose outcomes have this variance, in units of the largest squared weight, has a sum so near
# normal that the mean of its gap is off by under 1e-4 of itself.
_NORMAL_VARIANCE = 1000


def _errors_of_clusters(
    pairs: Pairs, bins: int, binning: str, norm: str, draws: int, random: np.random.Generator
) -> Iterator[Array]:
    """Yields errors under calibration, drawing each bin from its equivalent binomial."""
    totals = pair_totals(pairs, bin_pairs(pairs, bins, binning)[0], bins)
    (trials, _, hit, miss), mean = totals.binomials("typical"), totals.forecasts.clip(0, 1)
    for part in row_slices(draws, bins):
        whole = (trials + random.random((len(range(draws)[part]), bins))).clip(0, MOST_COUNTED)
        found = random.binomial(whole.astype(np.int64), tilted(mean, miss / hit).clip(0, 1))
        weights = hit * found + miss * (np.floor(whole) - found)
        gaps = hit * found - mean * weights
        yield dataclasses.replace(totals, gap=gaps, weight=weights).errors(norm)


def _errors_of_rows(
    pairs: Pairs, bins: int, binning: str, norm: str, draws: int, random: np.random.Generator
) -> Iterator[Array]:
    """The errors of outcomes that are drawn from the forecasts, a few draws at a time."""
    if is_plain := pairs.is_plain:
        pairs = pairs._replace(weights=pairs.counts)
    chances, indices = pairs.forecasts, bin_pairs(pairs, bins, binning)[0]
    totals = pair_totals(pairs, indices, bins, brief=True)
    steps = counts = torch.ones_like(chances) if pairs.counts is None else pairs.counts
    if not is_plain:  # A hit then adds a step to the gap, and has another weight than a miss.
        assert pairs.weights is not None
        turns, other = flips(pairs)
        own = pairs.weights / counts
        hit, miss = own.where(pairs.outcomes, other), other.where(pairs.outcomes, own)
        steps, chances = torch.lerp(hit, miss, chances), (1 - turns).where(pairs.outcomes, turns)
    spreads = (chances * (1 - chances)).clamp_(min=0).mul_(counts)
    variances = to_host(sums_at(indices, spreads if is_plain else spreads * steps**2, bins))
    is_normal = variances >= _NORMAL_VARIANCE * (1 if is_plain else float(steps.max()) ** 2)
    # The other bins' rows are drawn one by one, in the order of their bins.
    others = torch.from_numpy(~is_normal).to(indices.device)[indices].nonzero()[:, 0]
    others = others[indices[others].argsort(stable=True)]
    ends = F.pad(indices[others].bincount(minlength=bins).cumsum(0), (1, 0))
    chances, counts = chances[others], counts[others]

    def by_bin(values: Tensor) -> Array:
        return to_host(F.pad(values.cumsum_(1), (1, 0))[:, ends].diff())

    for part in row_slices(draws, max(len(others), bins)):
        shape, weights = (len(range(draws)[part]), len(others)), totals.weight
        if pairs.counts is None:
            events = torch.from_numpy(random.random(shape)).to(chances.device).lt_(chances)
        else:
            found = random.binomial(to_host(counts.long()), to_host(chances).clip(0, 1), shape)
            events = torch.from_numpy(found).to(chances)
        if is_plain:
            gaps = by_bin(events) - totals.forecast
        else:
            gaps = by_bin((events - counts * chances) * steps[others])
            drawn = by_bin(events * hit[others] + (counts - events) * miss[others])
            weights = np.where(is_normal, weights, drawn)
        deviations = variances[is_normal] ** 0.5
        gaps[:, is_normal] = random.normal(0, deviations, (shape[0], len(deviations)))
        yield dataclasses.replace(totals, gap=gaps, weight=weights).errors(norm)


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

    Outcomes are drawn from the forecasts ``draws`` times. The labels only show how weights go with
    them, and how alike the rows of a cluster are.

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
    predictions = read_units(probs, labels, options)
    level, errors = predictions.level(level), []
    total = draws * (predictions.classes if level == "marginal" else 1)
    drawn = _errors_of_rows if predictions.clusters is None else _errors_of_clusters
    with LateProgress("noise floor") as progress:
        for pairs in predictions.pairs(level):
            for part in drawn(pairs, bins, binning, norm, draws, random):
                errors += part.tolist()
                progress(len(errors) / total)
    return float(over_sets(np.reshape(errors, (-1, draws)), norm).mean())
