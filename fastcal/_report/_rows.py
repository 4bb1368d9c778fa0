"""Checked rows, as the arguments of the public metrics."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastcal.metrics import Predictions

Result = TypeVar("Result")


def measure(metric: Callable[..., Result], rows: Predictions, **options: Any) -> Result:
    if rows.weights is not None:
        options["sample_weight"] = rows.weights
    return metric(rows.scores, rows.labels, from_logits=rows.from_logits, **options)


def sample(rows: Predictions, most: int, seed: int) -> Predictions:
    """All of them, or a random choice."""
    if len(rows) <= most:
        return rows
    return rows.take(np.random.default_rng(seed).choice(len(rows), most, replace=False))


def without_equal_weights(rows: Predictions) -> Predictions:
    is_equal = rows.weights is not None and np.ptp(rows.weights) == 0
    return dataclasses.replace(rows, weights=None) if is_equal else rows


def effective_rows(rows: Predictions) -> float:
    weights = rows.weights
    return len(rows) if weights is None else float(weights.sum() ** 2 / np.square(weights).sum())
