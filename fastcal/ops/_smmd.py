"""The squared maximum mean discrepancy between forecasts and outcomes, as a loss.

The op's inputs are probabilities [N, C], labels [N] and, unless it is the median, a float64
bandwidth. The forward pass also finds the gradient, which is its state.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import IGNORE_INDEX, check_choice, check_floats
from fastcal.ops._fused import FusedOp, Signature, address, is_readable, run_with_progress
from fastcal.ops._labels import check_probabilities, class_indices, classes_last
from fastcal.ops._pair_options import (
    KERNELS,
    LEVELS,
    LOSS_KERNELS,
    MAX_WORK,
    check_bandwidth,
    check_work,
    work_limit,
)


def _signature(inputs: Sequence[Tensor], *options: Any) -> Signature:
    rows, classes = inputs[0].shape
    probs = ([(rows, max(classes, 1))], inputs[0].dtype)
    signature: Signature = [probs, ([(rows,)], torch.int64), ([()], torch.float64)]
    return signature[: max(len(inputs), 2)]


def _allocate(
    inputs: Sequence[Tensor], with_gradient: bool, *options: Any
) -> tuple[Tensor, Tensor | None]:
    probs = inputs[0]
    return probs.new_empty(()), probs.new_empty(probs.shape) if with_gradient else None


def _pair_work(probs: Tensor, labels: Tensor, level: str, ignore_index: int, limit: float) -> int:
    rows, classes = probs.shape
    width = 1 if classes == 2 or level == "top_label" else classes
    if probs.is_cpu and (width == 1 or level == "marginal"):
        return 0
    if probs.is_cpu and rows * rows * width > limit:  # a GPU also visits the ignored rows
        rows = int((labels != ignore_index).sum())
    return rows * (rows - 1) // 2 * width


def _forward(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
    with_gradient, level, kernel, ignore_index, max_work = options
    check_work(
        _pair_work(inputs[0], inputs[1], level, ignore_index, max_work),
        max_work,
        'Use smaller batches, or to measure, fastcal.metrics.skce(..., estimator="block")',
    )
    probs, labels = inputs[0].contiguous(), inputs[1].contiguous()
    loss, gradient = _allocate(inputs, with_gradient)
    rows = probs.dtype == torch.float64, *probs.shape, probs.data_ptr(), labels.data_ptr()
    choices = ignore_index, LEVELS.index(level), KERNELS.index(kernel)
    bandwidth = inputs[2].data_ptr() if len(inputs) > 2 else 0
    outputs = loss.data_ptr(), address(gradient)
    run_with_progress("smmd", "smmd_loss", probs, *rows, *choices, bandwidth, *outputs)
    return loss, gradient


def _backward(
    inputs: Sequence[Tensor], gradient: Tensor | None, upstream: Tensor, *options: Any
) -> list[Tensor]:
    if not options[0]:  # The program was traced, or exported from inputs that needed no gradient.
        gradient = _forward(inputs, True, *options[1:])[1]
    assert gradient is not None
    return [gradient * upstream]


def _twin(inputs: Sequence[Tensor], *options: Any) -> Tensor:
    _, level, kernel, ignore_index, _ = options
    probs, labels, bandwidth = inputs[0], inputs[1], inputs[2] if len(inputs) > 2 else "median"
    return reference.smmd_loss(
        probs, labels, level=level, kernel=kernel, bandwidth=bandwidth, ignore_index=ignore_index
    )


smmd_op = FusedOp(
    "smmd",
    "bool with_gradient, str level, str kernel, int ignore_index, float max_work",
    signature=_signature,
    allocate=_allocate,
    forward=_forward,
    twin=_twin,
    backward=_backward,
)


def _bandwidth_inputs(bandwidth: str | float | Tensor, probs: Tensor) -> list[Tensor]:
    check_bandwidth(bandwidth)
    if isinstance(bandwidth, str):
        return []
    dtype = torch.float32 if probs.is_mps else torch.float64
    if isinstance(bandwidth, Tensor):
        if bandwidth.device == probs.device or not is_readable(bandwidth):
            return [bandwidth.detach().reshape(()).to(probs.device, dtype)]
        bandwidth = bandwidth.item()  # a copy to the GPU would wait for it
    return [probs.new_full((), bandwidth, dtype=dtype)]


def loss_rows(
    probs: Tensor, labels: Tensor, class_dim: int | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Return probabilities [N, C] and checked class indices [N]."""
    check_floats("probs", probs)
    if probs.ndim == 1:
        positive = reference.widest(probs)  # This keeps 1 - s from being rounded.
        rows = torch.stack([1 - positive, positive], -1)
    else:
        rows = classes_last("probs", probs, labels, class_dim)
    labels = class_indices(labels, "probs", rows, rows.shape[-1], ignore_index)
    return (rows.flatten(0, -2), labels.flatten()) if rows.ndim > 2 else (rows, labels)


def checked_loss(loss: Tensor, rows: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """Return the loss, or raise for the bad row that made it NaN, where values can be read."""
    if is_readable(loss) and math.isnan(loss.item()):
        advice = "apply exp to log-probabilities, and softmax or sigmoid to logits"
        check_probabilities("probs", rows.double(), advice, labels != ignore_index)
    return loss


def smmd_loss(
    probs: Tensor,
    labels: Tensor,
    *,
    level: str = "canonical",
    kernel: str = "rbf",
    bandwidth: str | float | Tensor = "median",
    class_dim: int | None = None,
    ignore_index: int = IGNORE_INDEX,
    max_work: float | None = MAX_WORK,
) -> Tensor:
    """Return the unbiased squared kernel calibration error, for training.

    It is the mean over pairs i != j of k(p_i, p_j) <e_yi - p_i, e_yj - p_j>, in O(NC) memory. Its
    expectation is 0 for a calibrated model, so it can be negative. With fewer than two rows it is a
    zero that still backpropagates.

    From Widmann, Lindsten and Zachariah, "Calibration tests in multi-class classification: A
    unifying framework".

    Args:
        probs: [..., C], with leading axes pooled; or [N], meaning P(class 1). Rows may miss 1 by
            rounding. They are used as given, except that two columns are scaled to add up to 1.
        labels: [...], from 0 to C - 1.
        level: ``"canonical"`` compares whole rows, in O(N^2 C) time. ``"top_label"`` takes each
            row's largest probability, and ``"marginal"`` each class in turn. On the CPU these two,
            and any level with two classes, take O(N log N) for each column used.
        kernel: Of the Euclidean distance d: ``"rbf"``, exp(-d^2 / (2 bandwidth^2)), or
            ``"laplacian"``, exp(-d / bandwidth).
        bandwidth: A number above 0, or ``"median"`` for the exact median distance between the rows.
            No gradient flows through it. Values at different bandwidths are not comparable.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        ignore_index: Rows with this label are left out.
        max_work: More pairs times columns than this are refused. None lifts the limit.

    Returns:
        A scalar, in float64 if ``probs`` is and otherwise in float32.

    Raises:
        ValueError: A row is not probabilities, such as the log-probabilities that a head returns.
            On a GPU, when compiled and under ``torch.func``, the loss is NaN instead.

    Example:
        >>> probs = torch.tensor([[0.9, 0.1], [0.9, 0.1]])
        >>> fastcal.smmd_loss(probs, torch.tensor([1, 1]))
        tensor(1.6200)
    """
    check_choice("level", level, LEVELS)
    check_choice("kernel", kernel, LOSS_KERNELS)
    rows, labels = loss_rows(probs, labels, class_dim, ignore_index)
    inputs = [rows, labels, *_bandwidth_inputs(bandwidth, rows)]
    with_gradient = rows.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing()
    loss = smmd_op(inputs, with_gradient, level, kernel, ignore_index, work_limit(max_work))
    loss = loss.to(torch.promote_types(probs.dtype, torch.float32))
    return checked_loss(loss, rows, labels, ignore_index)
