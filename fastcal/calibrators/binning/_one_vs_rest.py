"""What the methods that look each class's probability up in a table have in common."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.special import expit
from torch import Tensor

from fastcal._core import Array, Predictions
from fastcal.calibrators.base import Scores, masked_classes

LIMIT = 700.0  # Log-odds are clipped here, since float64 probabilities reach little further.
_FLOAT64_TIE = 1e-10  # Log-odds that are this close differ by rounding alone.
_NO_MASS = 1e-7


def log_odds(probs: Tensor) -> Tensor:
    """Returns each class's log-odds, with their digits even where a probability rounds to 1."""
    is_top = probs > 0.75
    rest = torch.where(is_top, probs.masked_fill(is_top, 0).sum(-1, keepdim=True), 1 - probs)
    tiny = torch.finfo(probs.dtype).tiny
    return (probs.clamp(min=tiny).log() - rest.clamp(min=tiny).log()).clamp(-LIMIT, LIMIT)


def by_table(values: Tensor, tables: int) -> Tensor:
    """Transposes [N, C] to [tables, N]. A single table is that of class 1 of two."""
    return values[:, -tables:].T.contiguous()


def count_tables(examples: Predictions) -> int:
    return 1 if examples.classes == 2 else examples.classes


def outcomes(examples: Predictions) -> Tensor:
    """One-hot labels [N, C], as booleans."""
    return examples.labels[:, None] == torch.arange(examples.classes)


class Ties(NamedTuple):
    """Groups of equal log-odds, in rising order."""

    lowest: Array
    highest: Array
    weight: Array
    hits: Array  # This is the weight of the rows that are of the class.


def tie_width(odds: Array) -> Array:
    """Returns how far float32 can part equal log-odds. That grows with P(class 1), to 0.999."""
    return 5e-7 * (1 + np.exp(odds.clip(-20, 5.3)))


def _tie_starts(odds: Array) -> Array:
    """Returns where each tie starts in sorted log-odds.

    A run that is wider than rounding explains is dense data, and not one tie.
    """
    gaps, is_start = np.diff(odds), np.ones(len(odds), bool)
    close = np.flatnonzero(gaps <= tie_width(odds[:-1]))
    runs = np.flatnonzero(np.diff(close, prepend=-2) > 1)
    firsts, sizes = close[runs], np.diff(runs, append=len(close))
    is_dense = odds[firsts + sizes] - odds[firsts] > tie_width(odds[firsts])
    is_start[close + 1] = is_dense.repeat(sizes) & (gaps[close] > _FLOAT64_TIE)
    return np.flatnonzero(is_start)


def pool_ties(odds: Array, hits: Array, weights: Array) -> Ties:
    # Sorting values is several times faster than finding their order.
    order = None if (weights == 1).all() else odds.argsort()
    ordered = np.sort(odds) if order is None else odds[order]
    starts = _tie_starts(ordered)
    sizes = np.diff(starts, append=len(odds))
    lowest, highest = ordered[starts], ordered[starts + sizes - 1]
    if order is None:
        counts = np.bincount(highest.searchsorted(np.sort(odds[hits])), minlength=len(starts))
        return Ties(lowest, highest, sizes.astype(float), counts.astype(float))
    sums = (np.add.reduceat(x[order], starts) for x in (weights, weights * hits))
    return Ties(lowest, highest, *sums)


def ties_by_table(examples: Predictions) -> Iterator[Ties]:
    """Leaves out the rows where a mask settles the answer, which may be all of them."""
    tables, masked = count_tables(examples), masked_classes(examples)
    odds = by_table(log_odds(Scores.of(examples).probs()), tables).numpy()
    hits, weights = by_table(outcomes(examples), tables).numpy(), examples.row_weights.numpy()
    if masked is not None:
        masked = masked | ((~masked).sum(1, keepdim=True) == 1)
    for table in range(tables):
        kept: slice | Array = slice(None) if masked is None else ~masked[:, table].numpy()
        yield pool_ties(odds[table, kept], hits[table, kept], weights[kept])


def plateaus(ties: Ties) -> tuple[Array, Array]:
    """Fits an isotonic regression, and returns each plateau's first group and its value."""
    fit = isotonic_regression(ties.hits / ties.weight, weights=ties.weight)
    starts = fit.blocks[:-1]
    values = fit.x[starts].clip(0, 1)
    # A step must exceed rounding.
    is_higher = np.append(True, values[1:] > (1 + 1e-12) * values[:-1])
    return starts[is_higher], values[is_higher]


def odds_between(low: Array, high: Array) -> Array:
    """The log-odds of the mean of two probabilities, given theirs."""
    return np.log((expit(low) + expit(high)) / (expit(-low) + expit(-high)))


def look_up(odds: Tensor, cuts: Tensor, values: Tensor) -> Tensor:
    """Evaluates step functions on (a, b], with one more value than cuts, as [N, tables]."""
    return values.gather(1, torch.searchsorted(cuts, by_table(odds, len(cuts)))).T


def stack_padded(rows: Sequence[Array]) -> Array:
    """Stacks rows of unequal length. Short ones repeat their last entry."""
    table = np.empty((len(rows), max(map(len, rows))))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)], padded[len(row) :] = row, row[-1]
    return table


def toward_uniform(probs: Tensor, smoothing: float) -> Tensor:
    return (1 - smoothing) * probs + smoothing / probs.shape[-1]


def join_classes(values: Tensor, probs: Tensor) -> Tensor:
    """Probability rows from the tables' answers [N, tables].

    A row in which every class got 0 keeps the model's ``probs``.
    """
    if values.shape[1] == 1:
        return torch.cat([1 - values, values], 1)
    values = values + (_NO_MASS - values.sum(1, keepdim=True)).clamp(min=0) * probs
    return values / values.sum(1, keepdim=True)
