"""Sums of forecasts and outcomes by bin, from which every binned error follows."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import (
    Array,
    Pairs,
    Predictions,
    as_tensor,
    check_choice,
    check_integer,
    sorted_values,
    to_host,
)
from fastcal.metrics._reading import with_stats
from fastcal.ops import BIN_FIELDS, class_tally, new_sums, tally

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

    @staticmethod
    def of(sums: Tensor) -> "Totals":
        """The one transfer to the host, of what ``ops.tally`` has added up."""
        fields = [*to_host(sums).transpose(2, 0, 1)]
        return Totals(*fields, *[np.empty(0)] * (len(BIN_FIELDS) - len(fields)))

    @property
    def shares(self) -> Array:
        return _ratio(self.weight, self.weight.sum(-1, keepdims=True))

    @property
    def frequencies(self) -> Array:
        return _ratio(self.outcome, self.weight)

    @property
    def gaps(self) -> Array:
        return _ratio(self.gap, self.weight)

    @property
    def effective_rows(self) -> Array:
        return _ratio(self.weight**2, self.square)

    def errors(self, norm: str) -> Array:
        """Each set's error. That of ``"l2"`` is still squared."""
        if norm == "l1":
            return _ratio(np.abs(self.gap).sum(-1), self.weight.sum(-1))
        return np.abs(self.gaps).max(-1) if norm == "max" else (self.shares * self.gaps**2).sum(-1)

    def debiased_squares(self) -> Array:
        """Each set's squared L2 error, less each bin's sampling variance."""
        # This is the weighted mean over pairs i != j of (o_i - mean)(o_j - mean).
        mean, misses = _ratio(self.forecast, self.weight), self.square - self.square_outcome
        own = self.square_outcome * (1 - mean) ** 2 + misses * mean**2
        pairs = self.weight**2 - self.square
        pairs[pairs < 1e-9 * self.square] = 0  # one row, or one that outweighs the rest by far
        return (self.shares * _ratio(self.gap**2 - own, pairs)).sum(-1)


def over_sets(errors: Array, norm: str) -> Array:
    """Joins the errors of the classes, along the first axis, under the same norm."""
    if norm == "l2":
        return np.sqrt(np.maximum(errors, 0).mean(0))
    return errors.max(0) if norm == "max" else errors.mean(0)


def width_edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins


def width_bins(forecasts: Array, bins: int) -> Array:
    """The index of each forecast's bin of equal width."""
    return reference.bin_indices(as_tensor(forecasts).double(), bins).numpy()


def mass_edges(forecasts: Tensor, weights: Tensor | None, bins: int) -> Array:
    """``bins + 1`` edges with equal numbers of rows between them. Ties can leave a bin empty."""
    rows = len(forecasts)
    size, longer = divmod(rows, bins)
    cuts = np.arange(1, bins) * size + np.minimum(np.arange(1, bins), longer)
    sides = torch.from_numpy(np.stack([cuts - 1, cuts])).to(forecasts.device)
    if weights is None:
        ordered = sorted_values(forecasts)
    else:
        ordered, order = forecasts.sort()
        sides = torch.searchsorted(
            (weights / weights.mean())[order].cumsum(0), sides.double() + 0.5
        )
    low, high = to_host(ordered[sides.clamp(max=rows - 1)])
    middles = (low + high) / 2
    middles = np.where(middles < high, middles, low)  # two neighbouring floats have no middle
    top = max(float(ordered[-1]), 1)
    return np.concatenate([[0], np.where(cuts < rows, middles, top), [top]])


def bin_pairs(pairs: Pairs, bins: int, binning: str) -> tuple[Tensor, Array]:
    """Each pair's bin, and the edges."""
    check_choice("binning", binning, ("width", "mass"))
    if binning == "width":
        return reference.bin_indices(pairs.forecasts, bins), width_edges(bins)
    edges = mass_edges(pairs.forecasts, pairs.weights, bins)
    inner = torch.from_numpy(edges[1:-1]).to(pairs.forecasts.device)
    return torch.bucketize(pairs.forecasts.contiguous(), inner), edges


def sums_by_bin(pairs: Pairs, indices: Tensor, bins: int) -> Tensor:
    """Sums [1, bins, fields] of pairs whose bins are given."""
    return tally(new_sums(indices, bins, 1), pairs, indices).transpose(0, 1)


def _is_valid_vector(rows: Predictions) -> bool:
    """Whether the scores are one column from 0 to 1, which takes no row pass to see."""
    if rows.from_logits or rows.scores.shape[-1] > 1:
        return False
    low, high = rows.gather().aminmax()
    return bool((low >= 0) & (high <= 1))


def bin_totals(
    predictions: Predictions,
    level: str | None,
    bins: int,
    binning: str = "width",
    brief: bool = False,
) -> Totals:
    """The totals at a level. Rows that are not yet checked are, a chunk at a time if possible."""
    level = predictions.level(level)
    sets = predictions.classes if level == "marginal" else 1
    check_bins(bins, sets)
    stats = ["confidence", "predicted" if level == "top_label" else "maximum"]
    stats = stats[:1] if level == "positive" and not predictions.from_logits else stats
    if binning != "width":
        each = with_stats(predictions, stats).pairs(level)
        return Totals.of(
            torch.cat([sums_by_bin(p, bin_pairs(p, bins, binning)[0], bins) for p in each])
        )
    sums = new_sums(predictions.labels, sets, bins, brief)
    for chunk in predictions.chunks(1):
        rows = (
            chunk if level == "positive" and _is_valid_vector(chunk) else with_stats(chunk, stats)
        )
        class_tally(sums, rows) if level == "marginal" else tally(sums, next(rows.pairs(level)))
    return Totals.of(sums)


def group_totals(pairs: Pairs, codes: Tensor | None, groups: int, bins: int) -> Totals:
    """The totals of each group, whose index ``codes`` gives for each pair."""
    check_bins(bins, groups)
    return Totals.of(tally(new_sums(pairs.forecasts, groups, bins), pairs, codes))
