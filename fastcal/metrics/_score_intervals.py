"""Percentile bootstrap intervals, which suit means over rows but not calibration errors."""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import Unpack

from fastcal._core import Array, Data, Seed, check_confidence, check_integer, generator
from fastcal.metrics._ece import binomial_interval
from fastcal.metrics._predictions import Predictions, row_slices
from fastcal.metrics._reading import Options, read
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, log_losses, squared_errors

_MAX_UNITS = 10_000


class Interval(NamedTuple):
    """An estimate, and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


def _bootstrap(
    predictions: Predictions, values: Array, confidence: float, draws: int, random_state: Seed
) -> Interval:
    check_confidence(confidence)
    check_integer("draws", draws, 2)
    random, estimate = generator(random_state), predictions.mean(values)
    if math.isinf(estimate):  # one impossible label settles it
        return Interval(estimate, estimate, estimate)
    weights = np.ones(len(values)) if predictions.weights is None else predictions.weights
    sums = values * weights
    if len(values) > _MAX_UNITS:
        # Random bundles of rows are as independent as the rows, and far fewer to draw.
        bundles = random.permutation(len(values)) % _MAX_UNITS
        sums, weights = np.bincount(bundles, sums), np.bincount(bundles, weights)
    means = np.empty(draws)
    for part in row_slices(draws, len(sums)):
        drawn = random.integers(len(sums), size=(len(means[part]), len(sums)))
        means[part] = sums[drawn].sum(1) / weights[drawn].sum(1)
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return Interval(estimate, min(low, estimate), max(high, estimate))


def accuracy_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
    **options: Unpack[Options],
) -> Interval:
    """:func:`accuracy` with a percentile bootstrap interval.

    It is widened to the exact binomial one, since a bootstrap sees no risk where no row is wrong.
    """
    predictions = read(probs, labels, options)
    estimate, low, high = _bootstrap(
        predictions, hits(predictions), confidence, draws, random_state
    )
    weights = predictions.weights
    rows = len(predictions) if weights is None else weights.sum() ** 2 / np.square(weights).sum()
    exact_low, exact_high = binomial_interval(np.array(estimate), np.array(rows), confidence)
    return Interval(estimate, min(low, float(exact_low)), max(high, float(exact_high)))


def nll_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
    zero_probability: float = ZERO_PROBABILITY,
    **options: Unpack[Options],
) -> Interval:
    """:func:`nll` with a percentile bootstrap interval. With few wrong rows it is too narrow."""
    predictions = read(probs, labels, options)
    losses = log_losses(predictions, zero_probability)
    return _bootstrap(predictions, losses, confidence, draws, random_state)


def brier_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
    **options: Unpack[Options],
) -> Interval:
    """:func:`brier` with a percentile bootstrap interval. With few wrong rows it is too narrow."""
    predictions = read(probs, labels, options)
    return _bootstrap(predictions, squared_errors(predictions), confidence, draws, random_state)
