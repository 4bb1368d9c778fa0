"""What every loss shares: checks, ignored rows and the reduction."""

import inspect
import math
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from fastcal._core import IGNORE_INDEX, check_choice, check_integer, class_axis
from fastcal.ops import class_indices, classes_last


@dataclass(kw_only=True, eq=False, repr=False)
class Loss(nn.Module):
    """The base of every loss on logits.

    A subclass declares its own options as fields, checks them in ``_configure`` and gives
    ``_per_row``. Its private methods always get the classes on the last axis.

    Args:
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
    """

    reduction: str = "mean"
    ignore_index: int = IGNORE_INDEX
    class_dim: int | None = None

    def __post_init__(self) -> None:
        super().__init__()
        check_choice("reduction", self.reduction, ("mean", "sum", "none"))
        self.ignore_index = check_integer("ignore_index", self.ignore_index)
        if self.class_dim is not None:
            self.class_dim = check_integer("class_dim", self.class_dim)
        self._configure()

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss.

        Args:
            logits: Of shape [..., C], or with the classes on ``class_dim``.
            labels: Class indices, in the shape of ``logits`` without its class axis.

        Returns:
            A scalar, or with ``reduction="none"`` a value for each label.
        """
        logits = classes_last("logits", logits, labels, self.class_dim)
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
        """Return the log-probabilities that a model trained with this loss predicts.

        Args:
            logits: The model's outputs, [..., C] or with the classes on ``class_dim``.

        Returns:
            A tensor of the same shape, with the classes on the same axis.
        """
        return self._moved_back(self._log_probs(self._moved("logits", logits)))

    def extra_repr(self) -> str:
        usual = {field.name: field.default for field in fields(Loss)}
        own_first = sorted(self._settings().items(), key=lambda item: item[0] in usual)
        return ", ".join(f"{k}={v!r}" for k, v in own_first if (k, v) not in usual.items())

    def _configure(self) -> None:
        """Check a subclass's options, and register its buffers."""

    def _moved(self, name: str, scores: Tensor) -> Tensor:
        return classes_last(name, scores, None, self.class_dim)

    def _moved_back(self, scores: Tensor) -> Tensor:
        return scores.movedim(-1, class_axis("scores", scores.shape, None, self.class_dim))

    def _log_probs(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """Every label is a class here. Rows that are not ``counted`` are dropped afterwards."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The arguments that build this loss again."""
        names = inspect.signature(type(self)).parameters
        return {name: getattr(self, name) for name in names if hasattr(self, name)}
