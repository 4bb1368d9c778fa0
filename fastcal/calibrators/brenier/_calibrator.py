"""Brenier isotonic regression as a calibrator."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal._core import (
    Array,
    Data,
    Predictions,
    Seed,
    as_tensor,
    check_choice,
    check_flag,
    check_number,
    read_scores,
)
from fastcal.calibrators.base import Calibrator, Map, Scores, log_floor, with_finite_scores
from fastcal.calibrators.binning import outcomes, toward_uniform
from fastcal.calibrators.brenier import _fit as brenier

_TIED_LOG_ODDS = 1e-11
_MUCH_ACCURACY = 0.03


def _rounded_probs(scores: Scores) -> Tensor:
    """Rounds probabilities. The largest is what the others leave, so sure rows stay distinct."""
    probs = scores.probs()
    if not scores.from_logits:  # Scaling a row that is only rounded would part it from its copy.
        shares = scores.raw.clamp(min=0)
        probs = torch.where((shares.sum(1, keepdim=True) - 1).abs() < 2**-23, shares, probs)
    probs = brenier.rounded(probs)
    top = probs.argmax(1, keepdim=True)
    return probs.scatter(1, top, 1 - probs.scatter(1, top, 0).sum(1, keepdim=True))


def _margins(scores: Scores) -> Tensor:
    """Subtracts each row's maximum, which changes its cost in every cell alike."""
    return scores.raw - scores.raw.amax(1, keepdim=True)


def _points(scores: Scores, raw: bool, **view: Any) -> Tensor:
    if scores.raw.shape[1] == 2:
        columns = scores.raw if raw else scores.log_probs(view["floor"])
        return columns[:, 1:] - columns[:, :1]
    return brenier.in_frame(_margins(scores), **view) if raw else _rounded_probs(scores)


def _probabilities(scores: Scores, raw: bool, **arrays: Any) -> Tensor:
    view = {name: arrays.pop(name) for name in ("floor", "origin", "unit") if name in arrays}
    probs = brenier.values_at(_points(scores, raw, **view), **arrays)
    return (
        probs.masked_fill(~scores.raw.isfinite().all(1, keepdim=True), math.nan) if raw else probs
    )


def _with_ties_joined(log_odds: Array) -> Array:
    """Values that differ only by rounding become the least of them."""
    values, places = np.unique(log_odds[:, 0], return_inverse=True)
    is_first = np.append(True, np.diff(values) > _TIED_LOG_ODDS)
    return values[is_first][is_first.cumsum() - 1][places, None]


def _on_simplex(values: Array) -> Array:
    values = values.clip(0, 1)
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else values


@dataclass(kw_only=True, eq=False, repr=False)
class BrenierIsotonic(Calibrator, name="brenier"):
    """Isotonic regression for any number of classes, by optimal transport.

    It cuts the scores into convex cells of equal mass and gives each cell one probability row, so
    that the map is cyclically monotone. With two classes it is isotonic regression. Use it for a
    few classes whose errors no scaling describes. It predicts at most ``n_cells`` different
    classes, and warns if that costs much accuracy. From three classes on it takes at most 1,024
    cells, and 2^27 distinct rows times cells.

    Args:
        n_cells: A number; "auto" for about (N / C)^(1/3) for each class, or with two classes
            one for each distinct row; or "cv" or a list of numbers, to choose by the Brier score
            over three folds.
        n_init: How many starts to try. "auto" is 3, or 10 with under three cells for each class.
        smoothing: The share of the uniform row in every output. "auto" adds one row to each cell.
        raw_scores: Fit on the scores as they are, which may be any finite numbers, such as an
            SVM's margins. ``from_logits`` is then not read.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        random_state: For the starts.

    Attributes:
        support_: [n_cells, C], each cell's probabilities before smoothing.
        objective_: The Brier score of the fitted rows before smoothing.
        smoothing_: The share that was used.
        cv_errors_: Rows of a number of cells and its held-out Brier score, or None.

    Example:
        >>> scores = [[0.9, 0.1, 0], [0.8, 0, 0.2], [0, 0.9, 0.1], [0.1, 0.8, 0.1]]
        >>> calibrator = fastcal.calibrators.BrenierIsotonic(n_cells=2, smoothing=0)
        >>> calibrator.fit(scores, [0, 0, 1, 1]).predict_proba([[0.6, 0.3, 0.1]]).round(2)
        array([[1., 0., 0.]])
    """

    n_cells: brenier.Cells = "auto"
    n_init: int | str = "auto"
    smoothing: float | str = "auto"
    raw_scores: bool = False
    random_state: Seed = None

    _saved = ("support_", "objective_", "cv_errors_", "smoothing_", "_view_", "_cells_")

    def _read(self, scores: Data, labels: Data | None, class_dim: int | None) -> Predictions:
        check_flag("raw_scores", self.raw_scores)
        # Raw scores are read as logits that must be finite.
        if self.raw_scores and labels is not None:
            return read_scores("scores", scores, True, class_dim, labels)
        return super()._read(scores, labels, class_dim)

    def _checked(self, rows: Predictions) -> Predictions:
        rows = super()._checked(rows)
        return with_finite_scores("raw scores", rows) if self.raw_scores else rows

    def _fit(self, examples: Predictions) -> list[Warning]:
        if isinstance(self.smoothing, str):
            check_choice("smoothing", self.smoothing, ["auto"])
        else:
            check_number("smoothing", self.smoothing, 0, 1)
        scores = Scores.of(examples)
        view: dict[str, Any] = {"raw": bool(self.raw_scores)}
        if examples.classes == 2:
            view["floor"] = log_floor(examples)
        elif self.raw_scores:
            view |= brenier.frame_of(_margins(scores))
        tensors: dict[str, Any] = {
            k: as_tensor(v) if isinstance(v, np.ndarray) else v for k, v in view.items()
        }
        points = _points(scores, **tensors).numpy()
        targets = outcomes(examples).numpy()
        if examples.classes == 2:
            points, targets = (
                points if self.raw_scores else _with_ties_joined(points),
                targets[:, 1:],
            )

        options = {name: getattr(self, name) for name in ("n_cells", "n_init", "random_state")}
        fit = brenier.fit(points, targets, examples.row_weights.numpy(), **options)
        # Each column of the targets stands for so many.
        columns = 2 if examples.classes == 2 else 1
        self.support_, self.objective_ = _on_simplex(fit.support), columns * fit.objective
        self.cv_errors_ = None if fit.cv_errors is None else fit.cv_errors * [1, columns]
        # On a line, cells that were pooled count as one.
        levels = len(np.unique(fit.support)) if examples.classes == 2 else len(fit.support)
        is_auto = self.smoothing == "auto"
        self.smoothing_ = levels / (levels + examples.total) if is_auto else float(self.smoothing)
        values = _on_simplex(fit.arrays["values"])
        smoothed = toward_uniform(torch.from_numpy(values), self.smoothing_).numpy()
        self._view_, self._cells_ = view, fit.arrays | {"values": smoothed}
        fitted = _on_simplex(brenier.predict(points, fit.arrays))
        return _lost_accuracy(examples, fitted, len(self.support_))

    def _map(self) -> Map:
        return Map(_probabilities, **self._view_, **self._cells_)


def _lost_accuracy(examples: Predictions, fitted: Array, cells: int) -> list[Warning]:
    labels, weights = examples.labels.numpy(), examples.row_weights.numpy()
    # A class seen once stands for those not seen, which no cell predicts.
    is_learnt = np.bincount(labels, weights)[labels] > 1
    before = weights @ (Scores.of(examples).raw.numpy().argmax(1) == labels) / examples.total
    after = weights @ ((fitted.argmax(1) == labels) & is_learnt) / examples.total
    if before - after <= max(_MUCH_ACCURACY, 5 / examples.total):
        return []
    message = (
        f"Brenier isotonic regression with {cells} cells for {examples.classes} classes takes "
        f"accuracy from {before:.3f} to about {after:.3f}. Use more cells or more rows, or "
        "method='temperature', which keeps every predicted class."
    )
    return [UserWarning(message)]
