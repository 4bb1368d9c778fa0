"""The row pass over logits as a differentiable op.

The op's inputs are the logits and the labels. Its result holds the fields of ``RowStats`` along
its first axis, and its state the sums that the gradient needs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import (
    IGNORE_INDEX,
    Predictions,
    check_class_axis,
    check_class_count,
    check_number,
    check_tensor,
    class_axis,
    computable,
    two_columns,
)
from fastcal.ops._fused import FusedOp, Signature, kernels_for
from fastcal.ops._labels import class_indices
from fastcal.ops._row_pass import describe_fields, describe_rows, describe_view
from fastcal.reference import RowStats

SAVED = ("predicted", "maximum", "margin", "rest", "squares", "mean")


def new_fields(names: Sequence[str], like: Tensor, shape: Sequence[int]) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    return like.new_empty((len(names), *shape), dtype=dtype)


def describe_outputs(result: Tensor, state: Tensor | None) -> tuple[bool, list[tuple[int, int]]]:
    """Returns the RowOutputs that fill ``result`` and ``state``, but the latter's ``predicted``."""
    is_double, fields = describe_fields(RowStats._fields, result)
    return is_double, fields + ([] if state is None else describe_fields(SAVED, state)[1][1:])


def as_row_stats(result: Tensor) -> RowStats:
    nll, confidence, predicted, entropy, brier = result.unbind()
    return RowStats(nll, confidence, predicted.long(), entropy, brier)


def _signature(inputs: Sequence[Tensor], with_state: bool, axis: int, *_: Any) -> Signature:
    logits = inputs[0].movedim(axis, -1)
    return [([inputs[0].shape], logits.dtype), ([logits.shape[:-1]], torch.int64)]


def _allocate(inputs: Sequence[Tensor], with_state: bool, *_: Any) -> tuple[Tensor, Tensor | None]:
    logits, shape = inputs[0], inputs[1].shape
    state = new_fields(SAVED, logits, shape) if with_state else None
    return new_fields(RowStats._fields, logits, shape), state


def _rows(inputs: Sequence[Tensor], alive: list[Tensor], *options: Any) -> tuple[Any, ...]:
    _, axis, temperature, ignore_index = options
    logits, labels = inputs[0].movedim(axis, -1), inputs[1].reshape(-1)
    check_class_count("logits", logits.shape[-1])
    rows = Predictions(logits, range(len(labels)), labels, None, True, logits.shape[-1])
    return describe_rows(rows, alive, 1 / temperature, ignore_index)


def _forward(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
    result, state = _allocate(inputs, *options)
    alive: list[Tensor] = []
    kernels, context = kernels_for(result)
    kernels.row_pass(context, _rows(inputs, alive, *options), describe_outputs(result, state))
    if state is not None:
        state[0] = result[RowStats._fields.index("predicted")]
    return result, state


def _backward(
    inputs: Sequence[Tensor], state: Tensor | None, upstream: Tensor, *options: Any
) -> list[Tensor]:
    with_state, axis, *others = options
    if not with_state:  # The program was traced, or exported from inputs that needed no gradient.
        state = _forward(inputs, True, axis, *others)[1]
    assert state is not None
    gradient = inputs[0].new_empty(inputs[0].shape)
    alive = [state.contiguous(), upstream.contiguous()]
    kernels, context = kernels_for(gradient)
    kernels.row_gradient(
        context,
        _rows(inputs, alive, *options),
        describe_fields(SAVED, alive[0]),
        describe_fields(RowStats._fields, alive[1]),
        describe_view(gradient.movedim(axis, -1), alive),
    )
    return [gradient]


def _twin(inputs: Sequence[Tensor], *options: Any) -> Tensor:
    _, axis, temperature, ignore_index = options
    (logits,) = computable(inputs[0])
    stats = reference.row_stats(
        logits, inputs[1], temperature=temperature, class_dim=axis, ignore_index=ignore_index
    )
    return torch.stack([values.to(logits.dtype) for values in stats])


row_stats_op = FusedOp(
    "row_stats",
    "bool with_state, int axis, float temperature, int ignore_index",
    signature=_signature,
    allocate=_allocate,
    forward=_forward,
    twin=_twin,
    backward=_backward,
    reads_half_precision=True,
)


def row_stats(
    logits: Tensor,
    labels: Tensor,
    *,
    temperature: float = 1.0,
    class_dim: int | None = None,
    ignore_index: int = IGNORE_INDEX,
) -> RowStats:
    """Returns each row's NLL, confidence, predicted class, entropy and Brier score, from one read.

    The probabilities are softmax(logits / temperature), and are never stored. The logits are read
    as they lie, in any float type and with any strides. Gradients flow to them from every field
    but ``predicted``.

    Args:
        logits: Of shape [..., C], with -inf for a masked class; or [N] for the logit of class 1.
        labels: Class indices, in the shape of the logits without their axis of classes.
        temperature: What the logits are divided by: a number from 1e-30 to 1e30.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        ignore_index: Rows with this label are left out, whatever they hold.

    Returns:
        A named tuple of ``nll``, ``confidence``, ``predicted``, ``entropy`` and ``brier``, each in
        the labels' shape. They are float64 for float64 logits, and otherwise float32, but for
        ``predicted``, which is int64. An ignored row has 0, and a row with a NaN or without a
        finite largest logit has NaN. Both have the predicted class -1.

    Example:
        >>> logits = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log()
        >>> stats = fastcal.row_stats(logits, torch.tensor([0, -100]))
        >>> stats.confidence, stats.brier, stats.predicted
        (tensor([0.7500, 0.0000]), tensor([0.1250, 0.0000]), tensor([ 0, -1]))
    """
    check_class_axis("logits", logits)
    check_tensor("labels", labels)
    temperature = check_number("temperature", temperature, 1e-30, 1e30)
    axis = class_axis("logits", logits.shape, labels.shape, class_dim)
    if logits.ndim == 1 and labels.ndim == 1:
        logits, axis = two_columns(logits, True), 1
    elif logits.shape[axis] == 1:
        logits = two_columns(logits.squeeze(axis), True).movedim(-1, axis)
    classes_last = logits.movedim(axis, -1)
    labels = class_indices(labels, "logits", classes_last, classes_last.shape[-1], ignore_index)
    if classes_last.stride(-1) == 1:  # The gradient then has the layout of the logits.
        logits, axis = classes_last, logits.ndim - 1
    with_state = logits.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing()
    return as_row_stats(row_stats_op([logits, labels], with_state, axis, temperature, ignore_index))
