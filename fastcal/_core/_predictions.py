"""Scores and labels where they lie: the one view that metrics, calibrators and reports share."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal._core._arrays import Array, to_host
from fastcal._core._checks import check_choice

BINNED_LEVELS = ("top_label", "positive", "marginal")
# Scores at a time. On a CPU their float64 temporaries stay in cache, and on a GPU they fill it.
_CPU_CHUNK, _DEVICE_CHUNK = 2**18, 2**24


class Pairs(NamedTuple):
    """Forecasts of an event in float64 and whether it happened. The rest is as in Predictions."""

    forecasts: Tensor
    outcomes: Tensor
    weights: Tensor | None = None
    counts: Tensor | None = None
    clusters: Tensor | None = None

    @property
    def is_plain(self) -> bool:
        return _is_plain(self.weights, self.counts, self.clusters)


def _is_plain(weights: Tensor | None, counts: Tensor | None, clusters: Tensor | None) -> bool:
    if clusters is not None or weights is None or not len(weights):
        return clusters is None
    least, most = (weights if counts is None else weights / counts).aminmax()
    return bool(most - least <= 1e-14 * most)


def row_slices(rows: int, width: float, on_cpu: bool = True) -> Iterator[slice]:
    """Cuts rows into chunks, such that arrays of ``width`` columns for a chunk are small."""
    step = max(int((_CPU_CHUNK if on_cpu else _DEVICE_CHUNK) / width), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def bounded(values: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    """Clamps, but keeps the gradient on a bound, which ``clamp`` drops from torch 2.14 on."""
    clamped = values.clamp(low, high)
    return values.where(clamped == values, clamped)


def two_columns(vector: Tensor, from_logits: bool) -> Tensor:
    """Turns a vector of P(class 1), or of its logit, into rows of two scores."""
    if from_logits:  # This equals (0, z) up to a shift, and also takes an infinite z.
        return torch.stack([-vector.relu(), bounded(vector, high=0)], -1)
    return torch.stack([1 - vector, vector], -1)


def wide_probs(scores: Tensor) -> Tensor:
    """Probabilities [N, C], or [N, 1] for class 1, as a new [N, C] in float64."""
    if scores.shape[1] > 2:
        return scores.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    probs = two_columns(scores[:, -1].double(), False)
    if scores.shape[1] == 2:
        # Where class 0 holds 1 - p rounded to float32, that rounding is undone, or the one-column
        # form of the same data could fall on the other side of a bin's edge.
        probs[:, 0] = probs[:, 0].where(probs[:, 0].float() == scores[:, 0], scores[:, 0])
    return probs


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Some rows of the caller's scores, which are never copied whole nor written to.

    All tensors are on the scores' device. None of the rows is ignored or weighs 0.
    """

    scores: Tensor  # [..., C] in any float type and layout; [..., 1] is P(class 1)
    rows: range | Tensor  # [N] row numbers in the scores, counted in row-major order
    labels: Tensor  # [N] class indices
    weights: Tensor | None  # [N] in float64, each of a whole row: its weight times its count
    from_logits: bool
    classes: int
    shape: tuple[int, ...] = ()  # This is the shape of the rows as they were given.
    names: list[Any] | None = None  # These are the labels of the classes.
    device: torch.device | None = None  # Answers go to this device, if the scores were a tensor.
    # What the row pass found, each [N] in float64. Rows that have any are known to be valid.
    stats: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    counts: Tensor | None = None  # [N] in float64: the observations that each row stands for
    clusters: Tensor | None = None  # [N] codes from 0, shared by rows that are not independent
    display_names: list[Any] | None = None  # These name classes whose labels are their indices.
    class_dim: int = -1  # The classes came on this axis.
    soft_rows: int = 0  # So many observations were given, if their soft labels have been spread.

    def __len__(self) -> int:
        return len(self.labels)

    def replace(self, **changes: Any) -> "Predictions":
        return dataclasses.replace(self, **changes)

    def with_scores(self, scores: Tensor, from_logits: bool) -> "Predictions":
        """The same labels and weights, with other scores [N, C]."""
        return self.replace(scores=scores, rows=range(len(self)), from_logits=from_logits, stats={})

    def take(self, rows: slice | Array | Tensor) -> "Predictions":
        """A slice of the rows, or those at some indices or under a mask. No score is copied."""
        if isinstance(rows, slice) and rows.step is None:
            if rows.indices(len(self)) == (0, len(self), 1):
                return self
            numbers = self.rows[rows]
        else:
            rows = torch.arange(len(self), device="cpu")[rows] if isinstance(rows, slice) else rows
            rows = torch.as_tensor(rows, device=self.labels.device)
            rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows.long()
            numbers = rows + self.rows.start if isinstance(self.rows, range) else self.rows[rows]
        return self.replace(rows=numbers, **self._changed(lambda values: values[rows]))

    def _changed(self, change: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        """The fields that hold a value for each row, after a change to each."""
        given = {name: getattr(self, name) for name in ("labels", "weights", "counts", "clusters")}
        fields = {name: change(values) for name, values in given.items() if values is not None}
        return {**fields, "stats": {name: change(values) for name, values in self.stats.items()}}

    def slices(self, width: float | None = None) -> Iterator[slice]:
        """Yields slices of rows small enough for arrays ``width`` wide, by default C."""
        width = width or max(self.classes, self.scores.shape[-1])
        return row_slices(len(self), width, self.scores.is_cpu)

    def chunks(self, width: float | None = None) -> Iterator["Predictions"]:
        return map(self.take, self.slices(width))

    def _indices(self) -> list[Tensor]:
        """These rows' indices along each axis of the scores but the last."""
        rows, indices = self.rows, []
        if isinstance(rows, range):
            rows = torch.arange(rows.start, rows.stop, device=self.scores.device)
        for size in self.scores.shape[-2:0:-1]:
            indices.append(rows % size)
            rows = rows // size
        return [rows, *reversed(indices)]

    def gather(self, columns: slice = slice(None)) -> Tensor:
        """These rows' scores [N, columns] in their own type: a view if they form one."""
        scores, rows = self.scores[..., columns], self.rows
        if scores.ndim > 2:
            return scores[(*self._indices(),)]
        if isinstance(rows, range):
            return scores[rows.start : rows.stop]
        return scores.index_select(0, rows)

    def label_scores(self) -> Tensor:
        """Each row's score for its label, of scores that have a column for each class."""
        return self.scores[(*self._indices(), self.labels)]

    def compact(self) -> "Predictions":
        """Copies these rows' scores together, for a sample that will be read many times."""
        return self.replace(scores=self.gather().contiguous(), rows=range(len(self)))

    def on_host(self) -> "Predictions":
        """Copies the rows to the CPU, in the one transfer of the methods that run only there."""
        rows = self.compact()
        return rows.replace(scores=rows.scores.cpu(), **self._changed(Tensor.cpu))

    @property
    def kept(self) -> Array | None:
        """The numbers of these rows among those given, or None if they are all of them in order."""
        if isinstance(self.rows, Tensor):
            return to_host(self.rows)
        return None if len(self) == math.prod(self.shape) else np.array(self.rows)

    @property
    def row_weights(self) -> Tensor:
        """The weights, which are 1 if none were given."""
        if self.weights is None:
            return torch.ones_like(self.labels, dtype=torch.float64)
        return self.weights

    @property
    def total(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    @property
    def observations(self) -> int:
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def units(self) -> int:
        """How many independent things the rows hold: clusters, or else observations."""
        if self.clusters is None:
            return self.observations
        return int(self.clusters.bincount().count_nonzero())

    @property
    def is_plain(self) -> bool:
        """Whether the observations are independent, and all weigh the same."""
        return _is_plain(self.weights, self.counts, self.clusters)

    @property
    def square_weights(self) -> Tensor:
        """For each row, the sum of the squared weights of the observations that it stands for."""
        squares = self.row_weights.square()
        return squares if self.counts is None else squares / self.counts

    @property
    def effective_rows(self) -> float:
        """How many independent rows of equal weight would give a mean that is as precise."""
        if self.weights is None:
            return len(self)
        return self.total**2 / float(self.square_weights.sum())

    @property
    def predicted(self) -> Tensor:
        """The first class with the largest score."""
        return self.stats["predicted"].long()

    def weighted_sum(self, values: Tensor) -> Tensor:
        """Adds up values [..., N] over the rows, with their weights, in float64."""
        return values.double().sum(-1) if self.weights is None else values.double() @ self.weights

    def mean(self, values: Tensor) -> float:
        return float(self.weighted_sum(values)) / self.total

    def probs(self) -> Tensor:
        """A new [N, C] in float64. Probabilities are as given: they may miss 1 by rounding."""
        scores = self.gather()
        return scores.softmax(1, torch.float64) if self.from_logits else wide_probs(scores)

    def as_probs(self, scores: Tensor) -> Tensor:
        """The probabilities of scores [..., N], one from each row, in float64."""
        wide = scores.to(torch.float64, memory_format=torch.contiguous_format)
        if not self.from_logits:
            return wide
        return (wide - self.stats["maximum"]).exp_().mul_(self.stats["confidence"])

    def column(self, index: int) -> Tensor:
        if self.classes == 2 and not self.from_logits and index == 0:
            return self.probs()[:, 0]
        index = min(index, self.scores.shape[-1] - 1)
        return self.as_probs(self.gather(slice(index, index + 1))[:, 0])

    def columns(self, wanted: Sequence[int] | None = None) -> Iterator[Tensor]:
        """The probabilities of each class in turn, or of some classes in rising order."""
        wanted = range(self.classes) if wanted is None else wanted
        if self.classes == 2:
            yield from map(self.column, wanted)
            return
        # Neighbouring columns are read together, since they share cache lines.
        step, start, block = max(_CPU_CHUNK // len(self), 16), 0, self.labels[:0]
        for index in wanted:
            if index >= start + len(block):
                start, block = index, self.gather(slice(index, index + step)).T.contiguous()
            yield self.as_probs(block[index - start])

    def level(self, level: str | None) -> str:
        """Checks a level of the binned metrics, and fills in its default."""
        if level is None:
            return "positive" if self.classes == 2 else "top_label"
        check_choice("level", level, BINNED_LEVELS)
        if level == "positive" and self.classes != 2:
            raise ValueError(f"level 'positive' needs two classes, got {self.classes}")
        return level

    def paired(self, forecasts: Tensor, outcomes: Tensor) -> Pairs:
        return Pairs(forecasts, outcomes, self.weights, self.counts, self.clusters)

    def pairs(self, level: str) -> Iterator[Pairs]:
        """One set of pairs, or at the marginal level one for each class."""
        if level == "positive":
            yield self.paired(self.column(1), self.labels == 1)
        elif level == "top_label":
            yield self.paired(self.stats["confidence"], self.labels == self.predicted)
        else:
            for index, column in enumerate(self.columns()):
                yield self.paired(column, self.labels == index)
