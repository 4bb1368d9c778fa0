"""The operators that ONNX lacks, or that onnxruntime rounds too coarsely, in terms of others."""

import math
from collections.abc import Callable
from typing import Any

import torch
from numpy.polynomial import chebyshev
from scipy.special import erfcx
from torch import Tensor
from torch._decomp import core_aten_decompositions

aten = torch.ops.aten


def _searchsorted(edges: Tensor, values: Tensor, right: bool = False, side: str = "left") -> Tensor:
    """Bisects, so that memory stays that of ``values`` however many the edges."""
    low, size = torch.zeros_like(values, dtype=torch.int64), edges.shape[-1]
    while size > 0:  # The answer is from low to low + size.
        step = (size + 1) // 2
        place = low + (step - 1)
        edge = edges[place] if edges.ndim == 1 else edges.gather(-1, place)
        is_past = edge <= values if right or side == "right" else edge < values
        low, size = low + is_past * step, size - step
    return low


def _expm1(x: Tensor) -> Tensor:
    """Kahan's form, in which the rounding of the exponential cancels."""
    power = x.exp()
    small = torch.where(power == 1, x, (power - 1) * (x / power.log()))
    return torch.where(x.abs() < 0.5, small, power - 1)


def _log1p(x: Tensor) -> Tensor:
    """Kahan's form, in which the rounding of the sum cancels."""
    total = 1 + x
    logs = total.log()
    return torch.where(total == 1, x, torch.where(x < 1, logs * (x / (total - 1)), logs))


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = _log1p(size + size * size / (1 + (1 + size * size).sqrt()))
    return torch.where(size < 1e9, near, size.log() + math.log(2)) * x.sign()


def _erfcx(x: Tensor) -> Tensor:
    """(1 + 2x) erfcx(x) is nearly a polynomial in t = (x - 4) / (x + 4), for all x from 0 up."""
    series = chebyshev.chebinterpolate(
        lambda t: (9 + 7 * t) / (1 - t) * erfcx(4 * (1 + t) / (1 - t)), 24
    )
    size, total = x.abs(), torch.zeros_like(x)
    t = 1 - 8 / (size + 4)
    for coefficient in chebyshev.cheb2poly(series)[::-1]:
        total = total * t + float(coefficient)
    upper = total / (1 + 2 * size)
    return torch.where(x < 0, 2 * (x * x).exp() - upper, upper)


def _erfc(x: Tensor) -> Tensor:
    upper = _erfcx(x.abs()) * (-x * x).exp()
    return torch.where(x < 0, 2 - upper, upper)


def _lerp(start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """Steps from the nearer end. Torch's own decomposition also sets strides, which ONNX lacks."""
    share = torch.zeros_like(start) + weight
    step = end - start
    return torch.where(share.abs() < 0.5, start + share * step, end - (1 - share) * step)


def _float32_bits(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Reads finite float32 numbers as int32, but for the sign of zero."""
    if (x.dtype, dtype) != (torch.float32, torch.int32):
        raise NotImplementedError(f"there is no ONNX form of a view of {x.dtype} as {dtype}")
    size = x.double().abs()
    exponent = (size.log() / math.log(2) + 1e-9).floor().clamp(min=-126)
    bits = (size * ((23 - exponent) * math.log(2)).exp()).round() + (exponent + 126) * 2**23
    return torch.where(x < 0, bits - 2**31, bits).to(dtype)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns the table that reduces any operator to those of ``_operators.py``."""
    return dict(core_aten_decompositions().materialize()) | {
        aten.searchsorted.Tensor: _searchsorted,
        aten.bucketize.Tensor: lambda x, edges, **options: _searchsorted(edges, x, **options),
        aten.expm1.default: _expm1,
        aten.log1p.default: _log1p,
        aten.asinh.default: _asinh,
        aten.sigmoid.default: lambda x: 1 / (1 + (-x).exp()),  # onnxruntime's loses the lower tail
        aten.special_erfcx.default: _erfcx,
        aten.erfc.default: _erfc,
        aten.lerp.Scalar: _lerp,
        aten.lerp.Tensor: _lerp,
        aten.view.dtype: _float32_bits,
        aten.addmm.default: lambda bias, a, b, beta=1, alpha=1: beta * bias + alpha * (a @ b),
        aten.isnan.default: lambda x: x != x,
        aten.isinf.default: lambda x: x.abs() == math.inf,
    }
