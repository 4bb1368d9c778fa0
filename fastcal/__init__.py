"""Fast, exact calibration for PyTorch classifiers."""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING


def _is_the_command() -> bool:
    """Whether this process was started as ``fastcal`` or as ``python -m fastcal``."""
    # While Python looks for the module of -m, only orig_argv has the module's name.
    arguments = _sys.orig_argv[-len(_sys.argv) :] if _sys.argv[:1] == ["-m"] else _sys.argv
    return bool(arguments) and _os.path.basename(arguments[0]) in ("fastcal", "fastcal.exe")


# These imports register torch.ops.fastcal. The command imports what it needs when it needs it, so
# that its help and its questions do not wait for torch.
if _TYPE_CHECKING or not _is_the_command():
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
        linear_row_stats,
        median_bandwidth,
        mmce_loss,
        row_stats,
        smmd_loss,
    )

if _TYPE_CHECKING:
    from fastcal import calibrators, metrics, plots
    from fastcal._loading import load
    from fastcal._report import Report, report
    from fastcal.calibrators import adjust_prior, calibrate, estimate_prior
    from fastcal.training import TabularClassifier, Trainer, fit_natural_posterior

__all__ = [
    "FallbackWarning",
    "Report",
    "TabularClassifier",
    "Trainer",
    "adjust_prior",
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
    "estimate_prior",
    "fit_natural_posterior",
    "icald_penalty",
    "linear_row_stats",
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
_PACKAGES = ("calibrators", "losses", "metrics", "nn", "objectives", "plots", "reference")
_LAZY = {
    "Trainer": "training",
    "TabularClassifier": "training",
    "adjust_prior": "calibrators",
    "calibrate": "calibrators",
    "estimate_prior": "calibrators",
    "fit_natural_posterior": "training",
    "load": "_loading",
    "Report": "_report",
    "report": "_report",
}


def __getattr__(name: str) -> object:
    if name in (*_PACKAGES, "text", "vision"):
        return _import_module(f"fastcal.{name}")
    if name in __all__:
        return getattr(_import_module(f"fastcal.{_LAZY.get(name, 'ops')}"), name)
    raise AttributeError(f"module 'fastcal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
