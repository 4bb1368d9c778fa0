"""Calibrators by name."""

from fastcal._core import Seed, check_choice
from fastcal.calibrators.base import ESTIMATORS, Calibrator


def names() -> list[str]:
    """List the methods that :func:`fastcal.calibrate` accepts.

    Returns:
        Their names, in alphabetical order.

    Example:
        >>> "temperature" in fastcal.calibrators.names()
        True
    """
    return sorted(
        name
        for name, kind in ESTIMATORS.items()
        if issubclass(kind, Calibrator) and kind._takes_scores and kind._is_method
    )


def make(method: str | Calibrator, from_logits: bool, random_state: Seed) -> Calibrator:
    """Return an unfitted calibrator. An instance lends its options, and any seed that it has."""
    if isinstance(method, Calibrator) and method._takes_scores:
        calibrator = method._blank()
    else:
        check_choice("method", method, names())
        calibrator = ESTIMATORS[str(method)]()
    calibrator.from_logits = from_logits or calibrator.from_logits
    if getattr(calibrator, "random_state", 0) is None:
        calibrator.random_state = random_state
    return calibrator
