"""Temperature scaling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import Predictions
from fastcal.calibrators.base import Map, Scores, has_label_on_zero, log_floor
from fastcal.calibrators.linear._partial_fit import LOG_ZERO, StreamedTemperature
from fastcal.calibrators.solvers import passes_over
from fastcal.ops import row_pass

_FLATTEST = 1e-6  # At the highest temperature, this is the label's mean gap to the top logit.
_LOG_RANGE = 80.0  # It bounds the log inverse temperature, whose exponential float32 must hold.
# Newton's next step would be about the square of the last, which float32 sums could not resolve.
_LAST_STEP, _LAST_FLOAT32_STEP = 1e-5, 2e-4
_MOMENTS = ("mean", "variance", "margin")


class Temperature(NamedTuple):
    value: float
    floor: float  # This is the log-probability of a zero.
    trouble: str = ""  # It says why the NLL has no minimum.


def _tempered(scores: Scores, temperature: float, floor: float) -> Tensor:
    return (scores.log_probs(floor) / temperature).softmax(-1)


def _solve(
    moments: Callable[[float], list[float]], start: list[float], last_step: float
) -> tuple[float, bool]:
    """The log inverse temperature at which the expected gap is the labels', if there is one.

    Against that, the log of the expected gap is near a line, whatever the scale of the logits.
    """
    expected, variance, target = start
    flattest = max(math.log(_FLATTEST / target), -_LOG_RANGE)
    low, high, at, reach = -math.inf, _LOG_RANGE, 0.0, 4.0
    while True:
        excess = math.log(expected / target) - at if expected > 0 else -math.inf
        if excess <= 0 and at <= flattest:
            return at, False
        low, high = (at, high) if excess > 0 else (low, at)
        step = excess * expected / variance if variance > 0 < expected else math.inf
        if abs(step) < last_step or high - low < _LAST_STEP**2:
            return at + (step if abs(step) < last_step else 0), True
        if abs(step) > reach:
            step, reach = math.copysign(reach, excess), 2 * reach
        at = max(at + step, flattest)
        if not low < at < high:
            at = (max(low, flattest) + high) / 2
        expected, variance, _ = moments(at)


def fit_temperature(rows: Predictions, clip: float | None = None) -> Temperature:
    """Finds the temperature of least NLL, with one row pass for each step.

    With ``clip``, lower log-probabilities are first raised to it.
    """
    floor = log_floor(rows) if clip is None and has_label_on_zero(rows) else None

    def without_zeros(chunk: Predictions) -> Predictions:
        logs = Scores.of(chunk).log_probs(floor)
        return chunk.with_scores(logs if clip is None else logs.clamp_(min=clip), True)

    # With a label on a zero, the NLL would be infinite at every temperature.
    is_plain = floor is None and clip is None
    chunks = (lambda: rows.chunks(1)) if is_plain else passes_over(rows, without_zeros)

    def sums(chunk: Predictions, log_inverse: float) -> Tensor:
        # The check of the rows has already computed these.
        if log_inverse == 0 and "margin" in chunk.stats:
            return chunk.weighted_sum(torch.stack([chunk.stats[name] for name in _MOMENTS]))
        return chunk.weighted_sum(row_pass(chunk, _MOMENTS, math.exp(log_inverse)))

    def moments(log_inverse: float) -> list[float]:
        """The mean and variance of the tempered gaps below the top logit, and the label's gap."""
        parts = (sums(chunk, log_inverse) for chunk in chunks())
        mean, variance, margin = sum(parts, next(parts)).tolist()
        return [-mean / total, variance / total, margin / total]

    total = rows.total
    at, trouble, start = 0.0, "", moments(0.0)
    if start[2] > 0:
        last_step = _LAST_STEP if rows.scores.dtype == torch.float64 else _LAST_FLOAT32_STEP
        at, is_minimum = _solve(moments, start, last_step)
        if not is_minimum:
            trouble = (
                "the scores are no better than chance, or a label's is extremely low, so the "
                "result is near uniform"
            )
    else:
        trouble = "every row is right, so the result is only as sure as that many rows allow"
        while at < _LOG_RANGE and moments(at)[0] > 1 / (total + 1):
            at += math.log(2) / 2
    value = math.exp(-at)
    if floor is None:
        # With two classes, a zero must also rank below the least score of any other row.
        may_have_zeros = rows.classes == 2 and "nll" in rows.stats and rows.stats["nll"].min() == 0
        floor = min(value * LOG_ZERO, log_floor(rows) if may_have_zeros else 0)
    return Temperature(value, floor, trouble)


def underflow(temperature: float) -> float:
    """Returns the log-probability below which the result is 0. Masks are clipped there."""
    return -750 * max(temperature, 1)


class TemperatureScaling(StreamedTemperature, name="temperature"):
    """softmax(logits / T), with the T above 0 that has the least NLL.

    It never changes the ranking of a row's classes. Each Newton step is one fused pass over the
    scores where they lie, on their device and in their own type. From Guo, Pleiss, Sun and
    Weinberger, "On Calibration of Modern Neural Networks".

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        temperature_: T. Above 1, the model was overconfident.

    Example:
        >>> scaling = fastcal.calibrators.TemperatureScaling(from_logits=True)
        >>> round(scaling.fit([2.1972] * 4, [1, 1, 1, 0]).temperature_, 3)
        2.0
    """

    _saved = ("temperature_", "_floor_")
    _fits_in_chunks = _takes_soft_labels = True

    def _fit(self, examples: Predictions) -> list[Warning]:
        self.temperature_, self._floor_, trouble = fit_temperature(examples)
        message = f"no temperature has the least NLL: {trouble}"
        return [ConvergenceWarning(message)] if trouble else []

    def _map(self) -> Map:
        return Map(_tempered, temperature=self.temperature_, floor=self._floor_)

    def _keeps_argmax(self) -> bool:
        return True
