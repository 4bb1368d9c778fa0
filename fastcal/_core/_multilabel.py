"""Scores in which each class is a binary problem of its own, and their labels of 0 and 1."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal._core._arrays import Classes, Data, as_float_tensor, as_number_tensor, check_devices
from fastcal._core._checks import IGNORE_INDEX, check_flag, check_integer, class_axis
from fastcal._core._predictions import Predictions, two_columns
from fastcal._core._reading import check_column_order, check_has_rows, with_names, with_weights

_RANGE_SLACK = 1e-4  # The row pass allows as much.
_BLOCK_SCORES, _LEAST_COLUMNS = 2**20, 16


class Entries(NamedTuple):
    """Scores and outcomes [rows, C]. An unknown entry has the score 0 and the outcome False."""

    scores: Tensor  # They are as given, in float64.
    outcomes: Tensor
    known: Tensor | None  # It is None if all are known.


def _is_neither(labels: Tensor) -> Tensor:
    """Which labels are neither 0 nor 1. Once they have been checked, those are the ignored ones."""
    return (labels != 0) & (labels != 1)


@dataclasses.dataclass(frozen=True)
class Multilabel:
    """Multilabel scores and labels, as views. An entry is one class of one row."""

    rows: Predictions  # These hold the scores, weights and clusters. Their own labels are all 0.
    labels: Tensor  # They have the shape of the rows' scores.
    ignore_index: int

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> "Multilabel":
        return dataclasses.replace(self, rows=self.rows.take(rows))

    def reweighted(self, change: Callable[[Tensor], Tensor]) -> "Multilabel":
        weights = None if self.rows.weights is None else change(self.rows.weights)
        return dataclasses.replace(self, rows=self.rows.replace(weights=weights))

    def refuse_counts(self) -> None:
        """Raises for counts, since a cluster of a row's entries would also hold all its repeats."""
        if self.rows.counts is not None and self.rows.classes > 1:
            raise ValueError("with multilabel=True this takes no counts: repeat the rows instead")

    def chunks(self) -> Iterator["Multilabel"]:
        return map(self.take, self.rows.slices())

    def _gather(self, columns: slice = slice(None)) -> tuple[Tensor, Tensor]:
        return self.rows.gather(columns), self.rows.replace(scores=self.labels).gather(columns)

    def entries(self) -> Entries:
        """Widens all the rows at once, so large inputs give it a chunk."""
        scores, labels = self._gather()
        is_ignored = _is_neither(labels)
        if not is_ignored.any():
            return Entries(scores.double(), labels == 1, None)
        return Entries(scores.double().masked_fill(is_ignored, 0), labels == 1, ~is_ignored)

    def check(self, name: str) -> None:
        """Refuses a label that is not 0, 1 or ignored, and a score that is not valid."""
        for chunk in self.chunks():
            scores, labels = chunk._gather()
            known = None
            if (is_other := _is_neither(labels)).any():
                # A narrow type could wrap ignore_index around.
                known = labels.double() != self.ignore_index
                expected = f"0 or 1, or ignore_index ({self.ignore_index})"
                _refuse(is_other & known, labels, chunk.rows, f"labels must be {expected}")
            check_entries(name, chunk.rows, scores if known is None else scores.where(known, 0))

    def _binary(self, scores: Tensor, labels: Tensor, rows: Predictions) -> Predictions:
        """Returns the two-class problem of some entries [N], each in one of ``rows`` [N]."""
        scores = two_columns(scores, True) if rows.from_logits else scores[:, None]
        found = rows.with_scores(scores, rows.from_logits).replace(
            labels=(labels == 1).long(), classes=2, names=None, display_names=None
        )
        found = found.replace(shape=(len(found),))
        is_ignored = _is_neither(labels)
        return found.take(~is_ignored) if is_ignored.any() else found

    def columns(self) -> Iterator[Predictions]:
        """Yields each class's own problem, which has no rows if all its labels are ignored."""
        # Neighbouring columns are read together, since they share cache lines.
        step = max(_BLOCK_SCORES // len(self), _LEAST_COLUMNS)
        for start in range(0, self.rows.classes, step):
            block = (x.T.contiguous() for x in self._gather(slice(start, start + step)))
            for scores, labels in zip(*block, strict=True):
                yield self._binary(scores, labels, self.rows)

    def likeliest(self) -> Predictions:
        """Returns the two-class problem of each row's highest known score."""
        parts = []
        for scores, outcomes, known in map(Multilabel.entries, self.chunks()):
            top = (scores if known is None else scores.where(known, -math.inf)).argmax(1, True)
            parts.append((scores.gather(1, top)[:, 0], outcomes.gather(1, top)[:, 0].long()))
        scores, labels = map(torch.cat, zip(*parts, strict=True))
        return self._binary(scores, labels, self.rows)

    def pooled(self) -> tuple[Predictions, Tensor]:
        """Returns all the entries as one problem, and the class of each.

        A row's entries form a cluster. Entry c of row i has the number C i + c.
        """
        rows, count = self.rows, self.rows.classes
        numbers = torch.arange(len(rows) * count, device=rows.labels.device)
        if rows.clusters is None and count > 1:
            rows = rows.replace(clusters=numbers[: len(rows)])
        scores, labels = (values.flatten() for values in self._gather())
        found = self._binary(scores, labels, rows.take(numbers // count))
        return found, (numbers if isinstance(found.rows, range) else found.rows) % count


def _refuse(is_bad: Tensor, values: Tensor, rows: Predictions, rule: str, advice: str = "") -> None:
    if is_bad.any():
        row, column = divmod(int(is_bad.flatten().byte().argmax()), is_bad.shape[1])
        place = f"row {int(rows.rows[row])}, class {column}"
        raise ValueError(f"{rule}, got {values[row, column].item():.6g} in {place}{advice}")


def check_entries(name: str, rows: Predictions, scores: Tensor) -> None:
    """Refuses any of the rows' scores [N, C] that is NaN, or that should be a probability."""
    low, high = (-math.inf, math.inf) if rows.from_logits else (-_RANGE_SLACK, 1 + _RANGE_SLACK)
    if not scores.numel() or all(low <= end <= high for end in map(float, scores.aminmax())):
        return
    _refuse(scores.isnan(), scores, rows, f"{name} must be numbers")
    is_outside, advice = (scores < low) | (scores > high), ". For logits, pass from_logits=True."
    _refuse(is_outside, scores, rows, f"{name} must be from 0 to 1", advice)


def read_class_scores(
    name: str, probs: object, from_logits: bool, class_dim: int | None
) -> Predictions:
    """All the rows, with a score for each class. A vector is one class."""
    check_flag("from_logits", from_logits)
    scores = as_float_tensor(name, probs)
    if scores.ndim > 2 and class_dim is None:  # The labels' shape is no help.
        raise ValueError(
            f"{name} of shape {tuple(scores.shape)} need class_dim with multilabel=True: 1 for "
            f"[B, C, H, W], or -1 for the last axis. A mask [B, H, W] is {name}[:, None]."
        )
    axis = class_axis(name, scores.shape, None, class_dim)
    scores = scores[:, None] if scores.ndim == 1 else scores.movedim(axis, -1)
    *shape, classes = scores.shape
    if not classes:
        raise ValueError(f"{name} must have at least one class, got none")
    count, device = math.prod(shape), probs.device if isinstance(probs, Tensor) else None
    zeros = scores.new_zeros((), dtype=torch.int64).expand(count)
    return Predictions(
        scores, range(count), zeros, None, bool(from_logits), classes, (*shape,), None, device
    )


def read_multilabel(
    probs: Data,
    labels: Data,
    *,
    name: str = "probs",
    from_logits: bool = False,
    class_dim: int | None = None,
    classes: Classes | None = None,
    ignore_index: int = IGNORE_INDEX,
    may_be_empty: bool = False,
    **by_row: Data | None,
) -> Multilabel:
    """Parses and checks a batch. ``by_row`` has its weights, counts and clusters."""
    check_devices(**{name: probs}, labels=labels, **by_row)
    if check_integer("ignore_index", ignore_index) in (0, 1):
        raise ValueError(f"ignore_index cannot be {ignore_index} with multilabel=True")
    rows = with_names(read_class_scores(name, probs, from_logits, class_dim), probs, classes)
    check_column_order(rows, probs, labels)
    # scikit-learn's MultiLabelBinarizer can give a sparse matrix.
    sparse = getattr(labels, "toarray", None)
    given = as_number_tensor("labels", labels if sparse is None else sparse())
    if rows.classes == 1 and given.shape in (rows.shape, (*rows.shape, 1)):
        given = given.reshape(rows.scores.shape)
    elif given.shape == (shape := tuple(np.shape(probs))):
        given = given.movedim(class_axis(name, shape, None, class_dim), -1)
    else:
        raise ValueError(
            f"with multilabel=True, labels must have the shape of {name}, {shape}, with 0 or 1 for "
            f"each class, got {tuple(given.shape)}"
        )
    rows = with_weights(rows, None, True, **by_row)
    if not may_be_empty:
        check_has_rows(name, rows)
    found = Multilabel(rows, given.to(rows.scores.device), ignore_index)
    found.check(name)
    return found
