"""The one fused op behind every function that normalises a CDF per class.

Its inputs are the family's parameters, or with ``raw`` one tensor of head outputs, and then the
labels for the readout ``"nll"`` or the anchors for ``"penalty"``. Its options are the family, the
readout, ``raw``, t0, the reduction and ``ignore_index``.

It computes in float64 if its inputs are, and otherwise in float32. Then each input may also be
float16 or bfloat16, and so is its gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import computable
from fastcal.ops._fused import (
    DTYPES,
    FusedOp,
    Shortcut,
    Signature,
    address,
    computed_in,
    is_last_backward,
    kernels_for,
)
from fastcal.reference import FAMILIES

# These follow the order of csrc/cdf_problems.h and csrc/math/families.h.
_READOUTS = {"probs": 0, "log_probs": 1, "nll": 2, "penalty": 3}
_FAMILY_INDEX = {name: index for index, name in enumerate(FAMILIES)}
_LOSSES = ("nll", "penalty")
_HALVES = (torch.bfloat16, torch.float16)

Matrix = tuple[int, int, int]


def _new_result(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape, dtype=computed_in(like))


def _as_rows(tensor: Tensor) -> Tensor:
    """Contiguous, or a matrix whose columns are adjacent. Slices of a head's output are such."""
    if tensor.is_contiguous():
        return tensor
    return tensor.reshape(-1, tensor.shape[-1]) if tensor.stride(-1) == 1 else tensor.contiguous()


def _allocate_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _matrices(tensors: Sequence[Tensor], blocks: int) -> list[Matrix]:
    """The address, row stride and type of each of the tensors' ``blocks`` equal runs of columns."""
    matrices = []
    for tensor in tensors:
        start, width, dtype = tensor.data_ptr(), tensor.shape[-1], DTYPES.index(tensor.dtype)
        stride = width if tensor.is_contiguous() else tensor.stride(0)
        matrices.append((start, stride, dtype))
        for block in range(1, blocks):
            offset = block * (width // blocks) * tensor.element_size()
            matrices.append((start + offset, stride, dtype))
    return matrices


def _blocks(family: str, raw: bool) -> int:
    return len(FAMILIES[family].params) if raw else 1


def _problem(inputs: Sequence[Tensor], *options: Any) -> tuple[tuple[Any, ...], object]:
    """Returns a CdfProblem, and the tensors that must stay alive while it is used."""
    family, readout, raw, t0, _, ignore_index = options
    extra = inputs[-1].contiguous() if readout in _LOSSES else None
    # Widening the anchors is cheap, since a row has only one.
    if extra is not None and extra.dtype in _HALVES:
        extra = extra.float()
    params = [_as_rows(tensor) for tensor in (inputs if extra is None else inputs[:-1])]
    first, blocks = params[0], _blocks(family, raw)
    width = first.shape[-1]
    problem = (
        _FAMILY_INDEX[family],
        _READOUTS[readout],
        raw,
        first.numel() // width,
        width // blocks,
        t0,
        _matrices(params, blocks),
        address(extra) if readout == "nll" else 0,
        ignore_index,
        address(extra) if readout == "penalty" else 0,
        0 if extra is None else extra.numel(),
    )
    return problem, (params, extra)


def _signature(
    inputs: Sequence[Tensor], family: str, readout: str, raw: bool, *_: Any
) -> Signature:
    shape, dtype, blocks = inputs[0].shape, computed_in(inputs[0]), _blocks(family, raw)
    whole_blocks = (*shape[:-1], max(shape[-1] // blocks, 1) * blocks)
    shapes: list[list[Sequence[int]]] = [[whole_blocks]] * (len(FAMILIES[family].params) // blocks)
    if readout == "penalty":
        shapes.append([shape[:-1], shape[-2:-1]])
    narrower = _HALVES if dtype == torch.float32 else ()
    dtypes = [x.dtype if x.dtype in narrower else dtype for x in inputs] + [dtype] * len(shapes)
    floats = list(zip(shapes, dtypes, strict=False))
    return [*floats, ([shape[:-1]], torch.int64)] if readout == "nll" else floats


def _allocate(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
    """Returns the empty result and state. A reduced loss's state is the weight of one row."""
    family, readout, raw, _, reduction, _ = options
    first = inputs[0]
    if readout not in _LOSSES:
        return _new_result(
            first, (*first.shape[:-1], first.shape[-1] // _blocks(family, raw))
        ), None
    if reduction == "none":
        return _new_result(first, first.shape[:-1]), None
    return _new_result(first, ()), _new_result(first, ())


def _forward(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
    result, weight = _allocate(inputs, *options)
    problem, _alive = _problem(inputs, *options)
    kernels, context = kernels_for(result)
    values, total = (result.data_ptr(), 0) if weight is None else (0, result.data_ptr())
    is_mean = options[4] == "mean"
    kernels.cdf_forward(context, problem, values, total, address(weight), is_mean, 0)
    return result, weight


def _differentiable(inputs: Sequence[Tensor], *options: Any) -> Sequence[Tensor]:
    return inputs[:-1] if options[1] == "nll" else inputs


def _backward(
    inputs: Sequence[Tensor],
    state: Tensor | None,
    upstream: Tensor,
    *options: Any,
    unit_gradient: Tensor | None = None,
) -> list[Tensor]:
    """Returns the inputs' gradients.

    ``unit_gradient`` is one that the forward pass computed for an upstream gradient of 1. The
    kernel rewrites it for any other.
    """
    family, readout, raw, _, reduction, _ = options
    problem, _alive = _problem(inputs, *options)
    params = inputs[:-1] if readout in _LOSSES else inputs
    gradients = [_allocate_like(x) for x in params] if unit_gradient is None else [unit_gradient]
    by_anchor = _new_result(params[0], params[0].shape[:-1]) if readout == "penalty" else None
    weight = None
    if readout not in _LOSSES:
        upstream = _as_rows(upstream)
        above = _matrices([upstream], 1)[0]
    elif reduction == "none":
        upstream = upstream.contiguous()
        above = upstream.data_ptr(), 1, DTYPES.index(upstream.dtype)
    else:
        above, weight = (upstream.data_ptr(), 0, DTYPES.index(upstream.dtype)), state
    kernels, context = kernels_for(upstream)
    below, is_held = _matrices(gradients, _blocks(family, raw)), unit_gradient is not None
    kernels.cdf_backward(
        context, problem, above, address(weight), 0, 0, below, address(by_anchor), is_held
    )
    if by_anchor is not None:
        gradients.append(by_anchor.sum_to_size(inputs[-1].shape).to(inputs[-1].dtype))
    return gradients


def _probs_with_factors(params: Sequence[Tensor], family: str, t0: float) -> Shortcut:
    """Keep one number beside each probability, which spares the backward pass its exponentials.

    At batch sizes this op's time is Python's, and building its problem here saves a tenth of it.
    """
    dtype = computed_in(params[0])
    probs = torch.empty_like(params[0], dtype=dtype, memory_format=torch.contiguous_format)
    factors, classes = torch.empty_like(probs), probs.shape[-1]
    layout = _FAMILY_INDEX[family], _READOUTS["probs"], False, probs.numel() // classes, classes, t0

    def locate(tensors: Sequence[Tensor], alive: list[Tensor]) -> list[Matrix]:
        matrices = []
        for tensor in tensors:
            if tensor.is_contiguous():
                matrices.append((tensor.data_ptr(), classes, DTYPES.index(tensor.dtype)))
            else:
                alive.append(_as_rows(tensor))
                matrices += _matrices(alive[-1:], 1)
        return matrices

    def finish(params: Sequence[Tensor], kept: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
        alive = probs, factors = [kept[0].contiguous(), kept[1].contiguous()]
        # Writing over the factors moves one array less through the caches.
        is_reused = params[0].dtype == dtype and is_last_backward()
        gradients = [factors] if is_reused else []
        gradients += [torch.empty_like(probs, dtype=param.dtype) for param in params[is_reused:]]
        kernels, context = kernels_for(probs)
        problem = (*layout, locate(params, alive), 0, 0, 0, 0)
        above, below = locate((upstream,), alive)[0], locate(gradients, alive)
        kernels.cdf_backward(
            context, problem, above, 0, probs.data_ptr(), factors.data_ptr(), below, 0, False
        )
        return gradients

    alive: list[Tensor] = []
    kernels, context = kernels_for(probs)
    problem = (*layout, locate(params, alive), 0, 0, 0, 0)
    kernels.cdf_forward(context, problem, probs.data_ptr(), 0, 0, False, factors.data_ptr())
    return Shortcut(probs, None, (probs, factors), finish)


def _nll_with_gradient(inputs: Sequence[Tensor], *options: Any) -> Shortcut:
    family, _, _, _, reduction, _ = options
    raw = inputs[0]
    loss, weight, gradient = _new_result(raw, ()), _new_result(raw, ()), _allocate_like(raw)
    problem, _alive = _problem(inputs, *options)
    kernels, context = kernels_for(raw)
    matrices = _matrices([gradient], _blocks(family, True))
    kernels.cdf_nll_with_gradient(
        context, problem, loss.data_ptr(), weight.data_ptr(), reduction == "mean", matrices
    )

    def finish(inputs: Sequence[Tensor], kept: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
        gradient = kept[1].contiguous() if is_last_backward() else None
        return _backward(inputs, kept[0], upstream, *options, unit_gradient=gradient)

    return Shortcut(loss, weight, (weight, gradient), finish)


def _shortcut(inputs: Sequence[Tensor], *options: Any) -> Shortcut | None:
    family, readout, raw, t0, reduction, _ = options
    # A loss in float16 is nearly always scaled, and its gradient would only be computed twice.
    if readout == "nll" and reduction != "none" and inputs[0].dtype != torch.float16:
        return _nll_with_gradient(inputs, *options)
    # A GPU would rather compute again than read memory.
    if readout == "probs" and not raw and inputs[0].is_cpu:
        return _probs_with_factors(inputs, family, t0)
    return None


def _twin(inputs: Sequence[Tensor], *options: Any) -> Tensor:
    family, readout, raw, t0, reduction, ignore_index = options
    if readout == "nll":
        (outputs,) = computable(inputs[0])
        return reference.head_nll(family, outputs, inputs[1], t0, reduction, ignore_index)
    inputs = computable(*inputs)
    params = (
        reference.head_params(family, inputs[0]) if raw else inputs[: len(FAMILIES[family].params)]
    )
    log_probs = reference.cdf_log_probs(family, *params, t0=t0)
    if readout == "penalty":
        gaps = reference.anchor_gaps(log_probs, inputs[-1])
        return gaps.mean() if reduction == "mean" else gaps
    return log_probs.exp() if readout == "probs" else log_probs


cdf_op = FusedOp(
    "cdf",
    "str family, str readout, bool raw, float t0, str reduction, int ignore_index",
    signature=_signature,
    allocate=_allocate,
    forward=_forward,
    twin=_twin,
    backward=_backward,
    differentiable=_differentiable,
    shortcut=_shortcut,
    reads_half_precision=True,
    family="cdf",
)
