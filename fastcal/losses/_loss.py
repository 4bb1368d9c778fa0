"""What every loss shares: checks, ignored rows and the reduction."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from fastcal._core import (
    IGNORE_INDEX,
    as_numbers,
    check_choice,
    check_integer,
    check_same_device,
    class_axis,
)
from fastcal.losses._probabilities import checked_probs
from fastcal.ops import class_indices, classes_last


def _read_weight(weight: object) -> tuple[float, ...]:
    """Returns plain numbers, which neither ``model.half()`` nor a checkpoint's loader can spoil."""
    values = as_numbers("weight", weight).astype(float)
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"weight must be a number of at least 0 for each class, got {values}")
    return tuple(values.tolist())


@dataclass(kw_only=True, eq=False, repr=False)
class Loss(nn.Module):
    """The base of every loss on logits.

    A subclass declares its own options as fields, checks them in ``_configure`` and gives
    ``_per_row``. Its private methods always get the classes on the last axis.

    Args:
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.
    """

    reduction: str = "mean"
    ignore_index: int = IGNORE_INDEX
    class_dim: int | None = None
    weight: Tensor | Sequence[float] | None = None
    # It caches ``weight`` in the type and on the device of the last logits.
    _weights = cast("Tensor | None", None)

    def __post_init__(self) -> None:
        super().__init__()
        check_choice("reduction", self.reduction, ("mean", "sum", "none"))
        self.ignore_index = check_integer("ignore_index", self.ignore_index)
        if self.class_dim is not None:
            self.class_dim = check_integer("class_dim", self.class_dim)
        self._configure()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            value, self._weights = None if value is None else _read_weight(value), None
        super().__setattr__(name, value)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss.

        Args:
            logits: Of shape [..., C], or with the classes on ``class_dim``.
            labels: Class indices, in the shape of ``logits`` without its class axis; or soft
                labels, which are probabilities in the shape of ``logits``.

        Returns:
            A scalar, or with ``reduction="none"`` a value for each row.
        """
        is_soft = isinstance(labels, Tensor) and labels.shape == getattr(logits, "shape", None)
        if is_soft and labels.ndim > 1:  # A vector is more likely a binary logit for each row.
            return self._expected(logits, labels)
        logits = classes_last("logits", logits, labels, self.class_dim)
        classes = logits.shape[-1]
        labels = class_indices(labels, "logits", logits, classes, self.ignore_index)
        counted = labels != self.ignore_index
        usable = counted & (labels >= 0) & (labels < classes)
        logits = torch.where(usable.unsqueeze(-1), logits, 0)  # An ignored row may be NaN.
        losses = self._per_row(logits, torch.where(usable, labels, 0), usable).to(logits.dtype)
        # Where labels could not be checked, one that is no class must not pass for a number.
        losses = torch.where(usable, losses, torch.where(counted, math.nan, 0).to(losses))
        if self.weight is None:
            return self._reduced(losses, counted)
        factors = self._factors(logits)[labels.where(usable, 0)] * counted
        return self._reduced(losses * factors, factors)

    def _expected(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of a label that is drawn from each row of soft labels."""
        check_same_device("labels", labels, "logits", logits)
        logits = self._moved("logits", logits)
        advice = "soft labels are shares that add up to 1 along class_dim, by default the last axis"
        shares = checked_probs("labels", labels.to(logits.dtype), self.class_dim, advice)
        # A masked class that has no share must add 0, and not 0 times infinity.
        losses = self._per_class(logits, (logits == -math.inf) & (shares == 0)).to(logits.dtype)
        shares = shares if self.weight is None else shares * self._factors(logits)
        losses = (shares * losses).sum(-1)
        return self._reduced(losses, torch.ones_like(losses, dtype=torch.bool))

    def _reduced(self, losses: Tensor, weights: Tensor) -> Tensor:
        if self.reduction == "none":
            return losses
        return losses.sum() / weights.sum() if self.reduction == "mean" else losses.sum()

    def _factors(self, logits: Tensor) -> Tensor:
        """The weights on the logits' device, to which they are copied only once."""
        assert self.weight is not None
        if len(self.weight) != logits.shape[-1]:
            raise ValueError(
                f"weight must have a number for each of the {logits.shape[-1]} classes, "
                f"got {len(self.weight)}"
            )
        if torch.compiler.is_compiling() or type(logits) not in (Tensor, nn.Parameter):
            return torch.tensor(self.weight, dtype=logits.dtype, device=logits.device)
        kept = self._weights
        if kept is None or (kept.device, kept.dtype) != (logits.device, logits.dtype):
            with torch.inference_mode(False):
                kept = self._weights = torch.tensor(
                    self.weight, dtype=logits.dtype, device=logits.device
                )
        return kept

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
        """Returns each row's loss. Every label is a class; uncounted rows are dropped later."""
        raise NotImplementedError

    def _per_class(self, logits: Tensor, unused: Tensor) -> Tensor:
        """Returns the loss [..., C] of each class as the label; any finite one if ``unused``."""
        raise ValueError(
            f"{type(self).__name__} takes class indices, and has no meaning for soft labels. For "
            "mixup, mix its values for the two labels."
        )

    def _settings(self) -> dict[str, Any]:
        """The arguments that build this loss again."""
        names = inspect.signature(type(self)).parameters
        settings = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if self.weight is None:  # Checkpoints from before it was an option compare settings.
            settings.pop("weight", None)
        return settings
