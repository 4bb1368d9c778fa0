"""A temperature from totals that add up over batches and ranks."""

import math
from typing import Any

import numpy as np
from scipy.interpolate import BPoly
from scipy.optimize import brentq
from sklearn.exceptions import NotFittedError
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.metrics import with_stats
from fastcal.ops import row_ladder
from fastcal.reference import LADDER

_RATES = np.array(LADDER)

# A dict of plain data, which can be saved. Its "nll" is [rungs, 3]: the summed NLL and its two
# derivatives by the inverse temperature. Its "least" is the least positive probability of two.
Ladder = dict[str, Any]


def no_rows() -> Ladder:
    return {"nll": np.zeros((len(_RATES), 3)), "least": 1.0}


def joined(*parts: Ladder) -> Ladder:
    return {"nll": sum(x["nll"] for x in parts), "least": min(x["least"] for x in parts)}


def ladder_of(rows: Predictions, name: str, numbers: range | Tensor) -> Ladder:
    """Checks the rows, whose numbers among the caller's are given, and returns their totals."""
    first = "margin" if rows.from_logits else "nll"
    rows = with_stats(rows, [first, "maximum", "predicted"], name, numbers)
    margins = rows.stats[first]
    if margins.max() == math.inf:
        raise ValueError(
            f"row {int(numbers[int(margins.argmax())])} gives its label the probability 0, so the "
            "NLL is infinite at every temperature. Leave such rows out, or use fit, which gives "
            "zeros a floor."
        )
    if not rows.from_logits:
        margins = (margins + rows.stats["maximum"].log()).where(rows.predicted != rows.labels, 0)
    sums, margin = to_host(row_ladder(rows)), float(rows.weighted_sum(margins))
    least = 1.0
    if rows.classes == 2 and not rows.from_logits:
        scores = rows.gather()
        least = float(scores.where(scores > 0, 1).min())
    return {"nll": sums + margin * np.stack([_RATES, _RATES**0, 0 * _RATES], 1), "least": least}


def best_temperature(nll: Array) -> float:
    """Returns the minimum of the quintic that matches the NLL at the two rungs around it.

    Raises:
        NotFittedError: The minimum is not between two rungs. This is a ValueError, and also an
            AttributeError, so that ``hasattr`` and saving take the temperature as missing.
    """
    value, slope, curvature = nll.T
    if not slope[0] < 0 < slope[-1]:
        where = (
            f"above {1 / _RATES[0]:.0f}: the scores are no better than chance, or a label's is "
            "extremely low"
            if slope[0] >= 0 and slope[-1] > 0
            else f"below 1/{_RATES[-1]:.0f}, as it is while every row is right"
        )
        raise NotFittedError(
            f"the rows so far have no temperature_, since the best one is {where}. Pass more rows "
            "to partial_fit, or use fit, which has no such bounds."
        )
    above = int((slope > 0).argmax())
    # The NLL is smoother in the logarithm of the rate.
    by_log = np.stack([value, _RATES * slope, _RATES * slope + _RATES**2 * curvature], 1)
    ends, known = np.log(_RATES[above - 1 : above + 1]), by_log[above - 1 : above + 1]
    derivative = BPoly.from_derivatives(ends, known / np.abs(known).max()).derivative()
    # Rounding may give the polynomial's slope the wrong sign at an end where it is all but 0.
    if derivative(ends[0]) * derivative(ends[1]) >= 0:
        return math.exp(-ends[np.abs(known[:, 1]).argmin()])
    return math.exp(-brentq(derivative, *ends))
