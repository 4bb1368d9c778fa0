"""How much heavier a bin's typical hit is than its typical miss.

The typical weight is the mean by weight, which a few heavy lumps decide. A rare outcome often lacks
them by chance, and would then look light. Geometric means have no such bias, and they have the same
ratio if the outcome only scales the weights. So they are used until the sample shows otherwise.

Arrays are [2, sets, bins], with the hits first.
"""

import math

import numpy as np

from fastcal._core import Array
from fastcal.metrics._ratio import ratio

POWERS = 5  # The moments of the lumps' logarithms are those from 0 to 4.
_CLEAR = 9  # A difference counts as far as its squared z-score exceeds this.
# This is about three times a log-ratio's variance, for each unit of spread in the log-weights.
_DOUBT = 12


def nearby(sums: Array) -> Array:
    """Adds to each bin its two neighbours."""
    padded = np.pad(sums, [(0, 0)] * (sums.ndim - 1) + [(1, 1)])
    return padded[..., :-2] + sums + padded[..., 2:]


def _differences(logs: Array, seen: Array, doubts: Array | float) -> Array:
    """Returns each bin's hits' ``logs`` less its misses', shrunk toward those of the other bins."""

    def moved(start: Array | float, total: Array, known: Array, doubt: Array) -> Array:
        step = ratio(total, known) - start
        evidence = (known * step) ** 2
        return start + step * ratio(np.maximum(evidence - doubt, 0), evidence)

    known, totals = ratio(seen.prod(0), seen.sum(0)), seen.sum((1, 2))
    sums = np.stack([known * (logs[0] - logs[1]), known, known * doubts])
    # The difference across bins is the best known, but it also arises from weights by the score.
    across = (seen * logs).sum((1, 2)) / totals @ [1, -1]
    is_borne_out = abs(sums[0].sum() - across * known.sum()) <= abs(sums[0].sum())
    first = np.array([across * is_borne_out, 1, np.mean(doubts)]) * totals.prod() / totals.sum()
    found = moved(0, *first)
    for pooled in (sums.sum((1, 2)), sums.sum(2, keepdims=True), nearby(sums), sums):
        found = moved(found, *pooled)
    return found


def _spreads_differ(moments: Array, shifts: Array) -> bool:
    """Returns whether the hits' logarithms, less ``shifts``, spread unlike the misses'."""
    lumps, offsets = moments[0], np.stack([shifts, np.zeros_like(shifts)])
    totals = lumps.sum(0)
    centres = offsets + ratio((moments[1] - lumps * offsets).sum(0), totals)
    second, fourth = (
        np.sum([math.comb(n, k) * moments[k] * (-centres) ** (n - k) for k in range(n + 1)], 0)
        for n in (2, 4)
    )
    known, square = ratio(lumps.prod(0), totals), ratio(second.sum(0), totals) ** 2
    variances = np.maximum(ratio(fourth.sum(0), totals) - square, square)
    excess = known * np.subtract(*ratio(second, lumps))
    return bool(excess.sum() ** 2 > _CLEAR * (known * variances).sum())


def tilts(sums: Array, squares: Array, moments: Array, is_weighted: bool) -> Array:
    """Returns [sets, bins], from sums of the lumps, their squares and the powers of their logs."""
    lumps, sizes = moments[0], ratio(squares, sums)
    if not sizes.any((1, 2)).all():
        return np.ones_like(sums[0])
    if is_weighted:  # Otherwise lumps count the rows of a cluster, which no outcome merely scales.
        means, freedom = ratio(moments[1], lumps), np.maximum(lumps - 1, 0).sum(0)
        scatter = np.maximum(moments[2] - means * moments[1], 0).sum(0)
        variances = np.maximum(ratio(scatter, freedom), ratio(scatter.sum(), freedom.sum()))
        geometric = _differences(means, lumps, _CLEAR * variances)
        if not _spreads_differ(moments, geometric):
            return np.exp(geometric)
    # Where lumps of one outcome differ among themselves, a ratio can come about by chance.
    seen = ratio(sums, sizes)
    spare = [max(x.sum() - np.count_nonzero(seen), 1e-3) for x in (lumps, seen)]
    doubt = _DOUBT * np.log(max(spare[0] / spare[1], 1))
    return np.exp(_differences(np.log(np.where(sizes > 0, sizes, 1)), seen, doubt))
