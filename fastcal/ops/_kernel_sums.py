"""Kernel sums without gradient, from which the metrics are built.

Points and values are finite, of one float type, and [B, N, D]: B separate sums, of N points each.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastcal import reference
from fastcal.ops._fused import address, run_with_progress, runs_on_twin
from fastcal.ops._pair_options import DISTANCES, KERNELS


class Sums(NamedTuple):
    """Sums over j != i, in float64, of the term k(z_i, z_j) <v_i, v_j>."""

    terms: Tensor  # [B]
    squares: Tensor  # [B]: the sums of the terms' squares
    smoothed: Tensor  # [B, N, D]: for each i, the sum of k(z_i, z_j) v_j


def _describe(points: Tensor) -> tuple[object, ...]:
    return points.dtype == torch.float64, *points.shape, points.data_ptr()


def native_medians(points: Tensor, distance: str) -> Tensor:
    points = points.contiguous()
    medians = points.new_empty(len(points), dtype=torch.float64)
    problem = _describe(points), DISTANCES.index(distance), medians.data_ptr()
    run_with_progress("median_distance", "median distance", points, *problem)
    return medians


def median_distances(points: Tensor, kernel: str) -> Tensor:
    """The median bandwidths [B], by the kernel's own distance."""
    distance = "manhattan" if kernel == "manhattan_laplacian" else "euclidean"
    return (reference.medians if runs_on_twin(points, "pairs") else native_medians)(
        points, distance
    )


def _native_sums(
    points: Tensor, values: Tensor, kernel: str, bandwidths: Tensor, smoothed: Tensor | None
) -> Tensor:
    points, values = points.contiguous(), values.to(points).reshape(points.shape).contiguous()
    bandwidths = bandwidths.to(points.device, torch.float64).expand(len(points)).contiguous()
    totals = bandwidths.new_empty(len(points), 2)
    problem = _describe(points), values.data_ptr(), KERNELS.index(kernel), bandwidths.data_ptr()
    outputs = totals.data_ptr(), address(smoothed)
    run_with_progress("kernel_sums", "kernel sum", points, *problem, *outputs)
    return totals


def kernel_sums(points: Tensor, values: Tensor, kernel: str, bandwidths: Tensor) -> Tensor:
    """The ``terms`` of :func:`detailed_sums` alone, in about half the time."""
    if runs_on_twin(points, "pairs"):
        return reference.detailed_sums(points, values, kernel, bandwidths)[0]
    return _native_sums(points, values, kernel, bandwidths, None)[:, 0]


def detailed_sums(points: Tensor, values: Tensor, kernel: str, bandwidths: Tensor) -> Sums:
    if runs_on_twin(points, "pairs"):
        return Sums(*reference.detailed_sums(points, values, kernel, bandwidths))
    smoothed = points.new_empty(points.shape, dtype=torch.float64)
    terms, squares = _native_sums(points, values, kernel, bandwidths, smoothed).T
    return Sums(terms, squares, smoothed)


def agreement_sums(points: Tensor, labels: Tensor, kernel: str, bandwidth: float) -> Tensor:
    """For each column of labels [N, R], the sum of kernels over i != j with equal labels.

    Points are [N, D].
    """
    if runs_on_twin(points, "pairs"):
        return reference.agreement_sums(points, labels, kernel, bandwidth)
    points, labels = points.contiguous(), labels.int().contiguous()
    sums = points.new_empty(labels.shape[1], dtype=torch.float64)
    rows = points.dtype == torch.float64, *points.shape, len(sums), points.data_ptr()
    problem = *rows, labels.data_ptr(), KERNELS.index(kernel), bandwidth
    run_with_progress("agreement", "kernel sum", points, *problem, sums.data_ptr())
    return sums
