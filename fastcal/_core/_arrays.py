"""Turns what users hold (tensors, arrays, pandas objects, lists) into NumPy arrays, and back."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fastcal._core._checks import check_integer, check_same_device, check_tensor

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = Tensor | ArrayLike
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def _is_row(item: object) -> bool:
    return isinstance(item, (list, np.ndarray))


def as_array(name: str, value: object) -> Array:
    """Shares memory where it can, so the result must not be written to."""
    if isinstance(value, Tensor):
        check_tensor(name, value)
        if value.is_floating_point() and value.dtype != torch.float64:
            value = value.detach().float()
        return value.numpy(force=True)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: drop those rows or fill them in")
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        value = [as_array(name, item) if isinstance(item, Tensor) else item for item in value]
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim == 1 and len(array) and _is_row(array[0]):
            array = np.array(array.tolist())  # a column that holds a list in each row
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be an array with rows of one length: {error}") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, a tensor or a list, got {type(value).__name__}")
    return array


def _number_or_nan(item: Any) -> float:
    if isinstance(item, (str, bytes)):
        raise TypeError
    return np.nan if item is None or type(item).__name__ == "NAType" else float(item)


def as_numbers(name: str, value: object, advice: str = "") -> Array:
    array = as_array(name, value)
    if array.dtype.kind in "biuf":
        return array
    try:
        if array.dtype.kind == "O":  # such as a pandas column that can hold missing values
            return np.array([_number_or_nan(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, ValueError):
        pass
    kind = "text or other objects" if array.dtype.kind in "OUST" else array.dtype
    raise TypeError(f"{name} must hold real numbers, got {kind}{advice}")


def as_floats(name: str, value: object) -> Array:
    """In float32 if that holds the values, and otherwise in float64."""
    array = as_numbers(name, value)
    is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_narrow else np.float64, copy=False)


def one_per_row(name: str, array: Array, shape: tuple[int, ...], advice: str = "") -> Array:
    if array.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"{name} must have shape {shape}, one for each row, got {array.shape}{advice}"
        )
    return array.reshape(-1)


def check_devices(**arguments: object) -> None:
    tensors = [(name, value) for name, value in arguments.items() if isinstance(value, Tensor)]
    for name, tensor in tensors[1:]:
        check_same_device(name, tensor, *tensors[0])


def check_finite_rows(name: str, rows: Array, kept: Array | None = None) -> None:
    finite = np.isfinite(rows)
    if finite.all():
        return
    bad = ~finite.all(1)
    bad = bad if kept is None else bad & kept
    if bad.any():
        raise ValueError(f"{name} must be finite, got NaN or infinity in row {bad.argmax()}")


def read_weights(sample_weight: object, shape: tuple[int, ...]) -> Array | None:
    if sample_weight is None:
        return None
    weights = one_per_row("sample_weight", as_numbers("sample_weight", sample_weight), shape)
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = bad.argmax()
        raise ValueError(
            f"sample_weight must be finite and not negative, got {weights[row]} in row {row}"
        )
    return weights.astype(np.float64, copy=False)


def scaled_to_one(weights: Array) -> Array:
    """By a power of two, which is exact, so that their products stay in range."""
    return np.ldexp(weights, -np.frexp(weights.max())[1])


def is_missing(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType" or item != item


def read_names(name: str, value: object) -> Array:
    """Keeps the types in a list, which NumPy would turn into text if one item is text."""
    array = as_array(name, value)
    is_coerced = isinstance(value, Sequence) and array.dtype.kind in "US"
    return np.array(value, dtype=object) if is_coerced else array


def distinct(name: str, values: Array, kept: Array | None = None) -> tuple[list[Any], Array]:
    """The distinct values of the kept rows, and the place of each row among them."""
    chosen = values if kept is None else values[kept]
    if chosen.dtype.kind == "O":
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(item, len(places)) for item in chosen], dtype=np.int64)
        names = list(places)
    else:
        unique, codes = np.unique(chosen, return_inverse=True)
        names = list(unique) if unique.dtype.kind in "mM" else unique.tolist()
    for code, item in enumerate(names):
        if is_missing(item):
            place = (codes == code).argmax()
            row = place if kept is None else np.flatnonzero(kept)[place]
            raise ValueError(f"{name} has a missing value (NaN or None) in row {row}")
    return names, codes


def in_kind(array: Array, device: torch.device | None) -> Array | Tensor:
    if device is None:
        return array
    tensor = torch.tensor(array)
    narrow = device.type == "mps" and tensor.is_floating_point()  # Apple GPUs have no float64
    return (tensor.float() if narrow else tensor).to(device)


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        check_integer("random_state", random_state, 0)
    return np.random.default_rng(random_state)
