"""How far each segment's running sum of residuals strays, for the real labels and for redraws."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcal._core import Array, Pairs, to_host
from fastcal.metrics._flips import flips
from fastcal.metrics._ratio import ratio
from fastcal.metrics._segments import Segments

_BLOCK = 1024  # rows in one matrix product
_CLEARLY_ABSENT = 7  # Where this many rows are expected, a sample has none once in 1,000 times.
_LEAST_VARIANCE = 1e-200  # A label of probability 0 then gets a huge score that is still finite.


class Residuals(NamedTuple):
    """Arrays [N] on the host, in the order of the forecasts."""

    order: Array  # each row's place among the rows as they came
    forecasts: Array
    weights: Array  # of whole rows, with a mean of 1 for each observation
    counts: Array
    values: Array  # w (y - p)
    variances: Array  # of those values, if the model is calibrated and rows are independent
    clusters: Array | None
    is_plain: bool
    edges: Array  # the first row of each bin, and then N

    @staticmethod
    def of(pairs: Pairs, bins: int) -> "Residuals":
        forecasts, outcomes = to_host(pairs.forecasts).clip(0, 1), to_host(pairs.outcomes)
        counts = np.ones(len(forecasts)) if pairs.counts is None else to_host(pairs.counts)
        weights, variances = counts, counts * forecasts * (1 - forecasts)
        if pairs.weights is not None and not pairs._replace(clusters=None).is_plain:
            own = to_host(pairs.weights) / counts
            other = np.maximum(
                to_host(flips(pairs).weights), _least_other(own, outcomes, forecasts, counts)
            )
            unit = own @ counts / counts.sum()
            weights, variances = counts * own / unit, variances * (own / unit) * (other / unit)
        order = np.argsort(forecasts, kind="stable")
        terms = forecasts, weights, counts, weights * (outcomes - forecasts), variances
        forecasts, weights, counts, values, variances = (x[order] for x in terms)
        clusters = None
        if pairs.clusters is not None:
            clusters = np.unique(to_host(pairs.clusters), return_inverse=True)[1][order]
        edges, is_plain = _edges(forecasts, counts, bins), pairs.is_plain
        return Residuals(
            order, forecasts, weights, counts, values, variances, clusters, is_plain, edges
        )


def _least_other(weights: Array, outcomes: Array, forecasts: Array, counts: Array) -> Array:
    """Return a floor for the weight that each row would have had with the other outcome.

    The estimate from all rows is too low for a segment whose weights follow another rule. So a row
    keeps its own weight, unless the sample clearly shows that the other outcome never has it.
    """
    if outcomes.all() or not outcomes.any():
        return weights
    hits, misses = weights[outcomes], weights[~outcomes]
    nearest = np.where(
        outcomes, weights.clip(misses.min(), misses.max()), weights.clip(hits.min(), hits.max())
    )
    chances = np.where(outcomes, 1 - forecasts, forecasts)
    return nearest if counts @ (chances * (nearest != weights)) > _CLEARLY_ABSENT else weights


def _edges(forecasts: Array, counts: Array, bins: int) -> Array:
    """Bins keep ties together. They share out rows and variance alike, to suit rare events too."""
    starts = np.flatnonzero(np.diff(forecasts, prepend=-1))
    if len(starts) > bins:
        spreads = counts * forecasts * (1 - forecasts)
        mass = np.add.reduceat(counts / counts.sum() + ratio(spreads, spreads.sum()), starts)
        places = ((mass.cumsum() - mass / 2) / mass.sum() * bins).astype(np.int64)
        starts = starts[np.diff(places, prepend=-1) > 0]
    return np.append(starts, len(forecasts))


def _sampler(rows: Residuals, draws: int, random: np.random.Generator) -> Callable[[slice], Array]:
    """Return a function from a block of rows to their residuals [rows, draws] by chance alone."""
    # The rarer outcome is the one drawn, since float32 cannot tell a chance near 1 from 1.
    chances = np.minimum(rows.forecasts, 1 - rows.forecasts)[:, None]
    signs = np.where(rows.forecasts > 0.5, -1, 1).astype(np.float32)[:, None]
    counts, values = rows.counts.astype(np.int64)[:, None], rows.values[:, None]
    are_single = counts.max() == 1

    def labels(part: slice) -> Array:
        shape = len(counts[part]), draws
        if not are_single:
            events = random.binomial(counts[part], chances[part], shape)
            return (events - counts[part] * chances[part]) * signs[part]
        narrow = chances[part].astype(np.float32)
        return ((random.random(shape, np.float32) < narrow) - narrow) * signs[part]

    def own_signs(part: slice) -> Array:
        heads = random.binomial(counts[part], 0.5, (len(counts[part]), draws))
        return (2 * heads / counts[part] - 1) * values[part]

    if rows.is_plain:
        return labels
    if rows.clusters is None and not are_single:
        return own_signs
    units = np.arange(len(counts)) if rows.clusters is None else rows.clusters
    bits = random.integers(256, size=(units.max() + 1, -(-draws // 8)), dtype=np.uint8)
    narrow = values.astype(np.float32)
    return lambda part: (
        np.unpackbits(bits[units[part]], 1, draws) * (2 * narrow[part]) - narrow[part]
    )


def _excursions(
    rows: Residuals,
    segments: Segments,
    draws: int,
    random: np.random.Generator,
    progress: Callable[[float], None],
) -> Array:
    """Return the largest rise and fall of each running sum: [2, S, 1 + draws], real labels first.

    The sums of a bin are one product of a membership matrix with the residuals of all draws.
    """
    sample = _sampler(rows, draws, random)
    used, members = np.unique(segments.members, return_inverse=True)
    masks = np.stack([segments.conditions[k].mask[rows.order] for k in used])
    first, second, third = members.reshape(-1, 3).T
    above, below, rise, fall = np.zeros((4, len(first), 1 + draws), np.float32)

    def product(part: slice) -> Array:
        block = np.empty((part.stop - part.start, 1 + draws), np.float32)
        block[:, 0], block[:, 1:] = rows.values[part], sample(part)
        progress(part.start / len(rows.order))
        return (masks[first, part] & masks[second, part] & masks[third, part]) @ block

    for start, end in itertools.pairwise(rows.edges.tolist()):
        parts = (slice(low, min(low + _BLOCK, end)) for low in range(start, end, _BLOCK))
        sums = functools.reduce(operator.iadd, map(product, parts))
        # These are the running sum's distances from its lowest and highest points so far.
        np.maximum(np.add(above, sums, out=above), 0, out=above)
        np.maximum(np.subtract(below, sums, out=below), 0, out=below)
        np.maximum(rise, above, out=rise)
        np.maximum(fall, below, out=fall)
    return np.stack([rise, fall], dtype=np.float64)


def _tamed(sizes: Array, variances: Array, steps: Array) -> Array:
    """Return sizes in standard deviations, lowered for skewed sums as in Bennett's inequality.

    Otherwise one unlikely label in some tiny segment would set the threshold for all segments.
    """
    skew = np.maximum(steps * sizes / variances, 1e-4)
    return (
        sizes / np.sqrt(variances) * np.sqrt(2 * ((1 + skew) * np.log1p(skew) - skew) / skew / skew)
    )


def _cluster_variances(rows: Residuals, segments: Segments) -> Array:
    """Return each segment's variance as its clusters show it, and as its forecasts imply."""
    assert rows.clusters is not None
    # A cluster may lean toward one outcome, or toward being wrong.
    leanings = rows.values, np.where(rows.forecasts > 0.5, -rows.values, rows.values)
    spreads, squares = np.sqrt(rows.variances * rows.counts), rows.values**2 / rows.counts
    found = np.empty((len(segments.members), 4))
    for index in range(len(found)):
        inside = np.flatnonzero(segments.mask(index)[rows.order])
        *seen, most = (
            np.square(np.bincount(rows.clusters[inside], x[inside])).sum()
            for x in (*leanings, spreads)
        )
        found[index] = max(seen), squares[inside].sum(), most, rows.variances[inside].sum()
    shown, alone, most, least = found.T
    # The correlation within clusters comes from all rows, which are the first segment. A sample
    # may lack the clusters that hold many rare labels, so it is credited with one that does.
    pairs, extra = most[0] - least[0], (most[0] / max(least[0], _LEAST_VARIANCE)) ** 2
    extra *= squares @ (squares / rows.counts) / max(squares.sum(), _LEAST_VARIANCE)
    correlation = np.clip((shown[0] - alone[0] + extra) / max(pairs, _LEAST_VARIANCE), 0, 1)
    return np.stack([np.maximum(shown, alone), least + correlation * (most - least)])


class Scores(NamedTuple):
    statistics: Array  # [S]: the range of each segment's running sum, in standard deviations
    observed: Array  # [S]: the same on the scale of the draws
    drawn: Array  # [draws]: the largest over the segments


def score_segments(
    rows: Residuals,
    segments: Segments,
    draws: int,
    random: np.random.Generator,
    progress: Callable[[float], None],
) -> Scores:
    sizes = _excursions(rows, segments, draws, random, progress)
    # A row skews the sum upward if its forecast is under a half, and downward if it is over.
    skews = [rows.variances * (sign * (1 - 2 * rows.forecasts)).clip(0) for sign in (1, -1)]
    terms = np.empty((4, len(rows.order)))
    terms[:, rows.order] = rows.variances, rows.values**2 / rows.counts, *skews
    sums = np.stack([terms @ segments.mask(k) for k in range(len(segments.members))], 1)
    implied, seen = sums[:2]
    if rows.clusters is not None:
        seen, implied = _cluster_variances(rows, segments)
    implied, seen = (np.maximum(x, _LEAST_VARIANCE) for x in (implied, seen))
    ranges = sizes.max(0)
    if rows.is_plain:
        scores = _tamed(sizes, implied[:, None], (sums[2:] / implied)[..., None]).max(0)
        return Scores(ranges[:, 0] / np.sqrt(implied), scores[:, 0], scores[:, 1:].max(0))
    # Random signs need no model of the weights or clusters, but they would take a segment that
    # lacks a rare label for evidence. So the real sum must also stand out by the implied variance.
    observed = ranges[:, 0] / np.sqrt(np.maximum(implied, seen))
    return Scores(observed, observed, (ranges[:, 1:] / np.sqrt(seen)[:, None]).max(0))
