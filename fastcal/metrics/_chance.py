"""What chance alone does to binned totals. Closed forms, since sets may number thousands.

Each bin's count is taken as binomial at its mean forecast. Unequal forecasts spread it less.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc, gammaln, xlog1py, xlogy

from fastcal._core import Array
from fastcal.metrics._ratio import ratio
from fastcal.metrics._totals import Totals, tilted

_NEAR = 1e-12  # This keeps a forecast of 0 or 1 from dividing by zero.


class Null(NamedTuple):
    """Each bin as a binomial experiment, under the hypothesis of calibration.

    A bin's weighted sum of outcome less forecast is ``step * (found - trials * chance)``.
    """

    trials: Array
    chance: Array
    found: Array
    step: Array

    @staticmethod
    def of(totals: Totals, purpose: str) -> "Null":
        trials, share, hit, miss = totals.binomials(purpose)
        forecast, least = np.clip(totals.forecasts, _NEAR, 1 - _NEAR), np.maximum(trials, 1)
        chance = np.clip(tilted(forecast, miss / hit), _NEAR, 1 - _NEAR)
        step = (hit * (1 - forecast) + miss * forecast) * trials / least
        return Null(least, chance, share * least, step)

    @property
    def variances(self) -> Array:
        return self.step**2 * self.trials * self.chance * (1 - self.chance)


def noise_floors(totals: Totals) -> Array:
    """Each set's mean ECE if it were calibrated, by de Moivre's mean absolute deviation."""
    trials, chance, _, step = Null.of(totals, "typical")
    above = np.minimum(np.floor(trials * chance) + 1, trials)
    log_mass = gammaln(trials + 1) - gammaln(above + 1) - gammaln(trials - above + 1)
    log_mass += xlogy(above, chance) + xlog1py(trials - above, -chance)
    # Past this variance the logarithms cancel, and the normal limit is the more precise.
    variance = trials * chance * (1 - chance)
    exact = 2 * above * (1 - chance) * np.exp(np.minimum(log_mass, 0))
    deviation = np.where(variance > 1e6, np.sqrt(2 / np.pi * variance), exact)
    return ratio((step * deviation).sum(-1), totals.weight.sum(-1))


def _upper_tail(trials: Array, chance: Array, count: Array) -> Array:
    """Returns the mid-p upper tail of a binomial X: P(X > count) + P(X = count) / 2."""

    def at_least(least: Array) -> Array:
        tail = betainc(np.maximum(least, _NEAR), np.maximum(trials - least + 1, _NEAR), chance)
        return np.where(least <= _NEAR, 1, np.where(trials - least + 1 <= 1e-9, 0, tail))

    return (at_least(count) + at_least(count + 1)) / 2


def _shape_pvalues(totals: Totals, null: Null, effect: Array) -> Array:
    """Fisher's combination of the bins' two-sided binomial tests, with Brown's correction."""
    trials, chance, count, _ = null
    tails = _upper_tail(trials, chance, count), _upper_tail(trials, 1 - chance, trials - count)
    filled = totals.rows > 0
    each = np.where(filled, np.clip(2 * np.minimum(*tails), 1e-300, 1), 1)
    tests, effect = np.maximum(filled.sum(-1), 1), np.maximum(effect, totals.coupling[:, 0])
    return chdtrc(2 * tests / effect, -2 * np.log(each).sum(-1) / effect)


def _net_pvalues(totals: Totals, null: Null, effect: Array) -> Array:
    """Bounds the p-value of the sum of all gaps by Bennett's inequality, which allows any skew."""
    net, steps = totals.gap.sum(-1), null.step
    if totals.units is not None:  # Only the steps toward the net gap can have made it.
        steps = steps * np.where(net[:, None] > 0, 1 - null.chance, null.chance)
    unit = np.where(steps.any(-1), steps.max(-1), 1) * effect
    variance = np.maximum(effect * null.variances.sum(-1) / unit**2, _NEAR)
    excess = np.abs(net) / unit
    return 2 * np.exp(excess - (variance + excess) * np.log1p(excess / variance))


def pvalues(totals: Totals) -> Array:
    """Returns each set's p-value against calibration.

    It joins two tests: that some bins are off either way, and that all are off a little one way.
    """
    null = Null.of(totals, "test")
    effect = np.ones(len(null.step)) if totals.units is None else totals.units.net_effect[:, 0]
    each = _shape_pvalues(totals, null, effect), _net_pvalues(totals, null, effect)
    return np.minimum(2 * np.minimum(*each), 1)
