"""From a loss to new weights: mixed precision, the optimiser and its scheduler."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fastcal._core import check_choice

_HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_LEAST_SCALE = 2.0**-24  # This is the smallest float16.


def adam(
    model: torch.nn.Module, learning_rate: float = 1e-3, weight_decay: float = 1e-4
) -> Optimizer:
    parameters = list(model.parameters())
    fused = all(p.device.type in ("cpu", "cuda") and p.is_floating_point() for p in parameters)
    return torch.optim.Adam(parameters, learning_rate, weight_decay=weight_decay, fused=fused)


def default_optimizer(model: torch.nn.Module) -> Optimizer:
    """Adam, slowed down if the usual rate would undo what a submodule was pretrained on."""
    optimizer = adam(model)
    (group,) = optimizer.param_groups
    for module in model.modules():
        group["lr"] = min(group["lr"], getattr(module, "max_learning_rate", None) or group["lr"])
    return optimizer


def half_type(precision: str | torch.dtype | None, optimizer: object) -> torch.dtype | None:
    if precision is None:
        return None
    name = str(precision).removeprefix("torch.")
    check_choice("mixed_precision", name, _HALF_TYPES)
    if name == "float16" and isinstance(optimizer, LBFGS):
        raise ValueError("mixed_precision must be 'bfloat16' or None with LBFGS, got 'float16'")
    return _HALF_TYPES[name]


def autocast(device: torch.device, dtype: torch.dtype | None) -> Any:
    # A disabled autocast would switch off one that the caller has opened.
    return contextlib.nullcontext() if dtype is None else torch.autocast(device.type, dtype)


def check_scheduler(scheduler: object, interval: str, optimizer: object) -> None:
    check_choice("scheduler_interval", interval, ("epoch", "batch"))
    if scheduler is None:
        return
    if not isinstance(scheduler, LRScheduler):
        raise TypeError(f"scheduler must be a torch LRScheduler or None, got {scheduler!r}")
    if optimizer is not None and scheduler.optimizer is not optimizer:
        raise ValueError("scheduler must be built on optimizer, got one of another optimizer")
    if isinstance(scheduler, ReduceLROnPlateau) and (scheduler.mode, interval) != ("min", "epoch"):
        raise ValueError(
            "ReduceLROnPlateau follows the validation NLL, so it needs mode='min' and "
            f"scheduler_interval='epoch', got {scheduler.mode!r} and {interval!r}"
        )


@dataclass
class Updates:
    """The optimiser, scheduler, precision and loss scale of one fit."""

    optimizer: Optimizer
    scheduler: LRScheduler | None
    interval: str
    device: torch.device
    half_type: torch.dtype | None

    def __post_init__(self) -> None:
        is_scaled = self.half_type == torch.float16
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=is_scaled)

    @property
    def learning_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    @property
    def scale_has_collapsed(self) -> bool:
        """Whether steps are being skipped for a reason that no loss scale can cure."""
        return self.scaler.get_scale() < _LEAST_SCALE

    def match_layouts(self) -> None:
        """Lays each moment out in memory as its weight is, since fused optimisers assume that."""
        for parameter, state in self.optimizer.state.items():
            for name, value in state.items() if isinstance(state, dict) else ():
                is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
                is_moment = is_dense and value.shape == getattr(parameter, "shape", None)
                if is_moment and value.stride() != parameter.stride():
                    like = torch.empty_like(parameter, dtype=value.dtype, device=value.device)
                    state[name] = like.copy_(value)

    def step(self, backpropagate: Callable[[], float]) -> float:
        """Updates the weights, and returns the loss from before."""
        stepped = True
        if isinstance(self.optimizer, LBFGS):  # LBFGS takes the loss as often as it likes.
            loss = self.optimizer.step(backpropagate)
        else:
            loss, scale = backpropagate(), self.scaler.get_scale()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            # The scale falls only when a step is skipped.
            stepped = self.scaler.get_scale() >= scale
        torch.clear_autocast_cache()  # A surrounding autocast would otherwise keep the old weights.
        if stepped and self.scheduler is not None and self.interval == "batch":
            self.scheduler.step()
        return loss

    def end_epoch(self, scores: dict[str, float]) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(scores["val_nll"])
        elif self.scheduler is not None and self.interval == "epoch":
            self.scheduler.step()

    def _parts(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer, "scheduler": self.scheduler, "scaler": self.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
