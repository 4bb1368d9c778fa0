"""Linear maps of the log-probabilities: vector, matrix, Dirichlet and structured scaling."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import check_number
from fastcal.calibrators.base import Calibrator, Examples, Map, Scores
from fastcal.calibrators.binning import toward_uniform
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import Diagonal, Full, Solution, minimise

MAX_MATRIX_CLASSES = 1000
_FLOAT32_FLOOR = math.log(2.0**-126)


def _linear(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return ((features * weight if weight.ndim == 1 else features @ weight.T) + bias).softmax(-1)


def _scaled(scores: Scores, weight: Tensor, bias: Tensor, floor: float, clip: float) -> Tensor:
    return _linear(scores.log_probs(floor).clamp(min=clip), weight, bias)


def _softened(
    scores: Scores, temperature: float, floor: float, clip: float, smoothing: float
) -> Tensor:
    probs = (scores.log_probs(floor).clamp(min=clip) / temperature).softmax(-1)
    return toward_uniform(probs, smoothing).log()


def _structured(scores: Scores, weight: Tensor, bias: Tensor, **softening: float) -> Tensor:
    return _linear(_softened(scores, **softening), weight, bias)


def _softenings(examples: Examples) -> Iterator[dict[str, float]]:
    """The paper's clip tames naive Bayes, but spoils logits that are merely all too large."""
    smoothing = 1 / (examples.total + 1)
    temperature, floor, _ = fit_temperature(examples)
    yield {"temperature": temperature, "floor": floor, "clip": -math.inf, "smoothing": smoothing}
    logs = examples.scores().log_probs()
    if (logs < _FLOAT32_FLOOR).any():
        given = logs.clamp_(min=_FLOAT32_FLOOR)
        clipped = fit_temperature(dataclasses.replace(examples, given=given, from_logits=True))
        limits = {"floor": _FLOAT32_FLOOR, "clip": _FLOAT32_FLOOR}
        yield {"temperature": clipped.value, **limits, "smoothing": smoothing}


def warn_of(solution: Solution, unpenalised: bool, name: str, advice: str) -> None:
    if unpenalised and solution.separates:
        message = "separates the rows, so its probabilities are too extreme"
    elif not solution.converged:
        message = "did not converge, and keeps the best parameters that it found"
    else:
        return
    warnings.warn(
        f"{name} {message}. Use more rows, or {advice}.", ConvergenceWarning, stacklevel=6
    )


class _Scaling(Calibrator):
    _is_matrix: ClassVar[bool]

    def _check_size(self, examples: Examples) -> None:
        if self._is_matrix and examples.classes > MAX_MATRIX_CLASSES:
            raise ValueError(
                f"{type(self).__name__} takes at most {MAX_MATRIX_CLASSES} classes, got "
                f"{examples.classes}. Use StructuredVectorScaling or TemperatureScaling."
            )

    def _solve(
        self,
        examples: Examples,
        features: Tensor,
        slope: float,
        *,
        diagonal: float = 0,
        off_diagonal: float = 0,
        bias: float = 0,
    ) -> None:
        """Starts from ``slope`` times the identity. The rest penalise departures from that."""
        classes, offset, masked = examples.classes, slope * features, examples.masked()
        if masked is not None:
            offset.masked_fill_(masked, -math.inf)
        penalty = features.new_full((classes, classes + 1 if self._is_matrix else 2), off_diagonal)
        (penalty.diagonal() if self._is_matrix else penalty[:, 0]).fill_(diagonal)
        penalty[:, -1] = bias
        design = Full(features) if self._is_matrix else Diagonal(features)
        solution = minimise(design, offset, examples.labels, examples.weights, penalty)
        weight = solution.params[:, :-1] if self._is_matrix else solution.params[:, 0]
        (weight.diagonal() if self._is_matrix else weight).add_(slope)
        self.weight_, self.bias_ = weight.numpy().copy(), solution.params[:, -1].numpy().copy()
        warn_of(solution, diagonal == 0, type(self).__name__, "structured scaling")
        absent = (examples.labels.bincount(minlength=classes) == 0).nonzero()
        if diagonal == 0 and len(absent):
            warnings.warn(
                f"{type(self).__name__} gives almost no probability to classes without a row, such "
                f"as {self.classes_[int(absent[0])]}. Use more rows, or structured scaling.",
                ConvergenceWarning,
                stacklevel=5,
            )


class _PlainScaling(_Scaling):
    _saved = ("weight_", "bias_", "_floor_", "_clip_")

    def _penalties(self) -> dict[str, float]:
        return {}

    def _fit(self, examples: Examples) -> None:
        penalties = self._penalties()
        self._check_size(examples)
        temperature = fit_temperature(examples).value
        self._floor_, self._clip_ = examples.floor(), underflow(temperature)
        features = examples.scores().log_probs(self._floor_).clamp(min=self._clip_)
        self._solve(examples, features, 1 / temperature, **penalties)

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

    def _fit(self, examples: Examples) -> None:
        penalties, rows = self._penalties(examples.classes), examples.total
        self._check_size(examples)
        self._softening_, features = max(
            ((way, _softened(examples.scores(), **way)) for way in _softenings(examples)),
            key=lambda pair: float(examples.weights @ pair[1].gather(1, examples.labels[:, None])),
        )
        self.temperature_ = self._softening_["temperature"]
        self._solve(examples, features, 1, **{key: x / rows for key, x in penalties.items()})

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
    """

    _is_matrix = True

    off_diagonal_penalty: float = 1.0

    def _penalties(self, classes: int) -> dict[str, float]:
        strength = check_number("off_diagonal_penalty", self.off_diagonal_penalty, 0)
        return super()._penalties(classes) | {"off_diagonal": classes * (classes - 1) * strength}
