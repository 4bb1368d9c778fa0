"""What the fused kernel sums cannot give: sums by cluster, and medians of counted points."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fastcal._core import row_slices, to_host
from fastcal.metrics._totals import sums_at
from fastcal.ops import kernel_sums, median_distances

MOST_EXPANDED = 4096


def distances(first: Tensor, second: Tensor, kernel: str, is_exact: bool = True) -> Tensor:
    """Products are quicker than differences, and lose the digits of a distance under 1e-6."""
    mode = "donot_use_mm_for_euclid_dist" if is_exact else "use_mm_for_euclid_dist"
    power = 1 if kernel == "manhattan_laplacian" else 2
    return torch.cdist(first.double(), second.double(), power, mode)


def kernels(first: Tensor, second: Tensor, kernel: str, bandwidth: float) -> Tensor:
    scaled = distances(first, second, kernel, bandwidth < 1e-4).div_(bandwidth)
    scaled = scaled.square_().div_(2) if kernel == "rbf" else scaled
    return scaled.clamp_(max=300).neg_().exp_()  # Subnormal numbers would slow the products.


def _members(codes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each cluster size over 1, the clusters [B] and their rows [B, size]."""
    sizes, order = np.bincount(to_host(codes)), to_host(codes).argsort(kind="stable")
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 1]):
        owners = np.flatnonzero(sizes == size)
        yield torch.from_numpy(owners), torch.from_numpy(order[starts[owners, None] + range(size)])


def sums_within(
    points: Tensor, values: Tensor, kernel: str, bandwidths: Tensor, codes: Tensor
) -> Tensor:
    """Returns each cluster's kernel sum over i != j, added over the sets, on the host."""
    found = torch.zeros(int(codes.max()) + 1, dtype=torch.float64)
    for owners, rows in _members(codes):
        batch = (x[:, rows.to(x.device)].flatten(0, 1) for x in (points, values))
        sums = kernel_sums(
            next(batch), next(batch), kernel, bandwidths.repeat_interleave(len(rows))
        )
        found[owners] = sums.cpu().view(len(points), -1).sum(0)
    return found


def _median_on_a_line(line: Tensor, counts: Tensor) -> float:
    points, places = np.unique(to_host(line), return_inverse=True)
    sizes = np.bincount(places, to_host(counts))
    running = sizes.cumsum()

    def reach(bits: int) -> np.ndarray:
        return points.searchsorted(points + np.int64(bits).view(np.float64), "right") - 1

    # Positive floats are in the order of their bits.
    half, low, high = sizes @ (running[-1] - running) / 2, 0, int(np.float64(4).view(np.int64))
    while high - low > 1:
        middle = (low + high) // 2
        is_enough = sizes @ (running[reach(middle)] - running) >= half
        low, high = (low, middle) if is_enough else (middle, high)
    return float((points[reach(high)] - points).max()) or 1.0


def _median_of_pairs(points: Tensor, counts: Tensor, kernel: str) -> float:
    """Settles the median's bits sixteen at a time, from the weight of the pairs that have each."""
    known, rank = 0, None
    for shift in (48, 32, 16, 0):
        weights = counts.new_zeros(2**16)
        for part in row_slices(len(points), len(points), points.is_cpu):
            apart = distances(points[part], points[part.start :], kernel).triu_(1)
            bits = apart.view(torch.int64) >> shift
            rows, others = ((bits >> 16 == known) & (apart > 0)).nonzero().T
            pairs = counts[rows + part.start] * counts[others + part.start]
            weights += sums_at(bits[rows, others] & 0xFFFF, pairs, 2**16)
        running = np.append(0, to_host(weights).cumsum())
        if not running[-1]:
            return 1.0
        rank = min(running[-1] / 2 if rank is None else rank, running[-1])
        digit = int(running.searchsorted(rank)) - 1
        known, rank = known << 16 | digit, rank - running[digit]
    return float(np.int64(known).view(np.float64))


def medians(points: Tensor, kernel: str, counts: Tensor | None) -> Tensor:
    """The median distance in each set of points [B, N, D], as if each point were repeated."""
    if counts is None:
        return median_distances(points, kernel).cpu()
    counts = counts.to(points.device)
    if counts.sum() <= max(3 * len(counts), MOST_EXPANDED // 4):
        return median_distances(points.repeat_interleave(counts.long(), 1), kernel).cpu()
    found = [
        _median_on_a_line(x[:, 0], counts)
        if x.shape[1] == 1
        else _median_of_pairs(x, counts, kernel)
        for x in points
    ]
    return torch.tensor(found, dtype=torch.float64)
