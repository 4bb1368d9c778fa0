"""Keeps the order of two classes' scores, unless the labels clearly fall where the scores rise."""

import math

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.special import chdtri, rel_entr

from fastcal._core import Array, Predictions, to_host, two_columns
from fastcal.calibrators.base import Calibrator, Scores, has_masks, log_floor

_BINS = (2, 5, 20)
_LEVEL = 1e-3
_LEAST_LOG = math.log(1e-15)  # A probability of class 1 cannot come much nearer to 1.


def asks_for_reversal(rows: Predictions) -> bool:
    """Test binned frequencies against their isotonic regression, by the likelihood ratio."""
    logs = Scores.of(rows).log_probs(-1e300)
    odds, hits = to_host(logs[:, 1] - logs[:, 0]), to_host(rows.labels)
    weights, squares = map(to_host, (rows.row_weights, rows.square_weights))
    # Both classes have an equal say in the edges, or all events would share a bin.
    order = odds.argsort()
    shares = (weights / np.bincount(hits, weights)[hits])[order].cumsum()
    for count in _BINS:
        edges = odds[order[shares.searchsorted(shares[-1] * np.arange(1, count) / count)]]
        bins = np.unique(edges.searchsorted(odds), return_inverse=True)[1]
        totals = np.bincount(bins, weights)
        rates = (np.bincount(bins, weights * hits) / totals).clip(0, 1)
        rising = isotonic_regression(rates, weights=totals).x.clip(1e-15, 1 - 1e-15)
        deviances = 2 * totals * (rel_entr(rates, rising) + rel_entr(1 - rates, 1 - rising))
        misses = (hits - rising[bins]) ** 2
        dispersions = np.bincount(bins, squares * misses) / np.bincount(bins, weights * misses)
        if rows.clusters is not None:
            errors = hits - rates[bins]
            clustered = np.bincount(to_host(rows.clusters), weights * errors)
            dispersions *= max(clustered @ clustered / (squares @ errors**2 + 1e-300), 1)
        if (deviances / dispersions).sum() > chdtri(count - 1, _LEVEL):
            return True
    return False


def keeps_order(calibrator: Calibrator) -> bool:
    """Whether a smooth map of two classes rises all the way, far past any score that was seen."""
    odds = torch.linspace(-7, 7, 141, dtype=torch.float64, device="cpu").sinh()
    probs = calibrator._map()(Scores(two_columns(odds, True), True))
    return bool((probs[:, 1].diff() >= -1e-14 * probs[1:, 1]).all())


def least_logs(rows: Predictions) -> Array | None:
    """Return the least log-probability to tell apart, and what to read in place of a lower one.

    The maps read a zero as half the least probability seen, which would outrank a smaller one.
    """
    if has_masks(rows):
        return None
    floor = log_floor(rows)
    if any(Scores.of(chunk).log_probs().min() == -math.inf for chunk in rows.chunks()):
        return np.array([floor, -math.inf])
    return np.full(2, min(floor, _LEAST_LOG))
