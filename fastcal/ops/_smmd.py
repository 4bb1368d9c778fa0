"""The squared maximum mean discrepancy between forecasts and outcomes, as a loss.

The op's inputs are probabilities [N, C] and labels [N]. A float64 bandwidth follows unless it is
the median, and then any soft labels [N, C]. The forward pass also finds the gradient, which is its
state.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import (
    IGNORE_INDEX,
    check_choice,
    check_floats,
    check_integer,
    check_same_device,
    computable,
)
from fastcal.ops._fused import (
    DTYPES,
    FusedOp,
    Signature,
    address,
    computed_in,
    is_readable,
    run_with_progress,
)
from fastcal.ops._labels import check_probabilities, class_indices, move_classes_last
from fastcal.ops._pair_options import (
    KERNELS,
    LEVELS,
    LOSS_KERNELS,
    MAX_WORK,
    check_bandwidth,
    check_work,
    work_limit,
)


def _optional(inputs: Sequence[Tensor]) -> tuple[Tensor | None, Tensor | None]:
    """Returns the bandwidth and the soft labels among the inputs, or None for each."""
    by_axes = {tensor.ndim: tensor for tensor in inputs[2:]}
    return by_axes.get(0), by_axes.get(2)


def _signature(inputs: Sequence[Tensor], *options: Any) -> Signature:
    probs, shape = inputs[0], (inputs[0].shape[0], max(inputs[0].shape[1], 1))
    optional = [
        ([shape], computed_in(probs)) if tensor.ndim else ([()], torch.float64)
        for tensor in inputs[2:4]
    ]
    return [([shape], probs.dtype), ([shape[:1]], torch.int64), *optional]


def _allocate(
    inputs: Sequence[Tensor], with_gradient: bool, *options: Any
) -> tuple[Tensor, Tensor | None]:
    """Allocates in float32 at least: in float16 the gradient underflows before any loss scale."""
    loss = inputs[0].new_empty((), dtype=computed_in(inputs[0]))
    return loss, loss.new_empty(inputs[0].shape) if with_gradient else None


def _pair_work(probs: Tensor, labels: Tensor, level: str, ignore_index: int, limit: float) -> int:
    rows, classes = probs.shape
    if classes <= 2 or level != "canonical":
        return 0
    if probs.is_cpu and rows * rows * classes > limit:  # Only a CPU skips the ignored rows.
        rows = int((labels != ignore_index).sum())
    return rows * (rows - 1) // 2 * classes


def _forward(inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor | None]:
    with_gradient, level, kernel, ignore_index, max_work = options
    check_work(
        _pair_work(inputs[0], inputs[1], level, ignore_index, max_work),
        max_work,
        'Use smaller batches, or to measure, fastcal.metrics.skce(..., estimator="block")',
    )
    inputs = [tensor.contiguous() for tensor in inputs]
    probs, labels, bandwidth, targets = inputs[0], inputs[1], *_optional(inputs)
    loss, gradient = _allocate(inputs, with_gradient)
    rows = DTYPES.index(probs.dtype), *probs.shape, *map(address, (probs, labels, targets))
    choices = ignore_index, LEVELS.index(level), KERNELS.index(kernel), address(bandwidth)
    outputs = address(loss), address(gradient)
    is_rbf_sum = level == "canonical" and kernel == "rbf" and probs.shape[1] > 2
    suits = is_rbf_sum and loss.dtype == torch.float32
    run_with_progress("smmd", "smmd_loss", probs, *rows, *choices, *outputs, may_multiply=suits)
    return loss, gradient


def _backward(
    inputs: Sequence[Tensor], gradient: Tensor | None, upstream: Tensor, *options: Any
) -> list[Tensor]:
    if not options[0]:  # The program was traced, or exported from inputs that needed no gradient.
        gradient = _forward(inputs, True, *options[1:])[1]
    assert gradient is not None
    return [torch.mul(gradient, upstream, out=inputs[0].new_empty(gradient.shape))]


def _twin(inputs: Sequence[Tensor], *options: Any) -> Tensor:
    _, level, kernel, ignore_index, _ = options
    bandwidth, targets = _optional(inputs)
    given = "median" if bandwidth is None else bandwidth
    probs = computable(inputs[0])[0]
    return reference.smmd_of_rows(probs, inputs[1], targets, level, kernel, given, ignore_index)


smmd_op = FusedOp(
    "smmd",
    "bool with_gradient, str level, str kernel, int ignore_index, float max_work",
    signature=_signature,
    allocate=_allocate,
    forward=_forward,
    twin=_twin,
    backward=_backward,
    reads_half_precision=True,
    family="pairs",
)


def _bandwidth_inputs(bandwidth: str | float | Tensor, probs: Tensor) -> list[Tensor]:
    check_bandwidth(bandwidth)
    if isinstance(bandwidth, str):
        return []
    dtype = torch.float32 if probs.is_mps else torch.float64
    if isinstance(bandwidth, Tensor):
        if bandwidth.device == probs.device or not is_readable(bandwidth):
            return [bandwidth.detach().reshape(()).to(probs.device, dtype)]
        bandwidth = bandwidth.item()  # A copy to the GPU would wait for it.
    return [probs.new_full((), bandwidth, dtype=dtype)]


def _as_rows(probs: Tensor, labels: Tensor | None, class_dim: int | None) -> Tensor:
    """Return [..., C], in a type that the kernels read."""
    check_floats("probs", probs)
    if probs.ndim == 1:
        positive = reference.widest(probs)  # This keeps 1 - s from being rounded.
        return torch.stack([1 - positive, positive], -1)
    probs = move_classes_last("probs", probs, labels, class_dim)
    return probs if probs.dtype in DTYPES else probs.float()


def loss_rows(
    probs: Tensor, labels: Tensor, class_dim: int | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Return probabilities [N, C] and checked class indices [N]."""
    rows = _as_rows(probs, labels, class_dim)
    labels = class_indices(labels, "probs", rows, rows.shape[-1], ignore_index)
    return (rows.flatten(0, -2), labels.flatten()) if rows.ndim > 2 else (rows, labels)


def _soft_rows(
    probs: Tensor, labels: Tensor, class_dim: int | None, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return probabilities [N, C], class indices [N] that are not ignored, and soft labels."""
    check_same_device("labels", labels, "probs", probs)
    rows, targets = (_as_rows(x, None, class_dim).flatten(0, -2) for x in (probs, labels.detach()))
    counted = int(check_integer("ignore_index", ignore_index) == 0)
    indices = rows.new_full(rows.shape[:1], counted, dtype=torch.int64)
    return rows, indices, targets.to(computed_in(rows))


def checked_loss(
    loss: Tensor, rows: Tensor, labels: Tensor, ignore_index: int, targets: Tensor | None = None
) -> Tensor:
    """Return the loss, or raise for the bad row that made it NaN, where values can be read."""
    if is_readable(loss) and math.isnan(loss.item()):
        advice = "apply exp to log-probabilities, and softmax or sigmoid to logits"
        check_probabilities("probs", rows.double(), advice, labels != ignore_index)
        if targets is not None:
            advice = "soft labels are each class's share"
            check_probabilities("labels", targets, advice, labels != ignore_index)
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
        labels: [...], from 0 to C - 1. Floats [..., C] are soft labels, which take the place of e_y
            and get no gradient.
        level: ``"canonical"`` compares whole rows, in O(N^2 C) time. ``"top_label"`` takes each
            row's largest probability, and ``"marginal"`` each class in turn. These two, and any
            level with two classes, take O(N log N) for each column used.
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
    check_floats("probs", probs)
    # A vector of shares is more often a vector of scores in the wrong place.
    is_soft = probs.ndim > 1 and isinstance(labels, Tensor) and labels.is_floating_point()
    if is_soft and labels.shape == probs.shape:
        rows, labels, *targets = _soft_rows(probs, labels, class_dim, ignore_index)
    else:
        (rows, labels), targets = loss_rows(probs, labels, class_dim, ignore_index), []
    inputs = [rows, labels, *_bandwidth_inputs(bandwidth, rows), *targets]
    with_gradient = rows.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing()
    loss = smmd_op(inputs, with_gradient, level, kernel, ignore_index, work_limit(max_work))
    return checked_loss(loss.to(computed_in(probs)), rows, labels, ignore_index, *targets)
