"""Which calibrators `Auto` tries, given the number of rows and classes."""

from collections.abc import Iterable, Sequence

from fastcal._core import Predictions, Seed, check_choice
from fastcal.calibrators.base import Calibrator, Identity
from fastcal.calibrators.binning import Isotonic
from fastcal.calibrators.linear import (
    BetaCalibration,
    PlattScaling,
    QuadraticScaling,
    StructuredMatrixScaling,
    StructuredVectorScaling,
    TemperatureScaling,
)
from fastcal.calibrators.selection._calibrate import make, names

_MAX_MATRIX_CLASSES = 200  # past that, its penalty leaves next to nothing off the diagonal
_MAX_WIDENED_CLASSES = 5000


def is_wide(rows: Predictions) -> bool:
    """Whether the rows are too wide for any method to widen enough of them to choose on."""
    return rows.classes > _MAX_WIDENED_CLASSES


def needs_no_widening(rows: Predictions, calibrators: Iterable[Calibrator]) -> bool:
    """Whether the rows are wide, and the row pass alone can fit and score the calibrators."""
    return is_wide(rows) and all(isinstance(x, (Identity, TemperatureScaling)) for x in calibrators)


def _isotonics(examples: Predictions) -> dict[str, Calibrator]:
    smoothing = 1 / (examples.total + 1)
    return {
        "pooled_isotonic": Isotonic(strict=True, pooled=True, smoothing=smoothing),
        "strict_isotonic": Isotonic(strict=True, smoothing=smoothing),
    }


def suited(examples: Predictions) -> dict[str, Calibrator]:
    rows, classes, isotonics = len(examples), examples.classes, _isotonics(examples)
    rarest = int(examples.labels.bincount(minlength=classes).min())
    is_binary = classes == 2
    conditions = {
        "identity": (Identity(), True),
        "temperature": (TemperatureScaling(), True),
        "structured_vector": (StructuredVectorScaling(), not is_wide(examples)),
        "structured_matrix": (
            StructuredMatrixScaling(),
            2 < classes <= _MAX_MATRIX_CLASSES and rows >= 5 * classes,
        ),
        "platt": (PlattScaling(), is_binary and rarest >= 10),
        "beta": (BetaCalibration(), is_binary and rarest >= 25),
        "quadratic": (QuadraticScaling(), is_binary and rarest >= 50),
        "pooled_isotonic": (isotonics["pooled_isotonic"], rows >= 100 and not is_wide(examples)),
        "strict_isotonic": (
            isotonics["strict_isotonic"],
            rows >= 100 * classes and not is_wide(examples),
        ),
    }
    return {name: calibrator for name, (calibrator, suits) in conditions.items() if suits}


def named(
    methods: Sequence[str | Calibrator], examples: Predictions, random_state: Seed
) -> dict[str, Calibrator]:
    if not isinstance(methods, (list, tuple)):
        raise TypeError(f"candidates must be a list of names or calibrators, got {methods!r}")
    candidates: dict[str, Calibrator] = {"identity": Identity()}
    isotonics = _isotonics(examples)
    for method in methods:
        chosen = method
        if isinstance(method, str):
            check_choice("candidates", method, [*names(), *isotonics])
            chosen = isotonics.get(method, method)
        calibrator = make(chosen, examples.from_logits, random_state)
        if not calibrator._takes_weights and (examples.row_weights != 1).any():
            raise TypeError(f"{type(calibrator).__name__} cannot take sample_weight")
        if not isinstance(calibrator, Identity):
            candidates[method if isinstance(method, str) else " ".join(repr(method).split())] = (
                calibrator
            )
    return candidates
