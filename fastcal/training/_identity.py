"""The named facts by which a checkpoint knows its own model and run."""

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from fastcal._core import UNKNOWN
from fastcal.nn import Classifier
from fastcal.objectives import LossObjective, settings_of
from fastcal.training._updates import Updates

_HEAD_OPTIONS = ("in_features", "num_classes", "family", "t0", "budget")


def _plain(value: Any) -> Any:
    """A setting as a file can hold it. Code is known only by its name."""
    if isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, (int, float, str)):
        return value
    return getattr(value, "__qualname__", type(value).__name__)


def _objective(model: Classifier) -> Any:
    return model.objective.loss if isinstance(model.objective, LossObjective) else model.objective


def model_facts(model: Classifier) -> dict[str, Any]:
    objective = _objective(model)
    return {
        "head": {name: _plain(getattr(model.head, name, None)) for name in _HEAD_OPTIONS},
        "objective": type(objective).__name__,
        "objective_options": _plain(settings_of(objective)),
        "tensors": {
            name: {"shape": list(value.shape), "dtype": str(value.dtype)}
            for name, value in model.state_dict().items()
            if isinstance(value, Tensor)
        },
        "modules": {name: type(module).__name__ for name, module in model.named_modules() if name},
    }


def update_facts(model: Classifier, updates: Updates) -> dict[str, Any]:
    optimizer, scheduler = updates.optimizer, updates.scheduler
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    return {
        "device": updates.device.type,
        "mixed_precision": None if updates.half_type is None else str(updates.half_type),
        "optimizer": type(optimizer).__name__,
        **{
            name: float(value)
            for name in ("lr", "weight_decay", "momentum")
            # A scheduler changes a tensor in place, and with it the default.
            if isinstance(value := optimizer.defaults.get(name), (int, float))
        },
        "scheduler": None if scheduler is None else type(scheduler).__name__,
        "scheduler_interval": None if scheduler is None else updates.interval,
        "parameters": [
            {"name": names.get(id(parameter), list(parameter.shape)), "group": number}
            for number, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
        ],
    }


def with_default_options(facts: dict[str, Any], model: Classifier) -> dict[str, Any]:
    """Saved facts of a model, in which an option that is newer than the file has its default."""
    objective, saved = _objective(model), facts["objective_options"]
    if saved is UNKNOWN:
        return facts
    parameters = inspect.signature(type(objective)).parameters
    defaults = {n: _plain(parameters[n].default) for n in settings_of(objective) if n in parameters}
    return facts | {"objective_options": defaults | saved}


def differences(saved: Any, ours: Any, name: str = "") -> Iterator[str]:
    """A phrase for each fact that differs."""
    if isinstance(saved, list) and isinstance(ours, list):
        saved, ours = dict(enumerate(saved)), dict(enumerate(ours))
    if isinstance(saved, dict) and isinstance(ours, dict):
        for key in saved | ours:
            yield from differences(saved.get(key), ours.get(key), f"{name}.{key}".lstrip("."))
    elif saved is not UNKNOWN and saved != ours:
        are_floats = isinstance(saved, float) and isinstance(ours, float)
        if not (are_floats and math.isclose(saved, ours, rel_tol=2**-23)):  # One may be float32.
            yield f"it has {name}={saved}, where this one has {name}={ours}"
