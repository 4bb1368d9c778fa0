"""Percentile bootstrap intervals, which suit means over rows but not calibration errors."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import (
    Data,
    Predictions,
    Seed,
    check_confidence,
    check_integer,
    generator,
    row_slices,
    to_host,
)
from fastcal.metrics._ece import binomial_interval
from fastcal.metrics._reading import Options, metric, read
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, log_losses

_MAX_UNITS = 2000


class Interval(NamedTuple):
    """An estimate, and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


def _bootstrap(
    predictions: Predictions, values: Tensor, confidence: float, draws: int, random_state: Seed
) -> Interval:
    check_confidence(confidence)
    check_integer("draws", draws, 2)
    random, estimate = generator(random_state), predictions.mean(values)
    if math.isinf(estimate):  # one impossible label settles it
        return Interval(estimate, estimate, estimate)
    weights = to_host(predictions.row_weights)
    sums = to_host(values) * weights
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


@metric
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

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``.
    """
    predictions = read(probs, labels, options)
    estimate, low, high = _bootstrap(
        predictions, hits(predictions), confidence, draws, random_state
    )
    rows = predictions.effective_rows
    exact_low, exact_high = binomial_interval(np.array(estimate), np.array(rows), confidence)
    return Interval(estimate, min(low, float(exact_low)), max(high, float(exact_high)))


@metric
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
    """:func:`nll` with a percentile bootstrap interval. With few wrong rows it is too narrow.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.
        zero_probability: As in :func:`nll`.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``, in nats.
    """
    predictions = read(probs, labels, options)
    losses = log_losses(predictions, zero_probability)
    return _bootstrap(predictions, losses, confidence, draws, random_state)


@metric
def brier_interval(
    probs: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
    **options: Unpack[Options],
) -> Interval:
    """:func:`brier` with a percentile bootstrap interval. With few wrong rows it is too narrow.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``.
    """
    predictions = read(probs, labels, options)
    return _bootstrap(predictions, predictions.stats["brier"], confidence, draws, random_state)
