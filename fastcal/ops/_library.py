"""The routines of torch that CUDA launchers call back for, on parts of their one allocation."""

from typing import Any

import torch
from torch import Tensor, mm

from fastcal.ops._backend import selection, warn_once
from fastcal.ops._first_use import fault

_MAX_FUSED_CLASSES = 128  # It must match csrc/cuda/product_sum.cuh.

# A matrix is an address, a shape and strides.
Matrix = tuple[int, tuple[int, int], tuple[int, int]]


def _view(memory: Tensor, dtype: torch.dtype, matrix: Matrix) -> Tensor:
    address, shape, strides = matrix
    offset = (address - memory.data_ptr()) // dtype.itemsize
    return memory.view(dtype).as_strided(shape, strides, offset)


def sort(memory: Tensor, keys: int, ordered: int, order: int, rows: int, columns: int) -> None:
    def view(address: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return _view(memory, dtype, (address, (rows, columns), (columns, 1)))

    torch.sort(view(keys), stable=True, dim=1, out=(view(ordered), view(order, torch.int64)))


def multiply(memory: Tensor, left: Matrix, right: Matrix, result: int) -> None:
    rows, columns = left[1][0], right[1][1]
    out = _view(memory, torch.float32, (result, (rows, columns), (columns, 1)))
    first, second = (_view(memory, torch.float16, matrix) for matrix in (left, right))
    mm(first, second, out_dtype=torch.float32, out=out)


def _allows_tensor_cores(rows: Tensor) -> bool:
    family = "tensor core" if rows.shape[1] <= _MAX_FUSED_CLASSES else "panel"
    if len(rows) <= selection.few_rows or selection.checking not in (None, family):
        return False
    # With this set, torch refuses to add float16 products in float32.
    if family == "panel" and torch.backends.cuda.matmul.allow_fp16_accumulation:
        return False
    if rows.is_cuda and (reason := fault(rows.device.index, family)):
        warn_once(f"fastcal is using slower kernels for smmd_loss, since {reason}")
        return False
    return True


def library_for(rows: Tensor, may_multiply: bool) -> tuple[Any, ...]:
    """The last three fields of a Context."""
    multiplies = may_multiply and _allows_tensor_cores(rows)
    return selection.few_rows, sort, multiply if multiplies else None
