"""Twins of the kernel sums behind the metrics. The sums take a few rows at a time, in float64."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fastcal.reference._kernel_sums import distances_between, kernel_of


def _slabs(points: Tensor) -> Iterator[slice]:
    rows = max(2**22 // max(points.numel(), 1), 1)
    return (slice(start, start + rows) for start in range(0, len(points), rows))


def _distances(points: Tensor, rows: slice, distance: str) -> Tensor:
    points = points.double()
    if distance == "manhattan":
        return (points[rows, None] - points).abs().sum(-1)
    return distances_between(points[rows], points)


def _kernels(points: Tensor, rows: slice, kernel: str, bandwidth: float) -> Tensor:
    """Some rows of the kernel matrix, with 0 on its diagonal."""
    distance = "manhattan" if kernel == "manhattan_laplacian" else "euclidean"
    kernels = kernel_of(_distances(points, rows, distance) / bandwidth, kernel)
    kernels.diagonal(rows.start).zero_()
    return kernels


def medians(batch: Tensor, distance: str) -> Tensor:
    """Returns each set's median nonzero distance. It holds N^2 / 2 distances at once."""
    found = batch.new_ones(len(batch), dtype=torch.float64)
    for index, points in enumerate(batch):
        slabs = (_distances(points, rows, distance).triu(rows.start + 1) for rows in _slabs(points))
        apart = torch.cat([found[:0], *(slab[slab > 0] for slab in slabs)])
        if len(apart):
            found[index] = apart.median()
    return found


def detailed_sums(
    batch: Tensor, values: Tensor, kernel: str, bandwidths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    values = values.double()
    smoothed, squares = torch.zeros_like(values), values.new_zeros(len(batch))
    for index, bandwidth in enumerate(bandwidths.expand(len(batch)).tolist()):
        points, own = batch[index], values[index]
        for rows in _slabs(points):
            kernels = _kernels(points, rows, kernel, bandwidth)
            smoothed[index, rows] = kernels @ own
            squares[index] += (kernels * (own[rows] @ own.T)).square().sum()
    return (values * smoothed).sum((1, 2)), squares, smoothed


def agreement_sums(points: Tensor, labels: Tensor, kernel: str, bandwidth: float) -> Tensor:
    sums = points.new_zeros(labels.shape[1], dtype=torch.float64)
    for rows in _slabs(points):
        kernels = _kernels(points, rows, kernel, bandwidth)
        for draw, drawn in enumerate(labels.T):
            sums[draw] += (kernels * (drawn[rows, None] == drawn)).sum()
    return sums
