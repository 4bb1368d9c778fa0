"""Logistic regression on a natural cubic spline, with the penalty that cross-validation chooses."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit

from fastcal._core import Array

KNOTS = 31
_POINTS = 256  # The rows are reduced to a grid of this size.
_PENALTIES = 10.0 ** np.arange(1, -7.5, -0.75)  # These multiply the rarer label's weight.
_MAX_STEPS = 100


class Curve(NamedTuple):
    """Rising knots [K], the log-odds at each, and how much the rows say of each of those."""

    knots: Array
    values: Array
    precisions: Array


def _binned(x: Array, hits: Array, weights: Array) -> tuple[Array, Array]:
    """Return a grid that is even in asinh x, and each label's weight [2, points] on it.

    A row is shared between its two neighbours, so the fit is continuous in the scores.
    """
    squashed = np.arcsinh(x)
    grid = np.linspace(squashed.min() - 1e-3, squashed.max() + 1e-3, _POINTS)
    places = (squashed - grid[0]) / (grid[1] - grid[0])
    below = places.astype(np.int64)
    cells, upper = below + _POINTS * hits, weights * (places - below)
    table = np.bincount(cells, weights - upper, 2 * _POINTS)
    return grid, (table + np.bincount(cells + 1, upper, 2 * _POINTS)).reshape(2, -1)


def _knots(grid: Array, table: Array) -> Array:
    """Return quantiles in which both labels have an equal say. An even share keeps them apart."""
    shares = (table / (table.sum(1, keepdims=True) + 1e-300)).sum(0)
    ranks = np.append(0, (shares[1:] + shares[:-1] + 2 / _POINTS).cumsum())
    return np.sinh(np.interp(np.linspace(0, ranks[-1], KNOTS), ranks, grid))


def _roughness(basis: CubicSpline) -> Array:
    """Return R such that |R v|² is the integral of f''², for the spline with the values v."""
    bends, widths = basis(basis.x, 2), np.diff(basis.x)[:, None]
    sums, changes = bends[1:] + bends[:-1], bends[1:] - bends[:-1]
    return np.concatenate([sums * np.sqrt(widths / 4), changes * np.sqrt(widths / 12)])


def _newton(
    design: Array, offsets: Array, table: Array, penalties: Array, params: Array
) -> tuple[Array, float]:
    """Return the parameters of least penalised NLL, and their leave-one-out NLL."""

    def nll(negatives: Array, positives: Array) -> float:
        return table[0] @ np.logaddexp(0, negatives) + table[1] @ np.logaddexp(0, -positives)

    def objective(params: Array) -> float:
        odds = offsets + design @ params
        return nll(odds, odds) + penalties @ params**2 / 2

    value, totals = objective(params), table.sum(0)
    for _ in range(_MAX_STEPS):
        odds = offsets + design @ params
        probs = expit(odds)
        variances = probs * (1 - probs)
        hessian = (design.T * (totals * variances)) @ design + np.diag(penalties)
        gradient = (totals * probs - table[1]) @ design + penalties * params
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-4 + 1e-12 * value:  # A last step leaves about its square.
            params = params - step
            break
        while (trial := objective(params - step)) > value:
            step /= 2
        params, value = params - step, trial
    # One Newton step from this fit gives the fit without a row, very nearly.
    spreads = (design @ np.linalg.inv(hessian) * design).sum(1)
    information = totals * variances
    if information @ spreads > 2 + np.sqrt(information.sum()):
        return params, np.inf  # That step misleads when few rows carry so many degrees of freedom.
    shifts, odds = spreads / (1 - variances * spreads).clip(0.01), offsets + design @ params
    return params, nll(odds + shifts * probs, odds - shifts * (1 - probs))


def smoothing_spline(x: Array, hits: Array, weights: Array) -> Curve:
    """Fit the log-odds of ``hits`` [N] as a function of the model's log-odds ``x`` [N]."""
    grid, table = _binned(x, hits, weights)
    knots = _knots(grid, table)
    basis, points = CubicSpline(knots, np.eye(KNOTS), bc_type="natural"), np.sinh(grid)
    # A prior that is worth about one row holds the values near the identity, so separable rows
    # have a finite fit. In the coordinates below, it and the roughness are both diagonal.
    deviations = np.sqrt(KNOTS * (4 + knots**2))
    _, sizes, axes = np.linalg.svd(_roughness(basis) * deviations, full_matrices=False)
    to_values = deviations[:, None] * axes.T
    design = basis(points) @ to_values
    # The last two axes are the straight lines, and the one before them is the gentlest bend.
    roughness = np.append(sizes[:-2] / sizes[-3], [0, 0]) ** 2
    scale = table.sum(1).min() + 1

    params, best, least = np.zeros(KNOTS), np.zeros(KNOTS), np.inf
    for penalty in _PENALTIES:
        params, loss = _newton(design, points, table, 1 + scale * penalty * roughness, params)
        best, least = (params, loss) if loss <= least else (best, least)
        if loss >= least + 3:  # The loss seldom recovers from such a rise.
            break
    probs = expit(points + design @ best)
    precisions = (table.sum(0) * probs * (1 - probs)) @ basis(points) ** 2 + deviations**-2
    return Curve(knots, knots + to_values @ best, precisions)
