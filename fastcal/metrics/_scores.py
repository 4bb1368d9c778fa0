"""Accuracy and the proper scores."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import Array, Data, Predictions, check_number, to_host, warn_caller
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read

ZERO_PROBABILITY = 1e-12


def hits(predictions: Predictions) -> Tensor:
    return predictions.stats["predicted"] == predictions.labels


def impossible_loss(zero_probability: float) -> float:
    """The loss of a label of probability 0. It warns if that is not the true one, infinity."""
    if not zero_probability:
        return math.inf
    warn_caller(
        f"Some true labels have probability 0, so the NLL is infinite. They were scored as "
        f"{zero_probability:g} instead; zero_probability sets that number.",
        RuntimeWarning,
    )
    return -math.log(zero_probability)


def log_losses(predictions: Predictions, zero_probability: float) -> Tensor:
    check_number("zero_probability", zero_probability, 0, 1)
    losses = predictions.stats["nll"]
    if losses.max() < math.inf:
        return losses
    return losses.masked_fill(losses == math.inf, impossible_loss(zero_probability))


@metric
def accuracy(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The share of rows whose label is the first class with the largest score.

    Returns:
        A number from 0 to 1 (perfect).

    Example:
        >>> fastcal.metrics.accuracy([[0.7, 0.2, 0.1], [0.4, 0.5, 0.1]], [0, 0])
        0.5
    """
    predictions = read(probs, labels, options, ["confidence", "predicted"], soft=True)
    return predictions.mean(hits(predictions))


@metric
def nll(
    probs: Data,
    labels: Data,
    *,
    zero_probability: float = ZERO_PROBABILITY,
    **options: Unpack[Options],
) -> float:
    """The mean of -ln p[label].

    Args:
        zero_probability: Stands in, with a warning, for a true label's probability of exactly 0.
            Pass 0 to get infinity. No other probability is clipped.

    Returns:
        A number from 0 (perfect) up, in nats.

    Example:
        >>> round(fastcal.metrics.nll([0.5, 0.75], [1, 0]), 4)
        1.0397
    """
    predictions = read(probs, labels, options, ["nll"], soft=True)
    return predictions.mean(log_losses(predictions, zero_probability))


@metric
def brier(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The mean squared distance from the one-hot label.

    It is summed over classes, so with two it is twice scikit-learn's ``brier_score_loss``.

    Returns:
        A number from 0 (perfect) to 2.

    Example:
        >>> fastcal.metrics.brier([0.75, 0.25], [1, 0])
        0.125
    """
    predictions = read(probs, labels, options, ["brier"], soft=True)
    return predictions.mean(predictions.stats["brier"])


class Decomposition(NamedTuple):
    """The result of :func:`brier_decomposition`. No field is negative.

    Attributes:
        score: It equals ``miscalibration - discrimination + uncertainty``.
        miscalibration: What an isotonic recalibration would gain.
        discrimination: What the recalibrated forecasts gain over the base rate.
        uncertainty: The score of always forecasting the base rate.
    """

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float


def _decompose(forecasts: Array, outcomes: Array, weights: Array) -> Decomposition:
    codes = np.unique(forecasts, return_inverse=True)[1]  # Equal forecasts are pooled.
    pooled = np.bincount(codes, weights)
    fitted = isotonic_regression(np.bincount(codes, weights * outcomes) / pooled, weights=pooled).x
    score, repaired, constant = (
        float(np.average(np.square(guesses - outcomes), weights=weights))
        for guesses in (forecasts, fitted[codes], np.average(outcomes, weights=weights))
    )
    return Decomposition(score, max(score - repaired, 0), max(constant - repaired, 0), constant)


@metric
def brier_decomposition(
    probs: Data, labels: Data, *, level: str = "marginal", **options: Unpack[Options]
) -> Decomposition:
    """The CORP decomposition: miscalibration is what isotonic regression would take off the score.

    That regression is fitted on the same rows, so a calibrated model also shows a little. From
    Dimitriadis, Gneiting and Jordan, "Stable reliability diagrams for probabilistic classifiers".

    Args:
        level: ``"marginal"`` adds up the classes, so that the score is :func:`brier`.
            ``"positive"`` and ``"top_label"`` decompose the squared error of that one forecast.

    Returns:
        A :class:`Decomposition`: ``score = miscalibration - discrimination + uncertainty``.

    Example:
        >>> scores, labels = [0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1]
        >>> parts = fastcal.metrics.brier_decomposition(scores, labels, level="positive")
        >>> [round(part, 3) for part in parts]
        [0.185, 0.06, 0.125, 0.25]
    """
    predictions = read(probs, labels, options, soft=True)
    weights = to_host(predictions.row_weights)
    # Isotonic regression is sequential, so each column goes to the host in turn.
    parts = [
        _decompose(to_host(forecasts), to_host(outcomes), weights)
        for forecasts, outcomes, *_ in predictions.pairs(predictions.level(level))
    ]
    return Decomposition(*np.sum(parts, 0).tolist())
