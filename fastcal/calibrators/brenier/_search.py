"""The search for the support of Brenier isotonic regression.

The plan is piecewise constant in the support, so the exact gradient only pulls each point toward
its cell's mean target. Moving a point also turns its borders, and rows then change cells. Each
step adds the gradient of that effect, with the borders blurred.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.sparse import csc_array

from fastcal._core import Array
from fastcal.calibrators.brenier._rows import Rows
from fastcal.ops import transport
from fastcal.reference import Plan

_STEPS, _DAMPING = 14, 0.3
_CROWDED = 3  # With fewer cells than this for each class, the start matters more than the steps.
_STARTS, _CROWDED_STARTS = 3, 10
_NEAR_BORDER = 0.5  # The blur reaches this share of the rows.
_REACH = 1.2  # This is the first step's longest pull by borders, over the spread of the support.


@dataclasses.dataclass(frozen=True)
class Iterate:
    objective: float  # It is taken after the support is shrunk.
    # This is the best factor toward the mean target, from 0 to 1. It keeps the plan optimal.
    shrink: float
    support: Array
    plan: Plan
    centres: Array  # These are the cells' mean points.
    means: Array  # These are their mean targets.


def _squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


def _product(matrix: csc_array, columns: tuple[Array, Array, Array], values: Array) -> Array:
    """Refills ``matrix`` with entries, their rows and each column's start: a new one is slower."""
    matrix.data, matrix.indices, matrix.indptr = columns
    return matrix @ values


def _walk(affinities: Array, first: int) -> Array:
    """Each column's turn on a walk that always goes to the closest one not yet seen."""
    turns, column = np.full(len(affinities), -1), first
    for turn in range(len(turns)):
        turns[column] = turn
        column = int(np.where(turns < 0, affinities[column], -np.inf).argmax())
    return turns


class Search:
    """Costs are -x.(u - mean target): half the squared distance, less row and cell constants."""

    def __init__(self, rows: Rows, cells: int) -> None:
        self.rows, self.cells = rows, cells
        self._masses = rows.weights * (cells / rows.weights.sum())  # Each cell then has the mass 1.
        self._moments = self._masses[:, None] * np.hstack([rows.points, rows.targets])
        self.target_mean = self._masses @ rows.targets / cells
        self._variance = rows.objective(self.target_mean)
        self._bounds = rows.targets.min(0), rows.targets.max(0)
        self._is_simplex = self._bounds[0].min() >= 0 and np.ptp(rows.targets.sum(1)) < 1e-12
        self._centred = rows.targets - self.target_mean
        self._costs = np.empty((len(rows), cells))
        self._cost_tensor = torch.from_numpy(self._costs)
        self._by_cell = csc_array((cells, len(rows)))

    def costs(self, slopes: Array) -> Array:
        """Returns the costs [N, k], in a buffer that the next call overwrites."""
        return np.matmul(self.rows.points, -slopes.T, out=self._costs)

    def _solve(self, slopes: Array, guess: Array) -> tuple[Plan, Array, Array]:
        self.costs(slopes)
        plan = transport(self._cost_tensor, self.rows.weights, guess)
        means, width = _product(self._by_cell, plan[:3], self._moments), slopes.shape[1]
        return plan, means[:, :width], means[:, width:]

    def _drawn_seeds(self, random: np.random.Generator) -> Array:
        """Draws a row from each slice of the mass, which gives every predicted class its share."""
        places = np.arange(self.cells) + random.random(self.cells)
        return self.rows.points[np.searchsorted(self._masses.cumsum()[:-1], places)]

    def _walked_seeds(self, firsts: Array) -> Iterator[Array]:
        """Yields seeds that give each predicted class whole cells, and shared ones for the rest.

        The shared cells take a class's least confident rows. On confident scores no step changes
        which classes share a cell, so that is settled here: they are neighbours on a walk from each
        class to the one most confused with it.
        """
        tops, width = self.rows.points.argmax(1), self.rows.points.shape[1]
        everyone = np.arange(len(tops) + 1)
        sums = csc_array((np.ones(len(tops)), tops, everyone), (width, len(tops))) @ self._moments
        affinities = sums[:, :width] + sums[:, width:]
        affinities = affinities + affinities.T
        totals = np.bincount(tops, self._masses, width)
        within = self._masses.cumsum() - self._masses / 2 - (totals.cumsum() - totals)[tops]
        is_spare = within < (totals % 1)[tops]
        for first in firsts:
            order = np.argsort(width * is_spare + _walk(affinities, first)[tops], kind="stable")
            masses = self._masses[order]
            slices = np.empty_like(order)
            slices[order] = (masses.cumsum() - masses / 2).clip(max=self.cells - 1)
            seeds = _product(self._by_cell, (self._masses, slices, everyone), self.rows.points)
            sizes = np.bincount(slices, self._masses, self.cells)
            # A slice inside a heavy row takes the seed before it, or the first.
            filled = np.flatnonzero(sizes)
            own = filled[(np.searchsorted(filled, np.arange(self.cells), "right") - 1).clip(min=0)]
            yield seeds[own] / sizes[own, None]

    def _seeds(self, starts: int | None, random: np.random.Generator) -> list[Array]:
        width = self.rows.points.shape[1]
        is_crowded = self.cells < _CROWDED * width
        starts = starts or (_CROWDED_STARTS if is_crowded else _STARTS)
        firsts = random.permutation(width)[: starts if is_crowded else starts // 2]
        drawn = (self._drawn_seeds(random) for _ in range(starts - len(firsts)))
        return [*self._walked_seeds(firsts), *drawn]

    def _evaluate(self, support: Array, guess: Array) -> Iterate:
        slopes = support - self.target_mean
        plan, centres, means = self._solve(slopes, guess)
        # |y - u|^2 from the cells' means, less what split rows gain from their barycentres.
        linear, square = np.vdot(slopes, means - self.target_mean), np.vdot(slopes, slopes)
        sizes = plan.starts[1:] - plan.starts[:-1]
        is_split = sizes > 1
        if is_split.any():
            parts, sizes = is_split.repeat(sizes), sizes[is_split]
            own, firsts = slopes[plan.cells[parts]], sizes.cumsum() - sizes
            shared = plan.shares[parts, None] * own
            spreads = np.add.reduceat((shared * own).sum(1), firsts)
            spreads -= _squares(np.add.reduceat(shared, firsts))
            square -= self._masses[is_split] @ spreads
        shrink = 0.0 if linear <= 0 else linear / max(square, linear)
        objective = self._variance - shrink * (2 * linear - shrink * square) / self.cells
        return Iterate(objective, shrink, support, plan, centres, means)

    def _border_gradient(self, now: Iterate) -> Array:
        """Returns the part of the gradient that comes from rows crossing borders.

        ``now`` must be the iterate that was evaluated last. The costs are overwritten.
        """
        charges, cells = self._costs, self.cells
        charges -= now.plan.duals
        flat, offsets = charges.ravel(), np.arange(0, charges.size, cells)
        home = now.plan.cells[now.plan.starts[:-1]]
        lowest = flat[offsets + home]
        flat[offsets + home] = np.inf
        rival = charges.argmin(1)
        gaps = flat[offsets + rival] - lowest
        rank = int(_NEAR_BORDER * len(gaps))
        blur = np.partition(gaps, rank)[rank]
        if not 1e-9 * np.abs(lowest).max() < blur < np.inf:  # The borders are mostly ties.
            return np.zeros_like(now.support)
        is_near = gaps < blur
        near = is_near.nonzero()[0]
        home, rival = home[near], rival[near]
        rates = self._masses[near] * (1 - gaps[near] / blur) / blur
        slopes, pairs = now.support - self.target_mean, home * cells + rival
        rises, squares = slopes.take(rival, 0) - slopes.take(home, 0), _squares(slopes)
        gains = 2 * np.einsum("ij,ij->i", self._centred.take(near, 0), rises)
        gains += squares[home] - squares[rival]
        # The duals move too, to keep the masses equal, which takes out a potential of the gains.
        links = np.bincount(pairs, rates, cells * cells).reshape(cells, cells)
        links = links + links.T
        laplacian = np.diag(links.sum(1) + 1e-9 * rates.sum()) - links
        flows = rates * gains
        net = np.bincount(home, flows, cells) - np.bincount(rival, flows, cells)
        levels = np.linalg.solve(laplacian, net)
        pulls = flows + rates * (levels[rival] - levels[home])
        entries, places = np.empty((len(near), 2)), np.empty((len(near), 2), np.int64)
        entries[:, 0], entries[:, 1], places[:, 0], places[:, 1] = pulls, -pulls, home, rival
        starts = np.zeros(len(gaps) + 1, np.int64)
        starts[1:] = 2 * is_near.cumsum()
        columns = entries.ravel(), places.ravel(), starts
        return _product(self._by_cell, columns, self.rows.points) / 2

    def _confined(self, support: Array) -> Array:
        """Clips the support to the targets' box, and to their simplex if they lie on one."""
        support = support.clip(*self._bounds)
        if self._is_simplex and (total := self.target_mean.sum()) > 0:
            support *= total / support.sum(1, keepdims=True)
        return support

    def run(
        self, starts: int | None, random: np.random.Generator, report: Callable[[float], None]
    ) -> Iterate:
        """The best iterate, from the start whose cells explain the most."""
        tried, all_seeds = [], self._seeds(starts, random)
        starts = len(all_seeds)
        for seeds in all_seeds:  # Each start gets one step of balanced k-means.
            tried.append(self._solve(seeds, -_squares(seeds) / 2)[1:])
            report(len(tried) / (starts + _STEPS))
        centres, means = max(tried, key=lambda both: _squares(both[1] - self.target_mean).sum())
        slopes = means - self.target_mean
        best = now = self._evaluate(means, -(slopes * centres).sum(1) / 2)
        spread, momentum = np.sqrt(_squares(slopes).mean()), np.zeros_like(slopes)
        for step in range(_STEPS if spread > 0 else 0):
            gradient = self._border_gradient(now)
            if self._is_simplex:
                gradient -= gradient.mean(1, keepdims=True)
            reach = _REACH * spread * (1 - step / _STEPS)
            gradient /= np.maximum(np.sqrt(_squares(gradient)) / reach, 1)[:, None]
            momentum = (momentum + gradient) / 2
            support = self._confined(now.support + _DAMPING * (now.means - now.support - momentum))
            # The guess keeps each cell's cost at its centre, so that its borders barely move.
            guess = now.plan.duals - ((support - now.support) * now.centres).sum(1)
            now = self._evaluate(support, guess)
            best = now if now.objective < best.objective else best
            report((starts + step + 1) / (starts + _STEPS))
        return best
