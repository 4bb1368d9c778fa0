"""Sums of forecasts and outcomes by bin, from which every binned error follows."""

import dataclasses

import numpy as np

from fastcal._core import Array, check_choice, check_integer
from fastcal.metrics._predictions import Pairs, Predictions
from fastcal.ops import tally_widths

NORMS = ("l1", "l2", "max")
_MAX_BINS, _MAX_CELLS = 10**6, 10**8


def check_bins(bins: int, sets: int = 1) -> None:
    check_integer("bins", bins, 1)
    if bins > _MAX_BINS or bins * sets > _MAX_CELLS:
        raise ValueError(
            f"bins must be at most {min(_MAX_BINS, _MAX_CELLS // sets)} here, got {bins}. "
            "smooth_ece needs no bins."
        )


def _ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)


@dataclasses.dataclass(frozen=True)
class Totals:
    """Each is [sets, bins]. With w a row's weight, f its forecast and o its outcome: sums of ..."""

    rows: Array  # 1
    weight: Array  # w
    forecast: Array  # w f
    outcome: Array  # w o
    square: Array  # w^2
    square_outcome: Array  # w^2 o

    def fields(self) -> list[Array]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(np.add, self.fields(), other.fields()))

    @property
    def shares(self) -> Array:
        return _ratio(self.weight, self.weight.sum(-1, keepdims=True))

    @property
    def frequencies(self) -> Array:
        return _ratio(self.outcome, self.weight)

    @property
    def gaps(self) -> Array:
        return _ratio(self.outcome - self.forecast, self.weight)

    @property
    def effective_rows(self) -> Array:
        return _ratio(self.weight**2, self.square)

    def errors(self, norm: str) -> Array:
        """For each set. That of ``"l2"`` is still squared."""
        gaps = np.abs(self.gaps)
        if norm == "max":
            return gaps.max(-1)
        return (self.shares * (gaps if norm == "l1" else gaps**2)).sum(-1)

    def debiased_squares(self) -> Array:
        """For each set, the squared L2 error less each bin's sampling variance."""
        # The weighted mean over pairs i != j of (o_i - mean)(o_j - mean).
        mean, misses = _ratio(self.forecast, self.weight), self.square - self.square_outcome
        own = self.square_outcome * (1 - mean) ** 2 + misses * mean**2
        pairs = self.weight**2 - self.square
        pairs[pairs < 1e-9 * self.square] = 0  # one row, or one that outweighs the rest by far
        return (self.shares * _ratio((self.outcome - self.forecast) ** 2 - own, pairs)).sum(-1)


def over_sets(errors: Array, norm: str) -> Array:
    """Joins the errors of the classes, along the first axis, under the same norm."""
    if norm == "l2":
        return np.sqrt(np.maximum(errors, 0).mean(0))
    return errors.max(0) if norm == "max" else errors.mean(0)


def width_edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins


def _on_edges(edges: Array) -> Array:
    """For each edge, the most that is on it but for rounding, and two aliases from float32."""
    aliases = edges.astype(np.float32), 1 - (1 - edges).astype(np.float32).astype(np.float64)
    return np.stack([edges + 2**-52, *aliases], 1)


def _lower_edges(bins: int) -> Array:
    return np.concatenate([[-np.inf], width_edges(bins)[1:-1]])


def width_bins(forecasts: Array, bins: int) -> Array:
    """Bins are (a, b], and the outer two reach as far as they have to.

    A forecast that is an edge but for rounding, such as 0.2 in float32 or 1 - 0.7, is on it.
    """
    indices = np.clip((forecasts * bins).astype(np.intp), 0, bins - 1)
    lower = _lower_edges(bins)
    near = np.nonzero(forecasts <= (lower + 2**-24)[indices])
    close, (most, *aliases) = forecasts[near], _on_edges(lower[indices[near]]).T
    indices[near] -= (close <= most) | (close == aliases[0]) | (close == aliases[1])
    return indices


def mass_edges(forecasts: Array, weights: Array | None, bins: int) -> Array:
    """``bins + 1`` edges. Ties can make neighbours equal, which leaves a bin empty."""
    rows = len(forecasts)
    size, longer = divmod(rows, bins)
    cuts = np.arange(1, bins) * size + np.minimum(np.arange(1, bins), longer)
    if weights is None:
        ordered = np.sort(forecasts)
        below, above = cuts - 1, cuts
    else:
        # Equal forecasts are pooled, so that the order of their weights does not matter.
        ordered, codes = np.unique(forecasts, return_inverse=True)
        through = np.cumsum(np.bincount(codes, weights / weights.mean()))
        below, above = through.searchsorted(cuts - 0.5), through.searchsorted(cuts + 0.5)
    low, high = ordered.take(below, mode="clip"), ordered.take(above, mode="clip")
    middles = (low + high) / 2
    middles = np.where(middles < high, middles, low)  # two neighbouring floats have no middle
    top = max(ordered[-1], 1)
    return np.concatenate([[0], np.where(cuts < rows, middles, top), [top]])


def bin_pairs(pairs: Pairs, weights: Array | None, bins: int, binning: str) -> tuple[Array, Array]:
    """Each pair's bin, and the edges."""
    check_choice("binning", binning, ("width", "mass"))
    if binning == "width":
        return width_bins(pairs.forecasts, bins), width_edges(bins)
    edges = mass_edges(pairs.forecasts, weights, bins)
    return edges[1:-1].searchsorted(pairs.forecasts), edges


def tally(cells: Array, pairs: Pairs, weights: Array | None, sets: int, bins: int) -> Totals:
    """A pair's cell is its set times ``bins``, plus its bin."""
    size, sides = sets * bins, 2 * cells + pairs.outcomes

    def by_outcome(values: Array | None) -> tuple[Array, Array]:
        sums = np.bincount(sides, values, 2 * size).reshape(sets, bins, 2).astype(np.float64)
        return sums.sum(2), sums[..., 1]

    rows, successes = by_outcome(None)
    weighted = pairs.forecasts if weights is None else pairs.forecasts * weights
    forecast = np.bincount(cells, weighted, size).reshape(sets, bins).astype(np.float64)
    if weights is None:
        return Totals(rows, rows, forecast, successes, rows, successes)
    weight, outcome = by_outcome(weights)
    return Totals(rows, weight, forecast, outcome, *by_outcome(weights**2))


def _marginal_totals(chunk: Predictions, bins: int) -> Totals:
    """Most of a long row falls in the first bin and is not the label, and is summed in bulk."""
    probs, classes = chunk.probs(), chunk.classes
    singled = probs > 1 / bins
    singled[np.arange(len(chunk)), chunk.labels] = True
    places = np.flatnonzero(singled)
    rows, columns = np.divmod(places, classes)
    pairs = Pairs(probs[rows, columns], chunk.labels[rows] == columns)
    cells = columns * bins + width_bins(pairs.forecasts, bins)
    weights = chunk.weights
    totals = tally(cells, pairs, None if weights is None else weights[rows], classes, bins)

    probs[rows, columns] = 0
    rest = Totals(*np.zeros((6, classes, bins)))
    rest.rows[:, 0] = len(chunk) - totals.rows.sum(1)
    if weights is None:
        rest.weight[:], rest.square[:] = rest.rows, rest.rows
        rest.forecast[:, 0] = np.einsum("ij->j", probs)
    else:
        rest.weight[:, 0], rest.square[:, 0] = np.stack([weights, weights**2]) @ ~singled
        rest.forecast[:, 0] = weights @ probs
    return totals + rest


def _set_totals(pairs: Pairs, weights: Array | None, bins: int, binning: str) -> Totals:
    if binning == "width" and weights is None:
        found = tally_widths(*pairs, _on_edges(_lower_edges(bins)))
        if found is not None:
            (rows, forecast), successes = found.sum(1).T[:, None], found[None, :, 1, 0]
            return Totals(rows, rows, forecast, successes, rows, successes)
    return tally(bin_pairs(pairs, weights, bins, binning)[0], pairs, weights, 1, bins)


def _pair_totals(predictions: Predictions, level: str, bins: int, binning: str) -> Totals:
    sets = (_set_totals(p, predictions.weights, bins, binning) for p in predictions.pairs(level))
    return Totals(*np.concatenate([totals.fields() for totals in sets], 1))


def bin_totals(
    predictions: Predictions, level: str | None, bins: int, binning: str = "width"
) -> Totals:
    level = predictions.level(level)
    check_bins(bins, predictions.classes if level == "marginal" else 1)
    if binning != "width":
        return _pair_totals(predictions, level, bins, binning)
    parts = (
        _marginal_totals(chunk, bins)
        if level == "marginal"
        else _pair_totals(chunk, level, bins, binning)
        for chunk in predictions.chunks(None if level == "marginal" else 1)
    )
    return sum(parts, next(parts))


def group_totals(
    pairs: Pairs, weights: Array | None, codes: Array, groups: int, bins: int
) -> Totals:
    check_bins(bins, groups)
    return tally(codes * bins + width_bins(pairs.forecasts, bins), pairs, weights, groups, bins)
