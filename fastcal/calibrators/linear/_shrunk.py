"""Platt scaling for few events: its line is drawn toward no change, as far as they leave doubt."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_expit, softmax
from torch import Tensor

from fastcal._core import Array, Predictions, to_host
from fastcal.calibrators.base import Scores, log_floor
from fastcal.calibrators.linear._logistic import PlattScaling
from fastcal.calibrators.linear._temperature import fit_temperature, underflow
from fastcal.calibrators.solvers import Regressions, regress

_CELLS, _FEWEST_CELLS = 4096, 128
_BUNDLES = 509
# The most that the slope is drawn toward 1. More would gain where only the intercept is off, and
# lose where the slope is off by two standard errors.
_SLOPE_PULL = 0.4
_LEAST_RISE = 1e-3  # This is in the output's log-odds, over the size of a typical score.
_SIGNS = np.array([-1.0, 1.0])[:, None]


class Lines(NamedTuple):
    """A line on the log-odds of each class."""

    slope: Array
    bias: Array
    # This is the deviance of no change. It is chi-square with two degrees if none is due.
    deviance: Array


class Table:
    """Sums over cells of some classes' log-odds, which are all that their lines need.

    The cells are narrowest within ``scale`` of ``centre``, and end at 40 times as far.

    Attributes:
        sums: [3, R, 2, cells]: weights, those times the log-odds, and squared weights, by outcome.
    """

    def __init__(self, classes: Tensor, centre: float = 0, scale: float = 1) -> None:
        self.classes, self.centre, self.scale = classes, centre, scale
        self.sums = np.zeros((3, len(classes), 2, max(_CELLS // len(classes), _FEWEST_CELLS)))

    def add(self, rows: Predictions, odds: Tensor) -> None:
        """Takes the log-odds [N, R] of some rows."""
        cells, weights = self.sums.shape[-1], rows.row_weights[:, None]
        places = (odds - self.centre).div_(self.scale).asinh_().div_(math.asinh(40))
        places = places.add_(1).mul_(cells / 2).clamp_(0, cells - 1).long()
        sets = 2 * torch.arange(len(self.classes), device=odds.device)
        flat = to_host(places.add_((sets + (rows.labels[:, None] == self.classes)) * cells)).ravel()
        columns = weights, weights * odds, rows.square_weights[:, None]
        for sums, values in zip(self.sums, columns, strict=True):
            np.add.at(sums.ravel(), flat, to_host(values.expand_as(odds)).ravel())


def design_effects(forecasts: Iterable[tuple[Predictions, Tensor]], classes: Tensor) -> Array:
    """How much more each class's residuals vary over clusters than over independent rows.

    Args:
        forecasts: Chunks of rows with their probabilities [N, C]. Their level may be off.
        classes: The R classes to judge.

    Returns:
        [R, 1, 1], to multiply the squared weights of a :class:`Table` by.
    """
    sums, independent = np.zeros((2, _BUNDLES, len(classes))), np.full(len(classes), 1e-300)
    for rows, probs in forecasts:
        assert rows.clusters is not None
        pair = torch.stack([(rows.labels[:, None] == classes).double(), probs[:, classes]])
        # Bundles of clusters are as independent as the clusters, and far fewer.
        for total, values in zip(sums, to_host(pair * rows.row_weights[:, None]), strict=True):
            np.add.at(total, to_host(rows.clusters) % _BUNDLES, values)
        independent += to_host(rows.square_weights @ (pair[0] - pair[1]).square())
    (observed, expected), count = sums, np.count_nonzero(sums.any((0, 2)))
    residuals = observed - expected * observed.sum(0) / (expected.sum(0) + 1e-300)
    effects = np.square(residuals).sum(0) * count / max(count - 1, 1) / independent
    return effects.clip(1)[:, None, None]


def _total(cells: Array) -> Array:
    return cells.sum((1, 2), keepdims=True)


def _with_half_an_event(table: Array) -> tuple[Array, Array, Array]:
    """Log-odds, weights and squared weights, with rows of both outcomes where the events lie.

    As Jeffreys' prior does, they keep the line finite with no events, or with separable ones.
    """
    weights, sums, squares = table[..., table[0].any((0, 1))]
    odds = sums / np.where(weights > 0, weights, 1)
    by_outcome = weights.sum(2, keepdims=True)
    is_event = by_outcome.argmin(1, keepdims=True) == np.arange(2)[:, None]
    events = _total(weights * is_event)
    unit = np.where(events > 0, _total(squares * is_event) / np.maximum(events, 1e-300), 1)
    with np.errstate(divide="ignore"):
        forecast = softmax(np.log(weights) + log_expit(odds) + log_expit(-odds), (1, 2))
    prior = weights * is_event / unit + forecast
    prior *= 0.5 * unit / _total(prior)
    pairs = (odds, odds[:, ::-1]), (weights + prior, prior[:, ::-1]), (squares, 0 * squares)
    odds, weights, squares = (np.concatenate(pair, 2) for pair in pairs)
    return odds, weights, squares


def _intercepts(offsets: Array, weights: Array) -> Array:
    """Bisects for the intercepts under which as many events are expected as happened."""
    events, middle = _total(weights[:, 1:]), np.zeros((len(weights), 1, 1))
    reach = np.abs(offsets).max() + 50
    while (reach := reach / 2) > 1e-11:
        middle += np.where(_total(weights * expit(offsets + middle)) < events, reach, -reach)
    return middle


def shrunk_lines(table: Array, rising: bool = True) -> Lines:
    """Fits each class of the sums of a :class:`Table`. If ``rising``, slopes are above 0."""
    odds, weights, squares = _with_half_an_event(table)
    columns = np.stack([odds, np.ones_like(odds), _SIGNS + 0 * odds, weights], 1)
    cells = torch.from_numpy(columns).flatten(2)
    chunks = [Regressions(cells[:, :2], cells[:, 2], cells[:, 3])]
    fit = regress(lambda: chunks, cells.new_ones(2), cells.new_tensor([1, 0])).params.numpy()
    slope = fit[:, 0, None, None]
    if rising:
        slope = slope.clip(_LEAST_RISE / (1 + _total(weights * np.abs(odds)) / _total(weights)))

    def line(slope: Array) -> Array:
        return slope * odds + _intercepts(slope * odds, weights)

    # Weights and clusters make the likelihood surer than the data are, by this factor.
    best = line(slope)
    misses, real = expit(-_SIGNS * best) ** 2, weights * (squares > 0)
    dispersion = (_total(squares * misses) / _total(real * misses + 1e-300)).clip(1)

    def deviance(logits: Array) -> Array:
        loss = _total(weights * (log_expit(_SIGNS * best) - log_expit(_SIGNS * logits)))
        return (2 * loss / dispersion).clip(0)

    slope = slope + (1 - slope) * _SLOPE_PULL / (1 + deviance(line(np.ones_like(slope))))
    whole = deviance(odds)
    trust = -np.expm1(-whole / 2)
    found = 1 + trust * (slope - 1), trust * _intercepts(slope * odds, weights), whole
    return Lines(*(values.ravel() for values in found))


@dataclass(kw_only=True, eq=False, repr=False)
class ShrunkPlatt(PlattScaling, name="shrunk_platt"):
    """What :class:`Auto` starts from when one of two classes is rare."""

    rising: bool = True

    _saved = ("deviance_",)
    _is_method = False

    def _open_odds(self, rows: Predictions) -> tuple[Predictions, Tensor]:
        """The rows that no mask decides, unless there are none, and their log-odds [N, 1]."""
        is_open = Scores.of(rows).raw.isfinite().all(1) if self._masks_ else None
        rows = rows if is_open is None or is_open.all() or not is_open.any() else rows.take(is_open)
        return rows, self._regressions(rows).features[:, 0].T

    def _fit(self, examples: Predictions) -> list[Warning]:
        self._floor_, self._clip_ = log_floor(examples), underflow(fit_temperature(examples).value)
        # Margins may have any scale. The range is the same in any order of the rows.
        ends = torch.stack(
            [torch.stack(self._open_odds(x)[1].aminmax()) for x in examples.chunks()]
        )
        low, high = float(ends.min()), float(ends.max())
        grid = min(max(0, low), high), max((high - low) / 40, 1e-12)
        table = Table(examples.labels.new_ones(1), *grid)
        for chunk in examples.chunks():
            table.add(*self._open_odds(chunk))
        self._set_line(table)
        if examples.clusters is not None:  # The first line gives the residuals.
            line = self._map().to(examples.labels.device)
            forecasts = ((chunk, line(Scores.of(chunk))) for chunk in examples.chunks())
            rarer = examples.labels.bincount(examples.weights, 2).argmin()[None]
            table.sums[2] *= design_effects(forecasts, rarer)
            self._set_line(table)
        return []

    def _set_line(self, table: Table) -> None:
        slope, self.bias_, (self.deviance_,) = shrunk_lines(table.sums, self.rising)
        self.weight_ = slope[:, None]
