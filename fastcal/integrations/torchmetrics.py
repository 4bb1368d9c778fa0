"""fastcal's streaming metrics as a ``torchmetrics.Metric``. Needs the extra ``torchmetrics``."""

import copy
import hashlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    Classes,
    Data,
    check_choice,
    check_integer,
)
from fastcal.metrics import ZERO_PROBABILITY, TensorAccumulator

try:
    from torchmetrics import Metric
except ModuleNotFoundError as error:
    if error.name != "torchmetrics":
        raise
    raise ModuleNotFoundError(
        "fastcal.integrations.torchmetrics needs torchmetrics. Install fastcal with its extra "
        "'torchmetrics': pip install \".[torchmetrics]\" in its source folder",
        name="torchmetrics",
    ) from None

__all__ = ["Calibration"]

_METRICS = (
    "accuracy",
    "nll",
    "brier",
    "ece",
    "l2_ece",
    "max_ece",
    "debiased_ece",
    "classwise_ece",
    "group_y_ece",
)


def _first_refusal(refusals: Tensor) -> Tensor:
    return refusals.index_select(0, refusals[:, 0].sign().argmax(0, keepdim=True))[0]


class Calibration(Metric):
    """The metrics of :class:`fastcal.metrics.Accumulator`, for torchmetrics and Lightning.

    Its state is sums by bin, so memory does not grow with the rows, and the result is that of one
    call on the rows of all batches and ranks. ``update`` never waits for a GPU. Calling the metric
    also returns the batch's own result, and so does wait. Without rows, every value is NaN.

    Args:
        num_classes: How many classes there are. A vector of scores of class 1 has 2.
        metric: The one metric to return, such as ``"ece"``, as Lightning's ``self.log`` needs. By
            default ``compute`` returns a dict with the keys of ``Accumulator.compute``.
        bins: The number of equal-width bins.
        level: What is binned, as in :func:`fastcal.metrics.ece`.
        from_logits: Whether scores are logits rather than probabilities. It is never guessed.
        multilabel: Whether each class has a label of 0 or 1 of its own.
        class_dim: The axis of the classes; by default the last.
        classes: The name of each class, if labels are not class indices.
        ignore_index: Rows with this label are left out.
        zero_probability: What the NLL takes in place of a label's probability of 0.
        process_group: The ranks that ``compute`` joins, by default all of them.
        sync_on_compute: Whether ``compute`` joins the ranks. Every rank must then call it.
        dist_sync_on_step: Whether the result of calling the metric also joins the ranks.

    Example:
        >>> from fastcal.integrations.torchmetrics import Calibration
        >>> ece = Calibration(2, metric="ece")
        >>> ece.update(torch.tensor([0.75, 0.75]), torch.tensor([1, 0]))
        >>> ece.compute()
        tensor(0.2500, dtype=torch.float64)
    """

    is_differentiable = False
    full_state_update = False

    def __init__(
        self,
        num_classes: int,
        *,
        metric: str | None = None,
        bins: int = 15,
        level: str | None = None,
        from_logits: bool = False,
        multilabel: bool = False,
        class_dim: int | None = None,
        classes: Classes | None = None,
        ignore_index: int = IGNORE_INDEX,
        zero_probability: float = ZERO_PROBABILITY,
        process_group: Any = None,
        sync_on_compute: bool = True,
        dist_sync_on_step: bool = False,
    ) -> None:
        super().__init__(
            process_group=process_group,
            sync_on_compute=sync_on_compute,
            dist_sync_on_step=dist_sync_on_step,
        )
        if metric is not None:
            check_choice("metric", metric, _METRICS)
        self.metric = metric
        self._accumulator = TensorAccumulator(
            bins=bins,
            level=level,
            from_logits=from_logits,
            multilabel=multilabel,
            class_dim=class_dim,
            classes=classes,
            ignore_index=ignore_index,
            zero_probability=zero_probability,
        )
        count = check_integer("num_classes", num_classes, 1 if multilabel else 2)
        # A MetricCollection updates only one of the metrics whose states match after the first
        # batch. With this in the state, they match only if they would after any batch. It
        # comes first, since torchmetrics 1.6 compares only the first state.
        digest = hashlib.sha256(self._accumulator.describe().encode()).digest()
        self.add_state("settings", torch.tensor([*digest[:8]]), "max")
        for name, empty in self._accumulator.empty_state(count).items():
            self.add_state(name, empty, _first_refusal if name == "refusal" else "sum")

    def _loaded(self) -> TensorAccumulator:
        accumulator = copy.copy(self._accumulator)
        state = {name: getattr(self, name) for name in self.metric_state if name != "settings"}
        accumulator.load(state, max(self.update_count - 1, 0))
        return accumulator

    def update(
        self,
        preds: Data,
        target: Data,
        *,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        layer: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Adds a batch. On a GPU, it is ``compute`` that refuses a bad row.

        Args:
            preds: Probabilities of shape [..., C], or logits with ``from_logits``; or [N] for
                class 1.
            target: The labels, in the shape of the rows.
            sample_weight: How much each row counts.
            counts: How many observations each row stands for.
            layer: A model's last layer. ``preds`` then holds its input, and the logits are made a
                few rows at a time.
        """
        accumulator = self._loaded()
        accumulator.update(preds, target, sample_weight=sample_weight, counts=counts, layer=layer)
        for name, value in accumulator.state().items():
            setattr(self, name, value)

    def compute(self) -> Tensor | dict[str, Tensor]:
        """Computes the metrics of the rows so far, on all ranks.

        Returns:
            The metric that was named, or else a dict of them all, as float64 scalars.
        """
        found = self._loaded().metrics() or dict.fromkeys(_METRICS, math.nan)
        values = torch.tensor([*found.values()], dtype=torch.float64, device=self.device)
        result = dict(zip(found, values, strict=True))
        return result if self.metric is None else result[self.metric]

    def forward(
        self,
        preds: Data,
        target: Data,
        *,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        layer: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor | dict[str, Tensor]:
        """Adds a batch, and also computes its own result.

        Args:
            preds, target, sample_weight, counts, layer: As in :meth:`update`.

        Returns:
            What :meth:`compute` would give for this batch alone.
        """
        before = vars(self).copy()
        try:
            return super().forward(
                preds, target, sample_weight=sample_weight, counts=counts, layer=layer
            )
        except BaseException:  # The base class would drop the earlier batches with a refused one.
            vars(self).update(before)
            raise

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        """Follows a model to its device but not to its dtype, in which long sums would stall."""
        device = fn(torch.empty(0, device=self.device)).device
        place = "cpu" if device.type == "mps" else device  # Apple GPUs have no float64
        return super()._apply(lambda tensor: tensor.to(place), *args, **kwargs)
