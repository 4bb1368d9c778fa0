"""A reliability curve without bins."""

import numpy as np

from fastcal._core import Array, Pairs, as_tensor
from fastcal.metrics import binomial_interval, group_totals, width_bins
from fastcal.plots._view import View

_CELLS, _POINTS = 2000, 201
_COSTLY_POINTS, _REACH = 26, 4  # So many windows read the rows anew, and each spans so many widths.


def suited_bandwidth(pairs: Pairs) -> float:
    """Shrinks the bandwidth as N^(-1/5), counting a row as far as its outcome is uncertain."""
    variances = pairs.forecasts * (1 - pairs.forecasts)
    rows = max(4 * float(variances.sum() if pairs.counts is None else variances @ pairs.counts), 1)
    return min(max(0.3 * rows**-0.2, 0.02), 0.15)


def _margins(pairs: Pairs, distances: Array, confidence: float) -> Array:
    """Returns how far a window's interval reaches each way, under weights or clusters."""
    logs = (distances.min() ** 2 - distances**2) / 2
    near = as_tensor(logs > -(_REACH**2) / 2)
    weights = as_tensor(np.exp(logs)) * (1 if pairs.weights is None else pairs.weights)
    within = Pairs._make(None if x is None else x[near] for x in pairs._replace(weights=weights))
    totals = group_totals(within, None, 1, 1)
    return np.ravel(totals.intervals(confidence)) - totals.frequencies.item()


def smooth_curve(
    pairs: Pairs, view: View, bandwidth: float, confidence: float
) -> tuple[Array, Array, Array, Array]:
    """Mean forecast, frequency and its interval, in a Gaussian window that slides along the view.

    Against the window's centre, rather than its mean forecast, a calibrated model would leave the
    diagonal wherever its forecasts crowd to one side.
    """
    places = view.places(pairs.forecasts.numpy()).clip(0, 1)
    cells = as_tensor(width_bins(places, _CELLS))
    totals = group_totals(pairs._replace(clusters=None), cells, _CELLS, 1)
    filled = totals.weight > 0
    weight, forecast, outcome, square = (
        sums[filled] for sums in (totals.weight, totals.forecast, totals.outcome, totals.square)
    )
    centres = np.linspace(0, 1, _POINTS)
    distances = np.abs(centres[:, None] - view.places(forecast / weight).clip(0, 1))
    is_near = distances.min(1) <= max(2 * bandwidth, 1 / _POINTS)
    centres, distances = centres[is_near], distances[is_near] / bandwidth
    windows = np.exp((distances.min(1, keepdims=True) ** 2 - distances**2) / 2)
    total = windows @ weight
    frequency = np.clip(windows @ outcome / total, 0, 1)
    if pairs.is_plain:
        low, high = binomial_interval(frequency, total**2 / (windows**2 @ square), confidence)
    else:
        some = np.unique(np.quantile(centres, np.linspace(0, 1, _COSTLY_POINTS), method="nearest"))
        margins = [_margins(pairs, np.abs(places - x) / bandwidth, confidence) for x in some]
        low, high = (frequency + np.interp(centres, some, x) for x in np.transpose(margins))
    return windows @ forecast / total, frequency, low.clip(0, 1), high.clip(0, 1)
