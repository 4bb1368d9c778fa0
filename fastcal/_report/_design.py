"""The variance of a sum of residuals, allowing for the rows' weights, counts and clusters."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtri, stdtrit

from fastcal._core import Array, Predictions, to_host
from fastcal.metrics import Interval, binomial_interval

# However sure the forecasts are, this share of the outcomes' variance is taken as unexplained.
_LEAST_UNEXPLAINED = 0.1


class Design(NamedTuple):
    """How the rows were sampled, and whether one event happened in each, as host arrays [N]."""

    outcomes: Array
    forecasts: Array
    weights: Array  # These are the weights of whole rows, and add up to about 1.
    counts: Array
    squares: Array  # This is the sum of the squared weights of a row's observations.
    # This is a row's weight times the one that it would have had with the other outcome.
    products: Array
    clusters: Array | None

    @staticmethod
    def of(rows: Predictions, outcomes: Array, forecasts: Array) -> "Design":
        weights = to_host(rows.row_weights) / rows.total
        counts = np.ones(len(rows)) if rows.counts is None else to_host(rows.counts)
        squares = products = weights**2 / counts
        if rows.weights is not None:
            # Weighting each row by its residual gives both outcomes the same spread of forecasts.
            # Weights that depend on the score are then not mistaken for ones that depend on the
            # label.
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
        return min(float(self.weights @ values), 1.0)  # Rounding may have taken it past 1.

    def _clustering(self, residuals: Array) -> float:
        """Return the factor by which clusters raise the variance of a sum of residuals."""
        if self.clusters is None:
            return 1.0
        weights, sizes = (np.bincount(self.clusters, x) for x in (self.weights, self.counts))
        if (clusters := weights.sum() ** 2 / (weights @ weights)) < 1.5:
            return math.inf
        # Where the residuals show nothing, a cluster's rows are taken to be copies.
        factor = size = float(sizes @ sizes / sizes.sum())
        squares = self.squares * residuals**2
        sums = np.bincount(self.clusters, self.weights * residuals) ** 2
        if sums.any() and self.outcomes.any() and not self.outcomes.all():
            # A sample may lack the worst clusters. It is therefore credited with two more: one like
            # its larger ones, and one that is made of copies of a typical residual.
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
        """Return the variance of the weighted sum of ``levers`` times the residuals.

        It is the larger of the variance that the residuals show and the one that ``chances`` imply.
        """
        return float(self._variances(chances, chances, levers)[:2].max())

    def frequency(self, fitted: Array) -> tuple[Interval, float]:
        """Return an interval for the event's frequency, and the p-value of the mean forecast.

        Both come from the exact binomial distribution. Its number of trials is chosen to match the
        variance around ``fitted``, or the one that the forecasts imply if that is larger.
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
