"""What each row would have been, had its outcome gone the other way.

A weight that undoes a sampling by label would have changed with the outcome. In the sample, the
odds of a calibrated forecast are then off by the ratio of the two weights.
"""

from typing import NamedTuple

import numpy as np

from fastcal._core import Array, Pairs, to_host
from fastcal.metrics._bins import bin_pairs
from fastcal.metrics._totals import Units, tilted

_BINS = 20


class Flips(NamedTuple):
    """[N], for one observation of each row."""

    chances: Array  # of the other outcome, if the forecasts are calibrated
    weights: Array  # that it would then have had


def flips(pairs: Pairs) -> Flips:
    pairs = pairs._replace(clusters=None)
    forecasts, outcomes = to_host(pairs.forecasts).clip(0, 1), to_host(pairs.outcomes)
    chances = np.where(outcomes, 1 - forecasts, forecasts)
    weights = np.ones(len(chances)) if pairs.weights is None else to_host(pairs.weights)
    weights = weights if pairs.counts is None else weights / to_host(pairs.counts)
    if pairs.is_plain:
        return Flips(chances, weights)
    cells = bin_pairs(pairs._replace(weights=pairs.counts), _BINS, "mass")[0]
    hit, miss = Units.of(pairs, cells, 1, _BINS).sizes()
    factors = (hit / miss).take(to_host(cells))
    factors = np.where(outcomes, 1 / factors, factors)
    return Flips(tilted(chances, 1 / factors), weights * factors)
