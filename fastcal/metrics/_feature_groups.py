"""GroupX_ECE: the worst ECE among the groups that pairs of features cut out."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from typing_extensions import Unpack

from fastcal._core import Array, Data, as_floats, check_devices, check_finite_rows
from fastcal.metrics._bins import check_bins, width_bins
from fastcal.metrics._predictions import Pairs, Predictions
from fastcal.metrics._reading import Options, read
from fastcal.ops import quadrant_sums

_MAX_FEATURES = 4096  # whose pairs take over 1 GB


class FeatureGroup(NamedTuple):
    """The rows where each of two features is above its median, or else at or below it."""

    ece: float
    features: tuple[Any, Any]  # a data frame's column names, or else column indices
    above: tuple[bool, bool]
    medians: tuple[float, float]
    share: float  # of the rows


def _read_features(features: Data, predictions: Predictions) -> Array:
    table = as_floats("features", features)
    if table.shape[:-1] != predictions.shape or table.shape[-1] < 2:
        raise ValueError(
            f"features must have shape {[*predictions.shape, 'D']} with D >= 2, got {table.shape}"
        )
    if table.shape[-1] > _MAX_FEATURES:
        raise ValueError(
            f"features has {table.shape[-1]} columns, past the limit of {_MAX_FEATURES}. "
            "Choose among them, or name the groups for ece_by_group."
        )
    table = table.reshape(-1, table.shape[-1])
    check_finite_rows("features", table, predictions.kept)
    return table if predictions.kept is None else table[predictions.kept]


def _weighted_median(column: Array, weights: Array) -> float:
    order = np.argsort(column)
    half = weights.sum() / 2 * (1 - 1e-12)  # equal weights must not miss it by rounding
    return column[order[np.cumsum(weights[order]).searchsorted(half)]]


def _lower_medians(table: Array, weights: Array | None) -> Array:
    if weights is not None:
        return np.array([_weighted_median(column, weights) for column in table.T])
    columns, middle = table.T.copy(), (len(table) - 1) // 2
    # NumPy selects faster than it sorts, except among a few distinct values.
    are_tied = (np.diff(np.sort(table[:8], 0), axis=0) == 0).sum(0) > 3
    for column, is_tied in zip(columns, are_tied.tolist(), strict=True):
        column.sort() if is_tied else column.partition(middle)
    return columns[:, middle]


def _gaps_and_sizes(above: Array, pairs: Pairs, weights: Array, bins: int) -> Array:
    indices = width_bins(pairs.forecasts, bins).astype(np.min_scalar_type(bins))
    order = np.argsort(indices, kind="stable")
    by_row = above, weights * (pairs.outcomes - pairs.forecasts), weights
    arrays = *(array.take(order, 0) for array in by_row), np.bincount(indices)
    return quadrant_sums(*map(torch.from_numpy, arrays)).numpy()


def worst_group(
    predictions: Predictions, features: Data, level: str | None, bins: int
) -> FeatureGroup | None:
    check_bins(bins)
    level = predictions.level(level)
    table = _read_features(features, predictions)
    medians = _lower_medians(table, predictions.weights)
    above = table > medians
    weights = np.ones(len(table)) if predictions.weights is None else predictions.weights
    parts = (_gaps_and_sizes(above, pairs, weights, bins) for pairs in predictions.pairs(level))
    gaps, sizes = sum(parts, next(parts))
    total = weights.sum() * (predictions.classes if level == "marginal" else 1)
    eligible = np.flatnonzero((sizes >= total * (0.25 - 1e-12)) & (sizes <= total * (0.75 + 1e-12)))
    if len(eligible) == 0:
        message = "No pair of features has a group with between 1/4 and 3/4 of the rows."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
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


def worst_feature_group(
    probs: Data,
    labels: Data,
    features: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> FeatureGroup | None:
    """The group behind :func:`group_x_ece`, or None with a warning if no group is of a fit size."""
    check_devices(probs=probs, features=features)
    return worst_group(read(probs, labels, options), features, level, bins)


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
    """
    check_devices(probs=probs, features=features)
    worst = worst_group(read(probs, labels, options), features, level, bins)
    return math.nan if worst is None else worst.ece
