"""What each row would have been, had its outcome gone the other way.

A weight that undoes a sampling by label would have changed with the outcome. In the sample, the
odds of a calibrated forecast are then off by the ratio of the two weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastcal._core import Pairs
from fastcal.metrics._bins import bin_pairs
from fastcal.metrics._totals import Units

_BINS = 20


class Flips(NamedTuple):
    """The other outcome of one observation of each row. Both fields are [N]."""

    chances: Tensor  # This is its chance, if the forecasts are calibrated.
    weights: Tensor  # This is the weight that the row would then have had.


def flips(pairs: Pairs) -> Flips:
    pairs, forecasts = pairs._replace(clusters=None), pairs.forecasts.clamp(0, 1)
    chances = (1 - forecasts).where(pairs.outcomes, forecasts)
    weights = torch.ones_like(chances) if pairs.weights is None else pairs.weights
    weights = weights if pairs.counts is None else weights / pairs.counts
    if pairs.is_plain:
        return Flips(chances, weights)
    cells = bin_pairs(pairs._replace(weights=pairs.counts), _BINS, "mass")[0]
    factors = (
        torch.from_numpy(Units.of(pairs, cells, 1, _BINS).tilts()).to(cells.device).take(cells)
    )
    factors = factors.reciprocal().where(pairs.outcomes, factors)
    return Flips(chances / (chances + factors * (1 - chances)), weights * factors)
