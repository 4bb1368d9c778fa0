"""Heads that replace a last ``nn.Linear``, and a classifier that joins one to a backbone."""

from fastcal.nn._anchored import CANDIDATE_ANCHORS, MEAN_ANCHORS, MEAN_LOG_WEIGHTS, AnchoredHead
from fastcal.nn._classifier import Classifier
from fastcal.nn._head import DistributionHead, Head
from fastcal.nn._natural_posterior import NaturalPosteriorHead
from fastcal.nn._residual import ResidualFeatures

__all__ = [
    "AnchoredHead",
    "Classifier",
    "DistributionHead",
    "NaturalPosteriorHead",
    "ResidualFeatures",
]
