"""Intervals for squared calibration errors.

An unbiased estimate U of a squared error t has variance V0 + V1. V0 is there even at t = 0, where
U is as skewed as a chi-square; V1 grows in proportion to t. So U plus or minus some standard errors
fails near 0. These intervals instead hold every t that U would not be surprising for.
"""

import math

import numpy as np
from scipy.special import ndtri, stdtrit
from typing_extensions import Unpack

from fastcal._core import Array, Data, check_confidence, to_host
from fastcal.metrics._bins import bin_totals, over_sets
from fastcal.metrics._chance import Null
from fastcal.metrics._copies import read_units
from fastcal.metrics._kce import check_pairs
from fastcal.metrics._kernel_problem import Bandwidth, KernelProblem, kernel_problem
from fastcal.metrics._mean_interval import Interval
from fastcal.metrics._metric import metric
from fastcal.metrics._multipliers import MOST_UNITS, bundled, forms
from fastcal.metrics._ratio import ratio
from fastcal.metrics._reading import Options
from fastcal.metrics._totals import tilted
from fastcal.ops import MAX_WORK, detailed_sums


def _ends(
    estimate: float, null_sd: float, signal_sd: float, eigenvalue: float, z: float
) -> tuple[float, float]:
    """Returns the ends of the interval for a squared error t.

    ``eigenvalue`` bounds the eigenvalues of the estimate as a quadratic form, so that the module's
    V1 is at most 4 * eigenvalue * t.
    """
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
    """Bounds the standard deviation of a mean over classes, however they are correlated."""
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

    Example:
        >>> found = fastcal.metrics.ece_interval([0.9] * 100, [1] * 60 + [0] * 40)
        >>> [round(value, 2) for value in found]
        [0.3, 0.2, 0.41]
    """
    z = _critical_value(confidence)
    totals = bin_totals(read_units(probs, labels, options, ()), level, bins, binning)
    squares, (trials, share, hit, miss) = totals.debiased_squares(), totals.binomials("interval")
    # As Agresti and Coull do: a bin without one miss must not look free of noise.
    share = (share * trials + z**2 / 2) / (trials + z**2)
    frequencies = tilted(share, hit / miss)
    variances = (frequencies * (1 - frequencies)) ** 2 / (share * (1 - share))
    eigenvalues = totals.shares * variances / np.maximum(trials - 1, 1)
    if totals.units is not None:  # A bin that lacks its heavy rows seems to weigh little.
        implied = ratio(Null.of(totals, "interval").variances, totals.weight**2)
        eigenvalues = np.maximum(eigenvalues, totals.shares * implied)
    signal = 4 * eigenvalues * totals.shares * totals.gaps**2
    # How many rows fall in each bin is random too.
    rows, coupling = np.maximum(totals.effective_rows, 1), totals.coupling
    signal += (totals.gaps**2 - squares[:, None]) ** 2 * totals.shares**2 / rows
    low, high = _ends(
        float(squares.mean()),
        _mean_sd(2 * (coupling * eigenvalues**2).sum(1)),
        _mean_sd((coupling * signal).sum(1)),
        float((coupling * eigenvalues).max(1).mean()),
        z,
    )
    estimate = float(over_sets(squares, "l2"))
    return Interval(estimate, math.sqrt(low), max(min(math.sqrt(high), 1.0), estimate))


def _row_sums(problem: KernelProblem) -> tuple[Array, float]:
    """Returns each row's sum of h_ij, and the total's standard deviation if its mean is 0."""
    by_row, deviation, counts = np.zeros(len(problem.rows)), 0.0, problem.rows.counts
    for part in problem.parts(len(by_row)):
        options = problem.kernel, problem.bandwidths_of(part)
        sums = detailed_sums(part.points, part.residuals, *options)
        by_row += problem.factor * to_host((part.residuals * sums.smoothed).sum((0, 2)))
        squares = sums.squares
        if counts is not None:
            counts = counts.to(part.points.device)
            scaled = part.residuals / counts.sqrt()[:, None]
            squares = detailed_sums(part.points, scaled, *options).squares
            squares += scaled.square().sum(2).square() @ (1 - 1 / counts)
        deviation += problem.factor * float((2 * squares.clamp(min=0)).sqrt().sum())
    return by_row, deviation


def _cluster_sd(problem: KernelProblem, codes: Array) -> float:
    """Returns the standard deviation of the sum of h_ij, with clusters as the units."""
    each = forms(problem, bundled(codes, MOST_UNITS, np.random.default_rng(0)))
    squares = (max(form.squares() - form.diagonal @ form.diagonal, 0) for form in each)
    return problem.factor * sum(math.sqrt(2 * square) for square in squares)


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

    Example:
        >>> probs, labels = [0.9, 0.8] * 50, [1] * 40 + [0] * 60
        >>> [round(value, 2) for value in fastcal.metrics.skce_interval(probs, labels)]
        [0.32, 0.19, 0.53]
    """
    z = _critical_value(confidence)
    predictions = read_units(probs, labels, options)
    check_pairs(predictions, 4)
    problem = kernel_problem(predictions, level, kernel, bandwidth, max_work)
    weights, counts = to_host(problem.rows.row_weights), np.ones(1)
    by_unit, observed_sd = _row_sums(problem)
    null_sd = problem.null_sd(len(predictions))
    if predictions.clusters is not None:
        codes = np.unique(to_host(predictions.clusters), return_inverse=True)[1]
        within = problem.within(len(predictions))[0]
        by_unit, weights = np.bincount(codes, by_unit) - within, np.bincount(codes, weights)
        observed_sd = _cluster_sd(problem, codes)
        # In a sample with next to no wrong rows, the clusters may as well be copies.
        null_sd *= max(1 + within.sum() / max(problem.diagonal.sum(), 1e-300), 1)
        freedom = max(weights.sum() ** 2 / (weights @ weights) - 1, 1)
        z = float(stdtrit(freedom, (1 + confidence) / 2))
    elif predictions.counts is not None:
        counts = to_host(predictions.counts)
        by_unit += problem.diagonal * (1 - 1 / counts)
    unit_pairs = weights * (len(predictions) - weights / counts)
    pairs = unit_pairs.sum()
    estimate = float(by_unit.sum() / pairs)
    null_sd = max(observed_sd, null_sd) / pairs
    jackknife_sd = 2 * math.sqrt(((by_unit - estimate * unit_pairs) ** 2 / counts).sum()) / pairs
    # A sample without a wrong row must not look free of noise, whatever the forecasts say.
    totals = bin_totals(predictions, "top_label", 1)
    unseen = (z * totals.binomials("interval").miss / totals.weight).item() ** 2
    eigenvalue = max(null_sd / math.sqrt(2), unseen / problem.sets)
    low, high = _ends(estimate, null_sd, jackknife_sd, eigenvalue, z)
    return Interval(estimate, float(min(low, estimate)), float(high))
