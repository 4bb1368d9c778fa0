"""Checked rows, as the arguments of the public metrics."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastcal._core import Predictions
from fastcal.metrics import ZERO_PROBABILITY

Result = TypeVar("Result")


def measure(metric: Callable[..., Result], rows: Predictions, **options: Any) -> Result:
    return metric(rows, rows.labels, **options)


def sample(rows: Predictions, most: int, seed: int) -> Predictions:
    """All of them, or a random choice."""
    if len(rows) <= most:
        return rows
    return rows.take(np.random.default_rng(seed).choice(len(rows), most, replace=False))


def without_equal_weights(rows: Predictions) -> Predictions:
    is_equal = rows.weights is not None and rows.weights.min() == rows.weights.max()
    return rows.replace(weights=None) if is_equal else rows


def has_one_label(rows: Predictions) -> bool:
    return bool(rows.labels.min() == rows.labels.max())


def with_finite_nll(rows: Predictions) -> Predictions:
    """Scores a label of probability 0 as the metrics do. A note takes their warning's place."""
    losses = rows.stats["nll"].nan_to_num(posinf=-math.log(ZERO_PROBABILITY))
    return rows.replace(stats=rows.stats | {"nll": losses})
