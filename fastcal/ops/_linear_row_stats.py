"""The row pass through a last layer, whose logits exist only one tile at a time.

The op's inputs are the hidden rows, the weight, the bias if there is one, and the labels. Its
result and its state are those of ``row_stats``. The backward pass computes each tile again.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import (
    IGNORE_INDEX,
    Predictions,
    check_class_count,
    check_floats,
    check_number,
    check_same_device,
    computable,
)
from fastcal.ops._fused import FusedOp, Signature, address, kernels_for
from fastcal.ops._labels import class_indices
from fastcal.ops._row_pass import describe_fields, describe_rows, describe_view
from fastcal.ops._row_stats import SAVED, as_row_stats, describe_outputs, new_fields
from fastcal.reference import RowStats

# The logits in a tile, and its rows if the classes can fill it. A CPU's tile stays in cache, and a
# GPU's makes products that are large enough to run at full speed.
_TILES = {"cpu": (2**21, 1024), "cuda": (2**27, 8192)}
_ALIGNMENT = 16  # A tile's rows are a multiple of so many logits, or tensor cores are slow.
_CARRIED = 8  # A CarriedRow holds so many doubles.


class _Options(NamedTuple):
    wanted: int  # bit i is set if input i needs a gradient
    temperature: float
    logit_scale: float
    softcap: float  # 0 for none
    ignore_index: int


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


class _Tiles:
    """Computes the logits of a block of rows and a span of classes, always into the same memory."""

    def __init__(self, inputs: Sequence[Tensor], options: _Options) -> None:
        hidden, self.weight, *bias, labels = inputs
        self.hidden, self.labels = hidden.reshape(-1, hidden.shape[-1]), labels.reshape(-1)
        self.bias, self.options = next(iter(bias), None), options
        # Only a CPU can tell how many rows count without waiting for a device.
        self.kept: Tensor | slice = slice(None)
        if labels.is_cpu and (is_ignored := self.labels == options.ignore_index).any():
            self.kept = (~is_ignored).nonzero()[:, 0]
            self.hidden, self.labels = self.hidden[self.kept], self.labels[self.kept]
        (size, rows), classes = _TILES[hidden.device.type], len(self.weight)
        width = min(size // min(max(len(self.labels), 1), rows), classes + _ALIGNMENT - 1)
        width -= width % _ALIGNMENT
        self.blocks, self.spans = _slices(len(self.labels), size // width), _slices(classes, width)
        self.memory = hidden.new_empty(min(size // width, len(self.labels)), width)
        # A tile holds the layer's output, or under a cap tanh(scale * output). The kernels apply
        # what factor remains.
        self.scale = options.logit_scale / options.softcap if options.softcap else 1
        self.rate = (options.softcap or options.logit_scale) / options.temperature

    def logits(self, block: slice, span: slice) -> Tensor:
        tile = self.memory[: block.stop - block.start, : span.stop - span.start]
        start, beta = (tile, 0) if self.bias is None else (self.bias[span], self.scale)
        factors = self.hidden[block], self.weight[span].T
        torch.addmm(start, *factors, beta=beta, alpha=self.scale, out=tile)
        return tile.tanh_() if self.options.softcap else tile

    def describe(
        self, tile: Tensor, block: slice, span: slice, alive: list[Tensor], carried: Tensor | None
    ) -> tuple[Any, ...]:
        rows = Predictions(tile, range(len(tile)), self.labels[block], None, True, tile.shape[1])
        place = span.start, len(self.weight), address(carried)
        return describe_rows(rows, alive, self.rate, self.options.ignore_index, place)


def _signature(inputs: Sequence[Tensor], *_: Any) -> Signature:
    hidden, weight, *bias, _labels = inputs
    shapes = [hidden.shape, (len(weight), hidden.shape[-1]), *[(len(weight),)] * len(bias)]
    return [*(([shape], hidden.dtype) for shape in shapes), ([hidden.shape[:-1]], torch.int64)]


def _allocate(inputs: Sequence[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    hidden, shape = inputs[0], inputs[-1].shape
    return new_fields(RowStats._fields, hidden, shape), new_fields(SAVED, hidden, shape)


def _forward(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor]:
    tiles = _Tiles(inputs, _Options(*options))
    result, state = _allocate([tiles.hidden, tiles.labels])
    carried = result.new_empty((len(tiles.memory), _CARRIED), dtype=torch.float64)
    kernels, context = kernels_for(result)
    for block in tiles.blocks:
        outputs = describe_outputs(result[:, block], state[:, block])
        for span in tiles.spans:
            alive: list[Tensor] = []
            rows = tiles.describe(tiles.logits(block, span), block, span, alive, carried)
            kernels.row_pass(context, rows, outputs if span is tiles.spans[-1] else (False, []))
    state[0] = result[RowStats._fields.index("predicted")]
    shape = inputs[-1].shape
    if isinstance(tiles.kept, slice):
        return result.view(len(result), *shape), state.view(len(state), *shape)
    whole_result, whole_state = (table.zero_() for table in _allocate(inputs))
    whole_result[RowStats._fields.index("predicted")] = -1
    whole_result.view(len(result), -1)[:, tiles.kept] = result
    whole_state.view(len(state), -1)[:, tiles.kept] = state
    return whole_result, whole_state


def _tile_gradients(
    tiles: _Tiles, span: slice, state: Tensor, upstream: Tensor
) -> Iterator[tuple[slice, Tensor]]:
    """Yields each block of rows, and the gradient by the layer's output over ``tiles.scale``."""
    kernels, context = kernels_for(state)
    for block in tiles.blocks:
        tile = tiles.logits(block, span)
        gradient = torch.empty_like(tile) if tiles.options.softcap else tile
        alive: list[Tensor] = []
        kernels.row_gradient(
            context,
            tiles.describe(tile, block, span, alive, None),
            describe_fields(SAVED, state[:, block]),
            describe_fields(RowStats._fields, upstream[:, block]),
            describe_view(gradient, alive),
        )
        if tiles.options.softcap:
            torch.ops.aten.tanh_backward.grad_input(gradient, tile, grad_input=tile)
        yield block, tile


def _add_product(total: Tensor, left: Tensor, right: Tensor, scale: float) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right, alpha=scale)
    else:
        total.add_(left @ right, alpha=scale)


def _differentiable(inputs: Sequence[Tensor], wanted: int, *_: Any) -> list[Tensor]:
    """Returns the inputs, with an empty tensor for any that needs no gradient."""
    return [x if wanted >> place & 1 else x.new_empty(0) for place, x in enumerate(inputs[:-1])]


def _backward(
    inputs: Sequence[Tensor], state: Tensor, upstream: Tensor, *options: Any
) -> list[Tensor]:
    tiles = _Tiles(inputs, _Options(*options))
    if not tiles.labels.is_cpu:  # An ignored row may hold NaN, which a gradient of 0 would spread.
        is_ignored = tiles.labels == tiles.options.ignore_index
        tiles.hidden = tiles.hidden.masked_fill(is_ignored[:, None], 0)
    state, upstream = (x.reshape(len(x), -1)[:, tiles.kept].contiguous() for x in (state, upstream))
    gradients = [x.new_zeros(x.shape) for x in _differentiable(inputs, *options)]
    by_hidden, by_weight, by_bias = (*(x if x.numel() else None for x in gradients), None)[:3]
    # Sums over tiles are kept in float32 at least, as the sums within one product are.
    row_sums = None if by_hidden is None else state.new_zeros(tiles.hidden.shape)
    for span in tiles.spans:
        weight = tiles.weight[span]
        class_sums = None if by_weight is None else by_weight[span]
        if class_sums is not None and len(tiles.blocks) > 1:
            class_sums = class_sums.to(state.dtype)
        bias_sums = state.new_zeros(len(weight))
        for block, gradient in _tile_gradients(tiles, span, state, upstream):
            if row_sums is not None:
                _add_product(row_sums[block], gradient, weight, tiles.scale)
            if class_sums is not None:
                _add_product(class_sums, gradient.T, tiles.hidden[block], tiles.scale)
            if by_bias is not None:
                bias_sums.add_(gradient.sum(0, dtype=state.dtype), alpha=tiles.scale)
        for whole, part in ((by_weight, class_sums), (by_bias, bias_sums)):
            if whole is not None and part is not None:
                whole[span] = part
    if by_hidden is not None and row_sums is not None:
        by_hidden.view(-1, by_hidden.shape[-1])[tiles.kept] = row_sums.to(by_hidden.dtype)
    return gradients


def _twin(inputs: Sequence[Tensor], *options: Any) -> Tensor:
    _, temperature, logit_scale, softcap, ignore_index = options
    hidden, weight, *bias = computable(*inputs[:-1])
    with torch.autocast(hidden.device.type, enabled=False):
        stats = reference.linear_row_stats(
            hidden,
            weight,
            inputs[-1],
            *bias,
            temperature=temperature,
            logit_scale=logit_scale,
            softcap=softcap or None,
            ignore_index=ignore_index,
        )
    return torch.stack([values.to(hidden.dtype) for values in stats])


linear_row_stats_op = FusedOp(
    "linear_row_stats",
    "int wanted, float temperature, float logit_scale, float softcap, int ignore_index",
    signature=_signature,
    allocate=_allocate,
    forward=_forward,
    twin=_twin,
    backward=_backward,
    differentiable=_differentiable,
    reads_half_precision=True,
)


def _checked_layer(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Returns the tensors that were given, cast as autocast would cast them for ``F.linear``."""
    given = {"hidden": hidden, "weight": weight} | ({} if bias is None else {"bias": bias})
    for name, tensor in given.items():
        check_floats(name, tensor)
        check_same_device(name, tensor, "hidden", hidden)
    if weight.ndim != 2 or hidden.shape[-1:] != weight.shape[1:] or not weight.shape[1]:
        raise ValueError(
            "hidden and weight must have the shapes [..., D] and [C, D], as for F.linear, got "
            f"{tuple(hidden.shape)} and {tuple(weight.shape)}"
        )
    if len(weight) == 1:
        raise ValueError("weight must have two classes or more; for one logit, use row_stats")
    check_class_count("the layer's output", len(weight))
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have shape ({len(weight)},), got {tuple(bias.shape)}")
    tensors, device_type = list(given.values()), hidden.device.type
    if device_type != "meta" and torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
        tensors = [x if x.dtype == torch.float64 else x.to(dtype) for x in tensors]
    for name, tensor in zip(given, tensors, strict=True):
        if tensor.dtype != tensors[0].dtype:
            raise TypeError(
                f"{name} must have the type of hidden, {tensors[0].dtype}, got {tensor.dtype}"
            )
    return tensors


def linear_row_stats(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = IGNORE_INDEX,
) -> RowStats:
    """Returns the :func:`row_stats` of a linear layer's logits, without ever storing those.

    The logits are z = logit_scale * F.linear(hidden, weight, bias), and then softcap * tanh(z /
    softcap). They are computed a tile at a time in the inputs' type, or in autocast's, and again
    for the gradients, which flow to ``hidden``, ``weight`` and ``bias``.

    Args:
        hidden: The layer's input, [..., D].
        weight: [C, D], as in ``nn.Linear``.
        labels: Class indices [...]. They are not shifted: give each position the token that
            follows it.
        bias: [C], with -inf for a masked class. A cap lifts that to -softcap, so it masks no more.
        temperature: What the logits are divided by, after any cap.
        logit_scale: A positive factor on the layer's output, as Cohere's models have.
        softcap: A bound on the logits, such as Gemma 2's ``final_logit_softcapping``.
        ignore_index: Rows with this label are left out, whatever they hold. On a CPU they cost
            no time.

    Returns:
        What :func:`row_stats` does, in the labels' shape.

    Example:
        >>> hidden, weight = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log(), torch.eye(2)
        >>> stats = fastcal.linear_row_stats(hidden, weight, torch.tensor([0, -100]))
        >>> stats.confidence, stats.predicted
        (tensor([0.7500, 0.0000]), tensor([ 0, -1]))
    """
    tensors = _checked_layer(hidden, weight, bias)
    labels = class_indices(labels, "hidden", hidden, len(weight), ignore_index)
    # Within these bounds, float32 holds the ratio of two factors.
    factor = functools.partial(check_number, low=1e-15, high=1e15)
    numbers = factor("temperature", temperature), factor("logit_scale", logit_scale)
    cap = 0.0 if softcap is None else factor("softcap", softcap)
    wanted = sum(1 << place for place, tensor in enumerate(tensors) if tensor.requires_grad)
    # A program that is traced from frozen inputs may yet be asked for any gradient.
    wanted = -1 if not wanted or torch.jit.is_tracing() or torch.compiler.is_exporting() else wanted
    return as_row_stats(
        linear_row_stats_op([*tensors, labels], wanted, *numbers, cap, ignore_index)
    )
