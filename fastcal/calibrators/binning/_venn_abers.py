"""Inductive Venn-Abers prediction, from tables."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fastcal._core import Array, Data, Predictions, as_tensor, in_kind, plain_torch
from fastcal.calibrators.base import Calibrator, Map, Scores
from fastcal.calibrators.binning._one_vs_rest import (
    LIMIT,
    Ties,
    join_classes,
    log_odds,
    look_up,
    plateaus,
    stack_padded,
    tie_width,
    ties_by_table,
)


def _with_a_hit(weight: Array, hits: Array, corners: Array) -> Array:
    """Returns the isotonic fit at an added row, a hit, with 0, 1, ..., K groups below it.

    The plateau of that row ends at one of the ``corners``, where one ended without it. For each
    start, the end with the lowest mean is found by bisection, as the corners are convex. The fit is
    the highest of those means over the starts up to the row.
    """
    rows, right = (np.concatenate([[0], sums.cumsum()]) for sums in (weight, hits))
    rows_to, right_to = rows[corners], right[corners]
    slopes = np.append(np.diff(right_to) / np.diff(rows_to).clip(min=1e-300), np.inf)
    first = np.arange(len(corners)).repeat(np.diff(corners, prepend=0))
    rows, right, last = rows[:-1], right[:-1], len(corners) - 1

    def mean_to(end: Array) -> Array:
        return (right_to[end] - right + 1) / (rows_to[end] - rows + 1)

    for power in reversed(range(last.bit_length())):
        probe = np.minimum(first + (2**power - 1), last)
        first = np.where(mean_to(probe) > slopes[probe], probe + 1, first)
    return np.append(np.maximum.accumulate(mean_to(first)).clip(max=1), 1)


def _table(ties: Ties) -> tuple[Array, Array, Array]:
    """The log-odds at which either bound steps up, and both bounds."""
    groups = len(ties.weight)
    if groups == 0:
        return np.array([LIMIT + 1]), np.zeros(2), np.ones(2)
    starts, _ = plateaus(ties)
    upper = _with_a_hit(ties.weight, ties.hits, np.append(starts[1:], groups))
    misses = ties.weight - ties.hits
    lower = 1 - _with_a_hit(ties.weight[::-1], misses[::-1], groups - starts[::-1])[::-1]
    # A score is below the first group, tied with it, between it and the second, and so on.
    gaps = np.concatenate([[np.inf], ties.lowest[1:] - ties.highest[:-1], [np.inf]])
    below, above = (np.minimum(tie_width(ties.lowest), gap) / 2 for gap in (gaps[:-1], gaps[1:]))
    cuts = np.maximum.accumulate(np.stack([ties.lowest - below, ties.highest + above], 1).ravel())
    lower, upper = lower.repeat(2)[1:], upper.repeat(2)[:-1]
    is_step = (lower[1:] > lower[:-1]) | (upper[1:] > upper[:-1])
    kept = np.append(np.flatnonzero(is_step), [-1, -1])
    return np.append(cuts[is_step], LIMIT + 1), lower[kept], upper[kept]


def _venn_abers(scores: Scores, cuts: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    probs = scores.probs()
    return join_classes(look_up(log_odds(probs), cuts, upper / (1 - lower + upper)), probs)


class VennAbers(Calibrator, name="venn_abers"):
    """Isotonic regression that allows for how few rows it has seen.

    A new score is added to the fit once with label 0 and once with label 1, which gives it the
    values p0 < p1. The prediction p1 / (1 - p0 + p1) is never 0 or 1, and there is nothing to
    tune. All answers are tabulated in O(N log N).

    With more than two classes, each is taken against the rest and rows are scaled to add up to
    1. That has no guarantee, and as no class gets 0, it is far too unsure when each has few rows.
    After Vovk, Petej and Fedorova, "Large-scale probabilistic predictors with and without
    guarantees of validity".

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        thresholds_: [maps, K] log-odds at which a bound steps up. Short rows repeat their last.
        lower_: [maps, K + 1] p0 below, between and above the thresholds.
        upper_: [maps, K + 1] p1 likewise.

    Example:
        >>> calibrator = fastcal.calibrators.VennAbers().fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
        >>> [bound.round(2) for bound in calibrator.predict_interval([0.5])]
        [array([0.33]), array([0.67])]
    """

    _saved = ("thresholds_", "lower_", "upper_")

    def _fit(self, examples: Predictions) -> None:
        tables = zip(*map(_table, ties_by_table(examples)), strict=True)
        self.thresholds_, self.lower_, self.upper_ = map(stack_padded, tables)

    def _map(self) -> Map:
        return Map(_venn_abers, cuts=self.thresholds_, lower=self.lower_, upper=self.upper_)

    @plain_torch()
    def predict_interval(self, scores: Data) -> tuple[Any, Any]:
        """Returns the two Venn-Abers probabilities of class 1, for a fit on two classes.

        They are far apart where the fit had few rows. If new rows and those of the fit are
        exchangeable and unweighted, the bound that goes with the true label is perfectly
        calibrated. It is not a confidence interval.

        Args:
            scores: As for :meth:`predict_proba`.

        Returns:
            The lower bound p0 and the upper bound p1, each [N].
        """
        check_is_fitted(self)
        if len(self.classes_) != 2:
            raise ValueError(f"predict_interval needs 2 classes, got {len(self.classes_)}")
        self._check_columns(scores)
        rows = self._checked(self._read(scores, None, self._class_dim_))
        given = Scores.of(rows)
        probs, arrays = given.probs(), (self.thresholds_, self.lower_, self.upper_)
        cuts, *tables = (as_tensor(array).to(probs.device) for array in arrays)
        bounds = torch.cat([look_up(log_odds(probs), cuts, table) for table in tables], 1)
        if self._masks_:
            is_settled = (given.raw == -math.inf).any(1, keepdim=True)
            bounds = torch.where(is_settled, probs[:, 1:], bounds)
        if rows.device is not None and rows.scores.dtype != torch.float64:
            bounds = bounds.float()
        lower, upper = (in_kind(x.reshape(rows.shape), rows.device) for x in bounds.T.contiguous())
        return lower, upper
