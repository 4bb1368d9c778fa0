"""Logistic regressions on a class's own score: Platt, quadratic and beta calibration."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from fastcal._core import Predictions, to_host
from fastcal.calibrators.base import Calibrator, Map, Scores, log_floor
from fastcal.calibrators.linear._scaling import clipped_logs, troubles_of
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import Passes, Regressed, Regressions, passes_over, regress

Terms = Callable[[Tensor, Tensor], list[Tensor]]


class _Curve(NamedTuple):
    terms: Terms  # They are functions of ln s and ln(1 - s).
    choices: tuple[tuple[int, ...], ...]  # These sets of terms are tried.
    identity: tuple[int, ...]  # These slopes leave the scores as they are.
    rising: bool = False  # If it is set, no slope may be negative.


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
    top = logs.argmax(-1, keepdim=True)  # 1 - s would cancel for the top class.
    others = logs.scatter(-1, top, -math.inf)
    return logs, (-others.exp()).log1p().scatter(-1, top, others.logsumexp(-1, keepdim=True))


def _logistic(
    scores: Scores, terms: Terms, weight: Tensor, bias: Tensor, floor: float, clip: float
) -> Tensor:
    features = torch.stack(terms(*_own_and_rest(clipped_logs(scores, floor, clip))), -1)
    logits = (features * weight).sum(-1) + bias
    if logits.shape[-1] == 1:
        return torch.cat([-logits, logits], -1).sigmoid()
    return torch.nn.functional.logsigmoid(logits).softmax(-1)


def _regress(chunks: Passes[Regressions], curve: _Curve, guess: Tensor) -> Regressed:
    """Slopes and then the bias. Under bounds, each class gets the best choice that keeps them."""
    fits = []
    for choice in curve.choices:
        used = guess.new_tensor([term in choice for term in curve.choices[0]] + [True])
        fit = regress(chunks, used, guess)
        is_allowed = (fit.params[:, :-1] >= 0).all(1) | (not curve.rising)
        fits.append(fit._replace(objective=fit.objective.where(is_allowed, math.inf)))
        if choice == curve.choices[0] and is_allowed.all():
            break
    each = Regressed(*map(torch.stack, zip(*fits, strict=True)))
    best = each.objective.argmin(0)
    return Regressed(*(field[best, torch.arange(len(best), device=best.device)] for field in each))


class _LogisticScaling(Calibrator):
    _curve: ClassVar[_Curve]

    _saved: ClassVar[tuple[str, ...]] = ("weight_", "bias_", "_floor_", "_clip_")
    _fits_in_chunks = _takes_soft_labels = True

    def _regressions(self, chunk: Predictions) -> Regressions:
        scores = Scores.of(chunk)
        own, rest = _own_and_rest(clipped_logs(scores, self._floor_, self._clip_))
        terms = [*self._curve.terms(own.T, rest.T), torch.ones_like(own.T)]
        classes = torch.arange(chunk.classes, device=own.device)[-own.shape[1] :, None]
        weights = chunk.row_weights.expand(len(classes), -1)
        if self._masks_:  # Rows that a mask decides teach nothing, unless there are no others.
            masked = scores.raw == -math.inf
            is_decided = masked | ((~masked).sum(1, keepdim=True) == 1)
            weights = weights.where(~is_decided.T[-len(classes) :], 1e-30 * weights)
        return Regressions(
            torch.stack(terms, 1), 2 * (chunk.labels == classes).double() - 1, weights
        )

    def _fit(self, examples: Predictions) -> list[Warning]:
        temperature = fit_temperature(examples).value
        self._floor_, self._clip_ = log_floor(examples), underflow(temperature)
        guess = examples.labels.new_tensor([*self._curve.identity, 0], dtype=torch.float64)
        fit = _regress(passes_over(examples, self._regressions), self._curve, guess / temperature)
        params = to_host(fit.params)
        self.weight_, self.bias_ = params[:, :-1].copy(), params[:, -1].copy()
        return troubles_of(
            type(self).__name__, bool(fit.separates.any()), bool(fit.converged.all())
        )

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

    Example:
        >>> scores, labels = [0.01] * 4 + [0.99] * 4, [0, 0, 0, 1, 1, 1, 1, 0]
        >>> fastcal.calibrators.PlattScaling().fit(scores, labels).predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    _curve = _Curve(_line, ((0,),), (1,))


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

    Example:
        >>> scores, labels = [0.01] * 4 + [0.99] * 4, [0, 0, 0, 1, 1, 1, 1, 0]
        >>> calibrator = fastcal.calibrators.QuadraticScaling().fit(scores, labels)
        >>> calibrator.predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    _curve = _Curve(_parabola, ((0, 1),), (1, 0))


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

    Example:
        >>> scores, labels = [0.01] * 4 + [0.99] * 4, [0, 0, 0, 1, 1, 1, 1, 0]
        >>> fastcal.calibrators.BetaCalibration().fit(scores, labels).predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    _curve = _Curve(_beta, ((0, 1), (0,), (1,), ()), (1, 1), rising=True)
