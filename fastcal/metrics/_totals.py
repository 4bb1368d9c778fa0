"""Sums by bin, and the binomial experiment that each bin amounts to.

With weights or clusters, a bin's hits come in lumps of one size and its misses in lumps of another.
Counted in lumps they are binomial again, at odds that are off by the ratio of the sizes. That is
exact for weights that go by the label and for copies, and otherwise has the right variance.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

from fastcal._core import Array, Pairs, to_host
from fastcal.metrics._ratio import ratio
from fastcal.metrics._tilts import POWERS, nearby, tilts
from fastcal.ops import BIN_FIELDS


def sums_at(places: Tensor, values: Tensor, size: int) -> Tensor:
    """Adds each of values [N, ...] to its place among ``size``, in the same order every time."""
    sums = values.new_zeros(size, *values.shape[1:])
    if values.is_cpu:
        return sums.index_add_(0, places, values)
    return sums.index_put_((places,), values, accumulate=True)


def tilted(chance: Array, factor: Array) -> Array:
    """The chance whose odds are ``factor`` times as large."""
    return chance * factor / (1 - chance + chance * factor)


def binomial_interval(share: Array, rows: Array, confidence: float) -> tuple[Array, Array]:
    """Returns Clopper and Pearson's exact interval."""
    tail, successes, failures = (1 - confidence) / 2, share * rows, (1 - share) * rows
    low = np.where(successes > 0, betaincinv(successes, failures + 1, tail), 0)
    return low, np.where(failures > 0, betaincinv(successes + 1, failures, 1 - tail), 1)


def _log_moments(
    hits: Tensor, misses: Tensor, counts: Tensor | None, cells: Tensor, size: int
) -> Tensor:
    """Sums the powers of the lumps' logarithms, by cell and outcome."""
    lumps, places = torch.cat([hits, misses]), torch.cat([2 * cells, 2 * cells + 1])
    terms = lumps.sign() if counts is None else lumps.sign() * counts.repeat(2)
    logs, sums = (lumps / terms).log_().nan_to_num_(0), []
    for _ in range(POWERS):
        sums.append(sums_at(places, terms, 2 * size))
        terms *= logs
    return torch.stack(sums, 1)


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
    log_moments: Array  # [sets, bins, 2, POWERS]: powers of ln H and ln M, where those are not 0
    hit_variances: Array  # w^2 f (1 - f), over the observations that are hits
    miss_variances: Array
    # These are [sets, 1]: by how much clusters that span bins raise the variance of a sum over
    # bins. The first is for the plain sum if the set is calibrated, and the second for any.
    net_effect: Array
    coupling: Array
    is_weighted: Array  # [sets]: whether the observations' weights differ

    @staticmethod
    def of(pairs: Pairs, cells: Tensor, sets: int, bins: int) -> "Units":
        """Adds up the units of each bin. ``cells`` holds each pair's bin + ``bins`` * its set."""
        happened = pairs.outcomes.double()
        weights = 1 if pairs.weights is None else pairs.weights
        columns = [weights * x for x in (happened, 1 - happened, happened - pairs.forecasts)]
        counts, owners = pairs.counts, None
        variances = weights**2 * pairs.forecasts * (1 - pairs.forecasts)
        variances = variances if counts is None else variances / counts
        sides = 2 * cells + ~pairs.outcomes
        implied = sums_at(sides, variances, 2 * sets * bins).view(sets, bins, 2).unbind(2)
        if pairs.clusters is not None:
            keys, units = (pairs.clusters * (sets * bins) + cells).unique(return_inverse=True)
            columns, counts = [sums_at(units, column, len(keys)) for column in columns], None
            cells, (whole_keys, owners) = keys % (sets * bins), (keys // bins).unique(True, True)

        def add(values: Tensor) -> Tensor:
            return sums_at(cells, values, sets * bins).view(sets, bins)

        hits, misses, gaps = columns
        hit_sums, miss_sums, gap_sums = map(add, columns)
        mean_gaps = (gap_sums / (hit_sums + miss_sums)).take(cells)
        centred = gaps - (hits + misses) * mean_gaps

        def effect(values: Tensor) -> Tensor:
            assert owners is not None
            joint = sums_at(whole_keys % sets, sums_at(owners, values, len(whole_keys)) ** 2, sets)
            return (joint / add(values**2).sum(1)).nan_to_num(1).clamp(min=1)[:, None]

        effects = [hit_sums.new_ones(sets, 1)] * 2
        if owners is not None:
            # A cluster may lean toward one outcome, toward being wrong, or the way that all do.
            sides = (hit_sums - miss_sums - 2 * gap_sums).sign().take(cells)
            leanings = torch.stack([effect(centred * x) for x in (1, sides, mean_gaps)])
            effects = [effect(gaps), leanings.amax(0)]
        squares = hits**2, misses**2, hits * misses, gaps**2, centred**2
        sums = [add(x if counts is None else x / counts) for x in squares]
        moments = _log_moments(hits, misses, counts, cells, sets * bins).view(sets, bins, 2, -1)
        fields = map(to_host, [hit_sums, miss_sums, *sums, moments, *implied, *effects])
        return Units._make([*fields, np.full(sets, not pairs._replace(clusters=None).is_plain)])

    @property
    def lumps(self) -> Array:
        return self.log_moments[..., 0].sum(-1)

    @property
    def sides(self) -> Array:
        return np.stack([self.hits, self.misses])

    @property
    def squares(self) -> Array:
        return np.stack([self.square_hits, self.square_misses])

    def tilts(self) -> Array:
        """Returns each bin's weight of a typical hit over that of a typical miss."""
        moments = self.log_moments.transpose(3, 2, 0, 1)
        return tilts(self.sides, self.squares, moments, bool(self.is_weighted.any()))


class Binomials(NamedTuple):
    """Each bin as independent trials, of which ``share`` are hits."""

    trials: Array
    share: Array
    hit: Array  # This is the weight of a trial that is a hit.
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
    units: Units | None = None  # It is set if there are clusters or unequal weights.

    @staticmethod
    def of(sums: Tensor, units: Units | None = None) -> "Totals":
        """Copies the sums of ``ops.tally`` to the host, in one transfer."""
        fields = dict.fromkeys(BIN_FIELDS, np.empty(0))
        fields.update(zip(BIN_FIELDS, to_host(sums).transpose(2, 0, 1), strict=False))
        return Totals(**fields, units=units)

    @staticmethod
    def joined(parts: Sequence["Totals"]) -> "Totals":
        """Concatenates the sets of all the parts."""
        fields = {name: np.concatenate([getattr(x, name) for x in parts]) for name in BIN_FIELDS}
        each = [part.units for part in parts if part.units is not None]
        units = Units._make(map(np.concatenate, zip(*each, strict=True))) if each else None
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
        """Kish's number of units in each bin. It suits a bin's weight, but not its frequency."""
        return ratio(self.weight**2, self._unit_squares)

    @property
    def _unit_squares(self) -> Array:
        if (units := self.units) is None:
            return self.square
        return units.square_hits + units.square_misses + 2 * units.mixed

    @property
    def forecasts(self) -> Array:
        return ratio(self.forecast, self.weight)

    @property
    def coupling(self) -> Array:
        return np.ones((len(self.gap), 1)) if self.units is None else self.units.coupling

    def errors(self, norm: str) -> Array:
        """Each set's error. That of ``"l2"`` is still squared."""
        if norm == "l1":
            return ratio(np.abs(self.gap).sum(-1), self.weight.sum(-1))
        return np.abs(self.gaps).max(-1) if norm == "max" else (self.shares * self.gaps**2).sum(-1)

    def _squares_about(self, mean: Array) -> Array:
        """The sum of w^2 (o - mean)^2."""
        return self.square_outcome * (1 - mean) ** 2 + (self.square - self.square_outcome) * mean**2

    def debiased_squares(self, square_gaps: Array | None = None) -> Array:
        """Each set's squared L2 error, less each bin's sampling variance.

        Totals without ``units`` may be given that field of theirs.
        """
        # This is the weighted mean of the product of two residuals, over pairs of units.
        own = self._squares_about(self.forecasts) if self.units is None else self.units.square_gaps
        own, square = own if square_gaps is None else square_gaps, self._unit_squares
        pairs = self.weight**2 - square
        # The bin has one unit, or one that outweighs the rest by far.
        pairs[pairs < 1e-9 * square] = 0
        return (self.shares * ratio(self.gap**2 - own, pairs)).sum(-1)

    def _sizes(self, is_wary: bool) -> Array:
        """Returns the weights of a typical hit and miss. Wary ones allow for heavier ones."""
        kish = np.where(self.weight > 0, ratio(self.square, self.weight), 1)
        if (units := self.units) is None:
            return np.stack([kish, kish])
        sides, squares, tilts = units.sides, units.squares, units.tilts()
        sizes = np.stack([tilts, np.ones_like(tilts)])
        sizes *= np.where(self.weight > 0, ratio(squares.sum(0), (sizes * sides).sum(0)), 1)
        if not is_wary:
            return sizes
        # As far as the lumps around it differ, a bin may lack a typical one by chance.
        around, seen = ratio(nearby(squares), nearby(sides)), ratio(sides**2, squares)
        unequal = np.maximum(1 - ratio(nearby(seen.sum(0)), nearby(units.lumps)), 0)
        more = ratio(sizes * sides + unequal * around**2, sides + unequal * around)
        sizes = np.maximum(sizes, more)
        # An outcome that few clusters show may fill a whole one.
        members = ratio(self._unit_squares, self.square)
        by_row = ratio(np.stack([self.square_outcome, self.square - self.square_outcome]), sides)
        whole = np.where(members > 1 + 1e-9, members * np.where(sides > 0, by_row, kish), 0)
        return sizes * np.maximum(whole / sizes, 1) ** (2 / (2 + seen))

    def binomials(self, purpose: str) -> Binomials:
        """Returns each bin's equivalent binomial.

        ``purpose`` is a ``"test"`` of calibration, an ``"interval"`` or the ``"typical"`` noise.
        Clusters that hold both outcomes vary less than lumps do, and so count as more trials. A
        test takes their variance about the forecasts, which stays valid however few they are.
        """
        (hit, miss), units = self._sizes(purpose != "typical"), self.units
        if units is None:
            return Binomials(self.effective_rows, np.clip(self.frequencies, 0, 1), hit, miss)
        hits, misses = units.hits / hit, units.misses / miss
        mean = self.forecasts if purpose == "test" else self.frequencies
        lumpy = units.square_hits * (1 - mean) ** 2 + units.square_misses * mean**2
        found = units.square_gaps if purpose == "test" else units.scatter
        if purpose == "interval":
            found = np.maximum(found, lumpy - 2 * mean * (1 - mean) * units.mixed)
        fitted = units.hits * hit * (1 - mean) ** 2 + units.misses * miss * mean**2
        if purpose == "typical":
            effect = ratio(found, lumpy)
        else:  # The variance is at least what the lumps' sizes miss, and that of independent rows.
            effect = np.maximum(ratio(found, fitted), ratio(self._squares_about(mean), lumpy))
        effect = np.where((lumpy > 1e-12 * units.square_hits) & (effect > 0), effect, 1)
        if purpose == "test":
            # Rows of the light outcome show where the heavy one could have had other forecasts.
            tilts = units.tilts()
            implied = units.hit_variances / tilts + units.miss_variances * tilts
            effect = np.maximum(
                effect, ratio(implied, (hits + misses) * hit * miss * mean * (1 - mean))
            )
        else:  # As Student's t does, this trusts the variance of few clusters less.
            fewer = np.maximum(np.minimum(hits, misses), 1)
            trust = 1 - 1 / fewer if purpose == "typical" else (fewer - 1) / (fewer + 1)
            effect = np.where(fewer > 1, np.maximum(effect, effect**trust), 1)
        trials = hits + misses
        return Binomials(trials / effect, ratio(hits, trials), hit * effect, miss * effect)

    def intervals(self, confidence: float) -> tuple[Array, Array]:
        """Returns the ends of an interval for each bin's frequency."""
        trials, share, hit, miss = self.binomials("interval")
        low, high = binomial_interval(share, trials, confidence)
        return tilted(low, hit / miss), tilted(high, hit / miss)
