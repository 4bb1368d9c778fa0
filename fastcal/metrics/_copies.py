"""Finds rows that are copies of one observation, as a join or an oversampling leaves them.

Independent rows with the same score differ in their labels now and then. Copies never do. How often
they should differ is judged by an isotonic fit and not by the forecasts, which may be wrong.
"""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.special import pdtr

from fastcal._core import Array, Data, Multilabel, Predictions, as_tensor, to_host, warn_caller
from fastcal.metrics._reading import (
    USUAL_STATS,
    LabelOptions,
    read,
    with_stats,
    without_lone_clusters,
)
from fastcal.ops import row_pass

_LEVEL, _NEAR_CERTAIN = 1e-3, 0.9
_SCREENED_ROWS, _SCREENED_SCORES, _FEWEST_SCREENED = 10_000, 2**20, 500
_REGULAR_TIES = 20
# These are odd, so that multiplying by them loses no bit.
_MIXER, _MIXER_32 = np.uint64(0x9E3779B97F4A7C15), -0x61C88647


def _keys(rows: Predictions, forecasts: Array) -> Array:
    """Hashes each row's scores to 64 bits, so that equal rows get equal keys."""
    keys = forecasts.view(np.uint64)
    if rows.classes > 2:
        # From logits, the confidence already depends on the whole row.
        more = [] if rows.from_logits else [row_pass(rows, ["entropy"], 1)[0]]
        for values in map(to_host, [rows.stats["predicted"], *more]):
            keys = (keys ^ keys >> np.uint64(32)) * _MIXER + values.view(np.uint64)
    return (keys ^ keys >> np.uint64(32)) * _MIXER


def _ties(keys: Array, labels: Array) -> tuple[Array, Array, Array, Array]:
    """Groups rows of equal key into ties.

    Returns each row's tie, and for each tie its first row, its size and whether its labels differ.
    """
    _, first, ties, sizes = np.unique(keys, True, True, True)
    return ties, first, sizes, np.bincount(ties, labels != labels[first][ties]) > 0


def _are_copies(keys: Array, labels: Array, forecasts: Array, outcomes: Array) -> bool:
    ties, first, sizes, is_mixed = _ties(keys, labels)
    if len(sizes) == len(keys):
        return False
    # Where errors are rare, labels would agree anyway. But chance gives ties no common factor.
    if len(sizes) >= _REGULAR_TIES and np.gcd.reduce(sizes) > 1 and not is_mixed.any():
        return True
    places = np.unique(forecasts[first], return_inverse=True)[1]
    totals = np.bincount(places, sizes)
    rates = np.bincount(places[ties], outcomes) / totals
    expected, found = np.inf, is_mixed.sum()
    for rises in (True, False):  # The two columns may have been swapped.
        chances = isotonic_regression(rates, weights=totals, increasing=rises).x[places]
        expected = min(expected, (1 - chances**sizes - (1 - chances) ** sizes).sum())
    return bool(3 * found < expected and pdtr(found, expected) < _LEVEL)


def _columns(rows: Predictions) -> tuple[Array, Array, Array, Array]:
    """The keys, labels, forecasts and outcomes."""
    full = with_stats(rows, ["confidence", "predicted", "maximum"][: 3 if rows.from_logits else 2])
    (pairs,) = full.pairs(full.level(None))
    forecasts, outcomes, labels = map(to_host, (pairs.forecasts, pairs.outcomes, rows.labels))
    return _keys(full, forecasts), labels, forecasts, outcomes


def _screened(rows: Predictions) -> Predictions | None:
    """Returns a sample to look for copies in, or None if no two of its rows can be equal.

    Rows are chosen by a hash of two columns, so equal rows are in the sample together.
    """
    most = min(max(_SCREENED_SCORES // rows.classes, _FEWEST_SCREENED), _SCREENED_ROWS)
    limit, width = int(2**32 * most / len(rows)) - 2**31, rows.scores.shape[-1]
    places, found, bare = [], [], rows.replace(stats={})
    for part in rows.slices(1):
        ends = bare.take(part).gather(slice(0, width, max(width - 1, 1)))
        bits = ends.float().contiguous().view(torch.int32)
        keys = to_host((bits[:, 0] if width == 1 else bits[:, 0] * 40503 + bits[:, 1]) * _MIXER_32)
        chosen = np.flatnonzero(keys <= min(limit, 2**31 - 1))
        places.append(chosen + part.start)
        found.append(keys[chosen])
    if np.diff(np.sort(np.concatenate(found))).all():
        return None
    # Coarse scores may all fall in the sample.
    return rows.take(np.concatenate(places)[: 2 * most])


def with_copies(rows: Predictions) -> Predictions:
    """Returns the rows with each set of copies as a cluster, or ``rows`` itself if none is a copy.

    Given clusters or counts, the caller has said what an observation is, and nothing is sought.
    """
    if rows.clusters is not None or rows.counts is not None:
        return rows
    if (some := _screened(rows)) is None or not _are_copies(*_columns(some)):
        return rows
    keys, labels, forecasts, outcomes = _columns(rows)
    ties, first, sizes, is_mixed = _ties(keys, labels)
    # A far larger tie is a score that many rows share, such as 0, and is cut into sets of the usual
    # size. It stays whole only if its one label was far from certain.
    usual = int(np.median(sizes[sizes > 1]))
    is_expected = np.where(outcomes, forecasts, 1 - forecasts)[first] > _NEAR_CERTAIN
    is_shared = (sizes > 4 * usual) & (is_mixed | is_expected)
    places = np.lexsort([labels, ties]).argsort()
    starts = (sizes.cumsum() - sizes)[ties]
    codes = np.where(is_shared[ties], places - (places - starts) % usual, starts)
    return rows.replace(clusters=as_tensor(codes).to(rows.labels.device))


def with_multilabel_copies(data: Multilabel) -> Multilabel:
    """Does as ``with_copies`` for multilabel rows, which it compares by their likeliest class."""
    if data.rows.clusters is not None or data.rows.counts is not None:
        return data
    clusters = with_copies(data.likeliest()).clusters
    return dataclasses.replace(data, rows=data.rows.replace(clusters=clusters))


def warn_of_copies(given: Predictions, found: Predictions) -> None:
    if given.clusters is None and found.clusters is not None:
        warn_caller(
            f"These {len(given):,} rows look like copies of {found.units:,}, so each set of copies "
            "counts once as evidence. Pass clusters= to say which rows belong together, or a "
            "different name for every row if all are independent.",
            RuntimeWarning,
        )


def read_units(
    probs: Data | Predictions,
    labels: Data,
    options: LabelOptions,
    stats: Sequence[str] = USUAL_STATS,
    weighted: bool = True,
) -> Predictions:
    """Does as ``read``, and makes clusters of copies. Figures that allow for noise use this."""
    rows = found = read(probs, labels, options, stats, weighted)
    if rows.clusters is not None:
        if len(rows) > 1 and rows.units == 1:
            raise ValueError("clusters must have two names or more to show any noise, got one")
        return without_lone_clusters(rows)
    if not isinstance(probs, Predictions):
        with contextlib.suppress(ValueError):  # The metric will name the first bad row.
            found = with_copies(rows)
    warn_of_copies(rows, found)
    return found
