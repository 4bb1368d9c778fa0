"""Twins of the pairwise ops. Unlike the kernels, they hold N x N x C arrays.

Rows are masked rather than dropped, and nothing branches on a value, so that every transform of
``torch.func`` applies.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fastcal._core import bounded, class_axis

MMCE_FLOOR = 1e-10  # It keeps the root's gradient finite.


def widest(values: Tensor) -> Tensor:
    """Return the values in float64, or in float32 on Apple GPUs, which lack it."""
    return values.float() if values.is_mps else values.double()


def distances_between(first: Tensor, second: Tensor) -> Tensor:
    """Euclidean distances [..., M, N] of [..., M, D] and [..., N, D], with gradient 0 at 0."""
    differences = first[..., :, None, :] - second[..., None, :, :]
    # Dividing by the largest coordinate first keeps a tiny distance from squaring to 0.
    largest = differences.detach().abs().amax(-1)
    equal = largest == 0
    squares = (differences / torch.where(equal, 1, largest)[..., None]).square().sum(-1)
    return largest * torch.where(equal, 1, squares).sqrt()


def kernel_of(distances: Tensor, kernel: str) -> Tensor:
    """Evaluates the kernel at distances that were divided by the bandwidth."""
    return torch.exp(-0.5 * distances.square() if kernel == "rbf" else -distances)


def _median_distance(points: Tensor, counted: Tensor) -> Tensor:
    """Returns the median nonzero distance between counted points, for each set [..., N, D]."""
    distances = distances_between(points.detach(), points.detach())
    apart = ((distances > 0) & (counted[:, None] & counted).triu(1)).flatten(-2)
    ordered = F.pad(torch.where(apart, distances.flatten(-2), math.inf), (0, 1), value=math.inf)
    rank = (apart.sum(-1, keepdim=True) - 1).clamp(min=0) // 2
    median = ordered.sort().values.gather(-1, rank)[..., 0]
    return torch.where(points.isfinite().all(), torch.where(apart.any(-1), median, 1), math.nan)


def median_bandwidth(points: Tensor) -> Tensor:
    """Return :func:`fastcal.median_bandwidth` in plain PyTorch, with its arguments unchecked.

    It is the lower median of the nonzero distances over pairs i < j, and 1 if there are none.
    """
    points = points[:, None] if points.ndim == 1 else points
    return _median_distance(points, torch.ones_like(points[:, 0], dtype=torch.bool))


def not_probabilities(probs: Tensor) -> Tensor:
    """Return which rows [..., C] go below 0 or miss a sum of 1 by more than rounding.

    The tolerance allows for half precision and for three decimals. One less the other classes can
    round to below 0. A row of NaN is not marked.
    """
    probs, tolerance = probs.detach(), min(0.01 + 5e-4 * probs.shape[-1], 0.5)
    sums = probs.sum(-1, dtype=torch.promote_types(probs.dtype, torch.float32))
    return ((sums - 1).abs() > tolerance) | (probs.amin(-1) < -1e-3)


def _counted_rows(
    probs: Tensor, labels: Tensor, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows to use, which of them count, and whether all that count are valid."""
    classes = probs.shape[-1]
    counted = labels != ignore_index
    rows = torch.where(counted[:, None], probs.reshape(-1, classes), 1)
    valid = rows.isfinite().all() & (~counted | ((labels >= 0) & (labels < classes))).all()
    valid = valid & ~(not_probabilities(rows) & counted).any()
    if classes == 2:
        rows = widest(rows)
        positive = rows[:, 1] / rows.sum(1)
        rows = torch.stack([1 - positive, positive], 1)
    return rows, counted, valid


def top_label_pairs(
    probs: Tensor, labels: Tensor, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each row's confidence, whether it was right and whether it counts; and if all are valid."""
    rows, counted, valid = _counted_rows(probs, labels, ignore_index)
    predicted = rows.argmax(1)
    confidence = rows.gather(1, predicted[:, None])[:, 0]
    return bounded(widest(confidence), 0, 1), predicted == labels, counted, valid


def smmd_loss(
    probs: Tensor,
    labels: Tensor,
    *,
    level: str = "canonical",
    kernel: str = "rbf",
    bandwidth: str | float | Tensor = "median",
    class_dim: int | None = None,
    ignore_index: int = -100,
) -> Tensor:
    """Return :func:`fastcal.smmd_loss` in plain PyTorch, with its arguments unchecked.

    It is the mean over i != j of k(z_i, z_j) <r_i, r_j>, with r a target minus its point z.
    """
    is_soft = labels.is_floating_point()
    axis = class_axis("probs", probs.shape, None if is_soft else labels.shape, class_dim)
    probs, shares = probs.movedim(axis, -1), None
    if is_soft:
        shares = labels.detach().movedim(axis, -1).flatten(0, -2)
        labels, ignore_index = shares.new_zeros(len(shares), dtype=torch.int64), -1
    return smmd_of_rows(probs, labels.flatten(), shares, level, kernel, bandwidth, ignore_index)


def smmd_of_rows(
    probs: Tensor,
    labels: Tensor,
    shares: Tensor | None,
    level: str,
    kernel: str,
    bandwidth: str | float | Tensor,
    ignore_index: int,
) -> Tensor:
    """Computes the SMMD of rows. Soft labels ``shares`` [N, C] replace the counted rows' labels."""
    rows, counted, valid = _counted_rows(probs, labels, ignore_index)
    classes = rows.shape[1]
    targets = labels[:, None] == torch.arange(classes, device=rows.device)
    if shares is not None:
        targets = torch.where(counted[:, None], shares, 1 / classes)
        valid = valid & targets.isfinite().all() & ~not_probabilities(targets).any()
    # Points are [sums, N, D]. One coordinate stands for both sides of a two-class problem.
    sides, stretch = 2, 1.0
    if level == "top_label":
        points, targets = (x.gather(1, rows.argmax(1, keepdim=True))[None] for x in (rows, targets))
    elif classes == 2:
        points, targets = rows[None, :, 1:], targets[None, :, 1:]
        stretch = math.sqrt(2) if level == "canonical" else 1.0
    elif level == "marginal":
        points, targets = rows.T[..., None], targets.T[..., None]
    else:
        points, targets, sides = rows[None], targets[None], 1
    residuals = targets.to(points) - points

    if isinstance(bandwidth, str):
        tau = _median_distance(points, counted)[:, None, None]
    else:
        given = (
            bandwidth.detach() if isinstance(bandwidth, Tensor) else points.new_tensor(bandwidth)
        )
        tau = given.to(points) / stretch
        valid = valid & (tau > 0) & tau.isfinite()

    if kernel == "rbf":  # It skips the root, whose second derivative is lost at 0.
        differences = (points[:, :, None] - points[:, None]) / tau[..., None]
        kernels = torch.exp(-0.5 * differences.square().sum(-1))
    else:
        kernels = kernel_of(distances_between(points, points) / tau, kernel)
    # This avoids a matrix product, which autocast would run in half precision.
    products = (residuals[:, :, None] * residuals[:, None]).sum(-1)
    total = widest(kernels * products * (counted[:, None] & counted).triu(1)).sum() / len(points)
    count = counted.sum()
    loss = 2 * sides * total / (count * (count - 1)).clamp(min=1)
    return (loss * torch.where(valid, 1, math.nan)).to(probs.dtype)


def mmce_loss(
    probs: Tensor,
    labels: Tensor,
    *,
    weighted: bool = True,
    squared: bool = False,
    bandwidth: float = 0.4,
    class_dim: int | None = None,
    ignore_index: int = -100,
) -> Tensor:
    """Return :func:`fastcal.mmce_loss` in plain PyTorch, with its arguments unchecked.

    It is the root of the sum over all i and j of w_i w_j exp(-|f_i - f_j| / bandwidth).
    """
    probs = probs.movedim(class_axis("probs", probs.shape, labels.shape, class_dim), -1)
    confidence, right, counted, valid = top_label_pairs(probs, labels.flatten(), ignore_index)
    rights, wrongs = (counted & right).sum(), (counted & ~right).sum()
    sizes = torch.where(right, rights, wrongs) if weighted else rights + wrongs
    weights = counted * (right.to(confidence) - confidence) / sizes.clamp(min=1)
    if weighted:
        weights = weights * (rights * wrongs > 0)
    kernels = torch.exp(-(confidence[:, None] - confidence).abs() / bandwidth)
    square = (kernels * weights[:, None] * weights).sum().clamp(min=0)
    square = square * torch.where(valid, 1, math.nan)
    return (square if squared else (square + MMCE_FLOOR).sqrt()).to(probs.dtype)
