"""Convex weights for several held-out forecasts of the same rows, by a proper score."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.calibrators.base import typical_weights
from fastcal.ops import row_pass

SCORINGS = ("brier", "nll")
_LEAST_PROBABILITY = 1e-12  # This is what metrics.nll puts in place of a zero.
_LEAST_WEIGHT = 0.01


class Gain(NamedTuple):
    """A mean gain in a proper score, and its standard error."""

    mean: float
    error: float


def _quadratic(forms: Array, vector: Array) -> Array:
    """Return v'Av for each of the matrices [K, K, N]."""
    return np.outer(vector, vector).ravel() @ forms.reshape(-1, forms.shape[-1])


@dataclasses.dataclass(frozen=True)
class Forecasts:
    """K forecasts of N rows, as the few numbers that scores need. Gains are over the first.

    Attributes:
        chosen: The probabilities [K, N] of the labels.
        products: The forecasts' inner products [K, K, N] for the Brier score, or None for the NLL.
        implied_variance: A function from a blend to the variance that each row's gain would have
            if labels followed the first forecast.
        rows: The labels, counts and clusters.
        weights: The rows' weights [N], which are 0 for those that do not count.
    """

    chosen: Array
    products: Array | None
    implied_variance: Callable[[Array], Array]
    rows: Predictions
    weights: Array

    @staticmethod
    def of(probs: Tensor, rows: Predictions, scoring: str) -> "Forecasts":
        """Summarise probabilities [K, N, C]."""
        count, own = len(probs), probs[0]
        chosen = to_host(probs.gather(2, rows.labels.expand(count, -1)[..., None])[..., 0])

        def implied_variance(blend: Array) -> Array:
            blended = torch.tensordot(probs.new_tensor(blend), probs, 1)
            if scoring == "nll":
                gains = blended.add_(_LEAST_PROBABILITY).div_(own + _LEAST_PROBABILITY).log_()
            else:
                gains = blended.sub_(own).mul_(2)
            ones = own.new_ones(rows.classes)  # A product is quicker than a sum over a short axis.
            squares = gains.sub_((own * gains) @ ones[:, None]).square_().mul_(own)
            if rows.classes > 2:  # Their typical weights would each rest on few rows.
                return to_host(squares @ ones)
            # After undersampling, a row of the light label also stands for heavy ones that were
            # not kept. Its forecast says how many.
            typical = typical_weights(rows)
            kept = (own @ (1 / typical)) * typical[rows.labels]
            return to_host(squares @ typical / kept)

        products = None
        if scoring == "brier":
            sums = probs.new_empty(count, count, len(rows))
            for part in rows.slices(count * rows.classes):
                columns = probs[:, part].mT.contiguous()  # Sums over a short last axis are slow.
                for k in range(count):
                    sums[k, k:, part] = sums[k:, k, part] = (columns[k] * columns[k:]).sum(1)
            products = to_host(sums)
        return Forecasts(chosen, products, implied_variance, rows, to_host(rows.row_weights))

    @staticmethod
    def tempered(
        rows: Predictions, parts: list[slice], rates: list[list[float]], scoring: str
    ) -> "Forecasts":
        """Summarise each fold's inverse temperatures, by row passes that store no probability.

        With Z(b) the sum of e^(b u) over a row, the sum of p_k p_l is Z(b_k + b_l) / Z(b_k) Z(b_l).
        """
        count, weights = len(rates[0]), to_host(rows.row_weights)
        chosen = np.empty((count, len(rows)))
        products, triples = np.empty((2, count, count, len(rows)))
        slopes = np.empty_like(chosen)  # These scale the log-probabilities' standard deviations.
        for part, own in zip(parts, rates, strict=True):
            read = functools.partial(row_pass, rows.take(part), ["confidence", "nll", "variance"])
            at = functools.cache(lambda rate, read=read: to_host(read(rate)))
            for k, rate in enumerate(own):
                chosen[k, part] = np.exp(-at(rate)[1])
                slopes[k, part] = (rate - 1) * at(1)[2].clip(0) ** 0.5
            for (k, first), (m, second) in itertools.product(enumerate(own), repeat=2):
                scale = at(first)[0] * at(second)[0]
                products[k, m, part] = scale / at(first + second)[0]
                triples[k, m, part] = scale * at(1)[0] / at(1 + (first + second))[0]

        def implied_variance(blend: Array) -> Array:
            if scoring == "nll":  # The blend's logarithm is taken as the blend of the logarithms.
                return (blend @ slopes) ** 2
            change = blend - np.eye(count)[0]
            return 4 * (_quadratic(triples, change) - (change @ products[0]) ** 2)

        kept = products if scoring == "brier" else None
        return Forecasts(chosen, kept, implied_variance, rows, weights)

    @property
    def count(self) -> int:
        return len(self.chosen)

    @functools.cached_property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    def without(self, part: slice) -> "Forecasts":
        weights = self.weights.copy()
        weights[part] = 0
        return dataclasses.replace(self, weights=weights)

    def _losses(self, blend: Array) -> Array:
        if self.products is None:
            return -np.log(blend @ self.chosen + _LEAST_PROBABILITY)
        return _quadratic(self.products, blend) - 2 * blend @ self.chosen + 1

    def score(self, blend: Array) -> float:
        return float(self.shares @ self._losses(blend))

    def gain(self, blend: Array) -> Gain:
        """Return what the blend gains over the first forecast."""
        gains = self._losses(np.eye(self.count)[0]) - self._losses(blend)
        mean, rows = float(self.shares @ gains), self.rows
        terms = self.weights * (gains - mean)
        seen = float(terms**2 @ to_host(rows.square_weights / rows.row_weights**2))
        # A small sample may lack the rare wrong rows that a sharper forecast loses on, so the
        # variance is at least what it would be if the first forecast were right. Weights are
        # relative, so that such a row might have weighed as little as 1.
        variance = max(seen, float(self.weights @ self.implied_variance(blend)))
        if rows.clusters is not None and seen > 0:
            sums = np.bincount(to_host(rows.clusters), terms)
            count = np.count_nonzero(sums)
            variance *= max(float(sums @ sums * count) / max(int(count) - 1, 1) / seen, 1)
        return Gain(mean, float(np.sqrt(variance) / self.weights.sum()))

    def best_blend(self) -> Array:
        even = np.full(self.count, 1 / self.count)
        scale, means = max(abs(self.score(even)), 1e-12), self.chosen @ self.shares
        gram = None if self.products is None else self.products @ self.shares

        # The ridge shares the weight evenly among forecasts that the rows cannot tell apart.
        ridge = max(min(1e-4, 10 / self.rows.observations), 1e-8)

        def objective(blend: Array) -> tuple[float, Array]:
            if gram is None:
                pulls = self.shares / (blend @ self.chosen + _LEAST_PROBABILITY)
                value, gradient = self.score(blend), -self.chosen @ pulls
            else:
                value, gradient = blend @ (gram @ blend - 2 * means) + 1, 2 * (gram @ blend - means)
            return float(
                value / scale + ridge * blend @ blend
            ), gradient / scale + 2 * ridge * blend

        whole = {"type": "eq", "fun": lambda blend: blend.sum() - 1, "jac": np.ones_like}
        options = {"ftol": 1e-15, "maxiter": 300}
        bounds = [(0, 1)] * self.count
        blend = minimize(
            objective, even, jac=True, bounds=bounds, constraints=whole, options=options
        ).x
        blend[blend < min(_LEAST_WEIGHT, blend.max())] = 0
        return blend / blend.sum()
