"""The last step among many classes: a line of its own for a rare class that is clearly off.

A blend is chosen by its score on all rows, to which such a class adds next to nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.calibrators.binning import log_odds
from fastcal.calibrators.linear import Table, design_effects, shrunk_lines

_RARE_SHARE, FEWEST_FOR_RARITY = 0.08, 50
_MAX_WIDENED_CLASSES = 5000
_LIMIT = 40.0  # Log-odds are clipped here, so that a rounded zero has no great leverage.
_LEVEL = 0.1  # This is the chance that any class of a calibrated model is rescaled.


def is_wide(rows: Predictions) -> bool:
    """Whether the rows are too wide for any method to widen enough of them to choose on."""
    return rows.classes > _MAX_WIDENED_CLASSES


def rare_classes(rows: Predictions) -> Tensor:
    """Return the classes with a small share of the weight, if enough rows can show that."""
    shares = rows.labels.bincount(rows.weights, rows.classes) / rows.total
    fewest = max(FEWEST_FOR_RARITY, 5 * rows.classes)
    is_judged = rows.observations >= fewest and not is_wide(rows)
    return torch.nonzero((shares < _RARE_SHARE) & is_judged)[:, 0]


def rare_tables(
    rows: Predictions, forecasts: Callable[[slice], Sequence[Tensor]], classes: Tensor
) -> Array:
    """Return the sums of a table for each of the forecasts [N, C] that a slice of the rows has."""
    tables: defaultdict[int, Table] = defaultdict(lambda: Table(classes))
    for part in rows.slices():
        for place, probs in enumerate(forecasts(part)):
            odds = log_odds(probs)[:, classes].clamp_(-_LIMIT, _LIMIT)
            tables[place].add(rows.take(part), odds)
    sums = np.stack([table.sums for table in tables.values()])
    if rows.clusters is not None:
        firsts = ((rows.take(part), forecasts(part)[0]) for part in rows.slices())
        sums[:, 2] *= design_effects(firsts, classes)
    return sums


def _score_statistics(table: Array) -> Array:
    """Return Rao's score statistics, which need no fit and are seldom under half the deviance."""
    weights, sums, _ = table
    odds = sums / np.where(weights > 0, weights, 1)
    probs = expit(odds)
    errors, variances = weights * (np.arange(2)[:, None] - probs), weights * probs * (1 - probs)
    spread = variances.sum((1, 2)) + 1e-300
    odds -= ((variances * odds).sum((1, 2)) / spread)[:, None, None]
    tilt = (errors * odds).sum((1, 2)) ** 2 / ((variances * odds**2).sum((1, 2)) + 1e-12)
    return errors.sum((1, 2)) ** 2 / spread + tilt


def rare_lines(tables: Array, classes: Tensor, count: int) -> Array | None:
    """Return slopes and biases [2, C] for the first forecast, or None if no class is off in any.

    A blend that mends a class by half would hide it, so a plain temperature is tested too.
    """
    least = -2 * np.log(_LEVEL / len(classes))
    suspects = np.flatnonzero(np.max([*map(_score_statistics, tables)], 0) > least / 3)
    if not len(suspects):
        return None
    fits = [shrunk_lines(table[:, suspects]) for table in tables]
    is_off = np.max([fit.deviance for fit in fits], 0) > least
    lines = np.array([[1.0], [0.0]]).repeat(count, 1)
    lines[:, to_host(classes)[suspects[is_off]]] = fits[0].slope[is_off], fits[0].bias[is_off]
    return lines if is_off.any() else None


def rescaled(probs: Tensor, lines: Tensor) -> Tensor:
    change = torch.addcmul(lines[1], lines[0] - 1, log_odds(probs).clamp(-_LIMIT, _LIMIT))
    probs = probs * change.clamp(-300, 300).exp()
    return probs / probs.sum(1, keepdim=True)
