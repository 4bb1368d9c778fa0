"""The null distribution of kernel statistics, by drawing new labels from the forecasts.

A draw is a uniform number for each row. One below the row's confidence gives the predicted class,
so all levels see the same labels, and those on a line need nothing else.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, LateProgress, Predictions, row_slices, to_host
from fastcal.metrics._kernel_problem import KernelProblem, is_line
from fastcal.ops import agreement_sums, detailed_sums, draw_uniform, kernel_sums

# From uniform numbers [N, R] to the statistic of each column. If the flag is set, the
# first column stands for the real labels.
Statistic: TypeAlias = Callable[[Tensor, bool], Tensor]

_LABELS_AT_ONCE = 2**23
_MOST_RANK = 48  # Past this rank, the sums on a line are as quick.


def redraw_work(predictions: Predictions, level: str, draws: int) -> float:
    """Estimates the cost of the draws, in the unit of ``max_work``."""
    rows, classes = len(predictions), predictions.classes
    if is_line(predictions, level):
        return 500 * rows * draws * (classes if level == "marginal" and classes > 2 else 1)
    return rows * rows / 2 * (4 * classes + draws / 2)


def _label_sampler(rows: Predictions) -> Callable[[Tensor, bool], Tensor]:
    """Turns uniform numbers into labels [N, R]."""
    top, confidence = rows.predicted[:, None], rows.stats["confidence"][:, None].clamp(max=1)
    # A row that was rounded has lost its small entries, and its top one is still right.
    running = rows.probs().clamp_(min=1e-300).scatter_(1, top, 0).cumsum_(1)
    edges = torch.addcmul(confidence, running[:, :-1], (1 - confidence) / running[:, -1:])

    def sample(uniform: Tensor, has_real: bool) -> Tensor:
        others = torch.searchsorted(edges, uniform, right=True, out_int32=True)
        labels = others.where(uniform >= confidence, top.int())
        if has_real:
            labels[:, 0] = rows.labels
        return labels

    return sample


def _kernel_factor(line: Tensor, kernel: str, bandwidth: float) -> Tensor | None:
    """Returns F [rank, N] with F'F within 1e-12 of the kernel matrix, or None for a high rank.

    This is Cholesky's factorisation with pivoting. A wide Gaussian needs a rank of a dozen or two.
    """
    if kernel != "rbf" or float(line.max() - line.min()) > _MOST_RANK / 3 * bandwidth:
        return None
    factor, unexplained = line.new_empty(_MOST_RANK, len(line)), torch.ones_like(line)
    for rank in range(_MOST_RANK):
        largest, pivot = unexplained.max(0)
        if largest < 1e-12:
            return factor[:rank]
        column = (line - line[pivot]).div_(bandwidth).square_().mul_(-0.5).exp_()
        factor[rank] = column.sub_(factor[:rank, pivot] @ factor[:rank]).div_(largest.sqrt())
        unexplained -= factor[rank].square()
    return None


def _line_sum(line: Tensor, kernel: str, bandwidth: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns a function from outcomes [N, R] to each column's kernel sum, up to a shift."""
    if (factor := _kernel_factor(line, kernel, float(bandwidth))) is not None:
        # The last row gives the terms i = j, which are linear in outcomes of 0 and 1.
        features = torch.cat([factor, 1 - 2 * line[None]])

        def by_factor(outcomes: Tensor) -> Tensor:
            sums = line.new_zeros(len(features), outcomes.shape[1])
            for part in row_slices(len(line), 4 * outcomes.shape[1]):
                sums.addmm_(features[:, part], outcomes[part].double())
            return (sums[:-1] - (factor @ line)[:, None]).square().sum(0) - sums[-1]

        return by_factor
    points, order = line.sort()  # Sorting here spares a sort in every draw.

    def by_scan(outcomes: Tensor) -> Tensor:
        residuals = outcomes[order].T.contiguous().double().sub_(points)[..., None]
        return kernel_sums(points[:, None].expand_as(residuals), residuals, kernel, bandwidth)

    return by_scan


def _line_statistic(problem: KernelProblem) -> Statistic:
    rows, (points, _, _, events, *_) = problem.rows, problem.whole
    assert events is not None
    lines = zip(points[..., 0], problem.bandwidths, strict=True)
    sums = [_line_sum(line, problem.kernel, bandwidth) for line, bandwidth in lines]
    if problem.sets > 1:
        sample = _label_sampler(rows)

        def of_each_class(uniform: Tensor, has_real: bool) -> Tensor:
            labels = sample(uniform, has_real)
            return torch.stack([add_up(labels == c) for c, add_up in enumerate(sums)]).sum(0)

        return of_each_class
    is_predicted = (rows.predicted == events[0])[:, None]
    confidence = points[0].where(is_predicted, 1 - points[0])

    def of_one_event(uniform: Tensor, has_real: bool) -> Tensor:
        outcomes = (uniform < confidence).eq_(is_predicted)
        if has_real:
            outcomes[:, 0] = rows.labels == events[0]
        return sums[0](outcomes)

    return of_one_event


def _canonical_statistic(problem: KernelProblem) -> Statistic:
    """Returns the function that computes the canonical statistic of drawn labels.

    It uses <r_i, r_j> = 1[y_i = y_j] - p_j[y_i] - p_i[y_j] + <p_i, p_j>, whose last term is
    constant.
    """
    bandwidth, sample = float(problem.bandwidths[0]), _label_sampler(problem.rows)
    # The real labels get the same arithmetic as the drawn ones, so rounding cannot bias the test.
    points = problem.whole.points.float() if bandwidth > 1e-3 else problem.whole.points
    smoothed = detailed_sums(points, points, problem.kernel, problem.bandwidths).smoothed[0]

    def statistic(uniform: Tensor, has_real: bool) -> Tensor:
        labels = sample(uniform, has_real)
        # A running sum adds in one order, however many columns there are.
        expected = smoothed.gather(1, labels.long()).cumsum_(0)[-1]
        return agreement_sums(points[0], labels, problem.kernel, bandwidth) - 2 * expected

    return statistic


def redrawn_statistics(
    problems: list[KernelProblem], draws: int, random: np.random.Generator
) -> Array:
    """Returns the statistics [levels, 1 + draws], with that of the real labels first.

    Each level's are known up to scale and shift. A canonical problem may hold only the first rows
    of the others.
    """
    statistics = [
        (_line_statistic if is_line(x.rows, x.level) else _canonical_statistic)(x) for x in problems
    ]
    sizes = [len(problem.rows) for problem in problems]
    draw = partial(draw_uniform, random, problems[0].rows.labels)
    found: list[list[Tensor]] = [[] for _ in problems]
    # A level with few rows takes many draws at once, since each call computes its kernels.
    step = math.ceil((draws + 1) / math.ceil((draws + 1) * min(sizes) / _LABELS_AT_ONCE))
    with LateProgress("redrawing labels") as progress:
        for start in range(0, draws + 1, step):
            shared = draw(min(sizes), min(step, draws + 1 - start))
            for size, statistic, values in zip(sizes, statistics, found, strict=True):
                pieces = math.ceil(size * shared.shape[1] / _LABELS_AT_ONCE)
                for piece, uniform in enumerate(shared.chunk(pieces, 1)):
                    if size > len(shared):
                        uniform = torch.cat([uniform, draw(size - len(shared), uniform.shape[1])])
                    values.append(statistic(uniform.contiguous(), start == piece == 0))
            progress((start + step) / (draws + 1))
    return to_host(torch.stack([torch.cat(values) for values in found]))
