"""A blend of calibrators, chosen by cross-validation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fastcal._core import (
    Array,
    LateProgress,
    Seed,
    check_choice,
    check_flag,
    check_integer,
    generator,
)
from fastcal.calibrators.base import Calibrator, Examples, Map, Scores, finish
from fastcal.calibrators.selection import _candidates
from fastcal.calibrators.selection._stacking import SCORINGS, Forecasts

_LEAST_ROWS = 10
_MOST_ROWS, _MOST_SCORES = 100_000, 5_000_000  # to choose on; the chosen are fitted on all rows
_SCORE_NAMES = {"brier": "Brier", "nll": "NLL"}


def _blend(scores: Scores, members: nn.ModuleList, weights: Tensor) -> Tensor:
    parts = [weights[place] * member(scores) for place, member in enumerate(members)]
    return sum(parts[1:], parts[0])


def _shuffled_within_labels(examples: Examples, random: np.random.Generator) -> Examples:
    """Any evenly spaced rows of it are then a stratified sample."""
    examples = examples.in_fixed_order()
    examples = examples.take(np.lexsort([random.random(len(examples)), examples.labels.numpy()]))
    most = min(_MOST_ROWS, max(_MOST_SCORES // examples.classes, 1000))
    if len(examples) <= most:
        return examples
    return examples.take(np.linspace(0, len(examples) - 1, most).astype(np.int64))


def _fit_member(candidate: Calibrator, examples: Examples) -> tuple[Calibrator, bool]:
    """A fitted copy, and whether it converged."""
    member = candidate._blank().set_params(from_logits=examples.from_logits)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        member._fit_examples(examples)
    for warning in caught:
        if not issubclass(warning.category, UserWarning):
            warnings.warn(warning.message, stacklevel=2)
    return member, not any(issubclass(w.category, ConvergenceWarning) for w in caught)


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Calibrator, name="auto"):
    """Blends the calibrators that suit the data, with weights that cross-validation chooses.

    The identity is always among them, and takes over as far as the gain could be noise.
    :meth:`summary` says what was tried and why the blend was chosen.

    Args:
        candidates: Names or calibrators to try beside the identity. By default they depend on the
            numbers of rows and classes. ``"strict_isotonic"`` and ``"pooled_isotonic"``, which is
            also strict, are :class:`Isotonic` with a smoothing of 1 / (N + 1).
        scoring: The proper score to minimise: ``"brier"`` or ``"nll"``.
        keep_predictions: Uses only methods that never change the predicted class.
        blend: If False, takes the single best candidate.
        cv: The number of stratified folds.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        random_state: For the folds.

    Attributes:
        weights_: By name, the share of each calibrator in the blend.
        calibrators_: By name, those calibrators, fitted on all rows.
        cv_scores_: By name, the cross-validated score of each candidate that could be fitted.

    Example:
        >>> print(fastcal.calibrate([0.9, 0.2], [1, 0]).summary())
        The scores are left as they are: 2 rows are too few to choose a calibrator.
    """

    candidates: Sequence[str | Calibrator] | None = None
    scoring: str = "brier"
    keep_predictions: bool = False
    blend: bool = True
    cv: int = 5
    random_state: Seed = None

    _saved = ("weights_", "calibrators_", "cv_scores_", "_score_name_", "_dropped_", "_reason_")

    def _fit(self, examples: Examples) -> None:
        check_choice("scoring", self.scoring, SCORINGS)
        check_flag("keep_predictions", self.keep_predictions)
        check_flag("blend", self.blend)
        check_integer("cv", self.cv, 2)
        random = generator(self.random_state)
        if self.candidates is None:
            candidates = _candidates.suited(examples)
        else:
            candidates = _candidates.named(self.candidates, examples, int(random.integers(2**31)))
        self._score_name_ = _SCORE_NAMES[self.scoring]
        self._dropped_: dict[str, str] = {}
        self.cv_scores_: dict[str, float] = {}
        with LateProgress("calibrating") as progress:
            if len(examples) < _LEAST_ROWS:
                self.weights_ = {"identity": 1.0}
                self._reason_ = (
                    f"The scores are left as they are: {len(examples)} rows are too few to choose "
                    "a calibrator."
                )
            else:
                sample = _shuffled_within_labels(examples, random)
                self._choose(self._cross_validate(candidates, sample, progress), sample)
                if len(sample) < len(examples):
                    self._reason_ += f" The blend was then fitted on all {len(examples):,} rows."
            if examples.total >= 2 * len(examples) and "identity" in self.weights_:
                self._reason_ += " Noise is judged by rows, whatever they weigh."
            self.calibrators_ = {
                name: _fit_member(candidates[name], examples)[0] for name in self.weights_
            }

    def _cross_validate(
        self, candidates: dict[str, Calibrator], examples: Examples, progress: LateProgress
    ) -> dict[str, Tensor]:
        folds, masked = min(self.cv, len(examples)), examples.masked()
        fold_of = torch.arange(len(examples)) % folds
        held_out = {}
        for place, (name, candidate) in enumerate(candidates.items()):
            probs = torch.empty(examples.given.shape, dtype=torch.float64)
            for fold in range(folds):
                member, converged = _fit_member(candidate, examples.take(fold_of != fold))
                if self.keep_predictions and not member._keeps_argmax():
                    self._dropped_[name] = "can change the predicted class"
                    break
                if not converged:
                    self._dropped_[name] = "has no sound fit on some fold"
                    break
                probs[fold_of == fold] = member._map()(examples.take(fold_of == fold).scores())
                progress((place + (fold + 1) / (folds + 1)) / len(candidates))
            else:
                held_out[name] = finish(probs, probs, masked)
        return held_out

    def _choose(self, held_out: dict[str, Tensor], examples: Examples) -> None:
        forecasts = Forecasts([*held_out.values()], examples.labels, examples.weights, self.scoring)
        singles = np.eye(len(held_out))
        scores = [forecasts.score(single) for single in singles]
        best: Array = forecasts.best_blend() if self.blend else singles[np.argmin(scores)]
        gain = forecasts.gain(best)
        # Empirical Bayes: the share of the gain that noise does not explain.
        trust = 1 - (gain.error / gain.mean) ** 2 if gain.mean > gain.error + 1e-12 else 0.0
        if not self.blend or trust > 0.99:
            trust = float(trust > 0)
        weights = trust * best + (1 - trust) * singles[0]
        self.cv_scores_ = dict(zip(held_out, scores, strict=True))
        self.weights_ = {name: float(x) for name, x in zip(held_out, weights, strict=True) if x > 0}
        found = (
            f"Over {min(self.cv, len(examples))} folds of {len(examples):,} rows, the best "
            f"{'blend' if self.blend else 'candidate'} lowers {self._score_name_} from "
            f"{scores[0]:.4g} to {forecasts.score(best):.4g}, with a standard error of "
            f"{gain.error:.2g}."
        )
        if trust == 0:
            found += " That could be noise, so the scores are left as they are."
        elif trust < 1:
            found += f" Part of that could be noise, so {1 - trust:.0%} moved to the identity."
        self._reason_ = found

    def summary(self) -> str:
        """A table of what was tried, and the reason for the choice."""
        check_is_fitted(self)
        if not self.cv_scores_:
            return self._reason_
        width = max(map(len, ["Candidate", *self.cv_scores_, *self._dropped_]))
        lines = [f"{'Candidate':{width}}  {self._score_name_:>8}  Weight"]
        for name, score in sorted(self.cv_scores_.items(), key=lambda item: item[1]):
            lines.append(f"{name:{width}}  {score:8.5f}  {self.weights_.get(name, 0):6.2f}")
        lines += [f"{name:{width}}  left out: {why}" for name, why in self._dropped_.items()]
        return "\n".join([*lines, self._reason_])

    def _map(self) -> Map:
        members = nn.ModuleList(member._map() for member in self.calibrators_.values())
        return Map(_blend, members=members, weights=np.array([*self.weights_.values()]))

    def _keeps_argmax(self) -> bool:
        return all(member._keeps_argmax() for member in self.calibrators_.values())
