"""Logistic regressions on a class's own score: Platt, quadratic and beta calibration."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal.calibrators.base import Calibrator, Examples, Map, Scores
from fastcal.calibrators.linear._scaling import warn_of
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import Logistic, Solution, minimise

Terms = Callable[[Tensor, Tensor], list[Tensor]]


class _Curve(NamedTuple):
    terms: Terms  # of ln s and ln(1 - s)
    choices: tuple[tuple[int, ...], ...]  # sets of terms to try
    rising: bool = False  # slopes may not be negative


def _line(own: Tensor, rest: Tensor) -> list[Tensor]:
    return [own - rest]


def _parabola(own: Tensor, rest: Tensor) -> list[Tensor]:
    return [own - rest, (own - rest).square()]


def _beta(own: Tensor, rest: Tensor) -> list[Tensor]:
    return [own, -rest]


def _own_and_rest(logs: Tensor) -> tuple[Tensor, Tensor]:
    """ln s and ln(1 - s) for class 1 of two, or else for each class."""
    if logs.shape[-1] == 2:
        return logs[:, 1:], logs[:, :1]
    top = logs.argmax(-1, keepdim=True)  # 1 - s would cancel there
    others = logs.scatter(-1, top, -math.inf)
    return logs, (-others.exp()).log1p().scatter(-1, top, others.logsumexp(-1, keepdim=True))


def _logistic(
    scores: Scores, terms: Terms, weight: Tensor, bias: Tensor, floor: float, clip: float
) -> Tensor:
    features = torch.stack(terms(*_own_and_rest(scores.log_probs(floor).clamp(min=clip))), -1)
    logits = (features * weight).sum(-1) + bias
    if logits.shape[-1] == 1:
        return torch.cat([-logits, logits], -1).sigmoid()
    return torch.nn.functional.logsigmoid(logits).softmax(-1)


def _regress(features: Tensor, outcomes: Tensor, weights: Tensor, curve: _Curve) -> Solution:
    """Slopes and then the bias. Under bounds, the best fit of the choices that keep them."""
    scales = (weights @ features.square() / weights.sum()).sqrt().clamp(min=1e-6)
    scales = torch.cat([scales, scales.new_ones(1)])
    features = torch.cat([features, features.new_ones(len(features), 1)], 1) / scales
    allowed = []
    for choice in curve.choices:
        used = [*choice, -1]
        design, no_penalty = Logistic(features[:, used]), scales.new_zeros(len(used))
        solution = minimise(
            design, scales.new_zeros(len(outcomes), 2), outcomes, weights, no_penalty
        )
        if not curve.rising or (solution.params[:-1] >= 0).all():
            params = torch.zeros_like(scales)
            params[used] = solution.params
            allowed.append(solution._replace(params=params / scales))
            if choice == curve.choices[0]:
                break
    return min(allowed, key=lambda solution: solution.objective)


class _LogisticScaling(Calibrator):
    _curve: ClassVar[_Curve]

    _saved = ("weight_", "bias_", "_floor_", "_clip_")

    def _fit(self, examples: Examples) -> None:
        self._floor_, masked = examples.floor(), examples.masked()
        self._clip_ = underflow(fit_temperature(examples).value)
        own, rest = _own_and_rest(examples.scores().log_probs(self._floor_).clamp(min=self._clip_))
        solutions = []
        for column, label in enumerate([1] if examples.classes == 2 else range(examples.classes)):
            weights = examples.weights
            if masked is not None:  # rows that the mask decides teach nothing
                undecided = ~masked[:, label] & ((~masked).sum(1) > 1)
                weights = weights * undecided if undecided.any() else weights
            features = torch.stack(self._curve.terms(own[:, column], rest[:, column]), 1)
            outcomes = (examples.labels == label).long()
            solutions.append(_regress(features, outcomes, weights, self._curve))
        params = np.stack([solution.params.numpy() for solution in solutions])
        self.weight_, self.bias_ = params[:, :-1].copy(), params[:, -1].copy()
        worst = max(solutions, key=lambda solution: (solution.separates, not solution.converged))
        warn_of(worst, True, type(self).__name__, "structured scaling")

    def _map(self) -> Map:
        fitted = {"weight": self.weight_, "bias": self.bias_, "floor": self._floor_}
        return Map(_logistic, terms=self._curve.terms, clip=self._clip_, **fitted)


class PlattScaling(_LogisticScaling, name="platt"):
    """sigmoid(a x + b) of the logit x, with the least NLL, so calibrated scores stay as they are.

    It is meant for two classes. With more, each is fitted against the rest, and rows are then
    normalised. From Platt, "Probabilistic Outputs for Support Vector Machines and Comparisons to
    Regularized Likelihood Methods", without his smoothing of the labels.

    Args:
        from_logits: Whether scores are logits, or margins, rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: a, as [1, 1] for two classes and otherwise [C, 1].
        bias_: b, as [1] or [C].
    """

    _curve = _Curve(_line, ((0,),))


class QuadraticScaling(_LogisticScaling, name="quadratic"):
    """:class:`PlattScaling` with a term in x². The map can turn around, and so change the AUC.

    From Berta, Holzmüller, Jordan and Bach, "Structured Matrix Scaling for Multi-Class
    Calibration".

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: The slopes on x and x², as [1, 2] for two classes and otherwise [C, 2].
        bias_: [1] or [C].
    """

    _curve = _Curve(_parabola, ((0, 1),))


class BetaCalibration(_LogisticScaling, name="beta"):
    """sigmoid(a ln s - b ln(1 - s) + c), with the least NLL for a, b >= 0, so it never falls.

    More than two classes are treated as in :class:`PlattScaling`. From Kull, Silva Filho and
    Flach, "Beta calibration".

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: a and b, as [1, 2] for two classes and otherwise [C, 2].
        bias_: c, as [1] or [C].
    """

    _curve = _Curve(_beta, ((0, 1), (0,), (1,), ()), rising=True)
