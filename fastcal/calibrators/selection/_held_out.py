"""What a method would give rows that it has not seen, for the report."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, Predictions
from fastcal.calibrators.base import (
    Calibrator,
    Identity,
    dealt,
    with_relative_weights,
)
from fastcal.calibrators.selection._candidates import Plan, named, plan, rare_event
from fastcal.calibrators.selection._cross_validation import Folds, choose
from fastcal.calibrators.selection._rare_classes import (
    rare_classes,
    rare_lines,
    rare_tables,
    rescaled,
)
from fastcal.calibrators.selection._stacking import Forecasts, Gain

_Z = 1.959964
_CLEAR_DEVIANCE = 9.21  # A chi-square with two degrees of freedom passes this once in 100.


class HeldOut(NamedTuple):
    """A method's forecasts of rows that it was not fitted on.

    Attributes:
        rows: The observations that were given, in another order.
        probs: The forecasts [N, C], or None if every fold left the scores as they are.
        error: The standard error of their gain in Brier score.
        scoring: The proper score that judges them.
        helps: Whether they clearly lower that score.
    """

    rows: Predictions
    probs: Tensor | None
    error: float
    scoring: str
    helps: bool


def _blends(folds: Folds, each: Tensor) -> Tensor:
    """Give each fold the blend that the other folds' forecasts choose."""
    rows, probs = folds.rows, torch.empty_like(each[0])
    forecasts = Forecasts.of(each, rows, folds.plan.scoring)
    for part in folds.parts:
        weights = each.new_tensor(choose(forecasts.without(part), folds.plan).weights)
        probs[part] = torch.tensordot(weights, each[:, part], 1)
    if rows.classes == 2 or not len(classes := rare_classes(rows)):
        return probs
    tested = [probs, *(each[k] for k, name in enumerate(folds.members) if name == "temperature")]

    def table_of(fold: slice) -> Array:
        return rare_tables(rows.take(fold), lambda x: [p[fold][x] for p in tested], classes)

    tables = [table_of(part) for part in folds.parts]
    for fold, part in enumerate(folds.parts):
        lines = rare_lines(np.sum(tables[:fold] + tables[fold + 1 :], 0), classes, rows.classes)
        probs[part] = (
            probs[part] if lines is None else rescaled(probs[part], each.new_tensor(lines))
        )
    return probs


def cross_validate(
    rows: Predictions, method: str | Calibrator, count: int, seed: int
) -> HeldOut | None:
    """Forecast each of ``count`` folds. Return None if the method has no sound fit on one."""
    rows = with_relative_weights(rows)
    if method == "auto":
        chosen = plan(rows, rows)
    else:
        scoring = "brier" if rare_event(rows) is None else "nll"
        chosen = Plan({"identity": Identity()} | named([method], rows, seed), scoring)
    # Stratified folds would each repeat the sample's chance surplus of a class, and a calibrator
    # that learnt it would seem to gain.
    parted, splits = dealt(rows, count, np.random.default_rng(seed), stratify=False)
    if len(splits) < 2:
        return None
    folds = Folds(chosen, parted, splits)
    if method != "auto" and folds.dropped:
        return None
    each = folds.probs()
    probs = _blends(folds, each) if method == "auto" else each[-1]
    both = torch.stack([each[list(folds.members).index("identity")], probs])
    if torch.equal(*both):
        return HeldOut(folds.rows, None, 0.0, chosen.scoring, False)
    gains: dict[str, Gain] = {
        scoring: Forecasts.of(both, folds.rows, scoring).gain(np.array([0.0, 1.0]))
        for scoring in {"brier", chosen.scoring}
    }
    gain, error = gains[chosen.scoring]
    # A gain's standard error grows with the gain, so with few events the likelihood sees more.
    is_off = chosen.deviance > _CLEAR_DEVIANCE
    # Rows that miss 1 by rounding gain a trace from any calibrator.
    helps = error > 0 and gain > (0 if is_off else _Z * error) + 1e-9
    return HeldOut(folds.rows, probs, gains["brier"].error, chosen.scoring, bool(helps))
