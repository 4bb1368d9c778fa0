"""Which calibrators `Auto` tries, given the number of rows and classes."""

from collections.abc import Sequence

from fastcal._core import Seed, check_choice
from fastcal.calibrators.base import Calibrator, Examples, Identity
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


def _isotonics(examples: Examples) -> dict[str, Calibrator]:
    smoothing = 1 / (examples.total + 1)
    return {
        "pooled_isotonic": Isotonic(strict=True, pooled=True, smoothing=smoothing),
        "strict_isotonic": Isotonic(strict=True, smoothing=smoothing),
    }


def suited(examples: Examples) -> dict[str, Calibrator]:
    rows, classes, isotonics = len(examples), examples.classes, _isotonics(examples)
    rarest = int(examples.labels.bincount(minlength=classes).min())
    is_binary = classes == 2
    conditions = {
        "identity": (Identity(), True),
        "temperature": (TemperatureScaling(), True),
        "structured_vector": (StructuredVectorScaling(), True),
        "structured_matrix": (
            StructuredMatrixScaling(),
            2 < classes <= _MAX_MATRIX_CLASSES and rows >= 5 * classes,
        ),
        "platt": (PlattScaling(), is_binary and rarest >= 10),
        "beta": (BetaCalibration(), is_binary and rarest >= 25),
        "quadratic": (QuadraticScaling(), is_binary and rarest >= 50),
        "pooled_isotonic": (isotonics["pooled_isotonic"], rows >= 100),
        "strict_isotonic": (isotonics["strict_isotonic"], rows >= 100 * classes),
    }
    return {name: calibrator for name, (calibrator, suits) in conditions.items() if suits}


def named(
    methods: Sequence[str | Calibrator], examples: Examples, random_state: Seed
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
        if not calibrator._takes_weights and (examples.weights != 1).any():
            raise TypeError(f"{type(calibrator).__name__} cannot take sample_weight")
        if not isinstance(calibrator, Identity):
            candidates[method if isinstance(method, str) else " ".join(repr(method).split())] = (
                calibrator
            )
    return candidates
