"""A blend of calibrators, chosen by cross-validation."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fastcal._core import (
    Array,
    Predictions,
    Seed,
    check_choice,
    check_flag,
    check_integer,
    counted,
    generator,
    shortened,
    visible,
)
from fastcal.calibrators.base import (
    Calibrator,
    Identity,
    Map,
    Scores,
    dealt,
    sampled,
    split_by,
    tallied,
    with_relative_weights,
)
from fastcal.calibrators.selection._candidates import (
    Plan,
    named,
    needs_no_widening,
    plan,
    rare_event,
)
from fastcal.calibrators.selection._cross_validation import (
    REVERSES,
    Folds,
    choose,
    fit_copy,
    sample_size,
)
from fastcal.calibrators.selection._order import least_logs
from fastcal.calibrators.selection._rare_classes import (
    is_wide,
    rare_classes,
    rare_lines,
    rare_tables,
    rescaled,
)
from fastcal.calibrators.selection._stacking import SCORINGS
from fastcal.calibrators.solvers import MOST_KEPT
from fastcal.metrics import with_copies
from fastcal.ops import row_pass

_LEAST_ROWS = 10
_MOST_ROWS, _MOST_SCORES = 100_000, 5_000_000  # The blend is chosen on no more than these.
_SCORE_NAMES = {"brier": "Brier", "nll": "NLL"}
_LEFT_ALONE = " That could be noise, so the scores are left as they are."


def _blend(
    scores: Scores,
    members: nn.ModuleList,
    weights: Tensor,
    least: Tensor | None = None,
    lines: Tensor | None = None,
) -> Tensor:
    if least is not None:
        logs = scores.log_probs()
        scores = Scores(logs.where(logs >= least[0], least[1]), True)
    parts = [weights[place] * member(scores) for place, member in enumerate(members)]
    probs = sum(parts[1:], parts[0])
    return probs if lines is None else rescaled(probs, lines)


def _rows_to_choose_on(rows: Predictions, given: dict[str, Calibrator]) -> int:
    if needs_no_widening(rows, given.values()):
        return _MOST_ROWS
    if (rare := rare_event(rows)) is None:
        return sample_size(rows.classes, _MOST_ROWS, _MOST_SCORES)
    # Past some forty for each event, other rows add next to nothing.
    events = int(rows.labels.bincount(rows.counts, 2)[rare])
    return min(max(40 * events, _MOST_ROWS // 5), _MOST_ROWS)


def _sample(rows: Predictions, most: int, random: np.random.Generator, merge: bool) -> Predictions:
    """Return at most so many rows. If equal ones may be merged, their order plays no part."""
    if merge:
        # A temperature sees little of a wide row that these two statistics do not show.
        keys = row_pass(rows, ["margin", "entropy"], 1).sum(0) if is_wide(rows) else None
        rows = tallied(rows, keys)
    return sampled(rows, most, random, rare_event(rows))


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Calibrator, name="auto"):
    """A blend of the calibrators that suit the data, with weights that cross-validation chooses.

    As far as the gain could be noise, the weight goes to the identity; or for a rare event, to a
    Platt map that is drawn toward the identity. With two classes it keeps the order of the scores,
    unless the labels clearly ask otherwise. :meth:`summary` says what was chosen, and why.

    Args:
        candidates: Names or calibrators to try beside the identity. By default they depend on the
            rows. ``"strict_isotonic"`` and ``"pooled_isotonic"``, which is also strict, are
            :class:`Isotonic` with a smoothing of 1 / (N + 1).
        scoring: The proper score to minimise: ``"brier"``, ``"nll"``, or ``"auto"``, which is the
            NLL if one of two classes is rare and otherwise the Brier score.
        keep_predictions: Uses only methods that never change the predicted class.
        blend: If False, takes the single best candidate.
        cv: The number of stratified folds, which keep ``clusters`` whole; or any scikit-learn
            splitter, which gets those as its groups; or pairs of row indices.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        random_state: A seed or a generator for the folds.

    Attributes:
        weights_: By name, the share of each calibrator in the blend.
        calibrators_: By name, those calibrators, fitted on all rows.
        cv_scores_: By name, the cross-validated score of each candidate that could be fitted.
        rare_classes_: The rare classes, among three or more, that got a line of their own.

    Example:
        >>> print(fastcal.calibrate([0.9, 0.2], [1, 0]).summary())
        The scores are left as they are: 2 rows are too few to choose a calibrator.
    """

    candidates: Sequence[str | Calibrator] | None = None
    scoring: str = "auto"
    keep_predictions: bool = False
    blend: bool = True
    cv: Any = 5
    random_state: Seed = None

    _saved = (
        *("weights_", "calibrators_", "cv_scores_"),
        *("_score_name_", "_dropped_", "_reason_", "_least_", "_lines_"),
    )
    _least_ = _lines_ = cast("Array | None", None)
    _fits_in_chunks = True

    def _saved_options(self) -> dict[str, Any]:
        """Describe a splitter and do not save it, since it is code."""
        is_plain = isinstance(self.cv, (numbers.Integral, str))
        return super()._saved_options() | ({} if is_plain else {"cv": repr(self.cv)[:200]})

    def _fit(self, examples: Predictions) -> None:
        check_choice("scoring", self.scoring, ("auto", *SCORINGS))
        check_flag("keep_predictions", self.keep_predictions)
        check_flag("blend", self.blend)
        has_splitter = not isinstance(self.cv, (numbers.Number, str, type(None)))
        count = None if has_splitter else check_integer("cv", self.cv, 2)
        random, given = generator(self.random_state), None
        rows = with_relative_weights(with_copies(examples))
        if self.candidates is not None:
            given = named(self.candidates, rows, int(random.integers(2**31)))
        self._dropped_: dict[str, str] = {}
        self.cv_scores_: dict[str, float] = {}
        self._score_name_ = ""
        clusters = None if rows.clusters is None else len(rows.clusters.unique())
        if rows.observations < _LEAST_ROWS or clusters == 1:
            self._leave_alone(
                rows, "one cluster is" if clusters == 1 else f"{rows.observations} rows are"
            )
            return
        sample = _sample(rows, _rows_to_choose_on(rows, given or {}), random, not has_splitter)
        chosen = plan(rows, sample, given, self.scoring, self.keep_predictions)
        if count is None:
            folds = Folds(chosen, sample, split_by(self.cv, rows, sample))
        else:
            folds = Folds(chosen, *dealt(sample, count, random))
        self._choose(folds)
        while not self._fit_members(folds, rows, random):
            self._choose(folds)
        if sample.observations < rows.observations:
            self._reason_ += f" The blend was then fitted on all {rows.observations:,} rows."
        if clusters and examples.clusters is None:
            self._reason_ += f" Rows are repeated, so they were taken as {clusters:,} clusters."
        if chosen.keeps_order and not self._changes_nothing():
            self._least_ = least_logs(rows)
        if given is None and self.blend and not self.keep_predictions and rows.classes > 2:
            self._rescale_rare_classes(chosen, rows)

    def _leave_alone(self, rows: Predictions, what: str) -> None:
        self.weights_ = {"identity": 1.0}
        self.calibrators_: dict[str, Calibrator] = {
            "identity": Identity(from_logits=rows.from_logits)
        }
        self.calibrators_["identity"]._fit_rows(rows, self._class_dim_)
        self._reason_ = f"The scores are left as they are: {what} too few to choose a calibrator."

    def _choose(self, folds: Folds) -> None:
        forecasts, names = folds.forecasts(), list(folds.members)
        weights, best, trust, error = choose(forecasts, folds.plan, self.blend)
        scores = [forecasts.score(single) for single in np.eye(len(names))]
        self.cv_scores_, self._dropped_ = dict(zip(names, scores, strict=True)), folds.dropped
        self.weights_ = {name: float(x) for name, x in zip(names, weights, strict=True) if x > 0}
        self._score_name_ = _SCORE_NAMES[folds.plan.scoring]
        first = "the identity" if names[0] == "identity" else names[0]
        self._reason_ = "One class is rare, so the start is shrunk_platt. " * folds.plan.is_rare + (
            f"Over {len(folds.parts)} folds of {folds.rows.observations:,} rows, the best "
            f"{'blend' if self.blend else 'candidate'} lowers {self._score_name_} from "
            f"{scores[0]:.4g} to {forecasts.score(best):.4g}, with a standard error of {error:.2g}."
        )
        if trust == 0 and names[0] == "identity":
            self._reason_ += _LEFT_ALONE
        elif trust == 0:
            self._reason_ += f" That could be noise, so {first} is used alone."
        elif trust < 1:
            self._reason_ += f" Part of that could be noise, so {1 - trust:.0%} moved to {first}."

    def _fit_members(self, folds: Folds, rows: Predictions, random: np.random.Generator) -> bool:
        """Fit the members on all rows. Return False if one reversed the order and was dropped."""
        # A method that widens all its rows at once gets no more than it can hold.
        most = max(MOST_KEPT // rows.classes, _LEAST_ROWS)
        wide = [name for name in self.weights_ if not folds.plan.candidates[name]._fits_in_chunks]
        few = _sample(rows, most, random, True) if wide and len(rows) > most else rows
        if few.observations < rows.observations:
            self._reason_ += f" To save memory, {' and '.join(wide)} took {most:,} rows."
        self.calibrators_ = {}
        for name in self.weights_:
            member, objection = fit_copy(folds.plan, name, few if name in wide else rows)
            if objection == REVERSES:
                folds.drop(name, objection)
                return False
            member._class_dim_, self.calibrators_[name] = self._class_dim_, member
        return True

    def _rescale_rare_classes(self, chosen: Plan, rows: Predictions) -> None:
        if not len(classes := rare_classes(rows)):
            return
        tempered = self.calibrators_.get("temperature") or fit_copy(chosen, "temperature", rows)[0]
        maps = [each._map().to(classes.device) for each in (self, tempered)]
        tables = rare_tables(rows, lambda x: [f(Scores.of(rows.take(x))) for f in maps], classes)
        self._lines_ = rare_lines(tables, classes, rows.classes)
        if rescaled := self.rare_classes_:
            self._reason_ = self._reason_.replace(_LEFT_ALONE, " That could be noise.") + (
                f" {counted(len(rescaled), 'rare class', 'rare classes')} got a separate "
                f"line: {shortened(', '.join(map(visible, rescaled)), 200)}."
            )

    @property
    def rare_classes_(self) -> list[Any]:
        first = getattr(self.calibrators_.get("rare_lines"), "lines_", None)
        biases = [lines[1] for lines in (first, self._lines_) if lines is not None]
        return self.classes_[np.any(biases, 0)].tolist() if biases else []

    def summary(self) -> str:
        """Describe what was tried, and why the blend was chosen.

        Returns:
            A table of each candidate's cross-validated score and weight, followed by the reason.
        """
        check_is_fitted(self)
        if not self.cv_scores_:
            return self._reason_
        width = max(map(len, ["Candidate", *self.cv_scores_, *self._dropped_]))
        lines = [f"{'Candidate':{width}}  {self._score_name_:>10}  Weight"]
        for name, score in sorted(self.cv_scores_.items(), key=lambda item: item[1]):
            lines.append(f"{name:{width}}  {score:#10.5g}  {self.weights_.get(name, 0):6.2f}")
        lines += [f"{name:{width}}  left out: {why}" for name, why in self._dropped_.items()]
        return "\n".join([*lines, self._reason_])

    def _map(self) -> Map:
        members = nn.ModuleList(member._map() for member in self.calibrators_.values())
        steps = {"least": self._least_, "lines": self._lines_}
        return Map(_blend, members=members, weights=np.array([*self.weights_.values()]), **steps)

    def _keeps_argmax(self) -> bool:
        return self._lines_ is None and all(x._keeps_argmax() for x in self.calibrators_.values())

    def _changes_nothing(self) -> bool:
        return self._lines_ is None and list(self.weights_) == ["identity"]
