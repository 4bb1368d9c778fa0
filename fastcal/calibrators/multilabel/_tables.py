"""Multilabel rows as sums over narrow cells of the log-odds, which are all that a fit needs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastcal._core import Multilabel, Predictions
from fastcal.metrics import read_batch

_CELLS, _FEWEST_CELLS, _CLASS_CELLS = 512, 64, 2**18  # The last is for all classes together.
_BUNDLES = 32  # Bundles of rows or of clusters are independent, and few enough to keep apart.
_FARTHEST = 700.0  # float64 still holds the probability of such log-odds.


def log_odds(scores: Tensor, from_logits: bool, limits: tuple[float, float] | Tensor) -> Tensor:
    """Returns the scores' log-odds, with ``limits`` in place of those of 0 and of 1."""
    odds = scores
    if not from_logits:
        # This keeps every gradient from being NaN.
        probs = scores.where((scores > 0) & (scores < 1), 0.5)
        odds = (probs.log() - (-probs).log1p()).masked_fill(scores <= 0, -math.inf)
        odds = odds.masked_fill(scores >= 1, math.inf)
    finite = odds.clamp(-_FARTHEST, _FARTHEST)
    return finite.where(odds > -math.inf, limits[0]).where(odds < math.inf, limits[1])


def limits_of(data: Multilabel) -> tuple[float, float]:
    """Returns log-odds for 0 and 1, which were rounded from beyond anything else seen."""
    scores = (chunk.entries().scores for chunk in data.chunks())
    ends = [torch.stack(log_odds(x, data.rows.from_logits, (0, 0)).aminmax()) for x in scores]
    low, high = map(float, torch.stack(ends).aminmax())
    return min(low, 0) - math.log(2), max(high, 0) + math.log(2)


def _bundles(rows: Predictions) -> Tensor:
    if rows.clusters is not None:
        return rows.clusters % _BUNDLES
    numbers = rows.rows
    if isinstance(numbers, range):
        numbers = torch.arange(numbers.start, numbers.stop, device=rows.labels.device)
    return numbers * 40503 % 2**16 * _BUNDLES >> 16  # Fibonacci hashing: no period falls in step.


def _add(sums: Tensor, places: Tensor, values: Tensor) -> None:
    """Adds values at flat indices, in the same order on every run."""
    flat = places.flatten(), values.expand_as(places).flatten()
    if sums.is_cpu:
        sums.view(-1).index_add_(0, *flat)
    else:
        sums.view(-1).index_put_(flat[:1], flat[1], accumulate=True)


class Tables(NamedTuple):
    """The sums that a multilabel fit reads, on the host."""

    pooled: Predictions  # It holds all classes together, with a cluster for each bundle.
    odds: Tensor  # [2, C, 2, cells]: the mean in each cell, by half, class and outcome
    weights: Tensor  # They have the same shape.
    contradicts_a_mask: bool  # Some label of 1 has the logit -inf.


def tabulate(data: Multilabel, limits: tuple[float, float]) -> Tables:
    classes, device = data.rows.classes, data.rows.labels.device
    cells = min(max(_CLASS_CELLS // classes, _FEWEST_CELLS), _CELLS)
    # Cells are narrowest near even odds. A model's margins may have any scale.
    scale = min((limits[1] - limits[0] - 2 * math.log(2)) / 8 + 1e-12, 1)
    low, high = (math.asinh(limit / scale) for limit in limits)
    zeros = data.rows.labels.new_zeros
    by_bundle = zeros((2, _BUNDLES, 2, _CELLS), dtype=torch.float64)  # weights and counts
    by_class = zeros((2, 2, classes, 2, cells), dtype=torch.float64)  # weights and their log-odds
    pooled_odds, contradicts = zeros(_CELLS, dtype=torch.float64), zeros((), dtype=torch.bool)
    first_sets = 2 * torch.arange(classes, device=device)
    for chunk in data.chunks():
        rows, (scores, outcomes, known) = chunk.rows, chunk.entries()
        contradicts |= (outcomes & (scores == -math.inf)).any()
        odds = log_odds(scores, rows.from_logits, limits)
        shares = (odds / scale).asinh_().sub_(low).div_(high - low).clamp_(0, 1 - 1e-9)
        weights = rows.row_weights[:, None] if known is None else rows.row_weights[:, None] * known
        weighted, fine = odds.mul_(weights), (shares * _CELLS).long()
        _add(pooled_odds, fine, weighted)
        bundles = _bundles(rows)[:, None]
        places = (2 * bundles + outcomes).mul_(_CELLS).add_(fine)
        _add(by_bundle[0], places, weights)
        if rows.weights is not None:
            counts = torch.ones_like(rows.weights) if rows.counts is None else rows.counts
            _add(by_bundle[1], places, counts[:, None] * (weights > 0))
        sets = (first_sets + outcomes).add_(bundles % 2 * 2 * classes)
        places = sets.mul_(cells).add_(shares.mul_(cells).long())
        _add(by_class[0], places, weights)
        _add(by_class[1], places, weighted)
    weights, counts = by_bundle.cpu()[[0, 0 if data.rows.weights is None else 1]]
    if not counts.any():
        raise ValueError("all labels are ignored; expected at least one of 0 or 1")
    bundle, outcome, cell = counts.nonzero().T
    pooled = read_batch(
        (pooled_odds.cpu() / weights.sum((0, 1)))[cell],
        outcome,
        from_logits=True,
        sample_weight=(weights / counts)[bundle, outcome, cell],
        counts=counts[bundle, outcome, cell],
        clusters=bundle,
    )
    weights, sums = by_class.cpu()
    return Tables(pooled, (sums / weights).nan_to_num_(0), weights, bool(contradicts))
