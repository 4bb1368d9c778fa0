"""Metrics of multilabel scores: each class is judged on its own, and the mean is taken."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastcal._core import (
    LateProgress,
    Multilabel,
    Predictions,
    in_kind,
    warn_caller,
)
from fastcal.metrics._totals import sums_at

# A mean of p-values, of intervals' ends or of groups that differ by class would mean nothing.
AVERAGED = (
    "accuracy",
    "auc",
    "average_precision",
    "brier",
    "brier_decomposition",
    "classwise_ece",
    "ece",
    "ece_by_class",
    "ece_noise_floor",
    "evaluate",
    "kce",
    "nll",
    "skce",
    "smooth_ece",
    "squared_ece",
)
POOLED = ("accuracy_interval", "brier_interval", "nll_interval")
_RANKINGS = ("auc", "average_precision")
_ALLOW_FOR_NOISE = (*POOLED, "ece_noise_floor", "evaluate", "squared_ece")


def allows_for_noise(name: str, options: dict[str, Any]) -> bool:
    """Whether the metric depends on which rows are independent."""
    if name == "skce":
        return options.get("estimator") != "biased"
    return name in _ALLOW_FOR_NOISE or bool(options.get("debiased"))


def each_class(data: Multilabel) -> Iterator[Predictions]:
    """Yields the problem of every class, with a progress bar if that takes long."""
    with LateProgress("judging classes") as progress:
        for index, rows in enumerate(data.columns()):
            yield rows
            progress((index + 1) / data.rows.classes)


def has_both_outcomes(rows: Predictions) -> bool:
    return 0 < int(rows.labels.sum()) < len(rows)


def _mean(values: list[Any]) -> Any:
    """The mean of numbers, or of each field of dicts or named tuples, leaving out NaN."""
    if isinstance(values[0], dict):
        return {key: _mean([found[key] for found in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return type(values[0])(*(_mean(list(field)) for field in zip(*values, strict=True)))
    known = [value for value in values if not math.isnan(value)]
    return float(np.mean(known)) if known else math.nan


def pooled_evenly(data: Multilabel) -> Predictions:
    """Returns all the entries, weighted such that their mean is the mean over classes."""
    data.refuse_counts()
    rows, classes = data.pooled()
    if len(rows) == len(data) * data.rows.classes or not len(rows):
        return rows
    totals = sums_at(classes, rows.row_weights, data.rows.classes)
    return rows.replace(weights=rows.row_weights * (totals.max() / totals)[classes])


def over_classes(function: Callable[..., Any], data: Multilabel, options: dict[str, Any]) -> Any:
    """Returns a metric of multilabel rows. ``options`` are the metric's own."""
    name = function.__name__
    for key in ("features", "groups"):
        if options.get(key) is not None:
            raise ValueError(f"with multilabel=True, {name} takes no {key}")
    if name == "ece" and options.get("level") == "marginal":  # Each class is already on its own.
        options = options | {"level": None}
    if name == "ece_by_class":
        errors = [function(x, x.labels, **options)[1] if x else math.nan for x in each_class(data)]
        return in_kind(np.array([*map(float, errors)]), data.rows.device)
    problems: Iterable[Predictions] = [pooled_evenly(data)] if name in POOLED else each_class(data)
    is_usable = has_both_outcomes if name in _RANKINGS else len
    values = [function(rows, rows.labels, **options) for rows in problems if is_usable(rows)]
    if not values and name in _RANKINGS:
        warn_caller(f"{name} is NaN, since no class has both outcomes.", RuntimeWarning)
        return math.nan
    if not values:
        raise ValueError("all labels are ignored; expected at least one of 0 or 1")
    found = _mean(values)
    if name == "evaluate":
        del found["bandwidth"], found["block_size"]  # Each class has its own.
        found["classwise_ece"] = found["classwise_ece" if options.get("level") else "ece"]
    return found
