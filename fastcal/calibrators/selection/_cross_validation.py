"""Held-out forecasts of several calibrators, and the blend of them that those support."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import Array, LateProgress, Predictions
from fastcal.calibrators.base import Calibrator, Identity, Scores, Splits, has_masks, without_zeros
from fastcal.calibrators.binning import Isotonic
from fastcal.calibrators.selection._candidates import Plan, needs_no_widening
from fastcal.calibrators.selection._order import keeps_order
from fastcal.calibrators.selection._stacking import Forecasts
from fastcal.calibrators.solvers import MOST_KEPT

REVERSES = "would reverse the order of some scores"
_FEWEST_SAMPLED = 1000  # A sample has this many rows, unless they are too many scores to widen.


def sample_size(classes: int, most_rows: int, most_scores: int) -> int:
    """Return how many rows to cross-validate on."""
    return min(
        most_rows, max(most_scores // classes, min(_FEWEST_SAMPLED, MOST_KEPT // classes), 20)
    )


def fit_copy(plan: Plan, name: str, rows: Predictions) -> tuple[Calibrator, str]:
    """Return a fitted copy of a candidate, and the reason to leave it out if there is one."""
    member = plan.candidates[name]._blank().set_params(from_logits=rows.from_logits)
    troubles = member._fit_rows(rows)
    if plan.keeps_argmax and not member._keeps_argmax():
        return member, "can change the predicted class"
    if any(isinstance(trouble, ConvergenceWarning) for trouble in troubles):
        return member, "has no sound fit on some fold"
    may_fall = not (member._keeps_argmax() or isinstance(member, Isotonic))
    if plan.keeps_order and may_fall and not keeps_order(member):
        return member, REVERSES
    return member, ""


class Folds:
    """The candidates, each fitted without each fold.

    Attributes:
        rows: The held-out rows, fold after fold.
        parts: Where each fold lies among them.
    """

    def __init__(self, plan: Plan, rows: Predictions, splits: Splits) -> None:
        held = np.concatenate([test for _, test in splits])
        self.plan, self.rows = plan, rows.take(held)
        # A row that is held out twice is still one observation.
        if rows.clusters is None and np.bincount(held).max() > 1:
            self.rows = self.rows.replace(clusters=torch.from_numpy(held).to(rows.labels.device))
        ends = np.cumsum([0, *(len(test) for _, test in splits)]).tolist()
        self.parts = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.members: dict[str, list[Calibrator]] = {name: [] for name in plan.candidates}
        self.dropped: dict[str, str] = {}  # Each name maps to the reason.
        is_lean = needs_no_widening(rows, plan.candidates.values())
        with LateProgress("calibrating") as progress:
            for fold, (train, _) in enumerate(splits):
                others = rows.take(train) if is_lean else rows.take(train).compact()
                for name in list(self.members):
                    member, objection = fit_copy(plan, name, others)
                    self.members[name].append(member)
                    if objection:
                        self.drop(name, objection)
                progress((fold + 1) / (len(splits) + 1))

        self._check_line()

    def _check_line(self) -> None:
        """Drop the line if a few absurd scores, as naive Bayes gives, spoiled its Brier score."""
        if next(iter(self.members)) == "shrunk_platt" and not self.plan.is_rare:
            forecasts = Forecasts.of(self.probs(2), self.rows, self.plan.scoring)
            if forecasts.gain(np.array([0.0, 1.0])).mean > 0:
                self.drop("shrunk_platt", "does no better than the identity")

    def drop(self, name: str, reason: str) -> None:
        self.dropped[name] = reason
        del self.members[name]

    def probs(self, count: int | None = None) -> Tensor:
        """Return the held-out probabilities [K, N, C] of all members, or of the first few."""
        wanted = list(self.members.values())[:count]
        shape = len(wanted), len(self.rows), self.rows.classes
        probs = self.rows.labels.new_empty(shape, dtype=torch.float64)
        for fold, part in enumerate(self.parts):
            scores = Scores.of(self.rows.take(part))
            masked = scores.raw == -math.inf if has_masks(self.rows) else None
            for place, members in enumerate(wanted):
                found = members[fold]._map().to(probs.device)(scores)
                is_plain = isinstance(members[fold], Identity) and masked is None
                probs[place, part] = (
                    found if is_plain else without_zeros(found, masked, probs.dtype)
                )
        return probs

    def forecasts(self) -> Forecasts:
        by_fold = list(zip(*self.members.values(), strict=True))
        if not needs_no_widening(self.rows, by_fold[0]):
            return Forecasts.of(self.probs(), self.rows, self.plan.scoring)
        rates = [[1 / getattr(x, "temperature_", 1) for x in members] for members in by_fold]
        return Forecasts.tempered(self.rows, self.parts, rates, self.plan.scoring)


class Choice(NamedTuple):
    """The weights of the forecasts, and how they were reached.

    Attributes:
        weights: The share ``trust`` of ``best``, with the rest on the first forecast.
        best: The weights with the best held-out score.
        trust: The share of that blend's gain which noise does not explain.
        error: The standard error of that gain.
    """

    weights: Array
    best: Array
    trust: float
    error: float


def choose(forecasts: Forecasts, plan: Plan, blend: bool = True) -> Choice:
    """Return the best blend or single forecast, drawn back as far as its gain could be noise."""
    singles = np.eye(forecasts.count)
    best = forecasts.best_blend() if blend else min(singles, key=forecasts.score)
    gain = forecasts.gain(best)
    # With few events, picking the best of several maps flatters its gain over a good line.
    noise = gain.error * (1.5 if plan.is_rare else 1)
    # As in empirical Bayes, the trust is the share of the gain that noise does not explain.
    trust = 1 - (noise / gain.mean) ** 2 if gain.mean > noise + 1e-12 else 0.0
    if not blend or trust > 0.99:
        trust = float(trust > 0)
    return Choice(trust * best + (1 - trust) * singles[0], best, trust, gain.error)
