"""Fitted calibrators as ``nn.Module``s. ``predict_proba`` runs the same ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastcal._core import check_floats, class_axis, two_columns
from fastcal.calibrators.base._scores import Scores, normalised


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64  # Apple GPUs have no float64.


class Map(nn.Module):
    """A module that calls ``function(inputs, **values)``, and keeps the values in buffers."""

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


def without_zeros(probs: Tensor, masked: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Returns probabilities that are 0 where masked, and elsewhere stay above 0 in ``dtype``."""
    probs = probs.clamp(min=torch.finfo(dtype).tiny)
    if masked is None:
        return probs
    return normalised(probs.masked_fill(masked, 0))


def _with_winner(values: Tensor, winner: Tensor) -> Tensor:
    """Raises each row's ``winner`` above any class that rounding made equal to it."""
    lost, top = values.argmax(-1, keepdim=True) != winner, values.amax(-1, keepdim=True)
    raised = top + top.abs() * torch.finfo(values.dtype).eps
    return values.scatter(-1, winner, torch.where(lost, raised, values.gather(-1, winner)))


class Calibration(KeepsPrecision):
    """Maps scores to calibrated probabilities or their logs. A row that is not valid gives NaN."""

    # Modules that were pickled without these attributes get them from here.
    class_dim, log, keeps_zeros = -1, False, False

    def __init__(
        self,
        map: nn.Module,
        classes: int,
        *,
        from_logits: bool = False,
        masks: bool = False,
        keeps_argmax: bool = False,
        keeps_zeros: bool = False,
        log: bool = False,
    ) -> None:
        super().__init__()
        self.map, self.classes, self.log, self.keeps_zeros = map, classes, log, keeps_zeros
        self.from_logits, self.masks, self.keeps_argmax = from_logits, masks, keeps_argmax

    def extra_repr(self) -> str:
        return f"classes={self.classes}, from_logits={self.from_logits}, log={self.log}"

    def _rows(self, scores: Tensor) -> Tensor:
        check_floats("scores", scores)
        wide = scores.to(widest_float(scores.device))
        if wide.ndim > 1:
            wide = wide.movedim(class_axis("scores", wide.shape, None, self.class_dim), -1)
        if self.classes == 2 and (wide.ndim == 1 or wide.shape[-1:] == (1,)):
            return two_columns(wide if wide.ndim == 1 else wide[..., 0], self.from_logits)
        if wide.shape[-1:] != (self.classes,):
            axis = "their last axis" if self.class_dim == -1 else f"axis {self.class_dim}"
            raise ValueError(
                f"scores must have the {self.classes} classes of the fit on {axis}, "
                f"got shape {tuple(scores.shape)}"
            )
        return wide

    def _output(self, probs: Tensor, like: Tensor, masked: Tensor | None = None) -> Tensor:
        dtype = torch.promote_types(like.dtype, torch.float32)
        probs = without_zeros(probs, masked, probs.dtype if self.log else dtype)
        if not self.log:
            return probs.to(dtype)
        if masked is None:
            return probs.log().to(dtype)
        return probs.masked_fill(masked, 1).log().masked_fill(masked, -math.inf).to(dtype)

    def forward(self, scores: Tensor, next_token_scores: Tensor | None = None) -> Tensor:
        """Calibrates scores. As a logits processor, it gets the tokens so far and then scores."""
        scores = scores if next_token_scores is None else next_token_scores
        given = self._rows(scores)
        rows = given.reshape(-1, self.classes)
        if self.from_logits:
            valid = rows.amax(-1, keepdim=True).isfinite()
        else:  # This loose check catches logits, and predict_proba has the exact rule.
            sums = rows.sum(-1, keepdim=True)
            valid = ((sums - 1).abs() <= 0.5) & (rows.amin(-1, keepdim=True) >= -0.01)
        rows = torch.where(valid, rows, 1 / self.classes)
        zero = -math.inf if self.from_logits else 0
        masked = rows <= zero if self.masks or self.keeps_zeros else None
        output = self._output(self.map(Scores(rows, self.from_logits)), scores, masked)
        if self.keeps_argmax:
            output = _with_winner(output, rows.argmax(-1, keepdim=True))
        output = output.masked_fill(~valid, math.nan).reshape(given.shape)
        return output.movedim(-1, self.class_dim) if scores.ndim > 1 else output
