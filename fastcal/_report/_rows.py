"""Passes rows that are already checked to the public metrics."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from fastcal._core import Predictions
from fastcal.metrics import ZERO_PROBABILITY

Result = TypeVar("Result")


def measure(metric: Callable[..., Result], rows: Predictions, **options: Any) -> Result:
    return metric(rows, rows.labels, **options)


def without_equal_weights(rows: Predictions) -> Predictions:
    if rows.weights is None or rows.weights.min() < rows.weights.max():
        return rows
    return rows.replace(weights=None, counts=None) if rows.observations == len(rows) else rows


def has_one_label(rows: Predictions) -> bool:
    return bool(rows.labels.min() == rows.labels.max())


def with_finite_nll(rows: Predictions) -> Predictions:
    """Score a label of probability 0 as the metrics do, but without their warning."""
    losses = rows.stats["nll"].nan_to_num(posinf=-math.log(ZERO_PROBABILITY))
    return rows.replace(stats=rows.stats | {"nll": losses})
