"""The fit of a temperature batch by batch, on one process or several."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch.distributed as dist
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor
from typing_extensions import Self

from fastcal._core import IGNORE_INDEX, Classes, Data, LastLayer, plain_torch
from fastcal.calibrators.base import Calibrator
from fastcal.calibrators.linear._ladder import (
    Ladder,
    best_temperature,
    joined,
    ladder_of,
    no_rows,
)
from fastcal.metrics import read_batch

LOG_ZERO = math.log(1e-12)  # A probability of 0 becomes this.


class StreamedTemperature(Calibrator):
    """The part of ``TemperatureScaling`` that fits from totals."""

    # The ladders are the totals of partial_fit, from this process and from the other ranks.
    _saved: ClassVar[tuple[str, ...]] = ("_ladder_", "_other_ladders_")
    __metadata_request__partial_fit: ClassVar = {"scores": UNUSED, "labels": UNUSED}

    def __getattr__(self, name: str) -> Any:
        if name == "temperature_" and "_ladder_" in vars(self):  # It says why there is none.
            return best_temperature(joined(self._ladder_, self._other_ladders_)["nll"])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def partial_fit(
        self,
        scores: Data,
        labels: Data,
        *,
        sample_weight: Data | None = None,
        classes: Classes | None = None,
        ignore_index: int = IGNORE_INDEX,
        layer: Callable[[Tensor], Tensor] | None = None,
    ) -> Self:
        """Adds a batch, and sets ``temperature_`` to the best for all the rows so far.

        It keeps the NLL at 28 temperatures from 1/90 to 128, so memory is constant and the order
        of the batches does not matter. The result is within 0.1% of that of :meth:`fit`. While the
        best temperature is outside that range, as when every row so far is right, reading
        ``temperature_`` or predicting raises ``ValueError``.

        Args:
            scores, labels, classes, ignore_index: As in :meth:`fit`. A batch may be empty.
            sample_weight: How much each row counts, on one scale for all batches.
            layer: A model's last layer, or any function from rows [N, D] to logits [N, C].
                ``scores`` then holds its input, and the logits are made a few rows at a time.

        Returns:
            The calibrator. A batch that is refused changes nothing.

        Example:
            >>> scaling = fastcal.calibrators.TemperatureScaling(from_logits=True)
            >>> for labels in ([1, 1], [1, 0]):
            ...     scaling = scaling.partial_fit([2.1972] * 2, labels)
            >>> round(scaling.temperature_, 3)
            2.0
        """
        last = None if layer is None else LastLayer(layer, self.from_logits)
        if self._has_totals() and classes is None and self._has_names():
            classes = self.classes_
        reading: dict[str, Any] = {"from_logits": self.from_logits, "class_dim": self.class_dim}
        reading |= {"classes": classes, "ignore_index": ignore_index, "layer": last}
        reading |= {"sample_weight": sample_weight, "soft": last is None}
        with plain_torch():
            rows = read_batch(scores, labels, name="scores", **reading)
            if not len(rows):
                return self
            batch = self._blank()
            batch._note_input(rows, self.class_dim)
            batch._masks_, batch._ladder_ = rows.from_logits, no_rows()
            if last is None:
                batch._note_form(scores, rows)
            self._check_alike(batch)
            name = "layer's output" if last else "scores"
            chunks = last.chunks(rows) if last else ((x, x.rows) for x in rows.chunks(1))
            for chunk, numbers in chunks:
                batch._ladder_ = joined(batch._ladder_, ladder_of(chunk, name, numbers))
        if not self._has_totals():
            self._start_like(batch)
        return self._settle(joined(self._ladder_, batch._ladder_), self._other_ladders_)

    def join_ranks(self, group: Any = None) -> Self:
        """Sets ``temperature_`` to the best for the rows that all ranks gave :meth:`partial_fit`.

        Every rank must call it, even one without rows, and all get the same bits. It may be called
        again after more batches. Without ``torch.distributed`` it changes nothing.

        Args:
            group: The process group, by default the whole world.

        Returns:
            This calibrator.
        """
        if not (dist.is_available() and dist.is_initialized()):
            return self
        ranks = [self] * dist.get_world_size(group)
        dist.all_gather_object(ranks, self, group)
        if not (fitted := [rank for rank in ranks if rank._has_totals()]):
            raise ValueError("no rank has any rows: call partial_fit first")
        for rank in fitted:
            fitted[0]._check_alike(rank)
        if not self._has_totals():
            self._start_like(fitted[0])
        others = [x._ladder_ for x in fitted if x is not ranks[dist.get_rank(group)]]
        # The totals are added in the order of the ranks, which is the same on each.
        whole = joined(*(rank._ladder_ for rank in fitted))
        return self._settle(self._ladder_, joined(no_rows(), *others), whole)

    def _has_totals(self) -> bool:
        if "classes_" in vars(self) and "_ladder_" not in vars(self):
            raise ValueError(
                "partial_fit cannot continue from fit, which keeps no totals: start with a new "
                "TemperatureScaling"
            )
        return "_ladder_" in vars(self)

    def _has_names(self) -> bool:
        return self.classes_.tolist() != list(range(len(self.classes_)))

    def _check_alike(self, other: Self) -> None:
        if not self._has_totals():
            return
        if len(other.classes_) != len(self.classes_):
            raise ValueError(
                f"scores must have {len(self.classes_)} classes as before, "
                f"got {len(other.classes_)}"
            )
        for what, name in (
            ("from_logits", "_from_logits_"),
            ("classes", "classes_"),
            ("the columns of scores", "feature_names_in_"),
        ):
            if not np.array_equal(getattr(self, name, ()), getattr(other, name, ())):
                raise ValueError(f"{what} must be the same for every batch of partial_fit")

    def _start_like(self, other: Self) -> None:
        self._adopt(other)
        self._ladder_, self._other_ladders_ = no_rows(), no_rows()

    def _settle(self, own: Ladder, others: Ladder, whole: Ladder | None = None) -> Self:
        self._ladder_, self._other_ladders_, whole = own, others, whole or joined(own, others)
        self.__dict__.pop("temperature_", None)
        with contextlib.suppress(ValueError):  # More rows may yet bring it into range.
            self.temperature_ = best_temperature(whole["nll"])
            self._floor_ = min(self.temperature_ * LOG_ZERO, math.log(whole["least"]) - math.log(2))
        return self
