"""What chance alone does to binned totals. Closed forms, since sets may number thousands.

Each bin's count is taken as binomial at its mean forecast. Unequal forecasts spread it less.
"""

import numpy as np
from scipy.special import betainc, chdtrc, gammaln, xlog1py, xlogy

from fastcal._core import Array
from fastcal.metrics._totals import Totals

_NEAR = 1e-12  # keeps a forecast of 0 or 1 off the poles


def _binomials(totals: Totals) -> tuple[Array, Array, Array]:
    """Trials, chance and successes in each bin."""
    trials = np.maximum(totals.effective_rows, 1)
    chance = np.clip(totals.frequencies - totals.gaps, _NEAR, 1 - _NEAR)
    return trials, chance, np.clip(totals.frequencies, 0, 1) * trials


def noise_floors(totals: Totals) -> Array:
    """Each set's mean ECE if it were calibrated, by de Moivre's mean absolute deviation."""
    trials, chance, _ = _binomials(totals)
    above = np.minimum(np.floor(trials * chance) + 1, trials)
    log_mass = gammaln(trials + 1) - gammaln(above + 1) - gammaln(trials - above + 1)
    log_mass += xlogy(above, chance) + xlog1py(trials - above, -chance)
    return (totals.shares * 2 * above * (1 - chance) * np.exp(log_mass) / trials).sum(-1)


def _upper_tail(trials: Array, chance: Array, count: Array) -> Array:
    """P(X > count) + P(X = count) / 2."""

    def at_least(least: Array) -> Array:
        tail = betainc(np.maximum(least, _NEAR), np.maximum(trials - least + 1, _NEAR), chance)
        return np.where(least <= _NEAR, 1, np.where(trials - least + 1 <= 1e-9, 0, tail))

    return (at_least(count) + at_least(count + 1)) / 2


def _shape_pvalues(totals: Totals) -> Array:
    """Fisher's combination of the bins' two-sided binomial tests."""
    trials, chance, count = _binomials(totals)
    tails = _upper_tail(trials, chance, count), _upper_tail(trials, 1 - chance, trials - count)
    filled = totals.rows > 0
    each = np.where(filled, np.clip(2 * np.minimum(*tails), 1e-300, 1), 1)
    return chdtrc(2 * np.maximum(filled.sum(-1), 1), -2 * np.log(each).sum(-1))


def _net_pvalues(totals: Totals) -> Array:
    """Bennett's bound for the sum of all gaps, which holds however skewed it is."""
    _, chance, _ = _binomials(totals)
    unit = (totals.square / np.maximum(totals.weight, 1e-300)).max(-1)  # 1 without weights
    unit = np.where(unit > 0, unit, 1)
    variance = np.maximum((totals.square * chance * (1 - chance)).sum(-1) / unit**2, _NEAR)
    excess = np.abs((totals.outcome - totals.weight * chance).sum(-1)) / unit
    return 2 * np.exp(excess - (variance + excess) * np.log1p(excess / variance))


def pvalues(totals: Totals) -> Array:
    """For each set, against calibration: bins that are off either way, or all a little one way."""
    return np.minimum(2 * np.minimum(_shape_pvalues(totals), _net_pvalues(totals)), 1)
