"""Isotonic regression of each class against the rest."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fastcal._core import Array, Predictions, check_flag, check_number
from fastcal.calibrators.base import Calibrator, Map, Scores
from fastcal.calibrators.binning._one_vs_rest import (
    LIMIT,
    Ties,
    by_table,
    count_tables,
    join_classes,
    log_odds,
    outcomes,
    plateaus,
    pool_ties,
    stack_padded,
    toward_uniform,
)

_TILT = 1e-6  # A strict map mixes in this share of one that rises everywhere.


def _knots(ties: Ties, strict: bool) -> tuple[Array, Array]:
    """Returns the log-odds and value at each plateau's ends, and two knots beyond all scores."""
    starts, values = plateaus(ties)
    left, right = ties.lowest[starts], ties.highest[np.append(starts[1:], len(ties.weight)) - 1]
    if strict:
        ratios = np.exp(ties.lowest)
        against = ties.weight / (1 + ratios)
        masses = against * ratios, against
        ours, rest = (np.log(np.add.reduceat(mass, starts) + 1e-310) for mass in masses)
        centres = (ours - rest).clip(left, right)
        # Plateaus of one label are kept whole: a ramp across them would blur separable classes.
        is_mixed = (values > 0) & (values < 1 - 1e-12)
        left, right = np.where(is_mixed, centres, left), np.where(is_mixed, centres, right)
    knots = np.concatenate([[-LIMIT - 1], np.stack([left, right], 1).ravel(), [LIMIT + 1]])
    heights = np.concatenate([values[:1], values.repeat(2), values[-1:]])
    is_new = np.append(True, knots[1:] > knots[:-1])
    return knots[is_new], heights[is_new]


def _interpolate(odds: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    """Interpolates linearly in probability, but from log-odds, which keep their digits near 1."""
    above = torch.searchsorted(knots, odds)
    below = above - 1
    low, high = knots.gather(1, below), knots.gather(1, above)
    share = (logsigmoid(odds) - logsigmoid(high)).exp()
    share = share * (low - odds).expm1() / (low - high).expm1()
    return heights.gather(1, below).lerp(heights.gather(1, above), share)


def _isotonic(
    scores: Scores, knots: Tensor, heights: Tensor, strict: bool, pooled: bool, smoothing: float
) -> Tensor:
    probs = scores.probs()
    odds = log_odds(probs)
    if pooled:
        values = _interpolate(odds.reshape(1, -1), knots, heights).view_as(odds)
    else:
        values = _interpolate(by_table(odds, len(knots)), knots, heights).T
    probs = join_classes(values, probs)
    if strict:
        # Unlike the probability itself, this still rises measurably for very confident rows.
        probs = probs.lerp(0.5 + 0.5 * odds / (odds.abs() + 10), _TILT)
        probs = probs / probs.sum(1, keepdim=True)
    return toward_uniform(probs, smoothing)


@dataclass(kw_only=True, eq=False, repr=False)
class Isotonic(Calibrator, name="isotonic"):
    """Maps each class's probability through the rising function that fits its labels best.

    Rows are then scaled to add up to 1; two classes need only the map of class 1. The maps are
    those of scikit-learn's ``IsotonicRegression``: linear between the scores seen, and constant
    beyond them. A row in which every class maps to 0 keeps the model's probabilities.

    It assumes no shape, and so needs many rows: about a thousand for two classes. With few rows
    for each class, use ``pooled``. After Zadrozny and Elkan, "Transforming Classifier Scores into
    Accurate Multiclass Probability Estimates".

    Args:
        strict: Makes each map rise strictly, so that with two classes the ranking and the AUC
            stay as they were. Each plateau shrinks to its mean score, as in Oron and Flournoy,
            "Centered Isotonic Regression", and what is still flat is tilted by 1e-6. Outputs in
            float32 are too coarse to show all of that tilt.
        pooled: Fits one map for all classes, on all N x C pairs of probability and outcome, as
            in Zhang, Kailkhura and Han, "Mix-n-Match". With ``strict`` it keeps the order of the
            classes in each row, and so the accuracy.
        smoothing: The share of the uniform distribution in the output. The default only keeps
            the NLL finite; about 1 / N gives a lower one.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        knots_: [maps, K] log-odds at which a map bends. Short rows repeat their last entry.
        values_: [maps, K] the probability at each knot.

    Example:
        >>> calibrator = fastcal.calibrators.Isotonic().fit([0, 0.1, 0.3, 0.4], [0, 0, 1, 1])
        >>> calibrator.predict_proba([0.15, 0.5])[:, 1].round(2)
        array([0.25, 1.  ])
    """

    strict: bool = False
    pooled: bool = False
    smoothing: float = 1e-09

    _saved = ("knots_", "values_", "_strict_", "_pooled_", "_smoothing_")

    def _fit(self, examples: Predictions) -> None:
        check_flag("strict", self.strict)
        check_flag("pooled", self.pooled)
        self._strict_, self._pooled_ = bool(self.strict), bool(self.pooled)
        self._smoothing_ = check_number("smoothing", self.smoothing, 0, 1)

        odds, hits = log_odds(Scores.of(examples).probs()), outcomes(examples)
        weights = examples.row_weights.numpy()
        if self._pooled_:
            odds, hits = odds.reshape(-1, 1), hits.reshape(-1, 1)
            weights = weights.repeat(examples.classes)
        tables = 1 if self._pooled_ else count_tables(examples)
        problems = zip(by_table(odds, tables).numpy(), by_table(hits, tables).numpy(), strict=True)
        maps = [_knots(pool_ties(*problem, weights), self._strict_) for problem in problems]
        self.knots_, self.values_ = map(stack_padded, zip(*maps, strict=True))

    def _map(self) -> Map:
        options = {"strict": self._strict_, "pooled": self._pooled_, "smoothing": self._smoothing_}
        return Map(_isotonic, knots=self.knots_, heights=self.values_, **options)

    def _keeps_argmax(self) -> bool:
        return self._strict_ and self._pooled_
