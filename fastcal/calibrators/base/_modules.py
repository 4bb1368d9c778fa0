"""Fitted calibrators as ``nn.Module``s. ``predict_proba`` runs the same ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastcal._core import check_floats
from fastcal.calibrators.base._scores import Scores, two_columns


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64  # Apple GPUs have no float64


class Map(nn.Module):
    """``function(inputs, **values)``. Arrays, tensors and floats are copied into buffers."""

    def __init__(self, function: Callable[..., Any], **values: Any) -> None:
        super().__init__()
        self.function, self.names = function, tuple(values)
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                self.register_buffer(name, torch.from_numpy(value.copy()))
            elif isinstance(value, float):
                self.register_buffer(name, torch.tensor(value, dtype=torch.float64, device="cpu"))
            elif isinstance(value, Tensor):
                self.register_buffer(name, value.detach().clone())
            else:
                setattr(self, name, value)

    def forward(self, inputs: Any) -> Any:
        return self.function(inputs, **{name: getattr(self, name) for name in self.names})


class KeepsPrecision(nn.Module):
    """Follows a model to its device, but not to its dtype: ``model.half()`` would spoil the fit."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def move(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return fn(tensor)
            device = fn(tensor.new_empty(0, dtype=torch.float32)).device
            return tensor.to(widest_float(device)).to(device)

        return super()._apply(move, recurse)


def finish(probs: Tensor, like: Tensor, masked: Tensor | None = None) -> Tensor:
    """In the dtype that suits ``like``, and 0 exactly where masked."""
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    probs = probs.clamp(min=torch.finfo(dtype).tiny)
    if masked is not None:
        probs = probs.masked_fill(masked, 0)
        probs = probs / probs.sum(-1, keepdim=True)
    return probs.to(dtype)


def _with_winner(probs: Tensor, winner: Tensor) -> Tensor:
    """Undoes a tie that rounding made."""
    lost = probs.argmax(-1, keepdim=True) != winner
    raised = probs.amax(-1, keepdim=True) * (1 + torch.finfo(probs.dtype).eps)
    return probs.scatter(-1, winner, torch.where(lost, raised, probs.gather(-1, winner)))


class Calibration(KeepsPrecision):
    """Scores [..., C] to calibrated probabilities. A row that is not valid gives NaN."""

    def __init__(
        self, map: nn.Module, classes: int, *, from_logits: bool, masks: bool, keeps_argmax: bool
    ) -> None:
        super().__init__()
        self.map, self.classes = map, classes
        self.from_logits, self.masks, self.keeps_argmax = from_logits, masks, keeps_argmax

    def extra_repr(self) -> str:
        return f"classes={self.classes}, from_logits={self.from_logits}"

    def _rows(self, scores: Tensor) -> Tensor:
        check_floats("scores", scores)
        wide = scores.to(widest_float(scores.device))
        if self.classes == 2 and (wide.ndim == 1 or wide.shape[-1:] == (1,)):
            return two_columns(wide if wide.ndim == 1 else wide[..., 0], self.from_logits)
        if wide.shape[-1:] != (self.classes,):
            raise ValueError(
                f"scores must have the {self.classes} classes of the fit on their last axis, "
                f"got shape {tuple(scores.shape)}"
            )
        return wide

    def forward(self, scores: Tensor) -> Tensor:
        given = self._rows(scores)
        rows = given.reshape(-1, self.classes)
        if self.from_logits:
            valid = rows.amax(-1, keepdim=True).isfinite()
        else:  # loosely, since predict_proba has the exact rule; this catches logits
            sums = rows.sum(-1, keepdim=True)
            valid = ((sums - 1).abs() <= 0.5) & (rows.amin(-1, keepdim=True) >= -0.01)
        rows = torch.where(valid, rows, 1 / self.classes)
        masked = rows == -math.inf if self.masks else None
        probs = finish(self.map(Scores(rows, self.from_logits)), scores, masked)
        if self.keeps_argmax:
            probs = _with_winner(probs, rows.argmax(-1, keepdim=True))
        return probs.masked_fill(~valid, math.nan).reshape(given.shape)
