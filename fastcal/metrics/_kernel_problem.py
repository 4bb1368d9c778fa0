"""Predictions as the points and residuals of kernel sums, widened a bounded part at a time."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, Predictions, check_choice, check_number, computable, to_host
from fastcal.metrics._flips import flips
from fastcal.metrics._pairwise import medians, sums_within
from fastcal.metrics._reading import USUAL_STATS
from fastcal.ops import (
    LEVELS,
    check_bandwidth,
    check_work,
    kernel_sums,
    row_pass,
    work_limit,
)

Bandwidth: TypeAlias = str | float | Tensor

_KERNELS = {"rbf": "rbf", "laplacian": "laplacian", "laplacian_tv": "manhattan_laplacian"}
_MEDIAN_ROWS = 4096  # Blocks take their bandwidth from this many rows, since all are too many.
_QUICK_WORK = 2.5e10
# So many scores are widened at a time, unless the caller asks for larger blocks.
MOST_WIDENED = 2**23


def is_line(predictions: Predictions, level: str) -> bool:
    """Whether the sums have one coordinate, and so need no pairs."""
    check_choice("level", level, LEVELS)
    return level != "canonical" or predictions.classes == 2


def pair_work(predictions: Predictions, level: str, block_size: int | None = None) -> float:
    others = (block_size or len(predictions)) - 1
    return 0 if is_line(predictions, level) else len(predictions) * others / 2 * predictions.classes


def quick_block_size(predictions: Predictions, level: str) -> int:
    """Returns the largest block size that takes seconds, evened out to leave few rows over."""
    rows, classes = len(predictions), predictions.classes
    if is_line(predictions, level):
        return rows
    cost = classes + 8  # The kernel itself costs about as much as eight classes.
    most = min(int(2 * _QUICK_WORK / (rows * cost)), MOST_WIDENED // classes)
    return rows // math.ceil(rows / max(most, 3))


def sampled(rows: Predictions, most: int, random: np.random.Generator) -> Predictions:
    """Samples about ``most`` rows.

    A counted row holds many observations of one label, so its count is thinned instead.
    """
    if len(rows) <= most:
        return rows
    if rows.counts is None:
        return rows.take(random.choice(len(rows), most, replace=False))
    drawn = random.binomial(to_host(rows.counts.long()), most / rows.observations)
    counts = torch.from_numpy(drawn).to(rows.counts)
    return rows.replace(counts=counts, weights=rows.row_weights / rows.counts * counts).take(
        drawn > 0
    )


class Part(NamedTuple):
    """B sets of points, of which each has a kernel sum of its own."""

    points: Tensor  # [B, N, D]
    residuals: Tensor  # [B, N, D], times the weights
    weights: Tensor  # [N]
    events: Tensor | None  # On a line, this is the class that each point forecasts.
    first_set: int = 0
    first_row: int = 0


def _whole_rows(rows: Predictions, first_row: int = 0) -> Part:
    # A float32 softmax would not tell confident rows apart.
    (points,) = [rows.probs()] if rows.from_logits else computable(rows.gather())
    residuals, labels = -points, rows.labels[:, None]
    residuals.scatter_(1, labels, residuals.gather(1, labels) + 1).mul_(rows.row_weights[:, None])
    return Part(points[None], residuals[None], rows.row_weights, None, 0, first_row)


def _lines(rows: Predictions, level: str, classes: range) -> Part:
    if rows.classes == 2:  # The two classes' marginal sums are equal.
        shares = rows.column(1)
        if rows.scores.shape[-1] == 2 and not rows.from_logits:
            shares = shares / rows.gather().double().sum(1)
        lines, events = shares[None], rows.labels.new_ones(1, 1)
        if level == "top_label":
            lines, events = torch.maximum(lines, 1 - lines), (lines > 1 - lines).long()
    elif level == "top_label":
        lines, events = rows.stats["confidence"][None], rows.predicted[None]
    else:
        lines = torch.stack([*rows.columns(classes)])
        events = torch.arange(classes.start, classes.stop, device=lines.device)[:, None]
    residuals = (rows.labels == events).double().sub_(lines).mul_(rows.row_weights)
    return Part(lines[..., None], residuals[..., None], rows.row_weights, events, classes.start)


@dataclasses.dataclass
class KernelProblem:
    """The points and residuals of a kernel error, at one level.

    The term h_ij of rows i and j is ``factor`` times the sum, over the sets of points z and
    residuals r, of k(z_i, z_j) <r_i, r_j>.
    """

    rows: Predictions  # Their weights have the mean 1.
    level: str
    kernel: str
    stretch: float  # This turns distances between the points into true distances.
    # Each set has one, in the points' own distance.
    bandwidths: Tensor = dataclasses.field(init=False)

    @property
    def sets(self) -> int:
        return self.rows.classes if self.level == "marginal" and self.rows.classes > 2 else 1

    @property
    def factor(self) -> float:
        return 2 / self.sets if is_line(self.rows, self.level) else 1.0

    @property
    def bandwidth(self) -> float:
        return float(self.bandwidths[0]) * self.stretch

    @cached_property
    def whole(self) -> Part:
        if is_line(self.rows, self.level):
            return _lines(self.rows, self.level, range(self.sets))
        return _whole_rows(self.rows)

    def parts(self, size: int) -> Iterator[Part]:
        """Yields the problem in parts of bounded memory: by sets, or by blocks of ``size`` rows."""
        count, classes = len(self.rows), self.rows.classes
        if count * classes > MOST_WIDENED and self.sets > 1:
            step = max(MOST_WIDENED // count, 1)
            for first in range(0, classes, step):
                yield _lines(self.rows, self.level, range(classes)[first : first + step])
        elif count * classes > MOST_WIDENED and size < count and not is_line(self.rows, self.level):
            step = max(MOST_WIDENED // (size * classes), 1) * size
            for first in range(0, count - size + 1, step):
                yield _whole_rows(self.rows.take(slice(first, first + step)), first)
        else:
            yield self.whole

    def bandwidths_of(self, part: Part) -> Tensor:
        return self.bandwidths[part.first_set : part.first_set + len(part.points)]

    def _block_sums(self, part: Part, values: Tensor, size: int, narrowing: float = 1) -> Array:
        sets, rows, dim = part.points.shape
        blocks = rows // size
        points, values = (
            x[:, : blocks * size].reshape(-1, size, dim) for x in (part.points, values)
        )
        bandwidths = (self.bandwidths_of(part) / narrowing).repeat_interleave(blocks)
        sums = kernel_sums(points, values, self.kernel, bandwidths)
        return to_host(sums).reshape(sets, blocks).sum(0)

    def block_estimates(self, size: int) -> tuple[Array, Array]:
        """For each run of ``size`` rows, the weighted sum of h_ij over i != j, and its weight."""
        sums = np.zeros(len(self.rows) // size)
        for part in self.parts(size):
            found = self._block_sums(part, part.residuals, size)
            sums[part.first_row // size :][: len(found)] += self.factor * found
        weights = to_host(self.rows.row_weights)[: len(sums) * size].reshape(-1, size)
        return sums, 2 * (weights[:, 1:] * weights[:, :-1].cumsum(1)).sum(1)

    @cached_property
    def diagonal(self) -> Array:
        """Each row's weighted h_ii. For whole rows and for all classes that is a Brier score."""
        if is_line(self.rows, self.level) and self.sets == 1:
            return self.factor * to_host(self.whole.residuals.square()).ravel()
        return self.factor * to_host(self.rows.row_weights.square() * self.rows.stats["brier"])

    def within(self, size: int) -> tuple[Array, Array]:
        """Does as ``block_estimates``, but over the pairs that share both a cluster and a block."""
        assert self.rows.clusters is not None
        kept = len(self.rows) // size * size
        keys = to_host(self.rows.clusters)[:kept] * (kept // size) + np.arange(kept) // size
        codes = np.unique(keys, return_inverse=True)[1]
        sums, weights = np.zeros(codes.max() + 1), to_host(self.rows.row_weights)[:kept]
        for part in self.parts(size):
            some = torch.from_numpy(codes[part.first_row :][: len(part.weights)])
            widths = self.bandwidths_of(part)
            found = sums_within(part.points, part.residuals, self.kernel, widths, some)
            sums[: len(found)] += self.factor * found.numpy()
        return sums, np.bincount(codes, weights) ** 2 - np.bincount(codes, weights**2)

    def null_sd(self, size: int) -> float:
        """The standard deviation of the sum over all blocks, if labels followed the forecasts.

        It is exact on one line, and otherwise a little less. Residuals cannot show it in a sample
        with next to no wrong rows.
        """
        # The square of either kernel is the same kernel at a narrower bandwidth.
        narrowing, total = math.sqrt(2) if self.kernel == "rbf" else 2, 0.0
        rows = self.rows
        squares = rows.square_weights
        if not rows.is_plain:  # A row's weight may depend on its outcome.
            others = flips(next(rows.pairs(rows.level(None)))).weights
            squares = rows.row_weights * others
        for part in self.parts(size):
            variances = (part.points * (1 - part.points)).clamp_(min=0)
            variances.mul_(
                squares[part.first_row :][: len(part.weights), None].to(variances.device)
            )
            total += self._block_sums(part, variances, size, narrowing).sum()
            if rows.counts is not None:
                shares = (1 - 1 / rows.counts).to(variances.device)
                total += float(variances.double().square().sum((0, 2)) @ shares)
        return self.factor * math.sqrt(2 * max(total, 0))

    def estimates(self, block_size: int | None = None) -> tuple[float, float]:
        """The mean of h_ij over pairs of independent units, and over pairs of different rows."""
        rows, size = self.rows, block_size or len(self.rows)
        total, pairs = (float(x.sum()) for x in self.block_estimates(size)) if size > 1 else (0, 0)
        of_rows = total / pairs if pairs else 0.0
        if rows.clusters is not None:
            sums, weights = self.within(size)
            total, pairs = total - sums.sum(), max(pairs * (1 - 1e-12) - weights.sum(), 0)
        elif rows.counts is not None:
            shares, squares = 1 - 1 / to_host(rows.counts), to_host(rows.row_weights) ** 2
            pairs = len(rows) ** 2 - squares.sum() if size < len(rows) else pairs
            total = of_rows * pairs + float(shares @ self.diagonal)
            pairs += float(shares @ squares)
        return float(total / pairs) if pairs else math.nan, of_rows

    def unbiased(self, block_size: int | None = None) -> float:
        return self.estimates(block_size)[0]

    def biased_from(self, of_rows: float) -> float:
        """Adds the terms i = j to the mean over pairs of different rows."""
        count = len(self.rows)
        pairs = count**2 - float(self.rows.row_weights.square().sum())
        return max((of_rows * pairs + float(self.diagonal.sum())) / count**2, 0.0)

    def biased(self) -> float:
        if len(self.rows) == 1:
            return self.biased_from(0)
        sums, weights = self.block_estimates(len(self.rows))
        return self.biased_from(float(sums.sum() / weights.sum()))


def _with_float64_stats(rows: Predictions) -> Predictions:
    """Recomputes the statistics in float64, since a kernel sum cancels most of its digits."""
    if not rows.from_logits or rows.scores.dtype == torch.float64:
        return rows
    wide = (chunk.with_scores(chunk.gather().double(), True) for chunk in rows.chunks())
    table = torch.cat([row_pass(chunk, USUAL_STATS) for chunk in wide], 1)
    return rows.replace(stats=dict(zip(USUAL_STATS, table, strict=True)))


def kernel_problem(
    rows: Predictions,
    level: str,
    kernel: str,
    bandwidth: Bandwidth,
    max_work: float | None,
    block_size: int | None = None,
) -> KernelProblem:
    check_choice("kernel", kernel, _KERNELS)
    check_bandwidth(bandwidth)
    remedy = "Use a smaller block_size" if block_size else 'Use skce(..., estimator="block")'
    check_work(pair_work(rows, level, block_size), work_limit(max_work), remedy)
    if rows.weights is not None:
        rows = rows.replace(weights=rows.weights / rows.weights.mean())
    if is_line(rows, level):
        rows = _with_float64_stats(rows)
        stretch = math.sqrt(2) if level == "canonical" and kernel != "laplacian_tv" else 1.0
    else:
        stretch = 0.5 if kernel == "laplacian_tv" else 1.0
    problem = KernelProblem(rows, level, _KERNELS[kernel], stretch)
    if not isinstance(bandwidth, str):
        given = check_number("bandwidth", float(bandwidth), 0, strict=True)
        problem.bandwidths = torch.full((problem.sets,), given / stretch, dtype=torch.float64)
        return problem
    parts, most = problem.parts(len(rows)), min(_MEDIAN_ROWS, max(MOST_WIDENED // rows.classes, 2))
    if not is_line(rows, level) and block_size and len(rows) > max(block_size, most):
        rows = sampled(rows, most, np.random.default_rng(0))
        parts = iter([_whole_rows(rows)])
    problem.bandwidths = torch.cat([medians(x.points, problem.kernel, rows.counts) for x in parts])
    return problem
