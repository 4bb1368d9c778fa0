"""Sums by bin, and the binomial experiment that each bin amounts to.

With weights or clusters, a bin's hits come in lumps of one size and its misses in lumps of another.
Counted in lumps they are binomial again, at odds that are off by the ratio of the sizes. That is
exact for weights that go by the label and for copies, and otherwise has the right variance.
"""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv
from torch import Tensor

from fastcal._core import Array, Pairs, to_host
from fastcal.ops import BIN_FIELDS


def ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def tilted(chance: Array, factor: Array) -> Array:
    """The chance whose odds are ``factor`` times as large."""
    return chance * factor / (1 + chance * (factor - 1))


def binomial_interval(share: Array, rows: Array, confidence: float) -> tuple[Array, Array]:
    """Clopper and Pearson's exact one."""
    tail, successes, failures = (1 - confidence) / 2, share * rows, (1 - share) * rows
    low = np.where(successes > 0, betaincinv(successes, failures + 1, tail), 0)
    return low, np.where(failures > 0, betaincinv(successes + 1, failures, 1 - tail), 1)


class Units(NamedTuple):
    """Sums [sets, bins] over the independent units: clusters, or else observations.

    In a bin, a unit has the weight H of hits and M of misses, and the sum R of w (o - f).
    """

    hits: Array  # H
    misses: Array  # M
    square_hits: Array  # H^2
    square_misses: Array  # M^2
    mixed: Array  # H M
    square_gaps: Array  # R^2
    scatter: Array  # (R - (H + M) times the bin's gap)^2
    lumps: Array  # how many of H and M are not 0
    # These are [sets, 1]: by how much clusters that span bins raise the variance of a sum over
    # bins. The first is for the plain sum if the set is calibrated, and the second for any.
    net_effect: Array
    coupling: Array

    @staticmethod
    def of(pairs: Pairs, cells: Tensor, sets: int, bins: int) -> "Units":
        """``cells`` holds each pair's bin, plus ``bins`` times its set."""
        places, forecasts, outcomes = map(to_host, (cells, pairs.forecasts, pairs.outcomes))
        weights = np.ones(len(places)) if pairs.weights is None else to_host(pairs.weights)
        columns = [weights * outcomes, weights * ~outcomes, weights * (outcomes - forecasts)]
        counts, owners = np.ones(1) if pairs.counts is None else to_host(pairs.counts), None
        if pairs.clusters is not None:
            keys = to_host(pairs.clusters) * (sets * bins) + places
            keys, units = np.unique(keys, return_inverse=True)
            columns, counts = [np.bincount(units, column) for column in columns], np.ones(1)
            places, owners = keys % (sets * bins), np.diff(keys // bins, prepend=-1).astype(bool)

        def add(values: Array) -> Array:
            return np.bincount(places, values, sets * bins).reshape(sets, bins)

        hits, misses, gaps = columns
        hit_sums, miss_sums = add(hits), add(misses)
        mean_gaps = ratio(add(gaps), hit_sums + miss_sums).take(places)
        centred = gaps - (hits + misses) * mean_gaps

        def effect(values: Array) -> Array:
            if owners is None:
                return np.ones((sets, 1))
            whole = np.add.reduceat(values, np.flatnonzero(owners))
            joint = np.bincount(places[owners] // bins, whole**2, sets)
            return np.maximum(ratio(joint, add(values**2).sum(1)), 1)[:, None]

        # A cluster may lean toward one outcome, toward being wrong, or the way that all do.
        sides = np.sign(ratio(hit_sums - add(gaps), hit_sums + miss_sums).take(places) - 0.5)
        coupling = np.max([effect(centred * x) for x in (1, sides, mean_gaps)], 0)
        squares = hits**2, misses**2, hits * misses, gaps**2, centred**2
        lumps = add(counts * (np.sign(hits) + np.sign(misses)))
        sums = (add(values / counts) for values in squares)
        return Units._make([hit_sums, miss_sums, *sums, lumps, effect(gaps), coupling])

    def sizes(self) -> tuple[Array, Array]:
        """Of a lump of hits and of misses. A bin that shows few of one takes after the others."""
        hit, miss = ratio(self.square_hits, self.hits), ratio(self.square_misses, self.misses)
        seen, other = ratio(self.hits, hit), ratio(self.misses, miss)
        known = ratio(seen * other, seen + other)
        hit, miss = (np.log(np.where(size > 0, size, 1)) for size in (hit, miss))
        # Where lumps of one outcome differ among themselves, a ratio says less.
        doubt = 4 * np.log(max(self.lumps.sum() / (seen + other).sum(), 1)) + 1e-12
        tilt = np.zeros(())
        if seen.any() and other.any():
            overall = np.average(hit, weights=seen) - np.average(miss, weights=other)
            tilt = overall / (1 + doubt * (1 / seen.sum() + 1 / other.sum()))
        sums = np.stack([known * (hit - miss), known])
        padded = np.pad(sums, [(0, 0), (0, 0), (1, 1)])
        nearby = padded[..., :-2] + sums + padded[..., 2:]
        for logs, weight in (sums.sum((1, 2)), sums.sum(2, keepdims=True), nearby, sums):
            tilt = (logs + (0.5 + doubt) * tilt) / (weight + 0.5 + doubt)
        share = ratio(seen, seen + other)
        middle = share * hit + (1 - share) * miss
        return np.exp(middle + (1 - share) * tilt), np.exp(middle - share * tilt)


class Binomials(NamedTuple):
    """Each bin as independent trials, of which ``share`` are hits."""

    trials: Array
    share: Array
    hit: Array  # the weight of a trial that is a hit
    miss: Array


@dataclasses.dataclass(frozen=True)
class Totals:
    """Sums [sets, bins] on the host, over pairs of weight w, forecast f and outcome o.

    Brief totals have only the first two, which are enough for ``errors``.
    """

    gap: Array  # w (o - f)
    weight: Array  # w
    forecast: Array  # w f
    outcome: Array  # w o
    square: Array  # w^2
    square_outcome: Array  # w^2 o
    rows: Array  # 1
    units: Units | None = None  # if there are clusters or unequal weights

    @staticmethod
    def of(sums: Tensor, units: Units | None = None) -> "Totals":
        """The one transfer to the host, of what ``ops.tally`` has added up."""
        fields = dict.fromkeys(BIN_FIELDS, np.empty(0))
        fields.update(zip(BIN_FIELDS, to_host(sums).transpose(2, 0, 1), strict=False))
        return Totals(**fields, units=units)

    @property
    def shares(self) -> Array:
        return ratio(self.weight, self.weight.sum(-1, keepdims=True))

    @property
    def frequencies(self) -> Array:
        return ratio(self.outcome, self.weight)

    @property
    def gaps(self) -> Array:
        return ratio(self.gap, self.weight)

    @property
    def effective_rows(self) -> Array:
        return ratio(self.weight**2, self.square)

    def errors(self, norm: str) -> Array:
        """Each set's error. That of ``"l2"`` is still squared."""
        if norm == "l1":
            return ratio(np.abs(self.gap).sum(-1), self.weight.sum(-1))
        return np.abs(self.gaps).max(-1) if norm == "max" else (self.shares * self.gaps**2).sum(-1)

    def _squares_about(self, mean: Array) -> Array:
        """The sum of w^2 (o - mean)^2."""
        return self.square_outcome * (1 - mean) ** 2 + (self.square - self.square_outcome) * mean**2

    def debiased_squares(self) -> Array:
        """Each set's squared L2 error, less each bin's sampling variance."""
        # This is the weighted mean of the product of two residuals, over pairs of units.
        if (units := self.units) is None:
            own, square = self._squares_about(ratio(self.forecast, self.weight)), self.square
        else:
            own = units.square_gaps
            square = units.square_hits + units.square_misses + 2 * units.mixed
        pairs = self.weight**2 - square
        pairs[pairs < 1e-9 * square] = 0  # one unit, or one that outweighs the rest by far
        return (self.shares * ratio(self.gap**2 - own, pairs)).sum(-1)

    @cached_property
    def _sizes(self) -> tuple[Array, Array]:
        if self.units is not None:
            return self.units.sizes()
        size = np.where(self.weight > 0, ratio(self.square, self.weight), 1)
        return size, size

    def binomials(self, purpose: str) -> Binomials:
        """For a ``"test"`` of calibration, for an ``"interval"``, or for the ``"typical"`` noise.

        Clusters that hold both outcomes vary less than lumps do, and so count as more trials. A
        test takes their variance about the forecasts, which stays valid however few they are.
        """
        (hit, miss), units = self._sizes, self.units
        if units is None:
            return Binomials(self.effective_rows, np.clip(self.frequencies, 0, 1), hit, miss)
        hits, misses = units.hits / hit, units.misses / miss
        mean = ratio(self.forecast if purpose == "test" else self.outcome, self.weight)
        lumpy = units.square_hits * (1 - mean) ** 2 + units.square_misses * mean**2
        found = units.square_gaps if purpose == "test" else units.scatter
        if purpose == "interval":
            found = np.maximum(found, lumpy - 2 * mean * (1 - mean) * units.mixed)
        if purpose != "typical":
            found = np.maximum(found, self._squares_about(mean))
        effect = np.where((lumpy > 1e-12 * units.square_hits) & (found > 0), ratio(found, lumpy), 1)
        if purpose != "test":  # as Student's t does, trust the variance of few clusters less
            fewer = np.maximum(np.minimum(hits, misses), 1)
            trust = 1 - 1 / fewer if purpose == "typical" else (fewer - 1) / (fewer + 1)
            effect = np.where(fewer > 1, np.maximum(effect, effect**trust), 1)
        trials = hits + misses
        return Binomials(trials / effect, ratio(hits, trials), hit * effect, miss * effect)

    def intervals(self, confidence: float) -> tuple[Array, Array]:
        """For each bin's frequency."""
        trials, share, hit, miss = self.binomials("interval")
        low, high = binomial_interval(share, trials, confidence)
        return tilted(low, hit / miss), tilted(high, hit / miss)
