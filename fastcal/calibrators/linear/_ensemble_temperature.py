"""Ensemble temperature scaling."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import brentq, nnls
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.calibrators.base import Calibrator, Map, Scores
from fastcal.calibrators.linear._scaling import clipped_logs
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import passes_over

_REACH = 64  # The temperature is sought within this factor of the one with the least NLL.


def _members(scores: Scores, temperature: float, floor: float) -> list[Tensor]:
    probs = scores.probs()
    tempered = (scores.log_probs(floor) / temperature).softmax(-1)
    return [tempered, probs, torch.full_like(probs, 1 / probs.shape[-1])]


def _ensemble(scores: Scores, weights: Tensor, temperature: float, floor: float) -> Tensor:
    tempered, probs, uniform = _members(scores, temperature, floor)
    return weights[0] * tempered + weights[1] * probs + weights[2] * uniform


def _nearest_minimum(slope: Callable[[float], float]) -> float | None:
    """Walk downhill from 0 until the slope turns. Return None if it does not within reach."""
    sign = math.copysign(1, slope(0.0))
    at, step = 0.0, -0.25 * sign
    while abs(at) < math.log(_REACH):
        if sign * slope(at + step) <= 0:
            return brentq(slope, at, at + step, xtol=1e-9)
        at, step = at + step, math.copysign(min(2 * abs(step), 1), step)
    return None


def _least_on_simplex(gram: Array) -> Array:
    """Return the w >= 0 with a sum of 1 and the least w'Gw.

    Without the sum, the least w'Gw + (1 - sum w)² is at a multiple of it.
    """
    # The ridge shares the weight among members that are the same.
    root = np.linalg.cholesky(gram / gram.trace() + 1e-9 * np.eye(len(gram))).T
    weights, _ = nnls(np.vstack([root, np.ones(len(gram))]), np.eye(len(gram) + 1)[-1])
    return weights / weights.sum()


class EnsembleTemperatureScaling(Calibrator, name="ensemble_temperature"):
    """w₀ softmax(logits / T) + w₁ softmax(logits) + w₂ / C, with the least Brier score.

    T is fitted first, alone, and then the weights, which are 0 or more and add up to 1. It never
    changes the ranking of a row's classes. From Zhang, Kailkhura and Han, "Mix-n-Match".

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        temperature_: T. If the Brier score has no minimum, it is that of
            :class:`TemperatureScaling`.
        weights_: w, [3].

    Example:
        >>> calibrator = fastcal.calibrate([0.99] * 4, [1, 1, 1, 0], "ensemble_temperature")
        >>> calibrator.predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    _saved = ("temperature_", "weights_", "_floor_")
    _fits_in_chunks = _takes_soft_labels = True

    def _fit(self, examples: Predictions) -> list[Warning]:
        start, self._floor_, trouble = fit_temperature(examples)
        shift = None if trouble else self._best_shift(examples, start)
        self.temperature_ = start * math.exp(-(shift or 0))
        gram = np.zeros((3, 3))
        for chunk in examples.chunks():
            errors = torch.stack(_members(Scores.of(chunk), self.temperature_, self._floor_))
            errors[:, torch.arange(len(chunk), device=errors.device), chunk.labels] -= 1
            errors = errors.mul_(chunk.row_weights.sqrt()[:, None]).flatten(1)
            gram += to_host(errors @ errors.T)
        if shift is not None:
            self.weights_ = _least_on_simplex(gram)
            return []
        self.weights_ = np.array([1.0, 0, 0]) if trouble else _least_on_simplex(gram)
        trouble = trouble or "it has the temperature of least NLL instead"
        return [ConvergenceWarning(f"no temperature has the least Brier score: {trouble}")]

    def _best_shift(self, examples: Predictions, start: float) -> float | None:
        """Return ln(start / T) for the T of least Brier score, if there is one."""

        def with_logits(chunk: Predictions) -> tuple[Predictions, Tensor]:
            logs = clipped_logs(Scores.of(chunk), self._floor_, underflow(_REACH * start))
            # The classes come first, since sums over a short last axis are slow.
            return chunk, (logs - logs.amax(1, keepdim=True)).T.contiguous()

        chunks = passes_over(examples, with_logits)

        @functools.cache
        def slope(shift: float) -> float:
            """Return a positive multiple of the Brier score's derivative."""
            sums = []
            for chunk, logits in chunks():
                probs = (logits * (math.exp(shift) / start)).clamp_(min=-300).exp_()
                moves = probs.div_(probs.sum(0)) * logits
                moves.addcmul_(probs, moves.sum(0), value=-1)
                own = moves.gather(0, chunk.labels[None])[0]
                sums.append(chunk.weighted_sum(moves.mul_(probs).sum(0) - own))
            return float(torch.stack(sums).sum())

        return _nearest_minimum(slope)

    def _map(self) -> Map:
        fitted = {"temperature": self.temperature_, "floor": self._floor_}
        return Map(_ensemble, weights=self.weights_, **fitted)

    def _keeps_argmax(self) -> bool:
        return True
