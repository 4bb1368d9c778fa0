"""Losses on logits: ``loss(logits, labels)``, with classes on the last axis or ``class_dim``."""

from fastcal.losses._brier import BrierLoss
from fastcal.losses._calm import FocalLoss, GeneralizedCELoss, InverseFocalLoss, LogLoss
from fastcal.losses._custom import LocalLoss
from fastcal.losses._cwls import CWLSLoss
from fastcal.losses._evidential import EvidentialLoss
from fastcal.losses._initialising import SelfInitialising
from fastcal.losses._local import Local
from fastcal.losses._log_space import clamp_value
from fastcal.losses._loss import Loss
from fastcal.losses._natural_posterior import LOG_EVIDENCE_BOUND, NaturalPosteriorLoss
from fastcal.losses._not_calm import MAELoss, PowerLoss, TaylorCELoss
from fastcal.losses._reweighted import BSCEGRALoss, DualFocalLoss

__all__ = [
    "BSCEGRALoss",
    "BrierLoss",
    "CWLSLoss",
    "DualFocalLoss",
    "EvidentialLoss",
    "FocalLoss",
    "GeneralizedCELoss",
    "InverseFocalLoss",
    "LocalLoss",
    "LogLoss",
    "MAELoss",
    "NaturalPosteriorLoss",
    "PowerLoss",
    "TaylorCELoss",
]
