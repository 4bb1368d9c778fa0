"""Convex weights for several held-out forecasts of the same rows, by a proper score."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from fastcal._core import Array

SCORINGS = ("brier", "nll")
_LEAST_PROBABILITY = 1e-12  # as in metrics.nll
_LEAST_WEIGHT = 0.01


class Gain(NamedTuple):
    mean: float
    error: float  # its standard error


class Forecasts:
    """The first is the model's own."""

    def __init__(self, probs: list[Tensor], labels: Tensor, weights: Tensor, scoring: str) -> None:
        self._probs = stacked = torch.stack(probs, 1)  # [N, K, C]
        self._chosen = stacked[torch.arange(len(labels)), :, labels].numpy()
        self._products = (stacked @ stacked.mT).numpy() if scoring == "brier" else None
        self._shares = (weights / weights.sum()).numpy()
        self.count = len(probs)

    def _losses(self, blend: Array) -> tuple[Array, Array]:
        """Each row's loss, and its gradient."""
        chosen = self._chosen @ blend
        if self._products is None:
            chosen = chosen + _LEAST_PROBABILITY
            return -np.log(chosen), -self._chosen / chosen[:, None]
        overlap = np.einsum("nkl,l->nk", self._products, blend)
        return overlap @ blend - 2 * chosen + 1, 2 * (overlap - self._chosen)

    def score(self, blend: Array) -> float:
        return float(self._shares @ self._losses(blend)[0])

    def gain(self, blend: Array) -> Gain:
        """Over the model's own forecasts."""
        gains = self._losses(np.eye(self.count)[0])[0] - self._losses(blend)[0]
        mean = float(self._shares @ gains)
        # A small sample may lack the rare wrong rows that a sharper forecast loses on, so the
        # variance is at least what it would be if the model were calibrated.
        own, blended = self._probs[:, 0], torch.from_numpy(blend) @ self._probs
        if self._products is None:
            by_label = ((blended + _LEAST_PROBABILITY) / (own + _LEAST_PROBABILITY)).log()
        else:
            by_label = 2 * (blended - own)
        implied = (own * (by_label - (own * by_label).sum(1, keepdim=True)) ** 2).sum(1).numpy()
        variance = max(self._shares**2 @ rows for rows in ((gains - mean) ** 2, implied))
        return Gain(mean, float(np.sqrt(variance)))

    def best_blend(self) -> Array:
        even = np.full(self.count, 1 / self.count)
        scale = max(abs(self.score(even)), 1e-12)

        def objective(blend: Array) -> tuple[float, Array]:
            losses, gradients = self._losses(blend)
            # The small ridge shares the weight evenly among forecasts that are the same.
            value = self._shares @ losses / scale + 1e-4 * blend @ blend
            return value, self._shares @ gradients / scale + 2e-4 * blend

        whole = {"type": "eq", "fun": lambda blend: blend.sum() - 1, "jac": np.ones_like}
        options = {"ftol": 1e-15, "maxiter": 300}
        bounds = [(0, 1)] * self.count
        blend = minimize(
            objective, even, jac=True, bounds=bounds, constraints=whole, options=options
        ).x
        blend[blend < min(_LEAST_WEIGHT, blend.max())] = 0
        return blend / blend.sum()
