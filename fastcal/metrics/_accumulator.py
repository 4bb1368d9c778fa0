"""Metrics over a stream of batches, on one process or several."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastcal._core import (
    BINNED_LEVELS,
    IGNORE_INDEX,
    Data,
    LastLayer,
    Predictions,
    accumulator_state,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    plain_torch,
    read_names,
)
from fastcal.metrics._bins import check_bins, over_sets
from fastcal.metrics._reading import USUAL_STATS, read_batch, with_stats
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, impossible_loss
from fastcal.metrics._totals import Totals
from fastcal.ops import class_tally, new_sums, row_pass, tally

_WEIGHT_RANGE = 1e100  # batches cannot each be rescaled, and weights get squared
# What can be wrong with a row, in the order that it is looked for.
_FAULTS = (
    "a label that is no class",
    f"a sample_weight that is not from 0 to {_WEIGHT_RANGE:g}",
    "scores that hold NaN or are not valid. If they are logits, pass from_logits=True",
)


@dataclasses.dataclass
class Summary:
    """Sums over rows, on their device. Their size depends on classes and bins alone."""

    scores: Tensor  # the weights; then, weighted, hits, finite NLLs, infinite ones and Brier scores
    at_level: Tensor  # these three are sums by bin
    marginal: Tensor
    by_label: Tensor
    square_gaps: Tensor | None = None  # by bin as well; they debias under unequal weights

    @staticmethod
    def empty(batch: Predictions, level: str | None, bins: int) -> "Summary":
        check_bins(bins, batch.classes)
        like, is_brief = batch.labels, batch.level(level) != "marginal"
        return Summary(
            like.new_zeros(5, dtype=torch.float64),
            new_sums(like, 1, bins),
            new_sums(like, batch.classes, bins, is_brief),
            new_sums(like, batch.classes, bins, brief=True),
            new_sums(like, 1 if is_brief else batch.classes, bins, brief=True),
        )

    def check_classes(self, count: int) -> None:
        if count != len(self.marginal):
            raise ValueError(f"probs must have {len(self.marginal)} classes as before, got {count}")

    @staticmethod
    def _each(combine: Callable[..., Tensor], *parts: "Summary") -> "Summary":
        """Of the sums that all the parts have."""
        names = [x for x in vars(parts[0]) if all(getattr(part, x) is not None for part in parts)]
        return Summary(**{x: combine(*(getattr(part, x) for part in parts)) for x in names})

    def to(self, device: torch.device | str) -> "Summary":
        return self._each(lambda sums: sums.to(device), self)

    def add_rows(self, batch: Predictions, level: str | None, is_weighted: bool) -> "Summary":
        """Adds rows with the usual statistics, in place. Those of weight 0 may hold anything."""
        (pairs,) = batch.pairs(batch.level(None if level == "marginal" else level))
        tally(self.at_level, pairs)
        tally(self.by_label, pairs, batch.labels)
        class_tally(self.marginal, batch)
        if level == "marginal" and not is_weighted:  # where they would take a loop over classes
            self.square_gaps = None
        if self.square_gaps is not None:
            for index, each in enumerate(batch.pairs(level) if level == "marginal" else [pairs]):
                squares = each.outcomes.double().sub_(each.forecasts).square_()
                if batch.weights is not None:
                    squares.mul_(batch.square_weights).nan_to_num_(0)
                tally(self.square_gaps[index : index + 1], each._replace(weights=squares))
        nll, weights = batch.stats["nll"], batch.weights
        finite = torch.stack([nll, batch.stats["brier"]]).nan_to_num_(0, 0)
        terms = torch.ones_like(nll), hits(batch), finite[0], nll.isinf(), finite[1]
        table = torch.stack(terms)
        self.scores += (table if weights is None else table.mul_(weights)).sum(1)
        return self

    def __add__(self, other: "Summary") -> "Summary":
        self.check_classes(len(other.marginal))
        return self._each(torch.add, self, other.to(self.scores.device))

    def metrics(self, level: str | None, zero_probability: float) -> dict[str, float]:
        total, right, nll, impossible, brier = self.scores.tolist()
        if impossible:
            nll += impossible * impossible_loss(zero_probability)
        marginal = Totals.of(self.marginal)
        at_level = marginal if level == "marginal" else Totals.of(self.at_level)
        square_gaps, weight = None, at_level.weight.sum()
        is_unequal = at_level.square.sum() / weight * at_level.rows.sum() > weight * (1 + 1e-10)
        if self.square_gaps is not None and is_unequal:
            square_gaps = Totals.of(self.square_gaps).weight
        values = {
            "accuracy": right / total,
            "nll": nll / total,
            "brier": brier / total,
            "ece": over_sets(at_level.errors("l1"), "l1"),
            "l2_ece": over_sets(at_level.errors("l2"), "l2"),
            "max_ece": over_sets(at_level.errors("max"), "max"),
            "debiased_ece": over_sets(at_level.debiased_squares(square_gaps), "l2"),
            "classwise_ece": marginal.errors("l1").mean(),
            "group_y_ece": Totals.of(self.by_label).errors("l1").max(),
        }
        return {name: float(value) for name, value in values.items()}


class Accumulator:
    """Gathers the proper scores and the equal-width binned errors, batch by batch.

    Memory does not grow with the rows, and the result is that of one call on all of them. The
    totals stay on the batches' device, and ``update`` never waits for a GPU. The arguments are
    those of :func:`ece` and :func:`nll`. At the marginal level, give weights to every batch or to
    none, or else ``debiased_ece`` takes the forecasts in a bin as equal.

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
        class_dim: int | None = None,
        classes: Data | None = None,
        ignore_index: int = IGNORE_INDEX,
        zero_probability: float = ZERO_PROBABILITY,
    ) -> None:
        check_bins(bins)
        check_flag("from_logits", from_logits)
        if level is not None:
            check_choice("level", level, BINNED_LEVELS)
        self._reading: dict[str, Any] = {
            "from_logits": from_logits,
            "class_dim": None if class_dim is None else check_integer("class_dim", class_dim),
            "ignore_index": check_integer("ignore_index", ignore_index),
        }
        # Two accumulators must share these for their sums to add up.
        self._settings: dict[str, Any] = {
            "bins": bins,
            "level": level,
            "zero_probability": check_number("zero_probability", zero_probability, 0, 1),
            "classes": None if classes is None else read_names("classes", classes).tolist(),
        }
        self.reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(accumulator_state(state))

    def reset(self) -> None:
        """Forgets all rows."""
        self._summary: Summary | None = None
        self._batches = 0
        # The first bad row that a device met: its batch counted from 1, or 0; its row; its fault.
        self._refusal: Tensor | None = None

    def update(
        self,
        probs: Data,
        labels: Data,
        *,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        layer: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Adds a batch, which may be empty. One that is refused changes nothing.

        On a GPU there is no stopping to check values, so it is ``compute`` that refuses a bad row.

        Args:
            probs, labels, sample_weight: As in :func:`ece`. Every batch has the same classes.
            counts: As in :func:`ece`. These alone are checked at once, even on a GPU.
            layer: A model's last layer, or any function from rows [N, D] to logits [N, C].
                ``probs`` then holds its input, and the logits are made a few rows at a time.
        """
        last = None if layer is None else LastLayer(layer, self._reading["from_logits"])
        wait = not isinstance(probs, Tensor) or probs.is_cpu or probs.is_mps
        options: dict[str, Any] = {"classes": self._settings["classes"], "layer": last}
        options |= self._reading
        with plain_torch():
            batch = read_batch(
                probs, labels, wait=wait, sample_weight=sample_weight, counts=counts, **options
            )
            if len(batch):
                self._add(batch, last, wait, sample_weight is not None)
        self._batches += 1

    def _add(
        self, batch: Predictions, layer: LastLayer | None, wait: bool, is_weighted: bool
    ) -> None:
        level = self._settings["level"]
        summary = self._summary or Summary.empty(batch, level, self._settings["bins"])
        summary.check_classes(batch.classes)
        summary = summary.to(batch.labels.device)
        if wait and batch.weights is not None and batch.weights.max() > _WEIGHT_RANGE:
            raise ValueError(f"sample_weight must be at most {_WEIGHT_RANGE:g} here: rescale it")
        if layer and wait:  # A later chunk may be refused, after earlier ones were added in place.
            summary = copy.deepcopy(summary)
        for rows, numbers in layer.chunks(batch) if layer else [(batch, batch.rows)]:
            if wait:
                rows = with_stats(
                    rows, USUAL_STATS, "layer's output" if layer else "probs", numbers
                )
            else:
                rows = self._with_bad_rows_noted(rows, int(numbers[0]))
            summary.add_rows(rows, level, is_weighted)
        self._summary = summary

    def _with_bad_rows_noted(self, batch: Predictions, first_row: int) -> Predictions:
        """Gives bad and ignored rows the weight 0, and keeps the first refusal on the device."""
        stats = dict(zip(USUAL_STATS, row_pass(batch, USUAL_STATS), strict=True))
        weights = batch.row_weights
        is_weight = (weights >= 0) & (weights <= _WEIGHT_RANGE)
        faults = torch.stack([batch.labels < -1, ~is_weight, stats["nll"].isnan() & (weights > 0)])
        is_bad, fault = faults.byte().max(0)
        has_bad, row = is_bad.max(0, keepdim=True)
        refusal = [has_bad.long() * (self._batches + 1), row + first_row, fault.gather(0, row)]
        self._refusal = _first_refusal(self._refusal, torch.cat(refusal))
        weights = weights.where(is_weight & (stats["predicted"] >= 0), 0)
        return batch.replace(weights=weights, stats=stats)

    @plain_torch()
    def merge(self, *others: "Accumulator") -> "Accumulator":
        """Adds the rows of others with the same settings, and returns this accumulator."""
        summary, refusal = self._summary, self._refusal
        for other in others:
            if not isinstance(other, Accumulator):
                raise TypeError(f"only an Accumulator can be merged, got {type(other).__name__}")
            if other._settings != self._settings:
                raise ValueError(
                    f"accumulators must have the same settings, got {self._settings} and "
                    f"{other._settings}"
                )
            if other._summary is not None:  # a copy, since `update` adds in place
                summary = summary + other._summary if summary else copy.deepcopy(other._summary)
            if other._refusal is not None:
                refusal = _first_refusal(refusal, other._refusal)
        self._summary, self._refusal = summary, refusal
        return self

    @plain_torch()
    def compute(self, *, distributed: bool = True, group: Any = None) -> dict[str, float]:
        """Returns the metrics so far. More batches may follow.

        Args:
            distributed: If ``torch.distributed`` is initialised, joins the rows of all ranks. Every
                rank must then make this call, and all get the same result. Pass False for this
                rank's rows alone.
            group: The process group, by default the whole world.

        Returns:
            ``accuracy``, ``nll``, ``brier``, ``ece``, ``l2_ece``, ``max_ece``, ``debiased_ece``,
            ``classwise_ece`` and ``group_y_ece``, which is not a calibration error and, if
            ``level`` is marginal, is at the default level.

        Raises:
            ValueError: There are no rows, or a batch on a GPU had a bad one.
        """
        check_flag("distributed", distributed)
        whole = copy.copy(self)
        whole._summary = self._summary and self._summary.to("cpu")
        whole._refusal = None if self._refusal is None else self._refusal.cpu()
        if distributed and dist.is_available() and dist.is_initialized():
            # This is no sum of tensors, as a rank without rows does not know the number of classes.
            parts = [whole] * dist.get_world_size(group)
            dist.all_gather_object(parts, whole, group)
            whole = parts[0].merge(*parts[1:])
        batch, row, fault = (0, 0, 0) if whole._refusal is None else whole._refusal.tolist()
        if batch:
            raise ValueError(
                f"row {row} of batch {batch - 1}, counted from 0, has {_FAULTS[fault]}"
            )
        if whole._summary is None or whole._summary.scores[0] == 0:
            raise ValueError("the accumulator has no rows: call update first")
        if whole._summary.scores[0] < 1 / _WEIGHT_RANGE:
            raise ValueError(f"sample_weight must add up to at least {1 / _WEIGHT_RANGE:g} here")
        return whole._summary.metrics(self._settings["level"], self._settings["zero_probability"])


def _first_refusal(earlier: Tensor | None, later: Tensor) -> Tensor:
    return later if earlier is None else earlier.to(later.device).where(earlier[0] > 0, later)
