"""A blend of calibrators, chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fastcal._core import (
    Predictions,
    Seed,
    check_choice,
    check_flag,
    check_integer,
    generator,
    to_host,
)
from fastcal.calibrators.base import Calibrator, Map, Scores, in_fixed_order
from fastcal.calibrators.selection import _candidates
from fastcal.calibrators.selection._candidates import is_wide, needs_no_widening
from fastcal.calibrators.selection._cross_validation import Folds, choose, fit_copy, sample_size
from fastcal.calibrators.selection._stacking import SCORINGS
from fastcal.calibrators.solvers import MOST_KEPT
from fastcal.ops import row_pass

_LEAST_ROWS = 10
_MOST_ROWS, _MOST_SCORES = 100_000, 5_000_000  # to choose on
_SCORE_NAMES = {"brier": "Brier", "nll": "NLL"}


def _blend(scores: Scores, members: nn.ModuleList, weights: Tensor) -> Tensor:
    parts = [weights[place] * member(scores) for place, member in enumerate(members)]
    return sum(parts[1:], parts[0])


def _stratified_sample(rows: Predictions, most: int, random: np.random.Generator) -> Predictions:
    """At most so many rows, sorted by label so that evenly spaced ones are stratified too."""
    # Of a wide row, a temperature sees little that these two do not show.
    keys = row_pass(rows, ["margin", "entropy"], 1).sum(0) if is_wide(rows) else None
    rows = in_fixed_order(rows, keys)
    order = np.lexsort([random.random(len(rows)), to_host(rows.labels)])
    return rows.take(order[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)])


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
    _fits_in_chunks = True

    def _fit(self, examples: Predictions) -> None:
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
        self.weights_ = {"identity": 1.0}
        self._reason_ = (
            f"The scores are left as they are: {len(examples)} rows are too few to choose a "
            "calibrator."
        )
        if len(examples) >= _LEAST_ROWS:
            most = sample_size(examples.classes, _MOST_ROWS, _MOST_SCORES)
            most = _MOST_ROWS if needs_no_widening(examples, candidates.values()) else most
            sample = _stratified_sample(examples, most, random)
            self._choose(Folds(candidates, sample, self.cv, self.keep_predictions))
            if len(sample) < len(examples):
                self._reason_ += f" The blend was then fitted on all {len(examples):,} rows."
        # A method that widens all its rows at once gets no more than it can hold.
        most = max(MOST_KEPT // examples.classes, _LEAST_ROWS)
        widening = [name for name in self.weights_ if not candidates[name]._fits_in_chunks]
        few = examples
        if widening and len(examples) > most:
            few = _stratified_sample(examples, most, random)
            self._reason_ += f" To save memory, {' and '.join(widening)} took {most:,} of them."
        if examples.total >= 2 * len(examples) and "identity" in self.weights_:
            self._reason_ += " Noise is judged by rows, whatever they weigh."
        self.calibrators_ = {
            name: fit_copy(candidates[name], few if name in widening else examples)[0]
            for name in self.weights_
        }
        for member in self.calibrators_.values():
            member._class_dim_ = self._class_dim_

    def _choose(self, folds: Folds) -> None:
        forecasts, names = folds.forecasts(self.scoring), list(folds.members)
        weights, best, trust, error = choose(forecasts, self.blend)
        scores = [forecasts.score(single) for single in np.eye(len(names))]
        self.cv_scores_, self._dropped_ = dict(zip(names, scores, strict=True)), folds.dropped
        self.weights_ = {name: float(x) for name, x in zip(names, weights, strict=True) if x > 0}
        self._reason_ = (
            f"Over {folds.count} folds of {len(folds.rows):,} rows, the best "
            f"{'blend' if self.blend else 'candidate'} lowers {self._score_name_} from "
            f"{scores[0]:.4g} to {forecasts.score(best):.4g}, with a standard error of {error:.2g}."
        )
        if trust == 0:
            self._reason_ += " That could be noise, so the scores are left as they are."
        elif trust < 1:
            self._reason_ += (
                f" Part of that could be noise, so {1 - trust:.0%} moved to the identity."
            )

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
