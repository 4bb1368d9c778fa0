"""Accuracy and the proper scores."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from typing_extensions import Unpack

from fastcal._core import Array, Data, check_number
from fastcal.metrics._predictions import Pairs, Predictions
from fastcal.metrics._reading import Options, read

ZERO_PROBABILITY = 1e-12


def hits(predictions: Predictions) -> Array:
    return predictions.predicted == predictions.labels


def log_losses(predictions: Predictions, zero_probability: float) -> Array:
    check_number("zero_probability", zero_probability, 0, 1)
    with np.errstate(divide="ignore"):
        if predictions.from_logits:
            peaks, _, sums = predictions.peaks
            own = predictions.scores[np.arange(len(predictions)), predictions.labels]
            losses = (peaks - own) + np.log(sums)
        else:
            losses = 0 - np.log(np.maximum(predictions.chosen(predictions.labels), 0))
    impossible = np.isinf(losses)
    if zero_probability and impossible.any():
        warnings.warn(
            f"Some true labels have probability 0, so the NLL is infinite. They were scored as "
            f"{zero_probability:g} instead; zero_probability sets that number.",
            RuntimeWarning,
            stacklevel=3,
        )
        losses[impossible] = -np.log(zero_probability)
    return losses


def squared_errors(predictions: Predictions) -> Array:
    parts = []
    for chunk in predictions.chunks():
        errors = chunk.probs()
        errors[np.arange(len(chunk)), chunk.labels] -= 1
        parts.append(np.einsum("ij,ij->i", errors, errors))
    return np.concatenate(parts)


def accuracy(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The share of rows whose label is the first class with the largest score."""
    predictions = read(probs, labels, options)
    return predictions.mean(hits(predictions))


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

    Example:
        >>> round(fastcal.metrics.nll([0.5, 0.75], [1, 0]), 4)
        1.0397
    """
    predictions = read(probs, labels, options)
    return predictions.mean(log_losses(predictions, zero_probability))


def brier(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The mean squared distance from the one-hot label.

    It is summed over classes, so with two it is twice scikit-learn's ``brier_score_loss``.
    """
    predictions = read(probs, labels, options)
    return predictions.mean(squared_errors(predictions))


class Decomposition(NamedTuple):
    """score = miscalibration - discrimination + uncertainty, none of them negative."""

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float


def _decompose(pairs: Pairs, predictions: Predictions) -> Decomposition:
    weights = np.ones(len(predictions)) if predictions.weights is None else predictions.weights
    codes = np.unique(pairs.forecasts, return_inverse=True)[1]  # equal forecasts are pooled
    pooled = np.bincount(codes, weights)
    fitted = isotonic_regression(
        np.bincount(codes, weights * pairs.outcomes) / pooled, weights=pooled
    ).x
    score, repaired, constant = (
        predictions.mean(np.square(forecasts - pairs.outcomes))
        for forecasts in (pairs.forecasts, fitted[codes], predictions.mean(pairs.outcomes))
    )
    return Decomposition(score, max(score - repaired, 0), max(constant - repaired, 0), constant)


def brier_decomposition(
    probs: Data, labels: Data, *, level: str = "marginal", **options: Unpack[Options]
) -> Decomposition:
    """The CORP decomposition: miscalibration is what isotonic regression would take off the score.

    That regression is fitted on the same rows, so a calibrated model also shows a little. From
    Dimitriadis, Gneiting and Jordan, "Stable reliability diagrams for probabilistic classifiers".

    Args:
        level: ``"marginal"`` adds up the classes, so that the score is :func:`brier`.
            ``"positive"`` and ``"top_label"`` decompose the squared error of that one forecast.

    Example:
        >>> scores, labels = [0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1]
        >>> parts = fastcal.metrics.brier_decomposition(scores, labels, level="positive")
        >>> [round(part, 3) for part in parts]
        [0.185, 0.06, 0.125, 0.25]
    """
    predictions = read(probs, labels, options)
    parts = [
        _decompose(pairs, predictions) for pairs in predictions.pairs(predictions.level(level))
    ]
    return Decomposition(*np.sum(parts, 0).tolist())
