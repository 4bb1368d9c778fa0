"""Intervals for squared calibration errors.

An unbiased estimate U of a squared error t has variance V0 + V1. V0 is there even at t = 0, where
U is as skewed as a chi-square; V1 grows in proportion to t. So U plus or minus some standard errors
fails near 0. These intervals instead hold every t that U would not be surprising for.
"""

import math

import numpy as np
from scipy.special import ndtri
from typing_extensions import Unpack

from fastcal._core import Array, Data, check_confidence, to_host
from fastcal.metrics._bins import bin_totals, over_sets
from fastcal.metrics._kce import check_pairs
from fastcal.metrics._kernel_problem import Bandwidth, kernel_problem
from fastcal.metrics._mean_interval import Interval
from fastcal.metrics._reading import Options, metric, read
from fastcal.ops import MAX_WORK, detailed_sums


def _ends(
    estimate: float, null_sd: float, signal_sd: float, eigenvalue: float, z: float
) -> tuple[float, float]:
    """``eigenvalue`` bounds those of the estimate as a quadratic form: V1 <= 4 eigenvalue t."""
    estimate = max(estimate, 0)
    # Upward, solve t - U = z sd(t), with V1 growing as fast as it can.
    half = 2 * z**2 * eigenvalue
    high = estimate + half + math.sqrt(half**2 + z**2 * (null_sd**2 + signal_sd**2))
    # Downward, allow for the upper tail of a normal or of one chi-square, whichever is longer.
    excess = estimate - null_sd * max(z, (z**2 - 1) / math.sqrt(2))
    if excess <= 0:
        return 0.0, high
    half = z * signal_sd / math.sqrt(estimate) / 2
    return (math.sqrt(half**2 + excess) - half) ** 2, high


def _critical_value(confidence: float) -> float:
    return float(ndtri((1 + check_confidence(confidence)) / 2))


def _mean_sd(variances: Array) -> float:
    """The most that a mean over classes can have, however they are correlated."""
    return float(np.sqrt(variances).mean())


@metric
def ece_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    bins: int = 15,
    level: str | None = None,
    binning: str = "width",
    **options: Unpack[Options],
) -> Interval:
    """The debiased L2 :func:`ece`, with an interval for that error over the same bins.

    Binning can only hide error, so ``high`` is no bound on the unbinned error. The interval errs
    on the wide side, most of all at the marginal level.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        bins, level, binning: As in :func:`ece`.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``, each from 0 to 1.
    """
    z = _critical_value(confidence)
    totals = bin_totals(read(probs, labels, options, ()), level, bins, binning)
    squares, rows = totals.debiased_squares(), totals.effective_rows
    # As Agresti and Coull do: a bin without one miss must not look free of noise.
    frequencies = (totals.frequencies * rows + z**2 / 2) / (rows + z**2)
    eigenvalues = totals.shares * frequencies * (1 - frequencies) / np.maximum(rows - 1, 1)
    signal = 4 * eigenvalues * totals.shares * totals.gaps**2
    # How many rows fall in each bin is random too.
    signal += (totals.gaps**2 - squares[:, None]) ** 2 * totals.shares**2 / np.maximum(rows, 1)
    low, high = _ends(
        float(squares.mean()),
        _mean_sd(2 * (eigenvalues**2).sum(1)),
        _mean_sd(signal.sum(1)),
        float(eigenvalues.max(1).mean()),
        z,
    )
    estimate = float(over_sets(squares, "l2"))
    return Interval(estimate, math.sqrt(low), max(min(math.sqrt(high), 1.0), estimate))


@metric
def skce_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    level: str = "canonical",
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    max_work: float | None = MAX_WORK,
    **options: Unpack[Options],
) -> Interval:
    """The unbiased :func:`skce`, with an interval for the true one at the same bandwidth.

    The interval errs on the wide side, most of all at the marginal level. ``low`` is below 0 only
    to take in an estimate that is.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        level, kernel, bandwidth, max_work: As in :func:`skce`.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``. It needs four rows.
    """
    z = _critical_value(confidence)
    predictions = read(probs, labels, options)
    check_pairs(predictions, 4)
    problem = kernel_problem(predictions, level, kernel, bandwidth, max_work)
    weights = to_host(problem.rows.row_weights)
    by_row, observed_sd = np.zeros_like(weights), 0.0
    for part in problem.parts(len(weights)):
        bandwidths = problem.bandwidths_of(part)
        sums = detailed_sums(part.points, part.residuals, problem.kernel, bandwidths)
        by_row += problem.factor * to_host((part.residuals * sums.smoothed).sum((0, 2)))
        observed_sd += problem.factor * float((2 * sums.squares.clamp(min=0)).sqrt().sum())
    row_weights = weights * (len(weights) - weights)
    pairs = row_weights.sum()
    estimate = float(by_row.sum() / pairs)
    null_sd = max(observed_sd, problem.null_sd(len(predictions))) / pairs
    jackknife_sd = 2 * math.sqrt(np.square(by_row - estimate * row_weights).sum()) / pairs
    low, high = _ends(estimate, null_sd, jackknife_sd, null_sd / math.sqrt(2), z)
    return Interval(estimate, float(min(low, estimate)), float(high))
