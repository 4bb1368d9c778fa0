"""Metrics over a stream of batches, on one process or several."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastcal._core import (
    BINNED_LEVELS,
    IGNORE_INDEX,
    Array,
    Classes,
    Data,
    LastLayer,
    Predictions,
    accumulator_state,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    plain_torch,
    read_multilabel,
    read_names,
)
from fastcal.metrics._bins import check_bins
from fastcal.metrics._multilabel_summary import MultilabelSummary
from fastcal.metrics._reading import USUAL_STATS, read_batch, with_stats
from fastcal.metrics._scores import ZERO_PROBABILITY
from fastcal.metrics._summary import Summary
from fastcal.ops import row_pass

_WEIGHT_RANGE = 1e100  # Batches cannot each be rescaled, and weights get squared.
# These are the faults of a row, in the order that they are looked for.
_FAULTS = (
    "a label that is no class",
    f"a sample_weight that is not from 0 to {_WEIGHT_RANGE:g}",
    "scores that hold NaN or are not valid. If they are logits, pass from_logits=True",
)


class Accumulator:
    """Gathers the proper scores and the equal-width binned errors, batch by batch.

    Memory does not grow with the rows, and the result is that of one call on all of them. The
    totals stay on the batches' device, and ``update`` never waits for a GPU.

    Args:
        bins, level: As in :func:`ece`. At the marginal level, give weights to every batch or to
            none, or else ``debiased_ece`` takes the forecasts in a bin as equal.
        from_logits, multilabel, class_dim, classes, ignore_index: As in :func:`ece`.
        zero_probability: As in :func:`nll`.

    Example:
        >>> accumulator = fastcal.metrics.Accumulator(from_logits=True)
        >>> for logit, label in [(-1.0, 1), (0.0, 0), (1.0, 1)]:
        ...     accumulator.update([logit], [label])
        >>> round(accumulator.compute()["ece"], 6)
        0.5
    """

    # Accumulators that were pickled without this attribute get it from here.
    _has_soft_labels = False

    def __init__(
        self,
        *,
        bins: int = 15,
        level: str | None = None,
        from_logits: bool = False,
        multilabel: bool = False,
        class_dim: int | None = None,
        classes: Classes | None = None,
        ignore_index: int = IGNORE_INDEX,
        zero_probability: float = ZERO_PROBABILITY,
    ) -> None:
        check_bins(bins)
        check_flag("from_logits", from_logits)
        check_flag("multilabel", multilabel)
        if multilabel and level == "top_label":
            raise ValueError("with multilabel=True there is no top label: leave level out")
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
            "classes": classes,
        }
        if classes is not None and not isinstance(classes, Mapping):
            self._settings["classes"] = read_names("classes", classes).tolist()
        if multilabel:  # Without it, the settings are those of accumulators that were pickled.
            self._settings["multilabel"] = True
        self.reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(accumulator_state(state))

    def reset(self) -> None:
        """Forgets all rows."""
        # It becomes a Summary or a MultilabelSummary with the first rows.
        self._summary: Any = None
        self._batches, self._has_soft_labels = 0, False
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
        Multilabel, one-hot and soft labels are the exception, and wait for the device.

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
        options |= {"sample_weight": sample_weight, "counts": counts}
        with plain_torch():
            if "multilabel" in self._settings:
                self._add_multilabel(probs, labels, options)
            elif len(batch := read_batch(probs, labels, wait=wait, soft=not last, **options)):
                # Once rows were dropped or spread, the device has been waited for anyway.
                wait = wait or not isinstance(batch.rows, range)
                self._add(batch, last, wait, sample_weight is not None)
                self._has_soft_labels |= batch.soft_rows > 0
        self._batches += 1

    def _add(
        self, batch: Predictions, layer: LastLayer | None, wait: bool, is_weighted: bool
    ) -> None:
        level = self._settings["level"]
        summary = self._summary or Summary.empty(batch, level, self._settings["bins"])
        summary.check_classes(batch.classes)
        summary = summary.to(batch.labels.device)
        if wait:
            _check_weights(batch)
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

    def _add_multilabel(self, probs: Data, labels: Data, options: dict[str, Any]) -> None:
        if options.pop("layer"):
            raise ValueError("layer cannot go with multilabel=True: pass the layer's output")
        if len(batch := read_multilabel(probs, labels, may_be_empty=True, **options)):
            _check_weights(batch.rows)
            summary = self._summary or MultilabelSummary.empty(batch, self._settings["bins"])
            summary.check_classes(batch.rows.classes)
            self._summary = summary.to(batch.labels.device).add_rows(batch)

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
        """Adds the rows of other accumulators to this one.

        Args:
            *others: Accumulators with the same settings. They are not changed.

        Returns:
            This accumulator.
        """
        summary, refusal = self._summary, self._refusal
        for other in others:
            if not isinstance(other, Accumulator):
                raise TypeError(f"only an Accumulator can be merged, got {type(other).__name__}")
            if other._settings != self._settings:
                raise ValueError(
                    f"accumulators must have the same settings, got {self._settings} and "
                    f"{other._settings}"
                )
            if other._summary is not None:  # It is copied, since `update` adds in place.
                summary = summary + other._summary if summary else copy.deepcopy(other._summary)
            if other._refusal is not None:
                refusal = _first_refusal(refusal, other._refusal)
        self._summary, self._refusal = summary, refusal
        self._has_soft_labels |= any(other._has_soft_labels for other in others)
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
            ``level`` is marginal, is at the default level. Soft labels do not say how noisy they
            are, and so make ``debiased_ece`` NaN.

        Raises:
            ValueError: There are no rows, or a batch on a GPU had a bad one.
        """
        whole = self._joined(distributed, group)
        found = whole._summary.metrics(self._settings["level"], self._settings["zero_probability"])
        return found | {"debiased_ece": math.nan} if whole._has_soft_labels else found

    @plain_torch()
    def ece_by_class(self, *, distributed: bool = True, group: Any = None) -> Array:
        """Returns :func:`ece_by_class` of the rows so far. It raises where :meth:`compute` does.

        Args:
            distributed, group: As in :meth:`compute`.

        Returns:
            An array [C].
        """
        return self._joined(distributed, group)._summary.errors_by_class()

    def _joined(self, distributed: bool, group: Any) -> "Accumulator":
        """Returns a copy on the host with the rows of all ranks, unless any must be refused."""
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
        if whole._summary is None or whole._summary.total == 0:
            raise ValueError("the accumulator has no rows: call update first")
        if whole._summary.total < 1 / _WEIGHT_RANGE:
            raise ValueError(f"sample_weight must add up to at least {1 / _WEIGHT_RANGE:g} here")
        return whole


def _check_weights(batch: Predictions) -> None:
    if batch.weights is not None and batch.weights.max() > _WEIGHT_RANGE:
        raise ValueError(f"sample_weight must be at most {_WEIGHT_RANGE:g} here: rescale it")


def _first_refusal(earlier: Tensor | None, later: Tensor) -> Tensor:
    return later if earlier is None else earlier.to(later.device).where(earlier[0] > 0, later)
