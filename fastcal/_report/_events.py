"""Judges two classes by one event, with observed over expected and a logistic fit on the logit.

The fit is that of Cox, "Two further applications of a model for binary regression". Its intervals
are profile likelihood ones, which suit few events, with the deviance scaled for weights and
clusters as by Rao and Scott.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, expit

from fastcal._core import Array, Predictions, to_host
from fastcal._report._design import Design
from fastcal._report._words import json_name
from fastcal.metrics import Interval

RARE = 0.2
EVENT_FIGURES: tuple[str, ...] = (
    "event_class",
    "events",
    "observed",
    "expected",
    "observed_over_expected",
)
EVENT_FIGURES += ("intercept", "slope", "event_pvalue")
_CRITICAL_DEVIANCE = 3.841459  # the 95th percentile of a chi-square with one degree of freedom
_CELLS = 256  # A unit of log-odds near 0 has this many cells. They widen further out.
_LEAST_SPREAD = 1e-7  # Logits that are closer than this differ only by rounding.


def _root(rising: Callable[[float], float], start: float, step: float) -> float:
    """Return the root of an increasing function, which steps of doubling size first bracket."""
    tolerance, is_above = 1e-7 * step, rising(start) > 0
    for _ in range(64):
        end = start - step if is_above else start + step
        if (rising(end) > 0) != is_above:
            return brentq(rising, start, end, xtol=tolerance)
        start, step = end, 2 * step
    return math.copysign(math.inf, start)


class _Cells(NamedTuple):
    """Pools rows of one label and nearly one logit, so that a fit costs the same for any N."""

    columns: Array  # [2, cells]: ones and logits
    signs: Array  # 1 for the event and -1 for the other class
    weights: Array

    @staticmethod
    def of(logits: Array, outcomes: Array, weights: Array) -> "_Cells":
        mean = np.average(logits, weights=weights)
        spread = math.sqrt(np.average((logits - mean) ** 2, weights=weights))
        scaled = logits if spread > 1 else (logits - mean) / max(spread, _LEAST_SPREAD)
        places = np.arcsinh(scaled) * _CELLS
        codes = 2 * (places - places.min()).astype(np.int64) + outcomes
        totals = np.bincount(codes, weights)
        filled = totals.nonzero()[0]
        means = np.bincount(codes, weights * logits)[filled] / totals[filled]
        return _Cells(np.stack([np.ones_like(means), means]), filled % 2 * 2 - 1.0, totals[filled])

    def overlap(self) -> bool:
        """Return whether the two classes' logits overlap. If not, there is no finite fit."""
        ones, zeros = (self.columns[1, self.signs == sign] for sign in (1, -1))
        return min(ones.max() - zeros.min(), zeros.max() - ones.min()) > _LEAST_SPREAD

    def deviance(self, terms: Array) -> float:
        return 2 * self.weights @ np.logaddexp(0, -self.signs * (terms @ self.columns))

    def gradient(self, terms: Array, index: int) -> float:
        misses = self.signs * expit(-self.signs * (terms @ self.columns))
        return -(self.weights * misses) @ self.columns[index]

    def holding(self, index: int, value: float, start: float) -> Array:
        """Return the best intercept and slope, with the one at ``index`` held at ``value``."""

        def terms(other: float) -> Array:
            return np.array([other, value] if index else [value, other])

        return terms(_root(lambda other: self.gradient(terms(other), 1 - index), start, 0.1))


def _fit(design: Design, logits: Array) -> tuple[Interval, Interval, float] | None:
    """Return the intercept, the slope and the p-value of a slope of 1, or None without a fit."""
    if design.outcomes.all() or not design.outcomes.any():
        return None
    cells = _Cells.of(logits, design.outcomes, design.weights)
    if not cells.overlap():
        return None
    slope = _root(lambda slope: cells.gradient(cells.holding(1, slope, 0), 1), 1, 0.1)
    best = cells.holding(1, slope, 0)
    least, fitted = cells.deviance(best), expit(best @ cells.columns)
    information = cells.weights * fitted * (1 - fitted)
    centre = np.average(cells.columns[1], weights=information)
    # A row moves the fit at the centre, and the slope, by these multiples of its residual.
    level, tilt = 1 / information.sum(), 1 / (information @ (cells.columns[1] - centre) ** 2)
    chances, levers = expit(best[0] + slope * logits), tilt * (logits - centre)
    variances = level + centre**2 * tilt, tilt
    effects = [
        design.variance(chances, lever) / variance
        for lever, variance in zip((level - centre * levers, levers), variances, strict=True)
    ]

    def excess(index: int, value: float) -> float:
        deviance = cells.deviance(cells.holding(index, value, best[1 - index]))
        return max(deviance - least, 0) / effects[index]

    def interval(index: int) -> Interval:
        estimate, error = best[index], math.sqrt(variances[index] * effects[index])
        if not math.isfinite(error):
            return Interval(estimate, -math.inf, math.inf)
        low = _root(lambda x: _CRITICAL_DEVIANCE - excess(index, min(x, estimate)), estimate, error)
        high = _root(lambda x: excess(index, x) - _CRITICAL_DEVIANCE, estimate, error)
        return Interval(estimate, low, high)

    return interval(0), interval(1), float(chdtrc(1, excess(1, 1)))


def _event(rows: Predictions) -> int:
    """Return class 1, unless class 0 is rare among the labels or else in the forecasts."""
    shares = rows.mean(rows.labels), rows.mean(rows.column(1))
    return next((int(share < RARE) for share in shares if min(share, 1 - share) < RARE), 1)


def judge_event(rows: Predictions, names: list[Any], notes: list[str]) -> dict[str, Any]:
    event = _event(rows)
    forecasts, others = (to_host(rows.column(i)).clip(0, 1) for i in (event, 1 - event))
    design = Design.of(rows, to_host(rows.labels == event), forecasts)
    expected, observed = design.mean(forecasts), design.mean(design.outcomes)
    ratio = observed / expected if expected else math.inf if observed else math.nan
    rate, pvalue = design.frequency(forecasts * ratio if expected else forecasts)

    with np.errstate(divide="ignore"):
        logits = np.log(forecasts) - np.log(others)
    finite = np.isfinite(logits)
    fit = _fit(design, logits) if finite.all() else _fit(design.take(finite), logits[finite])
    if fit is None:
        notes.append(
            "There is no intercept or slope: they need forecasts that vary between 0 and 1, and "
            "two classes that overlap in them."
        )
    elif not finite.all():
        notes.append(
            "Forecasts of exactly 0 or 1 have no logit, so the intercept and slope leave out "
            f"{design.counts[~finite].sum():,.0f} of the rows."
        )
    intercept, slope, slope_pvalue = fit or (None, None, 1.0)
    ends = (end / expected for end in rate[1:])
    return {
        "event_class": json_name(names[event]),
        "events": int(design.counts @ design.outcomes),
        "observed": observed,
        "expected": expected,
        "observed_over_expected": Interval(ratio, *ends) if expected else None,
        "intercept": intercept,
        "slope": slope,
        # Doubling is Bonferroni's correction for testing both the ratio and the slope.
        "event_pvalue": min(2 * min(pvalue, slope_pvalue), 1.0),
    }
