"""Training objectives: ``objective(head, features, labels)`` gives a batch's loss."""

from fastcal.objectives._gather import world_size
from fastcal.objectives._loss_objective import LossObjective
from fastcal.objectives._objectives import ICALD, MMD, NLL, HeadLike, Objective, is_anchored
from fastcal.objectives._resolve import from_plain, resolve, settings_of, to_plain

__all__ = ["ICALD", "MMD", "NLL"]
