"""Intervals for accuracy and the proper scores."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import Data, Predictions, Seed, check_confidence, check_integer
from fastcal.metrics._copies import read_units
from fastcal.metrics._mean_interval import Interval, mean_interval
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, log_losses
from fastcal.metrics._totals import binomial_interval

_NEGLIGIBLE = 0.1  # So few labels on zeros, expected in a whole sample, hardly move its mean.


def _other_chances(rows: Predictions) -> Tensor:
    """Returns the probability that each row's label would have had with the other outcome.

    For a wrong row that is the top probability. For a right one it is the mean of the others.
    """
    others = rows.stats["nll"].neg().expm1_().div_(1 - rows.classes)
    return others.clamp_(min=0).where(hits(rows), rows.stats["confidence"])


def _has_rounded_zeros(rows: Predictions) -> Tensor | None:
    """Returns which rows give a class 0, or None if no label is likely ever to fall on one.

    A zero may stand for anything under the least positive probability. That is much for rounded
    scores and the votes of a forest, and nothing for a softmax that underflowed, or for a mask.
    """
    if rows.from_logits:
        return None
    zeros, least = [], []
    for part in rows.slices():
        is_zero = (probs := rows.take(part).probs()) <= 0
        zeros.append(is_zero.sum(1))
        least.append(probs.masked_fill(is_zero, 1).amin())
    by_row = torch.cat(zeros)
    expected = rows.mean(by_row.double()) * rows.units * float(torch.stack(least).amin())
    return by_row > 0 if expected > _NEGLIGIBLE else None


def _within(interval: Interval, most: float) -> Interval:
    estimate, low, high = interval
    return Interval(estimate, max(low, min(estimate, 0.0)), min(high, max(estimate, most)))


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
    """:func:`accuracy` with the exact binomial interval.

    With weights or clusters it is the bootstrap of :func:`nll_interval`, which extends that one.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``.

    Example:
        >>> found = fastcal.metrics.accuracy_interval([0.9] * 10, [1] * 9 + [0])
        >>> [round(value, 3) for value in found]
        [0.9, 0.555, 0.997]
    """
    predictions = read_units(probs, labels, options)
    right = hits(predictions).double()
    if predictions.is_plain:
        check_integer("draws", draws, 2)
        share, trials = predictions.mean(right), np.array(predictions.observations)
        low, high = binomial_interval(np.array(share), trials, check_confidence(confidence))
        return Interval(share, float(low), float(high))
    found = mean_interval(
        predictions, right, 1 - right, confidence=confidence, draws=draws, random_state=random_state
    )
    return _within(found, 1.0)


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
    """:func:`nll` with a bootstrap interval that allows for errors which the sample lacks.

    Each end adds one row to a Bayesian bootstrap: for the upper one, a row that is wrong at a
    confidence like that of the others. If probabilities are rounded to 0, it is a row whose label
    falls on such a zero.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.
        zero_probability: As in :func:`nll`.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``, in nats.

    Example:
        >>> found = fastcal.metrics.nll_interval([0.9] * 100, [1] * 90 + [0] * 10, random_state=0)
        >>> [round(value, 1) for value in found]
        [0.3, 0.2, 0.5]
    """
    predictions = read_units(probs, labels, options)
    losses = log_losses(predictions, zero_probability)
    chances = _other_chances(predictions)
    others = chances.masked_fill_(chances == 0, zero_probability).log_().neg_()
    settings: Any = {"confidence": confidence, "draws": draws, "random_state": random_state}
    found = mean_interval(predictions, losses, others, **settings)
    if (has_zero := _has_rounded_zeros(predictions)) is not None:
        # Ordinary errors cannot show how often a label falls on a zero, which costs far more.
        worst = -math.log(zero_probability) if zero_probability else math.inf
        others = losses.masked_fill(has_zero, worst).where(losses < worst, others)
        high = mean_interval(predictions, losses, others, **settings).high
        found = found._replace(high=max(found.high, high))
    return _within(found, math.inf)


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
    """:func:`brier` with an interval like that of :func:`nll_interval`.

    Args:
        confidence: The interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.

    Returns:
        An :class:`Interval` of ``estimate``, ``low`` and ``high``.

    Example:
        >>> found = fastcal.metrics.brier_interval([0.9] * 100, [1] * 90 + [0] * 10, random_state=0)
        >>> [round(value, 1) for value in found]
        [0.2, 0.1, 0.3]
    """
    predictions = read_units(probs, labels, options)
    scores = predictions.stats["brier"]
    others = scores + 2 * (torch.exp(-predictions.stats["nll"]) - _other_chances(predictions))
    found = mean_interval(
        predictions, scores, others, confidence=confidence, draws=draws, random_state=random_state
    )
    return _within(found, 2.0)
