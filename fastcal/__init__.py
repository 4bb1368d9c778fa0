"""Fast, exact calibration for PyTorch classifiers."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from fastcal import losses, nn, objectives, reference
from fastcal._core import __version__ as __version__
from fastcal.ops import (
    FallbackWarning,
    ald_log_probs,
    ald_nll,
    ald_probs,
    anchor_penalty,
    backend,
    build_info,
    cdf_log_probs,
    cdf_probs,
    icald_penalty,
    median_bandwidth,
    mmce_loss,
    row_stats,
    smmd_loss,
)

if _TYPE_CHECKING:
    from fastcal import calibrators, metrics, plots
    from fastcal._loading import load
    from fastcal._report import Report, report
    from fastcal.calibrators import calibrate
    from fastcal.training import TabularClassifier, Trainer, fit_natural_posterior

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
    "row_stats",
    "smmd_loss",
]

# Loaded on first use, so that the ops do not wait for scikit-learn.
_LAZY = {
    "Trainer": "training",
    "TabularClassifier": "training",
    "calibrate": "calibrators",
    "fit_natural_posterior": "training",
    "load": "_loading",
    "Report": "_report",
    "report": "_report",
}


def __getattr__(name: str) -> object:
    if name in ("calibrators", "metrics", "plots", "text", "vision"):
        return _import_module(f"fastcal.{name}")
    if name in _LAZY:
        return getattr(_import_module(f"fastcal.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'fastcal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
