"""Which calibrators `Auto` tries and how it judges them, given the rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from fastcal._core import Predictions, Seed, check_choice
from fastcal.calibrators.base import Calibrator, Identity, has_label_on_zero
from fastcal.calibrators.binning import Isotonic
from fastcal.calibrators.linear import (
    BetaCalibration,
    EnsembleTemperatureScaling,
    PlattScaling,
    QuadraticScaling,
    ShrunkPlatt,
    SplineCalibration,
    StructuredMatrixScaling,
    StructuredVectorScaling,
    TemperatureScaling,
)
from fastcal.calibrators.selection._by_name import make, names
from fastcal.calibrators.selection._order import asks_for_reversal
from fastcal.calibrators.selection._rare_classes import FEWEST_FOR_RARITY, is_wide, rare_classes
from fastcal.calibrators.selection._rare_lines import RareLines

_MAX_MATRIX_CLASSES = 200  # Past that, the penalty leaves next to nothing off the diagonal.
_FEW_RARE = 0.25  # Rare classes are few if they have less than this share of the weight.
_TELLING_DEVIANCE = 4.6  # One calibrated model in ten reaches this.


class Plan(NamedTuple):
    candidates: dict[str, Calibrator]  # The first gets the weight that noise could explain.
    scoring: str
    keeps_argmax: bool = False
    keeps_order: bool = False
    is_rare: bool = False
    deviance: float = 0.0  # This compares two classes' scores as they are with their best line.


def needs_no_widening(rows: Predictions, calibrators: Iterable[Calibrator]) -> bool:
    """Whether the rows are wide, and the row pass alone can fit and score the calibrators."""
    return is_wide(rows) and all(isinstance(x, (Identity, TemperatureScaling)) for x in calibrators)


def rare_event(rows: Predictions) -> int | None:
    """Return the rare one of two classes, if there is one."""
    return next(iter(rare_classes(rows).tolist()), None) if rows.classes == 2 else None


def _isotonics(rows: Predictions) -> dict[str, Calibrator]:
    smoothing = 1 / (rows.total + 1)
    return {
        "pooled_isotonic": Isotonic(strict=True, pooled=True, smoothing=smoothing),
        "strict_isotonic": Isotonic(strict=True, smoothing=smoothing),
    }


def _fallbacks(rows: Predictions) -> dict[str, Calibrator]:
    """Return the identity, after a smoothed one if some label has refuted a probability of 0."""
    if not has_label_on_zero(rows):
        return {"identity": Identity()}
    share = rows.mean(rows.stats["nll"].isinf())
    return {"smoothed_identity": Identity(smoothing=min(share, 0.5)), "identity": Identity()}


def _rare_share(rows: Predictions) -> float:
    return rows.mean(torch.isin(rows.labels, rare_classes(rows)))


def _suited(rows: Predictions, may_reverse: bool) -> dict[str, Calibrator]:
    count, classes, isotonics = rows.observations, rows.classes, _isotonics(rows)
    rarest = int(rows.labels.bincount(rows.counts, classes).min())
    is_binary = classes == 2
    # A uniform share would swamp a rare class, and a spline would follow its few rows' noise.
    has_rare = len(rare_classes(rows)) > 0 and _rare_share(rows) < _FEW_RARE
    # Among more classes, a spline would double the time of a fit and gain under 0.1%.
    has_spline = is_binary and rarest >= 100 and not has_rare
    conditions = {
        "temperature": (TemperatureScaling(), True),
        "ensemble_temperature": (
            EnsembleTemperatureScaling(),
            classes <= _MAX_MATRIX_CLASSES and not (has_rare or has_spline),
        ),
        "structured_vector": (StructuredVectorScaling(), not is_wide(rows)),
        "structured_matrix": (
            StructuredMatrixScaling(),
            2 < classes <= _MAX_MATRIX_CLASSES and count >= 5 * classes,
        ),
        "platt": (PlattScaling(), is_binary and rarest >= 10),
        "beta": (BetaCalibration(), is_binary and rarest >= 25),
        "quadratic": (QuadraticScaling(), is_binary and rarest >= 50 and may_reverse),
        "spline": (SplineCalibration(rising=not may_reverse), has_spline),
        "pooled_isotonic": (isotonics["pooled_isotonic"], count >= 100 and not is_wide(rows)),
        "strict_isotonic": (
            isotonics["strict_isotonic"],
            count >= 100 * classes and not is_wide(rows),
        ),
    }
    return {name: calibrator for name, (calibrator, suits) in conditions.items() if suits}


def _has_odd_rare_class(rows: Predictions) -> bool:
    """Whether a few classes are rare and one is off. Larger maps would overfit in mending it."""
    if not 0 < _rare_share(rows) < _FEW_RARE:
        return False
    (fitted := RareLines(from_logits=rows.from_logits))._fit_rows(rows)
    return bool(fitted.lines_[1].any())


def named(
    methods: Sequence[str | Calibrator], rows: Predictions, random_state: Seed
) -> dict[str, Calibrator]:
    if not isinstance(methods, (list, tuple)):
        raise TypeError(f"candidates must be a list of names or calibrators, got {methods!r}")
    candidates, own = {}, _isotonics(rows) | _fallbacks(rows)
    own |= {"shrunk_platt": ShrunkPlatt()} if rows.classes == 2 else {}
    for method in methods:
        chosen = method
        if isinstance(method, str):
            check_choice("candidates", method, sorted({*names(), *own}))
            chosen = own.get(method, method)
        name = method if isinstance(method, str) else " ".join(repr(method).split())
        calibrator = make(chosen, rows.from_logits, random_state)
        if not isinstance(calibrator, Identity) or calibrator.smoothing:
            candidates[name] = calibrator
    return candidates


def plan(
    rows: Predictions,
    sample: Predictions,
    candidates: dict[str, Calibrator] | None = None,
    scoring: str = "auto",
    keeps_argmax: bool = False,
) -> Plan:
    """Fill in what the caller left to `Auto`."""
    is_rare, fallbacks = rare_event(rows) is not None, _fallbacks(rows)
    scoring = scoring if scoring != "auto" else "nll" if is_rare else "brier"
    if candidates is not None:
        return Plan(fallbacks | candidates, scoring, keeps_argmax)
    if rows.classes > 2:
        if (
            not keeps_argmax
            and "smoothed_identity" not in fallbacks
            and _has_odd_rare_class(sample)
        ):
            fallbacks = {"rare_lines": RareLines()} | fallbacks
        return Plan(fallbacks | _suited(rows, False), scoring, keeps_argmax)
    keeps_order, deviance = not asks_for_reversal(sample), 0.0
    if not keeps_argmax and rows.observations >= FEWEST_FOR_RARITY:
        line = ShrunkPlatt(rising=keeps_order)
        (fitted := line._blank())._fit_rows(sample)
        # Cross-validation needs far more rows than the likelihood to see that a line helps.
        if (deviance := fitted.deviance_) > _TELLING_DEVIANCE or is_rare:
            fallbacks = {"shrunk_platt": line} | fallbacks
    candidates = fallbacks | _suited(rows, not keeps_order)
    return Plan(
        candidates, scoring, keeps_argmax, keeps_order, is_rare and not keeps_argmax, deviance
    )
