"""Puts pairs of forecast and outcome into bins, and adds them up."""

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
from fastcal.metrics._reading import with_stats, without_lone_clusters
from fastcal.metrics._totals import Totals, Units
from fastcal.ops import class_tally, new_sums, tally

NORMS = ("l1", "l2", "max")
_MAX_BINS, _MAX_CELLS = 10**6, 10**8


def check_bins(bins: int, sets: int = 1) -> None:
    check_integer("bins", bins, 1)
    if bins > _MAX_BINS or bins * sets > _MAX_CELLS:
        raise ValueError(
            f"bins must be at most {min(_MAX_BINS, _MAX_CELLS // sets)} here, got {bins}. "
            "smooth_ece needs no bins."
        )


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


def mass_edges(
    forecasts: Tensor, weights: Tensor | None, bins: int, counts: Tensor | None = None
) -> Array:
    """Returns ``bins + 1`` edges that part the rows equally. Ties can leave a bin empty."""
    rows = len(forecasts) if counts is None else int(counts.sum())
    size, longer = divmod(rows, bins)
    cuts = np.arange(1, bins) * size + np.minimum(np.arange(1, bins), longer)
    sides = torch.from_numpy(np.stack([cuts - 1, cuts])).to(forecasts.device)
    if weights is None:
        ordered = sorted_values(forecasts)
    else:
        ordered, order = forecasts.sort()
        running = (weights / (weights.sum() / rows))[order].cumsum(0)
        sides = torch.searchsorted(running, sides.double() + 0.5)
    low, high = to_host(ordered[sides.clamp(max=len(ordered) - 1)])
    middles = (low + high) / 2
    middles = np.where(middles < high, middles, low)  # Two neighbouring floats have no middle.
    top = max(float(ordered[-1]), 1)
    return np.concatenate([[0], np.where(cuts < rows, middles, top), [top]])


def bin_pairs(pairs: Pairs, bins: int, binning: str) -> tuple[Tensor, Array]:
    """Each pair's bin, and the edges."""
    check_choice("binning", binning, ("width", "mass"))
    if binning == "width":
        return reference.bin_indices(pairs.forecasts, bins), width_edges(bins)
    edges = mass_edges(pairs.forecasts, pairs.weights, bins, pairs.counts)
    inner = torch.from_numpy(edges[1:-1]).to(pairs.forecasts.device)
    return torch.bucketize(pairs.forecasts.contiguous(), inner), edges


def pair_totals(pairs: Pairs, indices: Tensor, bins: int, brief: bool = False) -> Totals:
    """Adds up pairs of forecast and outcome in the bins that ``indices`` gives."""
    units = None if brief or pairs.is_plain else Units.of(pairs, indices, 1, bins)
    return Totals.of(tally(new_sums(indices, bins, 1), pairs, indices).transpose(0, 1), units)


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
    """Returns the totals by bin at a level, and checks any rows that are not yet checked."""
    level, predictions = predictions.level(level), without_lone_clusters(predictions)
    sets = predictions.classes if level == "marginal" else 1
    check_bins(bins, sets)
    stats = ["confidence", "predicted" if level == "top_label" else "maximum"]
    stats = stats[:1] if level == "positive" and not predictions.from_logits else stats
    if binning != "width" or not (brief or predictions.is_plain):
        each = with_stats(predictions, stats).pairs(level)
        return Totals.joined(
            [pair_totals(x, bin_pairs(x, bins, binning)[0], bins, brief) for x in each]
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
    sums = tally(new_sums(pairs.forecasts, groups, bins), pairs, codes)
    if pairs.is_plain:
        return Totals.of(sums)
    cells = reference.bin_indices(pairs.forecasts, bins)
    cells = cells if codes is None else cells + bins * codes.to(cells.device)
    return Totals.of(sums, Units.of(pairs, cells, groups, bins))
