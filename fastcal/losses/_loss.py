"""What every loss shares: checks, ignored rows and the reduction."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from fastcal._core import IGNORE_INDEX, check_choice, check_class_axis, check_integer, computable
from fastcal.ops import class_indices


def checked_logits(logits: Tensor) -> Tensor:
    check_class_axis("logits", logits)
    return computable(logits)[0]


class Loss(nn.Module):
    """A subclass gives ``_per_row``, and keeps each argument in an attribute of the same name."""

    def __init__(self, *, reduction: str = "mean", ignore_index: int = IGNORE_INDEX) -> None:
        super().__init__()
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.reduction = reduction
        self.ignore_index = check_integer("ignore_index", ignore_index)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of logits [..., C] on labels [...]."""
        logits = checked_logits(logits)
        classes = logits.shape[-1]
        labels = class_indices(labels, "logits", logits, classes, self.ignore_index)
        counted = labels != self.ignore_index
        usable = counted & (labels >= 0) & (labels < classes)
        logits = torch.where(usable.unsqueeze(-1), logits, 0)  # an ignored row may be NaN
        losses = self._per_row(logits, torch.where(usable, labels, 0), usable).to(logits.dtype)
        # Where labels could not be checked, one that is no class must not pass for a number.
        losses = torch.where(usable, losses, torch.where(counted, math.nan, 0).to(losses))
        if self.reduction == "none":
            return losses
        return losses.sum() / counted.sum() if self.reduction == "mean" else losses.sum()

    def log_probs(self, logits: Tensor) -> Tensor:
        """The log of the class probabilities that a model trained with this loss predicts."""
        return checked_logits(logits).log_softmax(-1)

    def extra_repr(self) -> str:
        usual = {"reduction": "mean", "ignore_index": IGNORE_INDEX}.items()
        return ", ".join(f"{k}={v!r}" for k, v in self._settings().items() if (k, v) not in usual)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """Every label is a class here. Rows that are not ``counted`` are dropped afterwards."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The arguments that build this loss again."""
        names = inspect.signature(type(self)).parameters
        return {name: getattr(self, name) for name in names if hasattr(self, name)}
