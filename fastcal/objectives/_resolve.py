"""Turns what a user passes as ``objective`` into one, and that into plain data and back."""

from dataclasses import fields, replace
from typing import Any

from fastcal import losses
from fastcal._core import check_choice
from fastcal.losses import Loss
from fastcal.objectives._loss_objective import LossObjective
from fastcal.objectives._objectives import ICALD, MMD, NLL, Objective

# Saved files hold these names.
_NAMES: dict[str, type[Objective] | type[Loss]] = {
    "nll": NLL,
    "mmd": MMD,
    "icald": ICALD,
    "log": losses.LogLoss,
    "focal": losses.FocalLoss,
    "inverse_focal": losses.InverseFocalLoss,
    "generalized_ce": losses.GeneralizedCELoss,
    "mae": losses.MAELoss,
    "power": losses.PowerLoss,
    "taylor_ce": losses.TaylorCELoss,
    "brier": losses.BrierLoss,
    "cwls": losses.CWLSLoss,
    "dual_focal": losses.DualFocalLoss,
    "bsce_gra": losses.BSCEGRALoss,
    "evidential": losses.EvidentialLoss,
    "natural_posterior": losses.NaturalPosteriorLoss,
}


def resolve(objective: Objective | Loss | str) -> Objective:
    """Turns a name or a loss into an objective. A loss may have state, so it is copied."""
    if isinstance(objective, str):
        check_choice("objective", objective, _NAMES)
        objective = _NAMES[objective]()
    if isinstance(objective, Loss):
        return LossObjective(objective, ignore_index=objective.ignore_index)
    if isinstance(objective, LossObjective):
        return replace(objective)
    if isinstance(objective, Objective):
        return objective
    raise TypeError(
        "objective must be a name or an instance from fastcal.objectives or fastcal.losses, "
        f"got {objective!r}"
    )


def settings_of(objective: Objective | Loss) -> dict[str, Any]:
    """Returns the arguments that build the objective again."""
    if isinstance(objective, Loss):
        return objective._settings()
    return {field.name: getattr(objective, field.name) for field in fields(objective)}


def to_plain(objective: Objective | Loss | str) -> dict[str, Any] | str:
    """The name and settings. A loss's state is not among them: it is in the ``state_dict``."""
    if isinstance(objective, str):
        check_choice("objective", objective, _NAMES)
        return objective
    if isinstance(objective, LossObjective):
        objective = objective.loss
    for name, kind in _NAMES.items():
        if type(objective) is kind:  # A subclass would come back as its parent.
            return {"name": name, "settings": settings_of(objective)}
    raise TypeError(
        f"only a built-in objective can be saved, since a file holds no code, got {objective!r}"
    )


def from_plain(data: Any) -> Objective | Loss | str:
    """Undoes :func:`to_plain`, and gives a name, an objective or a loss as that was given."""
    try:
        if isinstance(data, str):
            check_choice("objective", data, _NAMES)
            return data
        return _NAMES[data["name"]](**data["settings"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"the saved objective is damaged or from a newer fastcal, got {data!r}"
        ) from error
