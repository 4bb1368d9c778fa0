"""Linear maps of the log-probabilities: vector, matrix, Dirichlet and structured scaling."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import Predictions, check_number, to_host
from fastcal.calibrators.base import Calibrator, Map, Scores, log_floor
from fastcal.calibrators.binning import toward_uniform
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import Batch, Design, MatrixDesign, minimise, passes_over

MAX_MATRIX_CLASSES = 1000
_FLOAT32_FLOOR = math.log(2.0**-126)


def _linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return ((features * weight if weight.ndim == 1 else features @ weight.T) + bias).softmax(-1)


def clipped_logs(scores: Scores, floor: float, clip: float) -> Tensor:
    return scores.log_probs(floor).clamp(min=clip)


def _scaled(scores: Scores, weight: Tensor, bias: Tensor, floor: float, clip: float) -> Tensor:
    return _linear(clipped_logs(scores, floor, clip), weight, bias)


def _softened(
    scores: Scores, temperature: float, floor: float, clip: float, smoothing: float
) -> Tensor:
    probs = (clipped_logs(scores, floor, clip) / temperature).softmax(-1)
    return toward_uniform(probs, smoothing).log()


def _structured(scores: Scores, weight: Tensor, bias: Tensor, **softening: float) -> Tensor:
    return _linear(_softened(scores, **softening), weight, bias)


def _softening(rows: Predictions) -> dict[str, float]:
    """Chooses how to soften the scores, with the paper's clip or without, by likelihood.

    The clip tames naive Bayes, but spoils logits that are merely all too large.
    """
    smoothing = 1 / (rows.total + 1)
    temperature, floor, _ = fit_temperature(rows)
    plain = {"temperature": temperature, "floor": floor, "clip": -math.inf, "smoothing": smoothing}
    if all(Scores.of(chunk).log_probs().min() >= _FLOAT32_FLOOR for chunk in rows.chunks()):
        return plain
    limits = {"floor": _FLOAT32_FLOOR, "clip": _FLOAT32_FLOOR}
    clipped = plain | limits | {"temperature": fit_temperature(rows, _FLOAT32_FLOOR).value}

    def likelihood(way: dict[str, float]) -> float:
        logs = ((x, _softened(Scores.of(x), **way)) for x in rows.chunks())
        return float(sum(x.weighted_sum(y.gather(1, x.labels[:, None])[:, 0]) for x, y in logs))

    return max(plain, clipped, key=likelihood)


def troubles_of(name: str, separates: bool, converged: bool) -> list[Warning]:
    """What to warn of after a fit without a penalty, or after one that did not converge."""
    if separates:
        message = "separates the rows, so its probabilities are too extreme"
    elif not converged:
        message = "did not converge, and keeps the best parameters that it found"
    else:
        return []
    return [ConvergenceWarning(f"{name} {message}. Use more rows, or structured scaling.")]


class _Scaling(Calibrator):
    _is_matrix: ClassVar[bool]
    _fits_in_chunks = _takes_soft_labels = True

    def _check_size(self, examples: Predictions) -> None:
        if self._is_matrix and examples.classes > MAX_MATRIX_CLASSES:
            raise ValueError(
                f"{type(self).__name__} takes at most {MAX_MATRIX_CLASSES} classes, got "
                f"{examples.classes}. Use StructuredVectorScaling or TemperatureScaling."
            )

    def _solve(
        self,
        examples: Predictions,
        features: Callable[[Scores], Tensor],
        slope: float,
        *,
        diagonal: float = 0,
        off_diagonal: float = 0,
        bias: float = 0,
    ) -> list[Warning]:
        """Starts from ``slope`` times the identity. The rest penalise departures from that."""
        classes, total, masks = examples.classes, examples.total, self._masks_

        def batch(chunk: Predictions) -> Batch:
            scores = Scores.of(chunk)
            masked = scores.raw == -math.inf if masks and scores.raw.min() == -math.inf else None
            shares = chunk.row_weights[:, None] / total
            return Batch(features(scores), masked, chunk.labels[:, None], shares)

        def slopes_of(params: Tensor) -> Tensor:
            return params.diagonal() if self._is_matrix else params[:, 0]

        shape = classes, classes + 1 if self._is_matrix else 2
        start = examples.labels.new_zeros(shape, dtype=torch.float64)
        penalty = torch.full_like(start, off_diagonal)
        slopes_of(start)[:], slopes_of(penalty)[:], penalty[:, -1] = slope, diagonal, bias
        design = MatrixDesign() if self._is_matrix else Design()
        solution = minimise(design, passes_over(examples, batch), start, penalty)
        params, name = to_host(solution.params), type(self).__name__
        self.weight_ = (params[:, :-1] if self._is_matrix else params[:, 0]).copy()
        self.bias_ = params[:, -1].copy()
        troubles = troubles_of(name, diagonal == 0 and solution.separates, solution.converged)
        if diagonal == 0 and (sizes := examples.labels.bincount(minlength=classes)).min() == 0:
            message = (
                f"{name} gives almost no probability to classes without a row, such as "
                f"{self.classes_[int(sizes.argmin())]}. Use more rows, or structured scaling."
            )
            troubles.append(ConvergenceWarning(message))
        return troubles


class _PlainScaling(_Scaling):
    _saved = ("weight_", "bias_", "_floor_", "_clip_")

    def _penalties(self) -> dict[str, float]:
        return {}

    def _fit(self, examples: Predictions) -> list[Warning]:
        penalties = self._penalties()
        self._check_size(examples)
        temperature = fit_temperature(examples).value
        self._floor_, self._clip_ = log_floor(examples), underflow(temperature)
        features = functools.partial(clipped_logs, floor=self._floor_, clip=self._clip_)
        return self._solve(examples, features, 1 / temperature, **penalties)

    def _map(self) -> Map:
        return Map(
            _scaled, weight=self.weight_, bias=self.bias_, floor=self._floor_, clip=self._clip_
        )


class VectorScaling(_PlainScaling, name="vector"):
    """softmax(v * ln p + b), with the least NLL and no penalty.

    From Guo, Pleiss, Sun and Weinberger, "On Calibration of Modern Neural Networks". They scale
    raw logits, whose answer changes when a constant is added to a row.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: v, [C].
        bias_: b, [C].

    Example:
        >>> scores, labels = [[0.98, 0.01, 0.01]] * 400, [0, 0, 1, 2] * 100
        >>> calibrator = fastcal.calibrators.VectorScaling().fit(scores, labels)
        >>> calibrator.predict_proba(scores[:1]).round(2)
        array([[0.5 , 0.25, 0.25]])
    """

    _is_matrix = False


class MatrixScaling(_PlainScaling, name="matrix"):
    """softmax(W ln p + b), with the least NLL and no penalty. It needs far more rows than C².

    With fewer it overfits, and can take minutes to do so.
    From the paper of :class:`VectorScaling`. At most 1,000 classes.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: W, [C, C].
        bias_: b, [C].

    Example:
        >>> scores, labels = [[0.98, 0.01, 0.01]] * 400, [0, 0, 1, 2] * 100
        >>> calibrator = fastcal.calibrators.MatrixScaling().fit(scores, labels)
        >>> calibrator.predict_proba(scores[:1]).round(2)
        array([[0.5 , 0.25, 0.25]])
    """

    _is_matrix = True


@dataclass(kw_only=True, eq=False, repr=False)
class DirichletCalibration(_PlainScaling, name="dirichlet"):
    """Matrix scaling with the off-diagonal and intercept (ODIR) penalty. At most 1,000 classes.

    From Kull, Perello-Nieto, Kängsepp, Silva Filho, Song and Flach, "Beyond temperature scaling".
    Choose the penalties by cross-validation, as with ``GridSearchCV(scoring="neg_log_loss")``.

    Args:
        off_diagonal_penalty: Times the sum, not the mean, of W's squares off the diagonal, this is
            added to the mean NLL.
        bias_penalty: The same for b.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        weight_: W, [C, C].
        bias_: b, [C].

    Example:
        >>> scores, labels = [[0.98, 0.01, 0.01]] * 400, [0, 0, 1, 2] * 100
        >>> calibrator = fastcal.calibrators.DirichletCalibration().fit(scores, labels)
        >>> calibrator.predict_proba(scores[:1]).round(2)
        array([[0.5 , 0.25, 0.25]])
    """

    _is_matrix = True

    off_diagonal_penalty: float = 0.001
    bias_penalty: float = 0.001

    def _penalties(self) -> dict[str, float]:
        return {
            "off_diagonal": check_number("off_diagonal_penalty", self.off_diagonal_penalty, 0),
            "bias": check_number("bias_penalty", self.bias_penalty, 0),
        }


@dataclass(kw_only=True, eq=False, repr=False)
class _StructuredScaling(_Scaling):
    diagonal_penalty: float = 1.0
    bias_penalty: float = 1.0

    _saved = ("temperature_", "weight_", "bias_", "_softening_")

    def _penalties(self, classes: int) -> dict[str, float]:
        return {
            "diagonal": classes * check_number("diagonal_penalty", self.diagonal_penalty, 0),
            "bias": classes * check_number("bias_penalty", self.bias_penalty, 0),
        }

    def _fit(self, examples: Predictions) -> list[Warning]:
        penalties, rows = self._penalties(examples.classes), examples.total
        self._check_size(examples)
        self._softening_ = _softening(examples)
        self.temperature_ = self._softening_["temperature"]
        way = self._softening_
        penalties = {key: x / rows for key, x in penalties.items()}
        return self._solve(examples, lambda scores: _softened(scores, **way), 1, **penalties)

    def _map(self) -> Map:
        return Map(_structured, weight=self.weight_, bias=self.bias_, **self._softening_)


class StructuredVectorScaling(_StructuredScaling, name="structured_vector"):
    """Vector scaling that is drawn toward temperature scaling, the more so the fewer the rows.

    It reads ln q, where q is temperature scaling's answer mixed with 1/(N + 1) of the uniform one.
    From Berta, Holzmüller, Jordan and Bach, "Structured Matrix Scaling for Multi-Class
    Calibration". They clip log-probabilities at -87.3; here that is done if it lowers q's NLL.

    Args:
        diagonal_penalty: Times C/N and the sum of (v - 1)², this is added to the mean NLL.
        bias_penalty: The same for b².
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        temperature_: That of q.
        weight_: v, [C].
        bias_: b, [C].

    Example:
        >>> scores, labels = [[0.98, 0.01, 0.01]] * 400, [0, 0, 1, 2] * 100
        >>> calibrator = fastcal.calibrators.StructuredVectorScaling().fit(scores, labels)
        >>> calibrator.predict_proba(scores[:1]).round(2)
        array([[0.5 , 0.25, 0.25]])
    """

    _is_matrix = False


@dataclass(kw_only=True, eq=False, repr=False)
class StructuredMatrixScaling(_StructuredScaling, name="structured_matrix"):
    """:class:`StructuredVectorScaling` with a whole matrix. At most 1,000 classes.

    Args:
        off_diagonal_penalty: Times C(C - 1)/N and the sum of W's squares off the diagonal, this is
            added to the mean NLL.
        diagonal_penalty: The same with C/N, for the diagonal's departures from 1.
        bias_penalty: The same with C/N, for b.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        temperature_: That of q.
        weight_: W, [C, C].
        bias_: b, [C].

    Example:
        >>> scores, labels = [[0.98, 0.01, 0.01]] * 400, [0, 0, 1, 2] * 100
        >>> calibrator = fastcal.calibrators.StructuredMatrixScaling().fit(scores, labels)
        >>> calibrator.predict_proba(scores[:1]).round(2)
        array([[0.5 , 0.25, 0.25]])
    """

    _is_matrix = True

    off_diagonal_penalty: float = 1.0

    def _penalties(self, classes: int) -> dict[str, float]:
        strength = check_number("off_diagonal_penalty", self.off_diagonal_penalty, 0)
        return super()._penalties(classes) | {"off_diagonal": classes * (classes - 1) * strength}
