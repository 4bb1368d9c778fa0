"""Checked scores and labels, and the views of them that metrics need, all in float64."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from fastcal._core import Array, check_choice
from fastcal.ops import Peaks, row_peaks

LEVELS = ("top_label", "positive", "marginal")
_CHUNK = 2**18  # scores at a time: their float64 temporaries stay in cache


class Pairs(NamedTuple):
    """Forecasts of an event, and whether it happened."""

    forecasts: Array
    outcomes: Array


def row_slices(rows: int, width: int) -> Iterator[slice]:
    step = max(_CHUNK // max(width, 2), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


@dataclasses.dataclass(frozen=True)
class Predictions:
    scores: Array  # [N, C] with C >= 2, or P(class 1) [N]; float32 or float64
    labels: Array  # [N] class indices
    weights: Array | None  # [N], all above 0
    from_logits: bool
    device: torch.device | None = None  # where the scores were, if they were a tensor
    shape: tuple[int, ...] = ()  # of the rows as they were given
    kept: Array | None = None  # which of those are here, unless all are
    names: list[Any] | None = None  # of the classes

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return 2 if self.scores.ndim == 1 else self.scores.shape[1]

    def take(self, rows: slice | Array) -> "Predictions":
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(
            self, scores=self.scores[rows], labels=self.labels[rows], weights=weights
        )

    def chunks(self, width: int | None = None) -> Iterator["Predictions"]:
        """``width`` is that of the arrays that will be made of a chunk; by default, the rows'."""
        return map(self.take, row_slices(len(self), width or self.classes))

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))

    def probs(self) -> Array:
        """A new [N, C] array. Rows are as given: they may miss 1 by rounding."""
        if self.scores.ndim == 1:
            return np.stack([self.column(0), self.column(1)], 1)
        if self.from_logits:
            logits = torch.from_numpy(self.scores.astype(np.float64, order="C"))
            exponentials = logits.sub_(logits.amax(1, keepdim=True)).exp_()
            return exponentials.div_(exponentials.sum(1, keepdim=True)).numpy()
        probs = self.scores.astype(np.float64)
        if self.classes == 2:
            probs[:, 0] = self.column(0)
        return probs

    @cached_property
    def peaks(self) -> Peaks:
        """Of scores [N, C]. For logits, with the sums."""
        return row_peaks(self.scores, self.from_logits)

    def _as_probs(self, scores: Array) -> Array:
        """Takes scores [..., N], one from each row."""
        wide = scores.astype(np.float64, order="C")
        if self.from_logits:
            peaks, _, sums = self.peaks
            wide -= peaks
            torch.from_numpy(wide).exp_()
            wide /= sums
        return wide

    def column(self, index: int) -> Array:
        if self.scores.ndim == 1:
            return self._as_probs(self.scores) if index else 1 - self._as_probs(self.scores)
        column = self._as_probs(self.scores[:, index])
        if index == 0 and self.classes == 2 and not self.from_logits:
            # Where it is 1 - p1 rounded to float32, undo that, or the one-column form of the same
            # data could fall on the other side of a bin's edge.
            complement = 1 - self.column(1)
            return np.where(complement.astype(np.float32) == column, complement, column)
        return column

    def columns(self) -> Iterator[Array]:
        if self.classes == 2:
            yield from map(self.column, (0, 1))
            return
        step = max(_CHUNK // len(self), 16)  # whole cache lines
        for start in range(0, self.classes, step):
            yield from self._as_probs(np.ascontiguousarray(self.scores[:, start : start + step]).T)

    @cached_property
    def predicted(self) -> Array:
        """The first class with the largest score."""
        if self.scores.ndim == 1:
            return (self.scores > 0.5).astype(np.int64)
        return self.peaks.places if "peaks" in vars(self) else row_peaks(self.scores).places

    def chosen(self, indices: Array) -> Array:
        """Each row's probability of the class with its index."""
        if self.classes == 2:
            return np.where(indices, self.column(1), self.column(0))
        return self._as_probs(self.scores[np.arange(len(self)), indices])

    def confidence(self) -> Array:
        """Each row's largest probability."""
        if self.classes == 2:
            return self.chosen(self.predicted)
        return 1 / self.peaks.sums if self.from_logits else self.peaks.values

    def level(self, level: str | None) -> str:
        """Checks a level of the binned metrics, and fills in its default."""
        if level is None:
            return "positive" if self.classes == 2 else "top_label"
        check_choice("level", level, LEVELS)
        if level == "positive" and self.classes != 2:
            raise ValueError(f"level 'positive' needs two classes, got {self.classes}")
        return level

    def pairs(self, level: str) -> Iterator[Pairs]:
        """One set of pairs, or at the marginal level one for each class."""
        if level == "positive":
            yield Pairs(self.column(1), self.labels == 1)
        elif level == "top_label":
            confidence = self.confidence()  # first, so that `predicted` reuses its pass
            yield Pairs(confidence, self.labels == self.predicted)
        else:
            for index, column in enumerate(self.columns()):
                yield Pairs(column, self.labels == index)
