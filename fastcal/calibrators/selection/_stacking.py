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
from fastcal.ops import row_pass

SCORINGS = ("brier", "nll")
_LEAST_PROBABILITY = 1e-12  # as in metrics.nll
_LEAST_WEIGHT = 0.01


class Gain(NamedTuple):
    mean: float
    error: float  # its standard error


def _quadratic(forms: Array, vector: Array) -> Array:
    """v'Av for each of the matrices [K, K, N]."""
    return np.outer(vector, vector).ravel() @ forms.reshape(-1, forms.shape[-1])


def _implied_brier_variance(products: Array, triples: Array) -> Callable[[Array], Array]:
    """Takes each row's sums over classes of p_k p_l, and of p_0 p_k p_l."""

    def variance(blend: Array) -> Array:
        change = blend - np.eye(len(blend))[0]
        return 4 * (_quadratic(triples, change) - (change @ products[0]) ** 2)

    return variance


@dataclasses.dataclass(frozen=True)
class Forecasts:
    """K forecasts of N rows, as the few numbers that scores need. The first is the model's own."""

    chosen: Array  # [K, N]: the probability of the label
    products: Array | None  # [K, K, N]: inner products for the Brier score, or None for the NLL
    # From a blend to the variance of each row's gain, if labels followed the first forecast.
    implied_variance: Callable[[Array], Array]
    shares: Array  # [N]: of the rows

    @staticmethod
    def of(probs: Tensor, rows: Predictions, scoring: str) -> "Forecasts":
        """From probabilities [K, N, C]."""
        count, shares = len(probs), to_host(rows.row_weights) / rows.total
        chosen = to_host(probs.gather(2, rows.labels.expand(count, -1)[..., None])[..., 0])

        def implied_nll_variance(blend: Array) -> Array:
            own, blended = probs[0], torch.tensordot(probs.new_tensor(blend), probs, 1)
            gains = ((blended + _LEAST_PROBABILITY) / (own + _LEAST_PROBABILITY)).log()
            return to_host((own * (gains - (own * gains).sum(1, keepdim=True)) ** 2).sum(1))

        if scoring == "nll":
            return Forecasts(chosen, None, implied_nll_variance, shares)
        sums = probs.new_empty(2, count, count, len(rows))
        for part in rows.slices(count * rows.classes):
            columns = probs[:, part].mT.contiguous()  # sums over a short last axis are slow
            for k in range(count):
                terms = columns[k] * columns[k:]
                sums[0, k, k:, part] = sums[0, k:, k, part] = terms.sum(1)
                sums[1, k, k:, part] = sums[1, k:, k, part] = terms.mul_(columns[0]).sum(1)
        products, triples = to_host(sums)
        return Forecasts(chosen, products, _implied_brier_variance(products, triples), shares)

    @staticmethod
    def tempered(rows: Predictions, rates: list[list[float]], scoring: str) -> "Forecasts":
        """From each fold's inverse temperatures, by row passes that store no probability.

        With Z(b) the sum of e^(b u) over a row, the sum of p_k p_l is Z(b_k + b_l) / Z(b_k) Z(b_l).
        """
        count, shares = len(rates[0]), to_host(rows.row_weights) / rows.total
        chosen, (products, triples) = (
            np.empty((count, len(rows))),
            np.empty((2, count, count, len(rows))),
        )
        slopes = np.empty_like(chosen)  # of each log-probability's standard deviation
        for fold, own in enumerate(rates):
            part = slice(fold, None, len(rates))
            read = functools.partial(row_pass, rows.take(part), ["confidence", "nll", "variance"])
            at = functools.cache(lambda rate, read=read: to_host(read(rate)))
            for k, rate in enumerate(own):
                chosen[k, part], slopes[k, part] = (
                    np.exp(-at(rate)[1]),
                    (rate - 1) * at(1)[2].clip(0) ** 0.5,
                )
            for (k, first), (m, second) in itertools.product(enumerate(own), repeat=2):
                scale = at(first)[0] * at(second)[0]
                products[k, m, part] = scale / at(first + second)[0]
                triples[k, m, part] = scale * at(1)[0] / at(1 + (first + second))[0]
        if scoring == "nll":  # the blend's logarithm is taken as the blend of the logarithms
            return Forecasts(chosen, None, lambda blend: (blend @ slopes) ** 2, shares)
        return Forecasts(chosen, products, _implied_brier_variance(products, triples), shares)

    @property
    def count(self) -> int:
        return len(self.chosen)

    def among(self, rows: Array) -> "Forecasts":
        """The same, with only the rows under a mask counted."""
        return dataclasses.replace(self, shares=self.shares * rows / self.shares[rows].sum())

    def _losses(self, blend: Array) -> Array:
        if self.products is None:
            return -np.log(blend @ self.chosen + _LEAST_PROBABILITY)
        return _quadratic(self.products, blend) - 2 * blend @ self.chosen + 1

    def score(self, blend: Array) -> float:
        return float(self.shares @ self._losses(blend))

    def gain(self, blend: Array) -> Gain:
        """What the blend gains over the model's own forecasts."""
        gains = self._losses(np.eye(self.count)[0]) - self._losses(blend)
        mean = float(self.shares @ gains)
        # A small sample may lack the rare wrong rows that a sharper forecast loses on, so the
        # variance is at least what it would be if the model were calibrated.
        spreads = (gains - mean) ** 2, self.implied_variance(blend)
        return Gain(mean, float(np.sqrt(max(self.shares**2 @ rows for rows in spreads))))

    def best_blend(self) -> Array:
        even = np.full(self.count, 1 / self.count)
        scale, means = max(abs(self.score(even)), 1e-12), self.chosen @ self.shares
        gram = None if self.products is None else self.products @ self.shares

        def objective(blend: Array) -> tuple[float, Array]:
            if gram is None:
                pulls = self.shares / (blend @ self.chosen + _LEAST_PROBABILITY)
                value, gradient = self.score(blend), -self.chosen @ pulls
            else:
                value, gradient = blend @ (gram @ blend - 2 * means) + 1, 2 * (gram @ blend - means)
            # The small ridge shares the weight evenly among forecasts that are the same.
            return float(value / scale + 1e-4 * blend @ blend), gradient / scale + 2e-4 * blend

        whole = {"type": "eq", "fun": lambda blend: blend.sum() - 1, "jac": np.ones_like}
        options = {"ftol": 1e-15, "maxiter": 300}
        bounds = [(0, 1)] * self.count
        blend = minimize(
            objective, even, jac=True, bounds=bounds, constraints=whole, options=options
        ).x
        blend[blend < min(_LEAST_WEIGHT, blend.max())] = 0
        return blend / blend.sum()
