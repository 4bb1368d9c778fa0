"""The one place where users' scores and labels are parsed and checked."""

import dataclasses
from typing import Any, TypedDict

import numpy as np
from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Data,
    as_floats,
    as_numbers,
    check_devices,
    check_flag,
    check_integer,
    distinct,
    one_per_row,
    read_names,
    read_weights,
    scaled_to_one,
)
from fastcal.metrics._predictions import Predictions, row_slices
from fastcal.ops import row_peaks

_RANGE_SLACK = 1e-4
_SUM_SLACK = 0.01  # enough for bfloat16
_ADVICE = "If these are logits or log-probabilities, pass from_logits=True."


class LabelOptions(TypedDict, total=False):
    from_logits: bool
    classes: Data | None
    ignore_index: int


class Options(LabelOptions, total=False):
    """What every metric takes: see :mod:`fastcal.metrics`."""

    sample_weight: Data | None


def _is_rounding(rows: Array, misses: Array) -> Array:
    """Printed decimals can lose half a digit in every class."""
    explained = np.zeros(len(rows), dtype=bool)
    for unit in (1e-2, 1e-3, 1e-4, 1e-5):
        units = rows.astype(np.float64) / unit
        is_printed = (np.abs(units - units.round()) <= 1e-6 * units).all(1)
        explained |= is_printed & (misses <= min(0.501 * unit * rows.shape[1], 0.5))
    return explained


def bad_rows(scores: Array, from_logits: bool) -> Array:
    if scores.ndim == 1:
        inside = (scores >= -_RANGE_SLACK) & (scores <= 1 + _RANGE_SLACK)
        return np.isnan(scores) if from_logits else ~inside
    if from_logits:
        return ~np.isfinite(row_peaks(scores).values)
    with np.errstate(invalid="ignore", over="ignore"):
        misses = np.abs(np.einsum("ij->i", scores) - 1)
        bad = ~(misses <= _SUM_SLACK)
        if bad.any():
            bad[bad] = ~_is_rounding(scores[bad], misses[bad])
    if not scores.min() >= -_RANGE_SLACK:
        bad |= (scores < -_RANGE_SLACK).any(1)
    return bad


def _complaint(name: str, row: Array, index: int, from_logits: bool) -> str:
    if np.isnan(row).any():
        return f"{name} has NaN in row {index}"
    if from_logits:
        return (
            f"{name} must have a finite largest logit in each row, got {row.max()} in row {index}"
        )
    if row.ndim == 0:
        found = f"is {row:.6g}"
    elif row.min() < 0:
        found = f"holds {row.min():.6g}"
    else:
        found = f"adds up to {row.sum():.6g}. If they are shares, divide each row by its sum"
    return f"{name} must be probabilities, but row {index} {found}. {_ADVICE}"


def check_scores(
    scores: Array, from_logits: bool, kept: Array | None = None, name: str = "probs"
) -> None:
    # The check of logits makes nothing as wide as a row.
    for rows in row_slices(len(scores), 1 if from_logits else scores[:1].size):
        bad = bad_rows(scores[rows], from_logits)
        bad = bad if kept is None else bad & kept[rows]
        if bad.any():
            index = rows.start + int(bad.argmax())
            raise ValueError(_complaint(name, scores[index], index, from_logits))


def read_scores(name: str, probs: object) -> tuple[Array, tuple[int, ...]]:
    """As [N, C] or [N], and the shape that the rows came in. Values are not checked."""
    scores = as_floats(name, probs)
    if scores.ndim == 1:
        return scores, scores.shape
    if scores.ndim == 0 or scores.shape[-1] == 0:
        raise ValueError(f"{name} must have shape [N, C] or [N], got {scores.shape}")
    row = () if scores.shape[-1] == 1 else scores.shape[-1:]
    return scores.reshape(-1, *row), scores.shape[:-1]


def _read_classes(classes: object, count: int, probs: object) -> list[Any]:
    names = read_names("classes", classes)
    if names.shape != (count,) or len(set(names.tolist())) != count:
        raise ValueError(
            f"classes must be {count} different names, one for each class, "
            f"got {np.array2string(names, threshold=10)}"
        )
    columns = list(getattr(probs, "columns", ()))
    if columns not in (names.tolist(), list(range(count))) and set(columns) == set(names.tolist()):
        raise ValueError(f"classes must be in the order of the columns, {columns}")
    return names.tolist()


def _named_indices(labels: Array, names: list[Any], ignore_index: int) -> Array:
    places = {ignore_index: -1} | {name: index for index, name in enumerate(names)}
    found, codes = distinct("labels", labels)
    indices = np.array([places.get(label, -2) for label in found], dtype=np.int64)[codes]
    if (indices == -2).any():
        row = (indices == -2).argmax()
        raise ValueError(f"labels must be among classes, got {found[codes[row]]!r} in row {row}")
    return indices


def _numbered_indices(labels: Array, count: int, ignore_index: int) -> Array:
    with np.errstate(invalid="ignore"):
        indices = labels.astype(np.int64, copy=False)
    is_whole = labels.dtype.kind != "f" or (indices == labels).all()
    is_plain = is_whole and indices.min(initial=0) >= 0 and indices.max(initial=0) < count
    if is_plain and not 0 <= ignore_index < count:
        return indices
    ignored = indices == ignore_index
    bad = (indices != labels) | ~(ignored | ((indices >= 0) & (indices < count)))
    if bad.any():
        row = bad.argmax()
        raise ValueError(
            f"labels must be whole numbers from 0 to {count - 1}, or ignore_index "
            f"({ignore_index}), got {labels[row]} in row {row}. For other labels, pass classes."
        )
    return np.where(ignored, -1, indices)


def read_labels(
    labels: Data,
    shape: tuple[int, ...],
    count: int,
    classes: Data | None,
    ignore_index: int,
    probs: object = None,
) -> tuple[Array, list[Any] | None]:
    """Indices among ``count`` classes, -1 where ignored, and the classes' names."""
    ignore_index = check_integer("ignore_index", ignore_index)
    names = None if classes is None else _read_classes(classes, count, probs)
    if names is None:
        given = as_numbers("labels", labels, ". Pass classes to say which name is which column")
    else:
        given = read_names("labels", labels)
    advice = ". For one-hot labels, pass their argmax" if given.shape == (*shape, count) else ""
    given = one_per_row("labels", given, shape, advice)
    if names is None:
        return _numbered_indices(given, count, ignore_index), None
    return _named_indices(given, names, ignore_index), names


def read_batch(
    probs: Data,
    labels: Data,
    *,
    from_logits: bool = False,
    sample_weight: Data | None = None,
    classes: Data | None = None,
    ignore_index: int = IGNORE_INDEX,
    name: str = "probs",
) -> Predictions:
    """Leaves out the rows that are ignored or weigh nothing, which may be all of them."""
    check_flag("from_logits", from_logits)
    check_devices(**{name: probs}, labels=labels, sample_weight=sample_weight)
    scores, shape = read_scores(name, probs)
    count = 2 if scores.ndim == 1 else scores.shape[1]
    indices, names = read_labels(labels, shape, count, classes, ignore_index, probs)
    weights = read_weights(sample_weight, shape)

    counted = indices >= 0
    check_scores(scores, from_logits, counted, name)
    if weights is not None:
        counted &= weights > 0
    if from_logits and scores.ndim == 1:  # as (0, z), but infinities are welcome
        scores = np.minimum(np.stack([-scores, scores], 1), 0)
    device = probs.device if isinstance(probs, Tensor) else None
    kept = None if counted.all() else counted
    batch = Predictions(scores, indices, weights, bool(from_logits), device, shape, kept, names)
    return batch if kept is None else batch.take(kept)


def check_has_rows(name: str, rows: int, some_left_out: bool) -> None:
    if rows == 0:
        cause = " but those that are ignored or weigh 0" if some_left_out else ""
        raise ValueError(f"{name} and labels have no rows{cause}; expected at least one")


def read(probs: Data, labels: Data, options: LabelOptions, weighted: bool = True) -> Predictions:
    given: dict[str, Any] = dict(options)
    if not weighted and given.get("sample_weight") is not None:
        raise TypeError("this takes no sample_weight: its guarantee is for unweighted rows")
    for name in given.keys() - Options.__optional_keys__:
        shared = ", ".join(sorted(Options.__optional_keys__))
        raise TypeError(f"unknown option {name!r}. Besides their own, metrics take {shared}.")
    predictions = read_batch(probs, labels, **given)
    check_has_rows("probs", len(predictions), predictions.kept is not None)
    if predictions.weights is None:
        return predictions
    return dataclasses.replace(predictions, weights=scaled_to_one(predictions.weights))


def class_names(predictions: Predictions, probs: object) -> list[object]:
    """Those given as ``classes``, or else a frame's column names, or else the indices."""
    if predictions.names is not None:
        return predictions.names
    columns = list(getattr(probs, "columns", ()))
    if len(set(columns)) == predictions.classes and all(isinstance(x, str) for x in columns):
        return columns
    return list(range(predictions.classes))
