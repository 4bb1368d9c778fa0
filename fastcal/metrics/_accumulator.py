"""Metrics over a stream of batches, on one process or several."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch.distributed as dist

from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Data,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    read_names,
)
from fastcal.metrics._bins import Totals, bin_totals, check_bins, group_totals, over_sets
from fastcal.metrics._predictions import LEVELS, Predictions
from fastcal.metrics._reading import read_batch
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, log_losses, squared_errors

_WEIGHT_RANGE = 1e100  # batches cannot each be rescaled, and weights get squared


@dataclasses.dataclass(frozen=True)
class Summary:
    """Sums over rows, of a size that depends on classes and bins alone."""

    scores: Array  # of the weights, and weighted, of hits, log losses and squared errors
    at_level: Totals
    marginal: Totals
    by_label: Totals

    def __add__(self, other: "Summary") -> "Summary":
        classes = len(self.marginal.rows), len(other.marginal.rows)
        if classes[0] != classes[1]:
            raise ValueError(f"probs must have {classes[0]} classes as before, got {classes[1]}")
        return Summary(
            self.scores + other.scores,
            self.at_level + other.at_level,
            self.marginal + other.marginal,
            self.by_label + other.by_label,
        )

    def metrics(self) -> dict[str, float]:
        accuracy, nll, brier = self.scores[1:] / self.scores[0]
        values = {
            "accuracy": accuracy,
            "nll": nll,
            "brier": brier,
            "ece": over_sets(self.at_level.errors("l1"), "l1"),
            "l2_ece": over_sets(self.at_level.errors("l2"), "l2"),
            "max_ece": over_sets(self.at_level.errors("max"), "max"),
            "debiased_ece": over_sets(self.at_level.debiased_squares(), "l2"),
            "classwise_ece": self.marginal.errors("l1").mean(),
            "group_y_ece": self.by_label.errors("l1").max(),
        }
        return {name: float(value) for name, value in values.items()}


def summarise(batch: Predictions, level: str | None, bins: int, zero_probability: float) -> Summary:
    level, weights = batch.level(level), batch.weights
    marginal = bin_totals(batch, "marginal", bins)
    (pairs,) = batch.pairs(batch.level(None) if level == "marginal" else level)
    by_label = group_totals(pairs, weights, batch.labels, batch.classes, bins)
    over_labels = Totals(*(field.sum(0, keepdims=True) for field in by_label.fields()))
    losses = hits(batch), log_losses(batch, zero_probability), squared_errors(batch)
    total = len(batch) if weights is None else weights.sum()
    scores = total * np.array([1, *map(batch.mean, losses)])
    return Summary(scores, marginal if level == "marginal" else over_labels, marginal, by_label)


class Accumulator:
    """Gathers the proper scores and the equal-width binned errors, batch by batch.

    Memory does not grow with the rows, and the result is that of one call on all of them. The
    arguments are those of :func:`ece` and :func:`nll`.

    Example:
        >>> accumulator = fastcal.metrics.Accumulator(from_logits=True)
        >>> for logit, label in [(-1.0, 1), (0.0, 0), (1.0, 1)]:
        ...     accumulator.update([logit], [label])
        >>> round(accumulator.compute()["ece"], 6)
        0.5
    """

    def __init__(
        self,
        *,
        bins: int = 15,
        level: str | None = None,
        from_logits: bool = False,
        classes: Data | None = None,
        ignore_index: int = IGNORE_INDEX,
        zero_probability: float = ZERO_PROBABILITY,
    ) -> None:
        check_bins(bins)
        check_flag("from_logits", from_logits)
        if level is not None:
            check_choice("level", level, LEVELS)
        self._from_logits = from_logits
        self._ignore_index = check_integer("ignore_index", ignore_index)
        # What two accumulators must share for their sums to add up.
        self._settings: dict[str, Any] = {
            "bins": bins,
            "level": level,
            "zero_probability": check_number("zero_probability", zero_probability, 0, 1),
            "classes": None if classes is None else read_names("classes", classes).tolist(),
        }
        self._summary: Summary | None = None

    def update(self, probs: Data, labels: Data, *, sample_weight: Data | None = None) -> None:
        """Adds a batch, which may be empty. One that is refused changes nothing."""
        settings = dict(self._settings)
        batch = read_batch(
            probs,
            labels,
            from_logits=self._from_logits,
            sample_weight=sample_weight,
            classes=settings.pop("classes"),
            ignore_index=self._ignore_index,
        )
        if len(batch) and batch.weights is not None and batch.weights.max() > _WEIGHT_RANGE:
            raise ValueError(f"sample_weight must be at most {_WEIGHT_RANGE:g} here: rescale it")
        if len(batch):
            self._summary = _joined([self._summary, summarise(batch, **settings)])

    def merge(self, *others: "Accumulator") -> "Accumulator":
        """Adds the rows of others with the same settings, and returns this accumulator."""
        self._summary = self._joined_with([self, *others])
        return self

    def reset(self) -> None:
        """Forgets all rows."""
        self._summary = None

    def compute(self, *, distributed: bool = True, group: Any = None) -> dict[str, float]:
        """The metrics so far. More batches may follow.

        Args:
            distributed: If ``torch.distributed`` is initialised, joins the rows of all ranks. Every
                rank must then make this call, and all get the same result. Pass False for this
                rank's rows alone.
            group: The process group, by default the whole world.

        Returns:
            ``accuracy``, ``nll``, ``brier``, ``ece``, ``l2_ece``, ``max_ece``, ``debiased_ece``,
            ``classwise_ece`` and ``group_y_ece``, which is not a calibration error and, if
            ``level`` is marginal, is at the default level.
        """
        check_flag("distributed", distributed)
        parts = [self]
        if distributed and dist.is_available() and dist.is_initialized():
            # Not a sum of tensors: a rank without rows does not know the number of classes.
            parts *= dist.get_world_size(group)
            dist.all_gather_object(parts, self, group)
        summary = self._joined_with(parts)
        if summary is None:
            raise ValueError("the accumulator has no rows: call update first")
        if summary.scores[0] < 1 / _WEIGHT_RANGE:
            raise ValueError(f"sample_weight must add up to at least {1 / _WEIGHT_RANGE:g} here")
        return summary.metrics()

    def _joined_with(self, parts: list["Accumulator"]) -> Summary | None:
        for part in parts:
            if not isinstance(part, Accumulator):
                raise TypeError(f"only an Accumulator can be merged, got {type(part).__name__}")
            if part._settings != self._settings:
                raise ValueError(
                    f"accumulators must have the same settings, got {self._settings} and "
                    f"{part._settings}"
                )
        return _joined([part._summary for part in parts])


def _joined(summaries: list[Summary | None]) -> Summary | None:
    present = [summary for summary in summaries if summary is not None]
    return functools.reduce(Summary.__add__, present) if present else None
