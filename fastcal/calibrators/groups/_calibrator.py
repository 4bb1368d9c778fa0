"""A global calibrator, followed by trees that correct the errors which depend on features."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from typing_extensions import Self

from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Classes,
    Data,
    Features,
    Predictions,
    Seed,
    check_flag,
    check_integer,
    check_row_order,
    counted,
    generator,
    listing,
    plain_torch,
    read_features,
    row_slices,
    to_host,
)
from fastcal.calibrators.base import Calibrator, sampled
from fastcal.calibrators.groups._boosting import LEAF_ROWS, boost, import_lightgbm
from fastcal.calibrators.groups._encoding import encode_like, encoded, layout_of
from fastcal.calibrators.groups._trees import MOST_ENTRIES, Corrected, Corrections, split_columns
from fastcal.calibrators.selection import make, rare_event, sample_size
from fastcal.metrics import read_batch, with_copies

_MOST_SCORES, _MOST_INPUTS = 4_000_000, 40_000_000  # that the trees are fitted on
_NO_FEATURES = (
    "this calibrator reads features, so it needs features=, with a row for each of the scores'"
)


@dataclass(kw_only=True, eq=False, repr=False)
class Multicalibration(Calibrator, name="multicalibration"):
    """A calibrator that also repairs the groups which features can tell apart.

    It fits ``method`` on the scores, and then rounds of small boosted trees on the features and the
    current log-odds. Each round adds its trees to the log-odds, and rescales the sum by the factor
    of least log loss (MCGrad, by Tax et al.). It stops at the first round that does not lower the
    cross-validated log loss. Unless the first round clearly beats both the start and a round
    without the features, it predicts exactly what ``method`` does.
    ``fastcal.calibrate(..., features=table)`` gives one.

    Fitting needs LightGBM, from the extra ``groups``. Loading and predicting do not.

    Args:
        method: The global repair: a name or a calibrator, as in :func:`fastcal.calibrate`.
        max_rounds: The most rounds of trees.
        cv: The number of stratified folds, which keep ``clusters`` whole.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        random_state: For the folds, and for a ``method`` that draws.

    Attributes:
        calibrator_: The fitted global repair.
        n_rounds_: How many rounds of trees follow it.
        columns_: The names of the features, in the order that :meth:`encode` gives them.
        cv_losses_: The cross-validated log loss before the first round, and after each one tried.

    Example:
        >>> site, labels = ["a", "b"] * 1000, [1, 0, 1, 0, 1, 0, 0, 1] * 250
        >>> calibrator = fastcal.calibrate([0.5] * 2000, labels, features={"site": site})
        >>> calibrator.predict_proba([0.5, 0.5], features={"site": ["a", "b"]}).round(2)
        array([[0.25, 0.75],
               [0.75, 0.25]])
    """

    method: str | Calibrator = field(default="auto", kw_only=False)
    max_rounds: int = 20
    cv: int = 3
    random_state: Seed = None

    _saved = ("calibrator_", "cv_losses_", "_layouts_", "_rounds_", "_reason_")
    _is_method = False

    @plain_torch()
    def fit(
        self,
        scores: Data,
        labels: Data,
        *,
        features: Features | None = None,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        clusters: Data | None = None,
        classes: Classes | None = None,
        class_dim: int | None = None,
        ignore_index: int = IGNORE_INDEX,
    ) -> Self:
        """Fit on rows that the model was not trained on.

        Args:
            scores: Probabilities of shape [..., C], or logits with ``from_logits``; or [N] for
                class 1.
            labels: Class indices or names among ``classes``, in the shape of the rows.
            features: A data frame, a mapping of columns, or an array or tensor [..., D]. Columns
                may hold numbers, booleans, dates, text or categories, and missing values.
            sample_weight, counts, classes, class_dim, ignore_index: As in :meth:`Calibrator.fit`.
            clusters: A name for each row. Give it whenever rows are not independent, or the trees
                will be rewarded for recognising a patient or a session by its features.

        Returns:
            The calibrator. If the fit raises, an earlier one is left whole.
        """
        if features is None:
            raise TypeError(_NO_FEATURES)
        check_row_order(scores=scores, labels=labels, features=features)
        check_integer("max_rounds", self.max_rounds, 0)
        check_integer("cv", self.cv, 2)
        if isinstance(self.method, Calibrator) and not self.method._is_method:
            raise TypeError(f"method must be a calibrator of scores alone, got {self.method!r}")
        import_lightgbm()
        base = make(self.method, self.from_logits, self.random_state)
        axes = (x for x in (class_dim, self.class_dim, base.class_dim) if x is not None)
        options: dict[str, Any] = {
            "sample_weight": sample_weight,
            "counts": counts,
            "clusters": clusters,
            "classes": classes,
            "class_dim": next(axes, None),
            "ignore_index": ignore_index,
        }
        rows = read_batch(scores, labels, from_logits=base.from_logits, name="scores", **options)
        columns = read_features(features, rows.shape)
        fitted = self._blank()
        fitted.calibrator_ = base.fit(scores, labels, **options)
        fitted._note_input(rows, options["class_dim"])
        sizes = np.zeros(math.prod(rows.shape))
        sizes[_numbers(rows)] = 1 if rows.counts is None else to_host(rows.counts)
        fitted._layouts_ = [layout_of(column, sizes) for column in columns]
        fitted._fit_trees(rows, np.stack([*map(encoded, columns, fitted._layouts_)], 1))
        self._adopt(fitted)
        self._note_columns(scores)
        return self

    def _fit(self, examples: Predictions) -> None:
        raise TypeError("Multicalibration is no method of its own: pass features=")

    def _fit_trees(self, given: Predictions, table: Array) -> None:
        random = generator(self.random_state)
        # Copies of a row must share a fold, since trees can learn them by heart.
        rows = with_copies(given)
        width = (table.shape[1] + 2) * (1 if rows.classes == 2 else min(rows.classes, MOST_ENTRIES))
        most = sample_size(rows.classes, max(_MOST_INPUTS // width, 1000), _MOST_SCORES)
        rows = sampled(rows, most, random, rare_event(rows))
        module = self.calibrator_._module(True).to(rows.scores.device)
        logs = torch.cat([module(chunk.gather().double()) for chunk in rows.chunks()])
        features = torch.from_numpy(table[_numbers(rows)])
        rows = rows.with_scores(logs, True).on_host()
        # No tree can move a probability of 0, so a label that has one says nothing to them.
        is_possible = rows.label_scores() > -math.inf
        rows, features = rows.take(is_possible).compact(), features[is_possible]
        self._rounds_: list[dict[str, Any]] = []
        self.cv_losses_: list[float] = []
        if rows.observations < 2 * LEAF_ROWS or rows.units < self.cv or not self.max_rounds:
            size = counted(rows.units, "row" if rows.clusters is None else "cluster")
            self._reason_ = f"No trees were tried, with {size} and max_rounds={self.max_rounds}."
            return
        categorical = [k for k, x in enumerate(self._layouts_) if x["kind"] == "category"]
        found = boost(rows, features, categorical, self.cv, self.max_rounds, random)
        self._rounds_, self.cv_losses_ = found.rounds, found.losses
        self._reason_ = (
            f"Over {self.cv} folds of {rows.observations:,} rows, "
            f"{counted(max(self.n_rounds_, 1), 'round')} of trees took the NLL from "
            f"{found.losses[0]:.4g} to {found.losses[max(self.n_rounds_, 1)]:.4g}. "
        )
        if not self.n_rounds_:
            self._reason_ += "No clear gain is due to the features, so they are not used."
        elif used := [self.columns_[place] for place in self._used()]:
            self._reason_ += f"By their number of splits, they read {listing(used)}."
        else:
            self._reason_ += "They read only the scores."

    @property
    def n_rounds_(self) -> int:
        return len(self._rounds_)

    @property
    def columns_(self) -> list[str]:
        return [layout["name"] for layout in self._layouts_]

    def _used(self) -> list[int]:
        """Return the places of the features that the trees read, the most often read first."""
        count = len(self._layouts_)
        read = np.concatenate([np.zeros(0, np.int64), *map(split_columns, self._rounds_)])
        splits = np.bincount(read, minlength=count)[:count]
        return np.argsort(-splits, kind="stable")[: np.count_nonzero(splits)].tolist()

    def summary(self) -> str:
        """Return the global repair's summary, and what the trees added to it.

        Returns:
            Lines of text, the last of which names the features that the trees read.
        """
        check_is_fitted(self)
        base = self.calibrator_
        opening = base.summary() if hasattr(base, "summary") else f"The global repair is {base!r}."
        return f"{opening}\n{self._reason_}"

    def _given(self, features: Features | None) -> Calibrator:
        check_is_fitted(self)
        if features is None:
            raise TypeError(_NO_FEATURES)
        return _WithFeatures(self, features)

    def predict_proba(self, scores: Data, *, features: Features | None = None) -> Any:
        """Return calibrated probabilities, as :meth:`Calibrator.predict_proba` does.

        Args:
            scores: Of the kind that ``fit`` took, with the classes on the same axis.
            features: The columns of the fit, in any order and among others if they have names. A
                category or a missing value that the fit never saw gets the average correction.

        Returns:
            The shape of the scores, or [N, 2] for a vector.
        """
        return self._given(features).predict_proba(scores)

    def predict_log_proba(self, scores: Data, *, features: Features | None = None) -> Any:
        """Return the logarithm of :meth:`predict_proba`.

        Args:
            scores, features: As in :meth:`predict_proba`.

        Returns:
            The same shape, with -inf for a masked class.
        """
        return self._given(features).predict_log_proba(scores)

    def predict(self, scores: Data, *, features: Features | None = None) -> Any:
        """Return the likeliest of ``classes_`` after calibration, for each row.

        Args:
            scores, features: As in :meth:`predict_proba`.

        Returns:
            Labels, in the shape of the rows.
        """
        return self._given(features).predict(scores)

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        ignore_index: int = IGNORE_INDEX,
        *,
        features: Features | None = None,
    ) -> float:
        """Return the accuracy of :meth:`predict`.

        Args:
            X, y: Scores and labels, such as ``fit`` takes.
            sample_weight, ignore_index, features: As in :meth:`fit`.

        Returns:
            A number from 0 to 1.
        """
        return self._given(features).score(X, y, sample_weight, ignore_index)

    def encode(self, features: Features) -> Array:
        """Turn a table into the numbers that the module of :meth:`to_module` reads.

        Args:
            features: As in :meth:`predict_proba`, with one axis of rows.

        Returns:
            A float64 array [N, D], in the order of ``columns_``.
        """
        check_is_fitted(self)
        return encode_like(features, None, self._layouts_, self._used())

    @plain_torch()
    def to_module(self, *, log: bool = False) -> nn.Module:
        """Return a copy of the fitted map, which is called as ``module(scores, features)``.

        Its features are a tensor [..., D] in the order of ``columns_``, with NaN where missing.
        Numbers go in as they are, and :meth:`encode` gives the codes of text and dates.

        Args:
            log: Whether it gives log-probabilities, and not probabilities.

        Returns:
            A module that follows ``.to(device)``, and computes in float64.
        """
        check_is_fitted(self)
        check_flag("log", log)
        base, axis = self.calibrator_.to_module(log=True), self._class_dim_
        shape = -1 if axis is None else axis, len(self._layouts_)
        return Corrected(base, Corrections(self._rounds_), *shape, bool(log)).eval()

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        dtype: str = "float32",
        ndim: int | None = None,
        log: bool = False,
    ) -> None:
        """Export the global repair if no trees follow it, and otherwise raise a ``TypeError``.

        Args:
            path, dtype, ndim, log: As in :meth:`Calibrator.to_onnx`.
        """
        check_is_fitted(self)
        if self.n_rounds_:
            raise TypeError(
                "an ONNX model reads scores alone, and this calibrator also reads features. Serve "
                "it with fastcal.load or to_module(), neither of which needs LightGBM."
            )
        self.calibrator_.to_onnx(path, dtype=dtype, ndim=ndim, log=log)


def _numbers(rows: Predictions) -> Array | slice:
    """Return the places of the rows among those that were given."""
    return slice(None) if (kept := rows.kept) is None else kept


class _WithFeatures(Calibrator):
    """A fitted ``Multicalibration`` and the features of one call, which is a plain calibrator."""

    def __init__(self, fitted: Multicalibration, features: Features) -> None:
        self.fitted, self.features = fitted, features
        self.classes_, self._class_dim_ = fitted.classes_, fitted._class_dim_

    @plain_torch()
    def _predict(
        self, scores: Data, log: bool = False, then: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, torch.device | None]:
        check_row_order(scores=scores, features=self.features)
        fitted = self.fitted
        answers, device = fitted.calibrator_._predict(scores, log or bool(fitted.n_rounds_))
        table = encode_like(self.features, (*answers.shape[:-1],), fitted._layouts_, fitted._used())
        rows = answers.view(-1, answers.shape[-1])
        if fitted.n_rounds_:
            module = Corrections(fitted._rounds_).to(rows.device)
            per_entry = table.shape[1] + max(x["roots"].shape[-1] for x in fitted._rounds_)
            width = rows.shape[1] + min(rows.shape[1] - 1, MOST_ENTRIES) * per_entry
            for part in row_slices(len(rows), width, rows.is_cpu):
                features = torch.from_numpy(table[part]).to(rows.device)
                rows[part] = module(rows[part].double(), features, log, rows.dtype)
        return (then(rows).view(*answers.shape[:-1], 1) if then else answers), device
