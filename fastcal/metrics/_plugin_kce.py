"""The plug-in formula of the ALD paper's tables, as two kernel sums."""

import math

import torch
from typing_extensions import Unpack

from fastcal._core import Data
from fastcal.metrics._kernel_problem import kernel_problem
from fastcal.metrics._metric import metric
from fastcal.metrics._pairwise import medians
from fastcal.metrics._reading import Options, read
from fastcal.ops import (
    MAX_WORK,
    check_work,
    detailed_sums,
    kernel_sums,
    work_limit,
)


@metric
def plugin_kce(
    probs: Data, labels: Data, *, max_work: float | None = MAX_WORK, **options: Unpack[Options]
) -> float:
    """The "KCE" in the tables of Sheng and Henao (their equation 80), for comparison with them.

    **This is not a calibration error.** It puts probability rows into a kernel on labels instead of
    taking an expectation, so it stays large for a calibrated model and rewards overconfidence. Use
    :func:`skce`.

    Both kernels are exp(-d^2 / m), with m the median nonzero squared distance: among the rows for
    the kernel on forecasts, and among the rows and the one-hot labels for that on labels.

    Args:
        max_work: As in :func:`skce`.

    Returns:
        A number from 0 up.

    Example:
        >>> round(fastcal.metrics.plugin_kce([0.25] * 4 + [0.75] * 4, [0, 0, 0, 1, 1, 1, 1, 0]), 3)
        0.493
    """
    predictions = read(probs, labels, options)
    rows, classes = len(predictions), predictions.classes
    if classes > 2:  # The pooled median has four times the pairs.
        check_work(
            2 * rows**2 * classes,
            work_limit(max_work),
            'Use fewer rows, or skce(..., estimator="block")',
        )
    problem = kernel_problem(predictions, "canonical", "rbf", "median", None)
    points, weights = problem.whole.points.double(), problem.whole.weights[:, None] / rows
    indices = predictions.labels.to(points.device)
    one_hot = points.new_zeros(rows, classes).scatter_(1, indices[:, None], 1)
    # Two classes lie on a line, where class 1's column is the point.
    columns = slice(1, 2) if classes == 2 else slice(None)
    forecast_width = float(problem.bandwidths[0])
    counts = None if predictions.counts is None else predictions.counts.repeat(2)
    label_width = float(medians(torch.cat([points, one_hot[None, :, columns]], 1), "rbf", counts))

    # The label kernel between e_y and e_c, and between e_y and a row, depends on y and one column.
    whole = torch.cat([1 - points[0], points[0]], 1) if classes == 2 else points[0]
    others = (whole.square().sum(1, keepdim=True) - whole.square()).clamp(min=0)
    unit = (label_width * problem.stretch) ** 2
    values = torch.exp(-2 * (1 - one_hot) / unit) - 2 * torch.exp(
        -((1 - whole) ** 2 + others) / unit
    )
    values *= weights
    batch, parts = (
        (points.expand(2, -1, -1), values.T[..., None]) if classes == 2 else (points, values[None])
    )
    smoothed = detailed_sums(
        batch, parts, "rbf", points.new_tensor(forecast_width / math.sqrt(2))
    ).smoothed
    smoothed = smoothed[..., 0].T if classes == 2 else smoothed[0]
    with_labels = (weights * one_hot * (smoothed + values)).sum()

    # Between two rows, the product of the kernels is one narrower kernel.
    joint_width = 1 / math.hypot(1 / forecast_width, 1 / label_width) / math.sqrt(2)
    masses = torch.zeros_like(points)
    masses[0, :, :1] = weights
    between_rows = kernel_sums(points, masses, "rbf", points.new_tensor(joint_width))[0]
    return math.sqrt(max(float(with_labels + between_rows + weights.square().sum()), 0))
