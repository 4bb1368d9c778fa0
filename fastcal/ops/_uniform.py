"""Draws a NumPy generator's uniform numbers on a GPU, so that a seed means the same there."""

import numpy as np
import torch
from torch import Tensor

from fastcal.ops._fused import kernels_for, runs_on_twin


def draw_uniform(random: np.random.Generator, like: Tensor, *shape: int) -> Tensor:
    """Return ``random.random(shape)`` on the device of ``like``."""
    bits = random.bit_generator
    if not like.is_cuda or type(bits) is not np.random.PCG64 or runs_on_twin(like, "pairs"):
        return torch.from_numpy(random.random(shape)).to(like.device)
    return native_uniform(bits, like.new_empty(shape, dtype=torch.float64))


def native_uniform(bits: np.random.PCG64, values: Tensor) -> Tensor:
    before = bits.state
    words = divmod(before["state"]["state"], 2**64), divmod(before["state"]["inc"], 2**64)
    kernels, context = kernels_for(values)
    kernels.uniform(context, *words, values.numel(), values.data_ptr())
    # Advancing alone would also drop the half of a word that drawing leaves waiting.
    bits.state = {**before, "state": bits.advance(values.numel()).state["state"]}
    return values
