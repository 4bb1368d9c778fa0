"""The last step among many classes: a line of its own for a rare class that is clearly off.

A blend is chosen by its score on all rows, to which such a class adds next to nothing.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, Predictions
from fastcal.calibrators.binning import log_odds
from fastcal.calibrators.linear import shrunk_lines, tabulate

_LIMIT = 40.0  # on log-odds, so that a rounded zero has no great leverage
_LEVEL = 0.1  # the chance that any class of a calibrated model is rescaled


def rare_tables(rows: Predictions, forecasts: Sequence[Tensor], classes: Tensor) -> Array:
    """A table for each of the forecasts [N, C]."""
    odds = (log_odds(probs)[:, classes].clamp_(-_LIMIT, _LIMIT) for probs in forecasts)
    return np.stack([tabulate(rows, each, classes, _LIMIT) for each in odds])


def rare_lines(tables: Array, classes: Tensor, count: int) -> Array | None:
    """Slopes and biases [2, C] for the first of the forecasts, or None if no class is off in any.

    A blend that mends a class by half would hide it, so a plain temperature is tested too.
    """
    fits = [shrunk_lines(table) for table in tables]
    is_off = np.max([fit.deviance for fit in fits], 0) > -2 * np.log(_LEVEL / len(classes))
    lines = np.array([[1.0], [0.0]]).repeat(count, 1)
    lines[:, classes.cpu().numpy()[is_off]] = fits[0].slope[is_off], fits[0].bias[is_off]
    return lines if is_off.any() else None


def rescaled(probs: Tensor, lines: Tensor) -> Tensor:
    change = torch.addcmul(lines[1], lines[0] - 1, log_odds(probs).clamp(-_LIMIT, _LIMIT))
    probs = probs * change.clamp(-300, 300).exp()
    return probs / probs.sum(1, keepdim=True)
