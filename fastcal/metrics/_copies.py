"""Finds rows that are copies of one observation, as a join or an oversampling leaves them.

Independent rows with the same score differ in their labels now and then. Copies never do. How often
they should differ is judged by an isotonic fit and not by the forecasts, which may be wrong.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import pdtr

from fastcal._core import Array, Predictions, as_tensor, to_host
from fastcal.metrics._reading import with_stats
from fastcal.ops import row_pass

_LEVEL = 1e-3
_SCREENED_ROWS = 50_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bit


def _keys(rows: Predictions, forecasts: Array) -> Array:
    """Equal for rows with the same scores, and all but surely different for others."""
    keys = forecasts.view(np.uint64)
    if rows.classes > 2:
        # From logits, the confidence already depends on the whole row.
        more = [] if rows.from_logits else [row_pass(rows, ["entropy"], 1)[0]]
        for values in map(to_host, [rows.stats["predicted"], *more]):
            keys = (keys ^ keys >> np.uint64(32)) * _MIXER + values.view(np.uint64)
    return (keys ^ keys >> np.uint64(32)) * _MIXER


def _ties(keys: Array, labels: Array) -> tuple[Array, Array, Array, Array]:
    """Each row's tie, and each tie's first row, size, and whether its labels differ."""
    _, first, ties, sizes = np.unique(keys, True, True, True)
    return ties, first, sizes, np.bincount(ties, labels != labels[first][ties]) > 0


def _are_copies(keys: Array, labels: Array, forecasts: Array, outcomes: Array) -> bool:
    ties, first, sizes, is_mixed = _ties(keys, labels)
    if len(sizes) == len(keys):
        return False
    places = np.unique(forecasts[first], return_inverse=True)[1]
    totals = np.bincount(places, sizes)
    rates = np.bincount(places[ties], outcomes) / totals
    expected, found = np.inf, is_mixed.sum()
    for rises in (True, False):  # the columns may have been swapped
        chances = isotonic_regression(rates, weights=totals, increasing=rises).x[places]
        expected = min(expected, (1 - chances**sizes - (1 - chances) ** sizes).sum())
    return bool(3 * found < expected and pdtr(found, expected) < _LEVEL)


def with_copies(rows: Predictions) -> Predictions:
    """The rows, with each set of copies as a cluster. Without copies, the very same object.

    Given clusters or counts, the caller has said what an observation is, and nothing is sought.
    """
    if rows.clusters is not None or rows.counts is not None:
        return rows
    full = with_stats(rows, ["confidence", "predicted", "maximum"][: 3 if rows.from_logits else 2])
    (pairs,) = full.pairs(full.level(None))
    forecasts, outcomes, labels = map(to_host, (pairs.forecasts, pairs.outcomes, rows.labels))
    keys = _keys(full, forecasts)
    # A sample by key keeps ties whole.
    some = keys >> np.uint64(32) < 2**32 * min(_SCREENED_ROWS / len(keys), 1)
    if not _are_copies(keys[some], labels[some], forecasts[some], outcomes[some]):
        return rows
    ties, first, sizes, is_mixed = _ties(keys, labels)
    # A large tie of mixed labels is a score that many rows share, such as a default.
    is_shared = is_mixed & (sizes > 4 * np.median(sizes[sizes > 1]))
    codes = np.where(is_shared[ties], len(first) + np.arange(len(ties)), ties)
    return rows.replace(clusters=as_tensor(codes).to(rows.labels.device))
