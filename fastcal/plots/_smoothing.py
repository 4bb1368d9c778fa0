"""A reliability curve without bins."""

import numpy as np

from fastcal._core import Array, Pairs
from fastcal.metrics import binomial_interval, group_totals

_CELLS, _POINTS = 2000, 201


def suited_bandwidth(pairs: Pairs) -> float:
    """At the usual rate, N^(-1/5), counting a row as far as its outcome is uncertain."""
    rows = max(4 * float(pairs.forecasts @ (1 - pairs.forecasts)), 1)
    return min(max(0.3 * rows**-0.2, 0.02), 0.15)


def smooth_curve(
    pairs: Pairs, bandwidth: float, confidence: float
) -> tuple[Array, Array, Array, Array]:
    """Mean forecast, frequency and its interval, in a Gaussian window that slides from 0 to 1.

    Against the window's centre, rather than its mean forecast, a calibrated model would leave the
    diagonal wherever its forecasts crowd to one side.
    """
    totals = group_totals(pairs, None, 1, _CELLS)
    filled = totals.weight > 0
    weight, forecast, outcome, square = (
        sums[filled] for sums in (totals.weight, totals.forecast, totals.outcome, totals.square)
    )
    distances = np.abs(np.linspace(0, 1, _POINTS)[:, None] - forecast / weight)
    distances = distances[distances.min(1) <= max(2 * bandwidth, 1 / _POINTS)] / bandwidth
    windows = np.exp((distances.min(1, keepdims=True) ** 2 - distances**2) / 2)
    total = windows @ weight
    frequency = np.clip(windows @ outcome / total, 0, 1)
    low, high = binomial_interval(frequency, total**2 / (windows**2 @ square), confidence)
    return windows @ forecast / total, frequency, low, high
