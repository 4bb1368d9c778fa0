"""Fast, exact calibration for PyTorch classifiers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from fastcal import losses, nn, objectives, reference
from fastcal.ops._backend import FallbackWarning, backend, build_info
from fastcal.ops._cdf import (
    ald_log_probs,
    ald_nll,
    ald_probs,
    anchor_penalty,
    cdf_log_probs,
    cdf_probs,
    icald_penalty,
)
from fastcal.ops._median import median_bandwidth
from fastcal.ops._mmce import mmce_loss
from fastcal.ops._smmd import smmd_loss

if _TYPE_CHECKING:
    from fastcal import calibrators, metrics, plots
    from fastcal._loading import load
    from fastcal._report._report import Report, report
    from fastcal.calibrators._calibrate import calibrate
    from fastcal.training._natural_posterior import fit_natural_posterior
    from fastcal.training._tabular import TabularClassifier
    from fastcal.training._trainer import Trainer

__version__ = "0.1.0"

__all__ = [
    "FallbackWarning",
    "Report",
    "TabularClassifier",
    "Trainer",
    "ald_log_probs",
    "ald_nll",
    "ald_probs",
    "anchor_penalty",
    "backend",
    "build_info",
    "calibrate",
    "calibrators",
    "cdf_log_probs",
    "cdf_probs",
    "fit_natural_posterior",
    "icald_penalty",
    "load",
    "losses",
    "median_bandwidth",
    "metrics",
    "mmce_loss",
    "nn",
    "objectives",
    "plots",
    "reference",
    "report",
    "smmd_loss",
]

# Loaded on first use, so that the ops do not wait for scikit-learn.
_LAZY = {
    "Trainer": "training._trainer",
    "TabularClassifier": "training._tabular",
    "calibrate": "calibrators._calibrate",
    "fit_natural_posterior": "training._natural_posterior",
    "load": "_loading",
    "Report": "_report._report",
    "report": "_report._report",
}


def __getattr__(name: str) -> object:
    if name in ("calibrators", "metrics", "plots", "text", "vision"):
        return _import_module(f"fastcal.{name}")
    if name in _LAZY:
        return getattr(_import_module(f"fastcal.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'fastcal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
