"""The ECE within groups that are given: by the user, or by the true label."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import (
    Array,
    Data,
    Predictions,
    check_devices,
    distinct,
    one_per_row,
    read_names,
    to_host,
)
from fastcal.metrics._bins import check_bins
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read
from fastcal.ops import new_sums, tally

_MOST_GROUPS = 10_000


def read_grouping(
    argument: str, values: object, rows: Predictions, most: float = _MOST_GROUPS
) -> tuple[list[Any], Tensor]:
    """The names of the rows' groups, and each row's index among them, on the rows' device."""
    given = one_per_row(argument, read_names(argument, values), rows.shape)
    names, codes = distinct(argument, given, rows.kept)
    if len(names) > most:
        raise ValueError(
            f"{argument} must have at most {most:,} different values, got {len(names):,}. "
            "Cut a number into ranges first."
        )
    return names, torch.from_numpy(codes).to(rows.labels.device)


def _errors(predictions: Predictions, codes: Tensor, level: str | None, bins: int) -> Array:
    """Each group's ECE. At the marginal level that is the mean over the classes."""
    groups = int(codes.max()) + 1
    check_bins(bins, groups)
    total = codes.new_zeros(groups, 2, dtype=torch.float64)
    for pairs in predictions.pairs(predictions.level(level)):
        total += tally(new_sums(codes, groups, bins, brief=True), pairs, codes).abs_().sum(1)
    gaps, weights = to_host(total).T
    return gaps / np.where(weights > 0, weights, np.inf)


def errors_by_group(
    predictions: Predictions, groups: Data, level: str | None, bins: int
) -> dict[Any, float]:
    names, codes = read_grouping("groups", groups, predictions, math.inf)
    errors = zip(names, _errors(predictions, codes, level, bins).tolist(), strict=True)
    return dict(sorted(errors, key=lambda item: -item[1]))


@metric
def ece_by_group(
    probs: Data,
    labels: Data,
    groups: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> dict[Any, float]:
    """The :func:`ece` within each group, worst first. Small groups score high from noise alone.

    Args:
        groups: A name or number for each row.
        bins, level: As in :func:`ece`.

    Returns:
        A dict from each group to its ECE.

    Example:
        >>> fastcal.metrics.ece_by_group([0.5] * 4, [0, 1, 1, 1], ["a", "a", "b", "b"])
        {'b': 0.5, 'a': 0.0}
    """
    check_devices(probs=probs, groups=groups)
    return errors_by_group(read(probs, labels, options), groups, level, bins)


@metric
def group_ece(
    probs: Data,
    labels: Data,
    groups: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> float:
    """The largest of :func:`ece_by_group`.

    Args:
        groups: A name or number for each row.
        bins, level: As in :func:`ece`.

    Returns:
        A number from 0 (perfect) to 1.

    Example:
        >>> fastcal.metrics.group_ece([0.5] * 4, [1, 1, 0, 1], ["a", "a", "b", "b"])
        0.5
    """
    return max(ece_by_group(probs, labels, groups, bins=bins, level=level, **options).values())


@metric
def group_y_ece(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> float:
    """GroupY_ECE: the largest :func:`ece` among the rows of one true label.

    **This is not a calibration error.** Grouping by the outcome makes it large for a calibrated
    model too. It is here for comparison with the tables of Sheng and Henao; to find a bad class,
    use :func:`ece_by_class`.

    Args:
        bins, level: As in :func:`ece`.

    Returns:
        A number from 0 to 1.

    Example:
        >>> fastcal.metrics.group_y_ece([0.5, 0.5], [0, 1])  # These forecasts are calibrated.
        0.5
    """
    predictions = read(probs, labels, options)
    return float(_errors(predictions, predictions.labels, level, bins).max())
