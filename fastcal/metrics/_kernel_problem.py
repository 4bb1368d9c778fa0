"""Predictions as the points and residuals of kernel sums."""

import dataclasses
import math
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, check_choice, check_number
from fastcal.metrics._predictions import Predictions
from fastcal.ops import (
    LEVELS,
    check_bandwidth,
    check_work,
    kernel_sums,
    median_distances,
    work_limit,
)

Bandwidth: TypeAlias = str | float | Tensor

_KERNELS = {"rbf": "rbf", "laplacian": "laplacian", "laplacian_tv": "manhattan_laplacian"}
_MEDIAN_ROWS = 4096  # for blocks, which are used where all pairs are too many
_QUICK_WORK = 2.5e10


def is_line(predictions: Predictions, level: str) -> bool:
    """Whether the sums have one coordinate, and so need no pairs."""
    check_choice("level", level, LEVELS)
    return level != "canonical" or predictions.classes == 2


def pair_work(predictions: Predictions, level: str, block_size: int | None = None) -> float:
    others = (block_size or len(predictions)) - 1
    return 0 if is_line(predictions, level) else len(predictions) * others / 2 * predictions.classes


def quick_block_size(predictions: Predictions, level: str) -> int:
    """The largest size that takes seconds, evened out so that few rows are left over."""
    rows = len(predictions)
    if is_line(predictions, level):
        return rows
    cost = predictions.classes + 8  # the kernel itself costs about eight classes
    return rows // math.ceil(rows / max(int(2 * _QUICK_WORK / (rows * cost)), 3))


def _positive_shares(predictions: Predictions) -> Array:
    if predictions.from_logits or predictions.scores.ndim == 1:
        return predictions.column(1)
    negative, positive = predictions.scores.T.astype(np.float64)
    return positive / (negative + positive)


def _lines(predictions: Predictions, level: str) -> tuple[Array, Array]:
    """Points [B, N], and the class that each one forecasts."""
    if predictions.classes == 2:  # whose two marginal sums are equal
        shares = _positive_shares(predictions)[None]
        if level == "top_label":
            return np.maximum(shares, 1 - shares), shares > 1 - shares
        return shares, np.ones((1, 1), dtype=np.int64)
    if level == "top_label":
        return predictions.confidence()[None], predictions.predicted[None]
    return np.stack(list(predictions.columns())), np.arange(predictions.classes)[:, None]


@dataclasses.dataclass(frozen=True)
class KernelProblem:
    """h_ij is ``factor`` times the sum over B sets of k(z_i, z_j) <r_i, r_j>."""

    points: Tensor  # [B, N, D]
    residuals: Tensor  # [B, N, D], times the weights
    weights: Array  # [N], with mean 1
    events: Array | None  # on a line, the class that each point forecasts
    kernel: str
    bandwidths: Tensor  # [B], in the points' own distance
    stretch: float  # true distances over that one
    factor: float

    @property
    def bandwidth(self) -> float:
        return float(self.bandwidths[0]) * self.stretch

    def _block_sums(self, values: Tensor, bandwidths: Tensor, size: int) -> Array:
        sets, rows, dim = self.points.shape
        blocks = rows // size
        points, values = (
            x[:, : blocks * size].reshape(-1, size, dim) for x in (self.points, values)
        )
        sums = kernel_sums(points, values, self.kernel, bandwidths.repeat_interleave(blocks))
        return sums.cpu().numpy().reshape(sets, blocks).sum(0)

    def block_estimates(self, size: int) -> tuple[Array, Array]:
        """For each run of ``size`` rows, the weighted sum of h_ij over i != j, and its weight."""
        sums = self.factor * self._block_sums(self.residuals, self.bandwidths, size)
        weights = self.weights[: len(sums) * size].reshape(-1, size)
        return sums, 2 * (weights[:, 1:] * weights[:, :-1].cumsum(1)).sum(1)

    def null_sd(self, size: int) -> float:
        """Of the sum over all blocks, if labels followed the forecasts: exact on one line, and
        otherwise a little less. Residuals cannot show it in a sample with next to no wrong rows."""
        squares = torch.from_numpy(self.weights**2).to(self.points)[:, None]
        variances = (self.points * (1 - self.points)).clamp_(min=0).mul_(squares)
        # The square of either kernel is the same kernel at a narrower bandwidth.
        narrower = self.bandwidths / (math.sqrt(2) if self.kernel == "rbf" else 2)
        total = self._block_sums(variances, narrower, size).sum()
        return self.factor * math.sqrt(2 * max(total, 0))

    def unbiased(self, block_size: int | None = None) -> float:
        sums, weights = self.block_estimates(block_size or len(self.weights))
        return float(sums.sum() / weights.sum())

    def biased_from(self, unbiased: float) -> float:
        rows = len(self.weights)
        diagonal = (
            self.factor * float(torch.linalg.vector_norm(self.residuals, dtype=torch.float64)) ** 2
        )
        pairs = rows**2 - float(np.square(self.weights).sum())
        return max((unbiased * pairs + diagonal) / rows**2, 0.0)

    def biased(self) -> float:
        return self.biased_from(self.unbiased() if len(self.weights) > 1 else 0)


def kernel_problem(
    predictions: Predictions,
    level: str,
    kernel: str,
    bandwidth: Bandwidth,
    max_work: float | None,
    block_size: int | None = None,
) -> KernelProblem:
    check_choice("kernel", kernel, _KERNELS)
    check_bandwidth(bandwidth)
    remedy = "Use a smaller block_size" if block_size else 'Use skce(..., estimator="block")'
    check_work(pair_work(predictions, level, block_size), work_limit(max_work), remedy)
    rows, weights = len(predictions), predictions.weights
    weights = np.ones(rows) if weights is None else weights / weights.mean()

    events: Array | None = None
    if is_line(predictions, level):  # always on the CPU, where a sort replaces the pairs
        lines, events = _lines(predictions, level)
        gaps = (predictions.labels == events) - lines
        gaps *= weights
        points, residuals = torch.from_numpy(lines[..., None]), torch.from_numpy(gaps[..., None])
        stretch = math.sqrt(2) if level == "canonical" and kernel != "laplacian_tv" else 1.0
        factor = 2 / len(lines)
    else:
        # A float32 softmax would not tell confident rows apart.
        probs = predictions.probs() if predictions.from_logits else predictions.scores.copy()
        gaps = -probs
        gaps[np.arange(rows), predictions.labels] += 1
        gaps *= weights[:, None]
        device = predictions.device
        device = device if device is not None and device.type == "cuda" else torch.device("cpu")
        points, residuals = (torch.from_numpy(x[None]).to(device) for x in (probs, gaps))
        stretch, factor = 0.5 if kernel == "laplacian_tv" else 1.0, 1.0

    if isinstance(bandwidth, str):
        sample = points
        if events is None and block_size and rows > max(block_size, _MEDIAN_ROWS):
            sample = points[:, np.random.default_rng(0).choice(rows, _MEDIAN_ROWS, replace=False)]
        bandwidths = median_distances(sample, _KERNELS[kernel])
    else:
        given = check_number("bandwidth", float(bandwidth), 0, strict=True)
        bandwidths = points.new_full((len(points),), given / stretch, dtype=torch.float64)
    return KernelProblem(
        points, residuals, weights, events, _KERNELS[kernel], bandwidths, stretch, factor
    )
