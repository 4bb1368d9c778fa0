"""Short lists of numbers as tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor


def constant(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Does as ``torch.tensor``, without the copy that waits for a GPU and breaks a CUDA graph."""
    if device.type != "cuda" or torch.compiler.is_compiling():
        return torch.tensor(values, dtype=dtype, device=device)
    return torch.stack([torch.full((), value, dtype=dtype, device=device) for value in values])
