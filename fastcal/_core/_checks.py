"""Checks of arguments. They read shapes and types, never a tensor's values."""

import math
import numbers
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

IGNORE_INDEX = -100
_MOST_CLASSES = 2**24  # The row pass names a class by a float32.
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """Checks for a finite number from low to high. ``strict`` leaves out low itself."""
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    number = float(value)
    if not (low <= number <= high and -math.inf < number < math.inf) or (strict and number == low):
        left = "(" if strict or low == -math.inf else "["
        right = ")" if high == math.inf else "]"
        raise ValueError(f"{name} must be a number in {left}{low}, {high}{right}, got {value}")
    return number


def check_integer(name: str, value: object, low: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, got {value}")
    return int(value)


def check_flag(name: str, value: object) -> None:
    if isinstance(value, (str, Tensor)) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {value!r}")


def check_confidence(confidence: object) -> float:
    number = check_number("confidence", confidence)
    if not 0 < number < 1:
        raise ValueError(f"confidence must be a number in (0, 1), such as 0.95, got {confidence}")
    return number


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a sparse or nested one")


def check_floats(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.dtype not in _FLOATS:
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, got {value.dtype}")


def check_class_axis(name: str, value: Tensor) -> None:
    check_floats(name, value)
    if value.ndim == 0 or value.shape[-1] == 0:
        raise ValueError(f"{name} must have a last axis of classes, got shape {tuple(value.shape)}")


def check_class_count(name: str, count: int) -> None:
    if not 0 < count <= _MOST_CLASSES:
        raise ValueError(
            f"{name} must have from 1 to {_MOST_CLASSES:,} scores in each row, got {count:,}"
        )


def class_axis(
    name: str, shape: Sequence[int], labels_shape: Sequence[int] | None, class_dim: int | None
) -> int:
    """The axis of the classes, counted from 0, in scores of at least one axis.

    Without ``class_dim`` it is the last, unless the labels' shape, if given, casts doubt on that.
    """
    axes = len(shape)
    if class_dim is not None:
        if not -axes <= check_integer("class_dim", class_dim) < axes and axes > 1:
            raise ValueError(
                f"class_dim must be from {-axes} to {axes - 1} for {name} of shape "
                f"{tuple(shape)}, got {class_dim}"
            )
        return int(class_dim) % axes
    if axes > 2 and labels_shape is not None:
        given, first = tuple(labels_shape), (shape[0], *shape[2:])
        fits_last = given in (tuple(shape[:-1]), (*shape[:-1], 1))
        if given in (first, (shape[0], 1, *shape[2:])) and (axes > 3 or not fits_last):
            found = f"{name} of shape {tuple(shape)} and labels of shape {given}"
            raise ValueError(
                f"{found} fit classes on axis 1 and on the last: pass class_dim=1 or class_dim=-1"
                if fits_last
                else f"{found} have their classes on axis 1: pass class_dim=1"
            )
    return axes - 1


def check_same_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(
            f"{name} must be on the device of {other_name}, {other.device}, got {value.device}"
        )


def computable(*tensors: Tensor) -> list[Tensor]:
    """Converts all to float64 if one of them has that type, and otherwise to float32."""
    dtype = torch.float32
    for tensor in tensors:
        if tensor.dtype == torch.float64:
            dtype = torch.float64
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]
