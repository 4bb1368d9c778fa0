"""Turns tensors, arrays, pandas objects and lists into arrays or tensors, and back."""

import itertools
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fastcal._core._checks import check_integer, check_same_device, check_tensor

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = Tensor | ArrayLike
# It lists the label of each class, or maps indices to names.
Classes: TypeAlias = Data | Mapping[Any, Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Rows = TypeVar("Rows", Array, Tensor)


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
            array = np.array(array.tolist())  # The column holds a list in each row.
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
        if array.dtype.kind == "O":  # A pandas column that can hold missing values has this type.
            return np.array([_number_or_nan(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, ValueError):
        pass
    kind = "text or other objects" if array.dtype.kind in "OUST" else array.dtype
    raise TypeError(f"{name} must hold real numbers, got {kind}{advice}")


def as_floats(name: str, value: object) -> Array:
    """Converts to float32 if that holds the values, and otherwise to float64."""
    array = as_numbers(name, value)
    is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_narrow else np.float64, copy=False)


def as_tensor(array: Array) -> Tensor:
    """Shares memory wherever torch can address it, so the result must not be written to."""
    if array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    is_strided = all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    if not (is_strided and array.dtype.isnative and array.flags.aligned):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:  # Torch would warn of a read-only array.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def as_number_tensor(name: str, value: object, advice: str = "") -> Tensor:
    """Returns real numbers as a tensor, in their own type and on their own device."""
    if not isinstance(value, Tensor):
        return as_tensor(as_numbers(name, value, advice))
    check_tensor(name, value)
    if value.ndim == 0 or value.is_complex():
        kind = value.dtype if value.ndim else "a single number"
        raise TypeError(f"{name} must be an array of real numbers, got {kind}")
    tensor = value.detach().resolve_neg()
    return tensor.cpu() if tensor.is_mps else tensor  # Apple GPUs have no float64 for the sums.


def as_float_tensor(name: str, value: object) -> Tensor:
    """Does as ``as_number_tensor``, in one of the four float types that the kernels read."""
    tensor = as_number_tensor(name, value)
    return tensor if tensor.is_floating_point() and tensor.itemsize > 1 else tensor.double()


def to_host(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def sorted_values(values: Tensor) -> Tensor:
    """Sorts along the last axis. On a CPU, NumPy does that ten times as fast as torch."""
    if not values.is_cpu:
        return values.sort().values
    ordered = values.numpy().copy(order="C")
    ordered.sort()
    return torch.from_numpy(ordered)


def one_per_row(name: str, array: Rows, shape: tuple[int, ...], advice: str = "") -> Rows:
    """Flattens values in the rows' shape, which may have one more axis of size 1."""
    given = tuple(array.shape)
    if given not in (shape, (*shape, 1), (shape[0], 1, *shape[1:])):
        raise ValueError(f"{name} must have shape {shape}, one for each row, got {given}{advice}")
    return array.reshape(-1)


def check_devices(**arguments: object) -> None:
    tensors = [(name, value) for name, value in arguments.items() if isinstance(value, Tensor)]
    for name, tensor in tensors[1:]:
        check_same_device(name, tensor, *tensors[0])


def check_row_order(**arguments: Any) -> None:
    """Raises if two pandas objects, or columns of a mapping, hold the same rows in other orders."""
    indices = []
    for name, value in arguments.items():
        columns = value.items() if isinstance(value, Mapping) else ()
        named = [(name, value), *((f"{name}[{key!r}]", x) for key, x in columns)]
        indices += [(each, x.index) for each, x in named if hasattr(x, "iloc")]
    for (name, index), (other_name, other) in itertools.combinations(indices, 2):
        is_alike = len(index) == len(other) and not index.equals(other)
        if is_alike and index.isin(other).all() and other.isin(index).all():
            raise ValueError(
                f"{name} and {other_name} must have their index in the same order, since rows are "
                "paired by position. Reorder one with .loc, or call .reset_index(drop=True) on "
                "both if their positions already agree."
            )


def check_finite_rows(name: str, rows: Tensor, numbers: range | Tensor | None = None) -> None:
    """Raises if a row [N, D] is not finite. ``numbers`` holds the caller's number for each row."""
    if rows.numel() and not all(map(math.isfinite, rows.aminmax())):
        row = int(rows.isfinite().all(1).byte().argmin())
        row = row if numbers is None else int(numbers[row])
        raise ValueError(f"{name} must be finite, got NaN or infinity in row {row}")


def scaled_to_one(weights: Rows) -> Rows:
    """Scales weights by a power of two, which is exact, so that their products stay in range."""
    # Scaling in one step could overflow.
    half, odd = divmod(-math.frexp(float(weights.max()))[1], 2)
    return weights * 2.0**half * 2.0 ** (half + odd)


def is_missing(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType" or item != item


def read_names(name: str, value: object) -> Array:
    """Keeps the types in a list, which NumPy would turn into text if one item is text."""
    array = as_array(name, value)
    is_coerced = isinstance(value, Sequence) and array.dtype.kind in "US"
    return np.array(value, dtype=object) if is_coerced else array


def distinct(name: str, values: Array, kept: Array | None = None) -> tuple[list[Any], Array]:
    """The distinct values of the rows at the indices ``kept``, and the index of each among them."""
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
            row = place if kept is None else kept[place]
            raise ValueError(f"{name} has a missing value (NaN or None) in row {row}")
    return names, codes


def in_kind(values: Array | Tensor, device: torch.device | None) -> Array | Tensor:
    """A tensor on the device that the caller's was on, or an array if there was none."""
    if device is None:
        return to_host(values) if isinstance(values, Tensor) else values
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, device="cpu")
    narrow = device.type == "mps" and tensor.is_floating_point()  # Apple GPUs have no float64.
    return (tensor.float() if narrow else tensor).to(device)


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        check_integer("random_state", random_state, 0)
    return np.random.default_rng(random_state)
