"""Held-out forecasts of several calibrators, and the blend of them that those support."""

import math
from typing import NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import Array, LateProgress, Predictions
from fastcal.calibrators.base import Calibrator, Scores, has_masks, without_zeros
from fastcal.calibrators.selection._candidates import named, needs_no_widening, suited
from fastcal.calibrators.selection._stacking import Forecasts
from fastcal.calibrators.solvers import MOST_KEPT

_FEWEST_SAMPLED = 1000  # rows, unless even those are too many scores to widen


def sample_size(classes: int, most_rows: int, most_scores: int) -> int:
    """How many rows to cross-validate on."""
    return min(
        most_rows, max(most_scores // classes, min(_FEWEST_SAMPLED, MOST_KEPT // classes), 20)
    )


def fit_copy(candidate: Calibrator, rows: Predictions) -> tuple[Calibrator, bool]:
    """A fitted copy, and whether it converged."""
    member = candidate._blank().set_params(from_logits=rows.from_logits)
    troubles = member._fit_rows(rows)
    return member, not any(isinstance(trouble, ConvergenceWarning) for trouble in troubles)


class Folds:
    """The candidates, each fitted without each fold. Row i is in fold i modulo their number."""

    def __init__(
        self,
        candidates: dict[str, Calibrator],
        rows: Predictions,
        count: int,
        keep_predictions: bool = False,
    ) -> None:
        self.rows, self.count = rows, min(count, len(rows))
        self.of_row = np.arange(len(rows)) % self.count
        self.members: dict[str, list[Calibrator]] = {name: [] for name in candidates}
        self.dropped: dict[str, str] = {}  # with the reason
        with LateProgress("calibrating") as progress:
            for fold in range(self.count):
                others = rows.take(self.of_row != fold)
                others = (
                    others if needs_no_widening(rows, candidates.values()) else others.compact()
                )
                for name in list(self.members):
                    member, converged = fit_copy(candidates[name], others)
                    self.members[name].append(member)
                    if keep_predictions and not member._keeps_argmax():
                        self.dropped[name] = "can change the predicted class"
                    elif not converged:
                        self.dropped[name] = "has no sound fit on some fold"
                    if name in self.dropped:
                        del self.members[name]
                progress((fold + 1) / (self.count + 1))

    def probs(self) -> Tensor:
        """Each member's held-out probabilities: [K, N, C] on the rows' device."""
        shape = len(self.members), len(self.rows), self.rows.classes
        probs = self.rows.labels.new_empty(shape, dtype=torch.float64)
        for fold in range(self.count):
            scores = Scores.of(self.rows.take(slice(fold, None, self.count)))
            masked = scores.raw == -math.inf if has_masks(self.rows) else None
            for place, members in enumerate(self.members.values()):
                found = members[fold]._map().to(probs.device)(scores)
                probs[place, fold :: self.count] = without_zeros(found, masked, probs.dtype)
        return probs

    def forecasts(self, scoring: str) -> Forecasts:
        by_fold = list(zip(*self.members.values(), strict=True))
        if not needs_no_widening(self.rows, by_fold[0]):
            return Forecasts.of(self.probs(), self.rows, scoring)
        rates = [[1 / getattr(x, "temperature_", 1) for x in members] for members in by_fold]
        return Forecasts.tempered(self.rows, rates, scoring)


class Choice(NamedTuple):
    weights: Array  # of each forecast
    best: Array  # the same, before any weight went back to the model's own
    trust: float  # the share that did not
    error: float  # the standard error of the best blend's gain


def choose(forecasts: Forecasts, blend: bool = True) -> Choice:
    """The best blend or single forecast, drawn back as far as its gain could be noise."""
    singles = np.eye(forecasts.count)
    best = forecasts.best_blend() if blend else min(singles, key=forecasts.score)
    gain = forecasts.gain(best)
    # Empirical Bayes: the share of the gain that noise does not explain.
    trust = 1 - (gain.error / gain.mean) ** 2 if gain.mean > gain.error + 1e-12 else 0.0
    if not blend or trust > 0.99:
        trust = float(trust > 0)
    return Choice(trust * best + (1 - trust) * singles[0], best, trust, gain.error)


class HeldOut(NamedTuple):
    probs: Tensor  # [N, C]
    error: float  # the standard error of their gain in Brier score
    shares: dict[str, float]  # of each calibrator, when all the rows choose


def cross_validate(
    rows: Predictions, method: str | Calibrator, folds: int, seed: int
) -> HeldOut | None:
    """What a method would give rows that it has not seen, or None if it has no sound fit.

    Under ``"auto"``, each fold gets the blend that the other folds' forecasts choose.
    """
    candidates = suited(rows) if method == "auto" else named([method], rows, seed)
    fitted = Folds(candidates, rows, folds)
    if method != "auto" and fitted.dropped:
        return None
    each, names = fitted.probs(), list(fitted.members)
    probs, shares = each[-1], {names[-1]: 1.0}
    if method == "auto":
        forecasts, probs = Forecasts.of(each, rows, "brier"), torch.empty_like(probs)
        for fold in range(folds):
            weights = each.new_tensor(choose(forecasts.among(fitted.of_row != fold)).weights)
            probs[fold::folds] = torch.tensordot(weights, each[:, fold::folds], 1)
        ranked = sorted(zip(names, choose(forecasts).weights, strict=True), key=lambda x: -x[1])
        shares = {name: float(weight) for name, weight in ranked if weight > 0}
    both = Forecasts.of(torch.stack([each[0], probs]), rows, "brier")
    return HeldOut(probs, both.gain(np.array([0.0, 1.0])).error, shares)
