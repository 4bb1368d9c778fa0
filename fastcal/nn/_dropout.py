"""Dropout that is frugal with random numbers.

On a CPU, torch draws 64 bits for each unit, which is a third of a small network's step. This cuts
the same generator's draws into 8 or 16 bits a unit.
"""

import torch
from torch import Tensor, nn

from fastcal.nn._plain import is_plain, is_plain_input

_RATES = 0.01, 0.99  # within which a multiple of 2^-16 is near enough


def draw_mask(rate: float, shape: torch.Size, like: Tensor) -> tuple[Tensor, float]:
    """A mask of 0 and 1, and the factor that makes its mean 1."""
    if not _RATES[0] <= rate <= _RATES[1]:
        return like.new_empty(shape).bernoulli_(1 - rate), 1 / (1 - rate or 1)
    levels, dtype = (2**8, torch.int8) if rate * 2**8 % 1 == 0 else (2**16, torch.int16)
    dropped, units = round(rate * levels), shape.numel()
    words = like.new_empty((units * dtype.itemsize + 7) // 8, dtype=torch.int64)
    draws = words.random_(-(2**63), None).view(dtype)[:units].view(shape)
    return draws.ge_(dropped - levels // 2).to(like.dtype), levels / (levels - dropped)


def apply_dropout(module: nn.Dropout, x: Tensor) -> Tensor:
    if not (module.training and is_plain_input(x) and is_plain(module, nn.Dropout) and module.p):
        return module(x)
    kept, scale = draw_mask(module.p, x.shape, x)
    return x * kept.mul_(scale)
