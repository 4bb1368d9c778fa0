"""The distribution families: a log CDF each, and what a head needs to know of its parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Family:
    params: tuple[str, ...]
    positive: tuple[bool, ...]
    t0: float
    raw_bounds: tuple[float, float]  # In a head, these bound the logarithm of a positive parameter.
    log_cdf: Callable[..., Tensor]  # It takes (*params, t0).
    t0_range: tuple[float, float] = (-math.inf, math.inf)


def log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)) for x < 0. Neither branch sees the other's values, which would give NaN."""
    near_zero = x > -math.log(2)
    return torch.where(
        near_zero,
        torch.log(-torch.expm1(torch.where(near_zero, x, -1))),
        torch.log1p(-torch.exp(torch.where(near_zero, -1, x))),
    )


def _located(location: Tensor, t0: float, log_cdf: Callable[[Tensor], Tensor]) -> Tensor:
    """log_cdf(t0 - location). An infinite location is kept out, or its gradient would be NaN."""
    infinite = location.isinf()
    finite = log_cdf(torch.where(infinite, 0, t0 - location))
    return torch.where(infinite, 0 * finite - location.detach().clamp(min=0), finite)


def ald_log_cdf(theta: Tensor, sigma: Tensor, kappa: Tensor, t0: float) -> Tensor:
    def log_cdf(gap: Tensor) -> Tensor:
        d = math.sqrt(2) * gap / sigma
        past_mode = d > 0
        log_odds = 2 * kappa.log()  # These are the odds of lying below the mode.
        log_below = F.logsigmoid(log_odds) + torch.where(past_mode, 0, d) / kappa
        log_above = F.logsigmoid(-log_odds) - torch.where(past_mode, d, 1) * kappa
        return torch.where(past_mode, log1mexp(log_above), log_below)

    return _located(theta, t0, log_cdf)


def _log_phi(z: Tensor) -> Tensor:
    """Replaces ``log_ndtr``, whose gradient loses all its digits far into the lower tail."""
    upper = z > 0
    below, above = torch.where(upper, 0, -z) / math.sqrt(2), torch.where(upper, z, 0) / math.sqrt(2)
    log_lower = (torch.special.erfcx(below) / 2).log() - below.square()
    return torch.where(upper, torch.log1p(-above.erfc() / 2), log_lower)


def normal_log_cdf(mu: Tensor, sigma: Tensor, t0: float) -> Tensor:
    return _located(mu, t0, lambda gap: _log_phi(gap / sigma))


def logistic_log_cdf(mu: Tensor, s: Tensor, t0: float) -> Tensor:
    return _located(mu, t0, lambda gap: F.logsigmoid(gap / s))


def exponential_log_cdf(rate: Tensor, t0: float) -> Tensor:
    return _log_cdf_of_hazard(rate.log() + math.log(t0))


def lognormal_log_cdf(mu: Tensor, sigma: Tensor, t0: float) -> Tensor:
    return normal_log_cdf(mu, sigma, math.log(t0))


def weibull_log_cdf(scale: Tensor, shape: Tensor, t0: float) -> Tensor:
    return _log_cdf_of_hazard(shape * (math.log(t0) - scale.log()))


def _log_cdf_of_hazard(log_hazard: Tensor) -> Tensor:
    """Returns log(1 - exp(-hazard)). Outside the bounds here, that is the log hazard or 0."""
    return torch.where(log_hazard < -37, log_hazard, log1mexp(-log_hazard.clamp(-37, 7).exp()))


_LOCATION_SCALE, _BOUNDS = (False, True), (-9, 10)
_POSITIVE_T0 = (1e-12, 1e12)  # In this range, its products with moderate parameters fit float32.

# These follow the order of csrc/math/families.h.
FAMILIES = {
    "ald": Family(("theta", "sigma", "kappa"), (False, True, True), 0.5, _BOUNDS, ald_log_cdf),
    "normal": Family(("mu", "sigma"), _LOCATION_SCALE, -1.0, _BOUNDS, normal_log_cdf),
    "logistic": Family(("mu", "s"), _LOCATION_SCALE, -1.0, _BOUNDS, logistic_log_cdf),
    "exponential": Family(("rate",), (True,), 2.0, (-40, 10), exponential_log_cdf, _POSITIVE_T0),
    "lognormal": Family(
        ("mu", "sigma"), _LOCATION_SCALE, 0.1, _BOUNDS, lognormal_log_cdf, _POSITIVE_T0
    ),
    "weibull": Family(
        ("scale", "shape"), (True, True), 0.1, _BOUNDS, weibull_log_cdf, _POSITIVE_T0
    ),
}
