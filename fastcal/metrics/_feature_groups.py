"""GroupX_ECE: the worst ECE among the groups that pairs of features cut out."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from fastcal import reference
from fastcal._core import (
    Data,
    Pairs,
    Predictions,
    as_float_tensor,
    check_devices,
    check_finite_rows,
    computable,
    sorted_values,
    to_host,
    warn_caller,
)
from fastcal.metrics._bins import check_bins
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read
from fastcal.ops import quadrant_sums

_MAX_FEATURES = 4096  # The pairs of this many take over 1 GB.


class FeatureGroup(NamedTuple):
    """The result of :func:`worst_feature_group`: the rows on one side of two features' medians.

    Attributes:
        ece: The group's ECE.
        features: The two features, as a data frame's column names or else as column indices.
        above: For each, whether the group is above its median, or else at or below it.
        medians: The two medians.
        share: The group's share of the rows.
    """

    ece: float
    features: tuple[Any, Any]
    above: tuple[bool, bool]
    medians: tuple[float, float]
    share: float


def _read_features(features: Data, predictions: Predictions) -> Tensor:
    table = as_float_tensor("features", features)
    if table.shape[:-1] != predictions.shape or table.shape[-1] < 2:
        raise ValueError(
            f"features must have shape {[*predictions.shape, 'D']} with D >= 2, "
            f"got {tuple(table.shape)}"
        )
    if table.shape[-1] > _MAX_FEATURES:
        raise ValueError(
            f"features has {table.shape[-1]} columns, past the limit of {_MAX_FEATURES}. "
            "Choose among them, or name the groups for ece_by_group."
        )
    (table,) = computable(predictions.replace(scores=table.to(predictions.labels.device)).gather())
    check_finite_rows("features", table, predictions.rows)
    return table


def _weighted_median(column: Tensor, weights: Tensor) -> Tensor:
    ordered, order = column.sort()
    half = weights.sum() / 2 * (1 - 1e-12)  # Equal weights must not miss the half by rounding.
    return ordered[torch.searchsorted(weights[order].cumsum(0), half)]


def _lower_medians(table: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return sorted_values(table.T)[:, (len(table) - 1) // 2].contiguous()
    return torch.stack([_weighted_median(column, weights) for column in table.T])


def _gaps_and_sizes(above: Tensor, pairs: Pairs, weights: Tensor, bins: int) -> Tensor:
    indices = reference.bin_indices(pairs.forecasts, bins)
    order = indices.argsort(stable=True)
    by_row = above, weights * (pairs.outcomes.double() - pairs.forecasts), weights
    above, residuals, weights = (values.index_select(0, order) for values in by_row)
    return quadrant_sums(above, residuals, weights, indices.bincount())


def worst_group(
    predictions: Predictions, features: Data, level: str | None, bins: int
) -> FeatureGroup | None:
    check_bins(bins)
    level = predictions.level(level)
    table = _read_features(features, predictions)
    medians = _lower_medians(table, predictions.weights)
    above = table > medians
    weights = predictions.row_weights
    parts = (_gaps_and_sizes(above, pairs, weights, bins) for pairs in predictions.pairs(level))
    gaps, sizes = to_host(sum(parts, next(parts)))
    total = predictions.total * (predictions.classes if level == "marginal" else 1)
    eligible = np.flatnonzero((sizes >= total * (0.25 - 1e-12)) & (sizes <= total * (0.75 + 1e-12)))
    if len(eligible) == 0:
        message = "No pair of features has a group with between 1/4 and 3/4 of the rows."
        warn_caller(message, RuntimeWarning)
        return None
    worst = eligible[(gaps.take(eligible) / sizes.take(eligible)).argmax()]
    first, second, is_first_above, is_second_above = map(int, np.unravel_index(worst, gaps.shape))
    names = list(getattr(features, "columns", range(len(medians))))
    return FeatureGroup(
        float(gaps.take(worst) / sizes.take(worst)),
        (names[first], names[second]),
        (bool(is_first_above), bool(is_second_above)),
        (float(medians[first]), float(medians[second])),
        float(sizes.take(worst) / total),
    )


@metric
def worst_feature_group(
    probs: Data,
    labels: Data,
    features: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> FeatureGroup | None:
    """The group behind :func:`group_x_ece`, or None with a warning if no group is of a fit size.

    Args:
        features: [N, D], with D from 2 to 4096.
        bins, level: As in :func:`ece`.

    Returns:
        A :class:`FeatureGroup`, or None if no group has a quarter to three quarters of the rows.

    Example:
        >>> features = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> group = fastcal.metrics.worst_feature_group([0.75] * 4, [1, 1, 0, 1], features)
        >>> group.ece, group.above
        (0.75, (True, False))
    """
    check_devices(probs=probs, features=features)
    return worst_group(read(probs, labels, options), features, level, bins)


@metric
def group_x_ece(
    probs: Data,
    labels: Data,
    features: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> float:
    """GroupX_ECE, of Sheng and Henao: the largest :func:`ece` among groups cut out by features.

    Each pair of features, split at their lower medians, makes four groups. Those with between a
    quarter and three quarters of the rows count. If there is none, this is NaN with a warning.

    Args:
        features: [N, D], with D from 2 to 4096.
        bins, level: As in :func:`ece`.

    Returns:
        A number from 0 (perfect) to 1, or NaN.

    Example:
        >>> features = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> fastcal.metrics.group_x_ece([0.75] * 4, [1, 1, 0, 1], features)
        0.75
    """
    check_devices(probs=probs, features=features)
    worst = worst_group(read(probs, labels, options), features, level, bins)
    return math.nan if worst is None else worst.ece
