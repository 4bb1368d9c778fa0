"""Parses users' scores, labels and weights. The row pass then checks the scores' values."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal._core._arrays import (
    Array,
    Classes,
    Data,
    as_array,
    as_float_tensor,
    as_number_tensor,
    as_tensor,
    distinct,
    one_per_row,
    read_names,
)
from fastcal._core._checks import (
    IGNORE_INDEX,
    check_class_count,
    check_flag,
    check_integer,
    class_axis,
)
from fastcal._core._predictions import Predictions, two_columns
from fastcal._core._soft_labels import has_shares, read_shares, spread

_IGNORED, _NO_CLASS = -1, -2
MOST_COUNTED = 1e15  # Past it, float64 cannot count one row more.
_NO_SOFT_LABELS = (
    "this needs one class for each row, and the labels are soft. Soft labels go with the proper "
    "scores, the binned errors unless debiased, Accumulator, and calibrate with a scaling as its "
    "method, such as 'temperature'. Otherwise give each rater's label a row, with clusters."
)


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


def display_names(classes: Mapping[Any, Any], count: int) -> list[Any]:
    """Reads a model's ``id2label``, whose keys are text if it came from JSON."""
    names = {str(key): name for key, name in classes.items()}
    if len(classes) != count or names.keys() != set(map(str, range(count))):
        raise ValueError(
            f"classes, as a mapping, must have a name for each label from 0 to {count - 1}, got "
            f"the keys {np.array2string(np.array([*classes], object), threshold=10)}"
        )
    uses, ordered = Counter(names.values()), [names[str(index)] for index in range(count)]
    # ImageNet has two classes called "crane".
    return [f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(ordered)]


def with_names(rows: Predictions, probs: object, classes: object) -> Predictions:
    """Adds ``classes``, which lists the label of each class or maps each index to a name."""
    if isinstance(classes, Mapping):
        return rows.replace(display_names=display_names(classes, rows.classes))
    return (
        rows if classes is None else rows.replace(names=_read_classes(classes, rows.classes, probs))
    )


def check_column_order(rows: Predictions, probs: object, labels: object) -> None:
    """Refuses a frame of labels in which one of the scores' classes has another place."""
    given = list(getattr(labels, "columns", ()))
    for names in (list(getattr(probs, "columns", ())), rows.names or rows.display_names or []):
        # Numbers that only overlap, such as 1 to C beside 0 to C - 1, need not be the same classes.
        is_same_set = set(given) == set(names)
        shared = {name for name in set(given) & set(names) if is_same_set or isinstance(name, str)}
        if any(own != name and own in shared for own, name in zip(given, names, strict=False)):
            raise ValueError(f"labels must have their columns in the order of the scores', {names}")


def _named_indices(labels: Array, names: list[Any], ignore_index: int) -> Tensor:
    indices = {ignore_index: _IGNORED} | {name: index for index, name in enumerate(names)}
    found, codes = distinct("labels", labels)
    return as_tensor(np.array([indices.get(label, _NO_CLASS) for label in found], np.int64)[codes])


def _looked_up_indices(labels: Tensor, names: list[Any], ignore_index: int) -> Tensor:
    """Turns numeric labels into class indices on their device, without a copy to the host."""
    indices = {ignore_index: _IGNORED} | {name: index for index, name in enumerate(names)}
    known = sorted(name for name in indices if isinstance(name, (int, float)))
    table = torch.tensor([known, [indices[x] for x in known]], dtype=torch.float64, device="cpu")
    keys, values = table.to(labels.device, non_blocking=True)
    nearest = torch.searchsorted(keys, labels.double()).clamp(max=len(known) - 1)
    return values[nearest].long().where(keys[nearest] == labels.double(), _NO_CLASS)


def _numbered_indices(labels: Tensor, count: int, ignore_index: int) -> Tensor:
    indices = labels.long()
    is_class = (indices >= 0) & (indices < count)
    found = indices.where(is_class, _NO_CLASS).masked_fill_(indices == ignore_index, _IGNORED)
    return found.where(indices == labels, _NO_CLASS) if labels.is_floating_point() else found


def _are_all_classes(labels: Tensor, count: int, ignore_index: int) -> bool:
    """Whether every label is an integer class index. That is usual, and one read settles it."""
    if labels.is_floating_point() or 0 <= ignore_index < count or not len(labels):
        return False
    lowest, highest = labels.aminmax()
    return int(lowest) >= 0 and int(highest) < count


def _read_labels(
    labels: Data, rows: Predictions, ignore_index: int, wait: bool
) -> tuple[Tensor, Tensor | None]:
    """Class indices, and which rows are not ignored unless all are."""
    names, count, shape = rows.names, rows.classes, rows.shape
    given: Any
    if names is None or (isinstance(labels, Tensor) and not labels.is_cpu):
        advice = ". Pass classes to say which name is which column"
        if rows.display_names:
            advice += ", as a list: a mapping only names the labels 0 to C - 1"
        given = as_number_tensor("labels", labels, advice)
    else:
        given = read_names("labels", labels)
    given = one_per_row("labels", given, shape)
    if names is not None:
        lookup: Any = _looked_up_indices if isinstance(given, Tensor) else _named_indices
        indices = lookup(given, names, ignore_index)
    else:
        given = given if given.is_floating_point() else given.long()
        if wait and _are_all_classes(given, count, ignore_index):
            return given, None
        indices = _numbered_indices(given, count, ignore_index)
    if wait and len(indices) and int(indices.min()) == _NO_CLASS:
        row = int(indices.argmin())
        (label,) = given[row : row + 1].tolist()
        if names is not None:
            advice = ". To name labels 0 to C - 1, pass classes=dict(enumerate(names))"
            is_index = isinstance(label, int) and all(isinstance(name, str) for name in names)
            raise ValueError(
                f"labels must be among classes, got {label!r} in row {row}{advice * is_index}"
            )
        advice = (
            "Soft labels need a column for each class."
            if 0 < label < 1
            else "For other labels, pass classes."
        )
        raise ValueError(
            f"labels must be whole numbers from 0 to {count - 1}, or ignore_index "
            f"({ignore_index}), got {label} in row {row}. {advice}"
        )
    return indices, indices != _IGNORED


def read_weights(sample_weight: object, shape: tuple[int, ...], wait: bool = True) -> Tensor | None:
    """One float64 weight for each row, on the device that it came on."""
    if sample_weight is None:
        return None
    given = as_number_tensor("sample_weight", sample_weight)
    weights = one_per_row("sample_weight", given, shape).double()
    if wait and not (is_good := weights.isfinite() & (weights >= 0)).all():
        row = int(is_good.byte().argmin())
        raise ValueError(
            f"sample_weight must be finite and not negative, got {float(weights[row])} in row {row}"
        )
    return weights


def are_class_weights(weights: Array, labels: Array) -> bool:
    """Whether the weights differ between classes and never within one, as after resampling."""
    names, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    return bool(
        len(names) < len(labels) / 2
        and (weights == weights[first][codes]).all()
        and 0 < weights.min() < weights.max()
    )


def _read_counts(counts: object, shape: tuple[int, ...]) -> Tensor:
    given = one_per_row("counts", as_number_tensor("counts", counts), shape).double()
    if not (is_good := (given >= 0) & (given == given.round()) & given.isfinite()).all():
        row = int(is_good.byte().argmin())
        raise ValueError(
            f"counts must be whole numbers and not negative, got {float(given[row])} in row {row}. "
            "For other weights, use sample_weight."
        )
    if given.sum() > MOST_COUNTED:
        raise ValueError(f"counts must add up to at most {MOST_COUNTED:g}, got {given.sum():g}")
    return given


def _read_clusters(clusters: object, rows: Predictions) -> Tensor:
    """Reads a cluster's name for each row or, as for images, for each entry of the first axis."""
    given, kept = read_names("clusters", clusters), rows.kept
    if len(rows.shape) > 1 and given.shape == rows.shape[:1]:
        codes = distinct("clusters", given)[1].repeat(math.prod(rows.shape[1:]))
        codes = codes if kept is None else codes[kept]
    else:
        codes = distinct("clusters", one_per_row("clusters", given, rows.shape), kept)[1]
    return as_tensor(codes).to(rows.labels.device)


def read_scores(
    name: str,
    probs: object,
    from_logits: bool,
    class_dim: int | None = None,
    labels: object = None,
) -> Predictions:
    """Reads scores as rows that all have the label 0. ``labels`` serve only for their shape."""
    check_flag("from_logits", from_logits)
    scores = as_float_tensor(name, probs)
    labels_shape = None
    if scores.ndim > 2 and labels is not None:
        labels_shape = (labels if isinstance(labels, Tensor) else as_array("labels", labels)).shape
    axis = class_axis(name, scores.shape, labels_shape, class_dim)
    class_dim = axis if scores.ndim > 1 else -1
    scores = scores[:, None] if scores.ndim == 1 else scores.movedim(axis, -1)
    *shape, width = scores.shape
    check_class_count(name, width)
    if from_logits and width == 1:
        scores = two_columns(scores[..., 0], True)
    # One axis of rows is the quickest, if the strides allow it.
    with contextlib.suppress(RuntimeError):
        scores = scores.view(-1, scores.shape[-1]) if scores.ndim > 2 else scores
    count = math.prod(shape)
    zeros = scores.new_zeros((), dtype=torch.int64).expand(count)
    device = probs.device if isinstance(probs, Tensor) else None
    rows = Predictions(scores, range(count), zeros, None, bool(from_logits), max(width, 2))
    return rows.replace(shape=(*shape,), device=device, class_dim=class_dim)


def with_labels(
    rows: Predictions,
    probs: object,
    labels: Data,
    *,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
    classes: Classes | None = None,
    ignore_index: int = IGNORE_INDEX,
    wait: bool = True,
    soft: bool = False,
) -> Predictions:
    """Adds labels and weights to the rows of ``probs``, and drops those ignored or of weight 0.

    Without ``wait``, no value is brought to the host, so nothing is checked and no row is dropped.
    The label is then -1 in an ignored row, and -2 where it is no class. Labels with an axis of
    classes are always waited for. Unless they are one-hot, they need ``soft``, and are spread.
    """
    rows = with_names(rows, probs, classes)
    ignore_index, table = check_integer("ignore_index", ignore_index), None
    if has_shares(labels, rows):
        check_column_order(rows, probs, labels)
        indices, table = read_shares(labels, rows, ignore_index)
        if table is not None and not soft:
            raise ValueError(_NO_SOFT_LABELS)
        counted: Tensor | None = indices != _IGNORED
        wait = True
    else:
        indices, counted = _read_labels(labels, rows, ignore_index, wait)
    rows = rows.replace(labels=indices.to(rows.scores.device, non_blocking=not rows.scores.is_cpu))
    rows = with_weights(rows, counted, wait, sample_weight, counts, clusters)
    return rows if table is None or not len(rows) else spread(rows, table)


def with_weights(
    rows: Predictions,
    counted: Tensor | None,
    wait: bool,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
) -> Predictions:
    """Adds weights, counts and clusters. With ``wait``, it drops uncounted and weightless rows."""
    weights, device = read_weights(sample_weight, rows.shape, wait), rows.scores.device
    lazily = not rows.scores.is_cpu  # The host would read a copy from a GPU before it arrived.
    weights = None if weights is None else weights.to(device, non_blocking=lazily)
    if counts is not None:
        rows = rows.replace(counts=(copies := _read_counts(counts, rows.shape).to(device)))
        weights = copies if weights is None else weights * copies
    if weights is not None and wait:
        counted = weights > 0 if counted is None else (weights > 0) & counted.to(device)
    rows = rows.replace(weights=weights)
    rows = rows.take(counted) if wait and counted is not None and not counted.all() else rows
    return rows if clusters is None else rows.replace(clusters=_read_clusters(clusters, rows))


def check_has_rows(name: str, rows: Predictions) -> None:
    if len(rows) == 0:
        cause = " but those that are ignored or weigh 0" if math.prod(rows.shape) else ""
        raise ValueError(f"{name} and labels have no rows{cause}; expected at least one")


def class_names(predictions: Predictions, probs: object) -> list[object]:
    """Returns the names given as ``classes``, or else a frame's columns, or else the indices."""
    if names := predictions.names or predictions.display_names:
        return names
    columns = list(getattr(probs, "columns", ()))
    if len(set(columns)) == predictions.classes and all(isinstance(x, str) for x in columns):
        return columns
    return list(range(predictions.classes))
