"""The calibrator of multilabel scores."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Self

from fastcal._core import (
    IGNORE_INDEX,
    Classes,
    Data,
    Multilabel,
    Predictions,
    Seed,
    check_entries,
    check_floats,
    in_kind,
    plain_torch,
    read_class_scores,
    read_multilabel,
    two_columns,
    warn_caller,
)
from fastcal.calibrators.base import (
    Calibration,
    Calibrator,
    Map,
    Scores,
    as_counts,
    widest_float,
)
from fastcal.calibrators.multilabel._class_lines import class_lines
from fastcal.calibrators.multilabel._tables import limits_of, log_odds, tabulate
from fastcal.calibrators.selection import make
from fastcal.metrics import accuracy

_LEAST_PROBABILITY = 1e-100  # The shared map is never believed to give less.


def _shared_odds(odds: Tensor, shared: nn.Module) -> Tensor:
    probs = shared(Scores(two_columns(odds.reshape(-1), True), True))
    logs = probs.clamp(min=max(_LEAST_PROBABILITY, torch.finfo(probs.dtype).tiny)).log()
    return (logs[:, 1] - logs[:, 0]).reshape(odds.shape)


def _calibrated_odds(
    scores: Scores, shared: nn.Module, limits: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    return _shared_odds(log_odds(scores.raw, scores.from_logits, limits), shared) * weight + bias


class MultilabelCalibration(Calibration):
    """The module of a multilabel fit, whose map gives log-odds. An invalid score gives NaN."""

    def forward(self, scores: Tensor) -> Tensor:  # type: ignore[override]
        check_floats("scores", scores)
        wide = scores.to(widest_float(scores.device))
        is_vector = scores.ndim == 1 and self.classes == 1
        wide = wide[:, None] if is_vector else wide.movedim(self.class_dim, -1)
        if wide.shape[-1] != self.classes:
            raise ValueError(
                f"scores must have the {self.classes} classes of the fit on axis {self.class_dim}, "
                f"got shape {tuple(scores.shape)}"
            )
        valid = ~wide.isnan() if self.from_logits else (wide >= -0.01) & (wide <= 1.01)
        odds = self.map(Scores(wide.where(valid, 0.5), self.from_logits))
        dtype = torch.promote_types(scores.dtype, torch.float32)
        if self.log:
            output = F.logsigmoid(odds).to(dtype)
        else:  # Neither outcome is ruled out by rounding.
            limits = torch.finfo(dtype)
            output = odds.sigmoid().to(dtype).clamp(limits.tiny, 1 - limits.eps / 2)
        if self.masks:
            output = output.masked_fill(wide == -math.inf, -math.inf if self.log else 0)
        output = output.masked_fill(~valid, math.nan)
        return output[:, 0] if is_vector else output.movedim(-1, self.class_dim)


@dataclass(kw_only=True, eq=False, repr=False)
class MultilabelScaling(Calibrator, name="multilabel"):
    """One map for all classes of multilabel scores, and then a line on each class's log-odds.

    The lines are drawn together as far as cross-validation asks, so a class with a handful of
    positives stays near the shared map unless the classes differ. Rows are not normalised. It is
    what ``fastcal.calibrate(..., multilabel=True)`` gives.

    Args:
        method: The shared map: any that :func:`fastcal.calibrate` has for two classes.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes. Scores of three axes or more need it.
        random_state: For a shared map that draws.

    Attributes:
        shared_: The shared map, a calibrator of logits.
        weight_: [C], each class's slope on the shared map's log-odds. It is above 0.
        bias_: [C], each class's intercept.

    Example:
        >>> scores, labels = [[0.9, 0.9]] * 400, [[1, 0], [1, 1], [1, 1], [0, 0]] * 100
        >>> calibrator = fastcal.calibrators.MultilabelScaling("temperature").fit(scores, labels)
        >>> calibrator.predict_proba([[0.9, 0.9]]).round(2)
        array([[0.75, 0.5 ]])
    """

    method: str | Calibrator = field(default="auto", kw_only=False)
    random_state: Seed = None

    _saved = ("shared_", "weight_", "bias_", "_limits_")
    _is_method = False
    _vector_classes = 1

    @plain_torch()
    def fit(
        self,
        scores: Data,
        labels: Data,
        *,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        clusters: Data | None = None,
        classes: Classes | None = None,
        class_dim: int | None = None,
        ignore_index: int = IGNORE_INDEX,
    ) -> Self:
        """Fits on rows that the model was not trained on.

        Args:
            scores: Each class's own probability or logit: [N, C], or [N] for one class.
            labels: 0 or 1 for each score, or ``ignore_index`` where that is not known.
            sample_weight, clusters, classes, class_dim: As in :meth:`Calibrator.fit`.
            counts: As there too, but only for one class.
            ignore_index: The label of an entry that is not known.

        Returns:
            This calibrator.
        """
        class_dim = self.class_dim if class_dim is None else class_dim
        by_row: Any = {"sample_weight": sample_weight, "counts": counts, "clusters": clusters}
        data = read_multilabel(
            scores,
            labels,
            name="scores",
            from_logits=self.from_logits,
            class_dim=class_dim,
            classes=classes,
            ignore_index=ignore_index,
            **by_row,
        )
        fitted = self._blank()
        for trouble in fitted._fit_classes(data, class_dim):
            warn_caller(str(trouble), type(trouble))
        self._adopt(fitted)
        self._note_columns(scores)
        self._refuses_probs_ = self.from_logits and not _are_all_probs(data.rows)
        return self

    def _fit_classes(self, data: Multilabel, class_dim: int | None = None) -> list[Warning]:
        data.refuse_counts()
        self.shared_ = make(self.method, True, self.random_state).set_params(class_dim=None)
        data = data.reweighted(lambda weights: as_counts(weights, data.rows.observations))
        self._note_input(data.rows, class_dim)
        self._limits_ = np.array(limits := limits_of(data))
        tables = tabulate(data, limits)
        self._masks_ = data.rows.from_logits and not tables.contradicts_a_mask
        troubles = self.shared_._fit_rows(self.shared_._checked(tables.pooled))
        self.weight_, self.bias_ = np.ones(data.rows.classes), np.zeros(data.rows.classes)
        if data.rows.classes > 1:
            lines = class_lines(_shared_odds(tables.odds, self.shared_._map()), tables.weights)
            self.weight_, self.bias_ = (values.numpy() for values in lines)
        return troubles

    def _fit(self, examples: Predictions) -> None:
        raise TypeError("MultilabelScaling is no method of its own: pass multilabel=True")

    def _read(self, scores: Data, labels: Data | None, class_dim: int | None) -> Predictions:
        rows = read_class_scores("scores", scores, self._from_logits_, class_dim)
        if rows.classes != len(self.classes_):
            raise ValueError(
                f"scores must have the {len(self.classes_)} classes of the fit, got {rows.classes}"
            )
        return rows

    def _refuse_probs(self, scores: Data, rows: Predictions) -> None:
        if len(rows) * rows.classes >= 20 and _are_all_probs(rows):
            raise ValueError(
                "scores must be logits, as in the fit, but all lie from 0 to 1. Pass "
                "ln(p / (1 - p)). If they really are logits, call to_module() on them."
            )

    def _checked(self, rows: Predictions) -> Predictions:
        check_entries("scores", rows, rows.gather())
        return rows

    def _map(self) -> Map:
        fitted = {"limits": self._limits_, "weight": self.weight_, "bias": self.bias_}
        return Map(_calibrated_odds, shared=self.shared_._map(), **fitted)

    def _module(self, log: bool) -> Calibration:
        options = {"from_logits": self._from_logits_, "masks": self._masks_, "log": log}
        return MultilabelCalibration(self._map(), len(self.classes_), **options)

    def _by_class(self, scores: Data, log: bool) -> Any:
        answers, device = self._predict(scores, log)
        if np.ndim(scores) == 1:
            return in_kind(answers[:, 0], device)
        return in_kind(
            answers.movedim(-1, -1 if self._class_dim_ is None else self._class_dim_), device
        )

    def predict(self, scores: Data) -> Any:
        """Returns whether each class is more likely than not.

        Args:
            scores: As in :meth:`fit`.

        Returns:
            Booleans in the shape of the scores.
        """
        return self.predict_proba(scores) > 0.5

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, ignore_index: int = IGNORE_INDEX
    ) -> float:
        """Returns the accuracy of :meth:`predict`.

        Args:
            X, y: Scores and labels, as in :meth:`fit`.
            sample_weight, ignore_index: As in :meth:`fit`.

        Returns:
            The mean accuracy over the classes, from 0 to 1.
        """
        reading: Any = {"class_dim": self._class_dim_, "ignore_index": ignore_index}
        probs = self.predict_proba(X)
        return accuracy(probs, y, multilabel=True, sample_weight=sample_weight, **reading)


def _are_all_probs(rows: Predictions) -> bool:
    """Whether the scores vary, and all lie from 0 to 1."""
    ends = (map(float, chunk.gather().aminmax()) for chunk in rows.chunks())
    return all(0 <= low < high <= 1 for low, high in ends)
