"""How much chance there is in a sum of residuals, given the rows' weights, counts and clusters."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtri, stdtrit

from fastcal._core import Array, Predictions, to_host
from fastcal.metrics import Interval, binomial_interval

_LEAST_UNEXPLAINED = 0.1  # of the outcomes' variance, however sure the forecasts are


class Design(NamedTuple):
    """Arrays [N] on the host, for one event that happened in each row or did not."""

    outcomes: Array
    forecasts: Array
    weights: Array  # of whole rows, adding up to about 1
    counts: Array
    squares: Array  # of the weights of each row's observations
    # A row's weight times the one that it would have had with the other outcome.
    products: Array
    clusters: Array | None

    @staticmethod
    def of(rows: Predictions, outcomes: Array, forecasts: Array) -> "Design":
        weights = to_host(rows.row_weights) / rows.total
        counts = np.ones(len(rows)) if rows.counts is None else to_host(rows.counts)
        squares = products = weights**2 / counts
        if rows.weights is not None:
            # So counted, both outcomes have the same spread of forecasts, and weights that follow
            # the score are not taken for weights that follow the label.
            misses = np.abs(outcomes - forecasts)
            totals, sizes = (np.bincount(outcomes, x * misses, 2) for x in (weights, counts))
            if totals.all():
                usual = totals / sizes
                products = squares * (usual[::-1] / usual)[outcomes.astype(np.intp)]
        clusters = None if rows.clusters is None else to_host(rows.clusters)
        return Design(outcomes, forecasts, weights, counts, squares, products, clusters)

    def take(self, rows: Array) -> "Design":
        return Design(*(None if x is None else x[rows] for x in self))  # type: ignore[arg-type]

    def mean(self, values: Array) -> float:
        return min(float(self.weights @ values), 1.0)  # rounding may have passed 1

    def _clustering(self, residuals: Array) -> float:
        """The factor by which clusters raise the variance of a sum of residuals."""
        if self.clusters is None:
            return 1.0
        weights, sizes = (np.bincount(self.clusters, x) for x in (self.weights, self.counts))
        if (clusters := weights.sum() ** 2 / (weights @ weights)) < 1.5:
            return math.inf
        factor = size = float(sizes @ sizes / sizes.sum())  # as if a cluster's rows were copies
        squares = self.squares * residuals**2
        sums = np.bincount(self.clusters, self.weights * residuals) ** 2
        if sums.any() and self.outcomes.any() and not self.outcomes.all():
            # A sample may lack the worst clusters. So it gets two more: one like its larger ones,
            # and one with a residual that has copies.
            typical = squares @ (squares / self.counts) / squares.sum()
            total = sums.sum() / (1 - 1 / clusters) + sums @ sums / sums.sum() + size * typical
            most = max(size, squares @ sizes[self.clusters] / squares.sum())
            factor = min(total / (squares.sum() + typical), most)
        return max(factor, 1) * float(stdtrit(clusters - 1, 0.975) / ndtri(0.975)) ** 2

    def _variances(self, fitted: Array, chances: Array, levers: Array | float) -> Array:
        residuals = (self.outcomes - fitted) * levers
        seen = self.squares @ residuals**2
        implied = self.products @ (chances * (1 - chances) * levers**2)
        if (clustering := self._clustering(residuals)) == math.inf:
            return np.full(3, clustering)
        return np.array([seen, implied, 1]) * clustering

    def variance(self, chances: Array, levers: Array) -> float:
        """Of the weighted sum of levers times residuals: as seen or as implied, if that is more."""
        return float(self._variances(chances, chances, levers)[:2].max())

    def frequency(self, fitted: Array) -> tuple[Interval, float]:
        """The event's frequency in rows with these forecasts, and the p-value of their mean.

        Both are the exact binomial's, with as many trials as give the variance that is seen around
        ``fitted``, or the one that the forecasts imply if that is more.
        """
        means = np.array([self.mean(self.outcomes), self.mean(self.forecasts)])
        observed, expected = means.tolist()
        *variances, clustering = self._variances(fitted, self.forecasts, 1.0)
        if clustering == math.inf:
            return Interval(observed, 0.0, 1.0), 1.0
        is_known = (means > 0) & (means < 1 - 1e-12)
        inverse = self.squares.sum() * clustering
        if is_known.any():
            inverse = (np.array(variances)[is_known] / (means * (1 - means))[is_known]).max()
            inverse = max(inverse, _LEAST_UNEXPLAINED * self.products.sum() * clustering)
        low, high = binomial_interval(np.array(observed), np.array(1 / inverse), 0.95)
        hits, misses = observed / inverse, (1 - observed) / inverse
        tails = (
            betainc(hits, misses + 1, expected) if hits else 1,
            betainc(misses, hits + 1, 1 - expected) if misses else 1,
        )
        return Interval(observed, float(low), float(high)), min(2 * float(min(tails)), 1.0)
