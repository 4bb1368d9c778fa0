"""An interval for a weighted mean, which allows for a rare outcome that the sample lacks.

It is Rubin's Bayesian bootstrap of the independent units, with one more unit toward each end. For
values of 0 and 1 that gives Clopper and Pearson's interval.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit
from torch import Tensor

from fastcal._core import (
    Array,
    Predictions,
    Seed,
    check_confidence,
    check_integer,
    generator,
    row_slices,
    to_host,
)
from fastcal.metrics._flips import flips

# So many units are drawn. The sum of those that sway the mean less is taken as normal.
_MOST_DRAWN = 200
_MANY = 2000  # Beside this many rows of each outcome, one unseen row hardly counts.


class Interval(NamedTuple):
    """An estimate with its confidence interval.

    Attributes:
        estimate: The value on the rows that were given.
        low, high: The ends of the interval.
    """

    estimate: float
    low: float
    high: float


def _typical(steps: Array, variances: Array) -> float:
    """Returns the mean upward step, with each weighted by its variance."""
    upward = variances * (steps > 0)
    return float(upward @ steps / total) if (total := upward.sum()) else 0.0


def _lump(weights: Array, counts: Array, clusters: Array | None) -> float:
    """Returns the mean weight of an independent unit, with each unit counted by its weight."""
    units = weights / np.sqrt(counts) if clusters is None else np.bincount(clusters, weights)
    return float(units @ units / weights.sum())


def _unseen_steps(rows: Predictions, shifts: Array, changes: Array) -> list[float]:
    """How far down and up one more unit of the other outcome could move the sum.

    ``shifts`` are the rows' values with that outcome less the mean, and ``changes`` less their own.
    """
    chances, other_weights = map(to_host, flips(next(rows.pairs(rows.level(None)))))
    weights, steps = to_host(rows.row_weights), []
    counts = np.ones(len(rows)) if rows.counts is None else to_host(rows.counts)
    clusters = None if rows.clusters is None else to_host(rows.clusters)
    members = _lump(weights, counts, clusters) / _lump(weights, counts, None)
    for side in (-1, 1):
        can_move = side * changes > 0
        moves = np.where(can_move, side * shifts, 0) * other_weights
        moved = weights * (side * changes < 0)
        seen = moved.sum() / _lump(moved, counts, clusters) if moved.any() else 0
        # The forecasts say which rows are likely to go the other way. If few did, any might.
        anywhere = moves @ weights / (weights @ can_move) if can_move.any() else 0.0
        if math.isfinite(anywhere):
            anywhere = max(
                anywhere / math.sqrt(1 + seen), _typical(moves, counts * chances * moves**2)
            )
        steps.append(anywhere * members ** (2 / (2 + seen)))
    return steps


def mean_interval(
    rows: Predictions,
    values: Tensor,
    otherwise: Tensor | None = None,
    *,
    per: Tensor | None = None,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
) -> Interval:
    """The weighted sum of ``values`` [N] over that of ``per``, which is 1 by default.

    ``otherwise`` holds each row's value had its outcome been the other one: the other label of two,
    or with more classes a wrong row for a right one and the reverse.
    """
    check_confidence(confidence)
    check_integer("draws", draws, 2)
    random, found = generator(random_state), to_host(values)
    weights = 1.0 if rows.weights is None else to_host(rows.weights)
    bases = 1.0 if per is None else to_host(per)
    estimate = float(rows.weighted_sum(values)) / float(
        rows.total if per is None else rows.weighted_sum(per)
    )
    if math.isinf(estimate):  # One impossible label makes the mean infinite.
        return Interval(estimate, estimate, estimate)
    # Each unit adds its step to the weighted sum of deviations, and its mass to the denominator.
    steps, masses = (
        weights * (found - estimate * bases),
        np.broadcast_to(weights * bases, len(rows)),
    )
    counts = None if rows.counts is None else to_host(rows.counts)
    if rows.clusters is not None:
        codes, counts = to_host(rows.clusters), None
        is_present = np.bincount(codes) > 0
        steps, masses = (np.bincount(codes, x)[is_present].astype(float) for x in (steps, masses))
        # As in the jackknife and in Student's t: a large cluster pulls the mean toward itself.
        shares = masses / masses.sum()
        freedom, level = max(1 / (shares @ shares) - 1, 1), (1 + confidence) / 2
        steps *= stdtrit(freedom, level) / ndtri(level) / np.maximum(1 - shares, 1e-3)
        steps -= shares * steps.sum()
    each = steps if counts is None else steps / counts
    variances = steps * each
    down, up = _typical(-each, variances), _typical(each, variances)
    if otherwise is not None:
        other = to_host(otherwise.double())
        if not rows.is_plain or min(map(np.count_nonzero, (other > found, other < found))) < _MANY:
            unseen = _unseen_steps(rows, other - estimate * bases, other - found)
            down, up = max(down, unseen[0]), max(up, unseen[1])

    drawn = np.argpartition(variances, -min(_MOST_DRAWN, len(steps)))[-_MOST_DRAWN:]
    variances[drawn], shapes = 0, 1 if counts is None else counts[drawn]
    sums = random.normal(0, math.sqrt(variances.sum()), draws)
    totals = np.full(draws, masses.sum())
    for part in row_slices(draws, len(drawn)):
        changes = random.standard_gamma(shapes, (len(sums[part]), len(drawn))) / shapes - 1
        sums[part] += changes @ steps[drawn]
        totals[part] += changes @ masses[drawn]
    extra = random.standard_exponential(draws)
    totals += extra * masses.sum() / (len(steps) if counts is None else counts.sum())
    low, high = (
        estimate + float(np.quantile((sums + step * extra) / totals, level, method="nearest"))
        for step, level in ((-down, (1 - confidence) / 2), (up, (1 + confidence) / 2))
    )
    return Interval(estimate, min(low, estimate), max(high, estimate))
