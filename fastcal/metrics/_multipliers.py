"""The null distribution of kernel statistics under weights, counts and clusters.

Each independent unit's residuals are multiplied by a random number of mean 0: 1, or with the chance
c that the unit had gone the other way, (c - 1) / c. For one forecast of an event, and for copies
of it, that is redrawing the outcome. With c = 1/2 it is the wild bootstrap, which needs no model of
the dependence, but mistakes a sample that lacks a rare outcome for evidence.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from fastcal._core import Array, Pairs, Predictions, row_slices, to_host
from fastcal.metrics._flips import Flips, flips
from fastcal.metrics._kernel_problem import KernelProblem, Part, is_line
from fastcal.metrics._pairwise import kernels
from fastcal.metrics._ratio import ratio
from fastcal.metrics._totals import sums_at

_CELLS = 256
# Where the points are not on a line, the pairs of at most so many units are kept.
MOST_UNITS = 4096


class Form(NamedTuple):
    """The matrix H whose entry for two units sums h_ij over their rows, up to the ``factor``."""

    apply: Callable[[Array], Array]  # It maps multipliers e [draws, units] to each draw's e'He.
    diagonal: Array
    squares: Callable[[], float]  # It returns the sum of all squared entries.


def _line_form(line: Array, residuals: Array, units: Array, kernel: str, width: float) -> Form:
    """Points move to the mean of their cell. Any kernel would give a valid test."""
    edges = np.unique(line[:: max(len(line) // 100_000, 1)])
    if len(edges) > _CELLS:
        quantiles = np.quantile(edges, np.arange(1, _CELLS // 2) / (_CELLS // 2))
        edges = np.union1d(quantiles, np.linspace(edges[0], edges[-1], _CELLS // 2))
    cells = edges.searchsorted(line)
    centres = torch.from_numpy(ratio(np.bincount(cells, line), np.bincount(cells)))[:, None]
    matrix = kernels(centres, centres, kernel, width).numpy()
    sums = csr_array((residuals, (units, cells)))
    diagonal = sums.power(2).sum(1)
    if sums.nnz > len(diagonal):
        parts = (sums[part] for part in row_slices(len(diagonal), len(matrix)))
        diagonal = np.concatenate([part.multiply(part @ matrix).sum(1) for part in parts])

    def apply(multipliers: Array) -> Array:
        totals = multipliers @ sums
        return (totals @ matrix * totals).sum(1)

    def squares() -> float:
        product = (sums.T @ sums).toarray() @ matrix
        return float((product * product.T).sum())

    return Form(apply, diagonal, squares)


def _whole_form(part: Part, units: Array, kernel: str, width: float) -> Form:
    points, residuals, count = part.points[0].double(), part.residuals[0].double(), units.max() + 1
    owners = torch.from_numpy(units).to(points.device)
    matrix = points.new_zeros(count, count)
    for rows in row_slices(len(points), len(points) / 4, points.is_cpu):
        terms = kernels(points[rows], points, kernel, width).mul_(residuals[rows] @ residuals.T)
        matrix.index_put_((owners[rows],), sums_at(owners, terms.T, count).T, accumulate=True)

    def apply(multipliers: Array) -> Array:
        given = torch.from_numpy(multipliers).to(matrix.device)
        return to_host((given @ matrix).mul_(given).sum(1))

    return Form(apply, to_host(matrix.diagonal()), lambda: float(matrix.square().sum()))


def forms(problem: KernelProblem, units: Array) -> Iterator[Form]:
    """Yields the form of each of the problem's sets. ``units`` holds each row's unit."""
    for part in problem.parts(len(problem.rows)):
        for index, width in enumerate(problem.bandwidths_of(part).tolist()):
            if part.events is None:
                yield _whole_form(part, units, problem.kernel, width)
            else:
                line, residuals = (to_host(x[index, :, 0]) for x in (part.points, part.residuals))
                yield _line_form(line, residuals, units, problem.kernel, width)


def bundled(codes: Array, most: int, random: np.random.Generator) -> Array:
    """Merges units at random into at most ``most`` bundles, which are independent too."""
    count = int(codes.max()) + 1
    return codes if count <= most else random.permutation(count)[codes] % most


def _cluster_chances(pairs: Pairs, flipped: Flips, units: Array) -> tuple[Array, float]:
    """Returns the chance that each unit's sum had the other sign, and the correlation in units.

    The chance is that of a two-valued variable with the sum's skewness, which lies between that of
    independent rows and that of copies.
    """
    forecasts, outcomes = to_host(pairs.forecasts).clip(0, 1), to_host(pairs.outcomes)
    counts = 1 if pairs.counts is None else to_host(pairs.counts)
    weights = 1 if pairs.weights is None else to_host(pairs.weights)
    own, other = (
        weights / counts * (outcomes - forecasts),
        to_host(flipped.weights) * (~outcomes - forecasts),
    )
    each = own, abs(own), own**2, -own * other, np.sqrt(-own * other), -own * other * (own + other)
    sums, sizes, squares, variances, spreads, skews = (np.bincount(units, counts * x) for x in each)
    correlation, most = 0.0, (sizes**2 - squares).sum()
    if pairs.clusters is not None:
        correlation = max((sums**2 - squares).sum() / most, 0) if most > 1e-9 * squares.sum() else 1
    effects = 1 + correlation * (ratio(spreads**2, variances) - 1)
    skewness = ratio(ratio(skews, variances) * np.sqrt(effects.clip(0)), np.sqrt(variances))
    root = np.hypot(skewness, 2)
    rare = 2 / root / (root + abs(skewness))
    return np.where(variances > 0, np.where(sums * skewness > 0, 1 - rare, rare), 1), correlation


def _drawn(form: Form, chances: Array, counts: Array | None, draws: int, seed: int) -> Array:
    """Returns the real statistic and then each draw's, without the pairs within a unit."""
    random, copies = np.random.default_rng(seed), 1 if counts is None else counts
    others = (chances - 1) / np.maximum(chances, 1e-100)
    steps, own = (others - 1) / copies, form.diagonal * (others**2 - 1) / copies**2
    values = [form.apply(np.ones((1, len(chances))))]
    for part in row_slices(draws, min(len(chances), 2**15) / 4):
        shape = len(range(draws)[part]), len(chances)
        if counts is None:
            turned = (random.random(shape) < chances).astype(np.float64)
        else:
            turned = random.binomial(counts.astype(np.int64), chances, shape).astype(np.float64)
        values.append(form.apply(1 + turned * steps) - turned @ own)
    return np.concatenate(values)


def _events(rows: Predictions, problem: KernelProblem) -> Iterator[tuple[Pairs, Flips]]:
    """Yields, for each set, the event whose forecast gives the skew of a unit's multiplier."""
    if rows.classes == 2:  # Weights then depend on the label, even where the top label is judged.
        (pairs,) = rows.pairs("positive")
        judged = next(rows.pairs("top_label")) if problem.level == "top_label" else pairs
        yield judged, flips(pairs)
    else:
        for pairs in rows.pairs("marginal" if problem.sets > 1 else "top_label"):
            yield pairs, flips(pairs)


def multiplied_statistics(
    problem: KernelProblem, draws: int, seed: int
) -> tuple[Array, Array, bool]:
    """Returns the statistics [1 + draws] under skewed multipliers, and under random signs.

    The third result says whether the skewed ones are enough. Problems with the same units get the
    same draws from a seed.
    """
    rows = problem.rows
    counts = None if rows.counts is None or rows.clusters is not None else to_host(rows.counts)
    units = np.arange(len(rows)) if rows.clusters is None else to_host(rows.clusters)
    if counts is None:
        units = bundled(units, MOST_UNITS, np.random.default_rng([seed, 1]))
    is_single = rows.clusters is None and units.max() == len(rows) - 1
    values, is_enough = np.zeros((2, 1 + draws)), is_line(rows, problem.level) and problem.sets == 1
    is_enough &= rows.classes == 2 or rows.replace(clusters=None).is_plain
    for form, (pairs, flipped) in zip(forms(problem, units), _events(rows, problem), strict=True):
        chances = to_host(flipped.chances)
        if not is_single:
            chances, correlation = _cluster_chances(pairs, flipped, units)
            is_enough &= rows.clusters is None or math.isclose(correlation, 1)
        values[0] += _drawn(form, chances, counts, draws, seed)
        if not is_enough or rows.classes > 2 or rows.clusters is not None:
            values[1] += _drawn(form, np.full_like(chances, 0.5), counts, draws, seed)
    return values[0], values[1], is_enough
