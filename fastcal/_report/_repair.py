"""Measures what calibrating would gain, on rows that the calibrator did not see."""

from typing import Any

import numpy as np

from fastcal import metrics
from fastcal._core import Predictions
from fastcal._report._bins import reliability
from fastcal._report._kernel import pair_sample
from fastcal._report._rows import has_one_label, measure, with_finite_nll
from fastcal._report._words import json_name
from fastcal.calibrators import (
    Auto,
    Calibrator,
    cross_validate,
    rare_event,
    sample_size,
    sampled,
)
from fastcal.metrics import USUAL_STATS, with_stats

_MOST_FOLDS, LEAST_ROWS = 5, 20
_MOST_ROWS, _MOST_SCORES = 50_000, 2_000_000
_MOST_BLENDED = 300_000  # With more scores than this, the report does not name the blend.
_Z = 1.959964


def scores_of(rows: Predictions, bins: int, bandwidth: float | None, seed: int) -> dict[str, Any]:
    return {
        "accuracy": measure(metrics.accuracy, rows),
        "nll": measure(metrics.nll, with_finite_nll(rows)),
        "brier": measure(metrics.brier, rows),
        "ece": measure(metrics.ece, rows, bins=bins),
        "skce": bandwidth and measure(metrics.skce, pair_sample(rows, seed), bandwidth=bandwidth),
    }


def method_name(method: str | Calibrator) -> str:
    return method if isinstance(method, str) else " ".join(repr(method).split())


def _choice(rows: Predictions, method: str | Calibrator, seed: int) -> dict[str, Any]:
    """Return what `calibrate` would fit on these rows, if that is quick to find."""
    if method != "auto":
        name = method_name(method)
        return {
            "method": name,
            "weights": {name: 1.0},
            "rare_classes": [],
            "unchanged": name == "identity",
        }
    if len(rows) * rows.classes > _MOST_BLENDED:
        return {"method": method, "weights": {}, "rare_classes": [], "unchanged": False}
    auto = Auto(from_logits=rows.from_logits, random_state=seed)
    auto._fit_rows(rows)
    return {
        "method": method,
        "weights": dict(sorted(auto.weights_.items(), key=lambda item: -item[1])),
        "rare_classes": [json_name(name) for name in auto.rare_classes_],
        "unchanged": auto._changes_nothing(),
    }


def repair(
    rows: Predictions,
    method: str | Calibrator,
    bins: int,
    bandwidth: float,
    seed: int,
    notes: list[str],
    binning: str,
) -> dict[str, Any] | None:
    if rows.observations < LEAST_ROWS:
        notes.append(f"No repair was tried: cross-validation needs {LEAST_ROWS} rows.")
        return None
    if has_one_label(rows):
        notes.append("No repair was tried: it would only learn the one outcome that occurs.")
        return None
    most = sample_size(rows.classes, _MOST_ROWS, _MOST_SCORES)
    some = sampled(rows, most, np.random.default_rng(seed), rare_event(rows))
    # For the same work, fewer folds fit on more rows than a smaller sample would, and score more.
    folds = min(max(most // len(some), 2), _MOST_FOLDS)
    found = cross_validate(some, method, folds, seed)
    if found is None:
        notes.append("No repair is shown: the calibrator has no sound fit on some fold.")
        return None
    if len(some) < len(rows):
        notes.append(
            f"To save time, the repair was fitted and scored on {some.observations:,} rows drawn "
            "at random. More rows may gain more."
        )
    choice = _choice(rows, method, seed)
    before = after = found.rows
    if found.probs is not None and not choice["unchanged"]:
        after = with_stats(before.with_scores(found.probs, False), USUAL_STATS)
    old, new = (scores_of(each, bins, bandwidth, seed) for each in (before, after))
    gain, error = old["brier"] - new["brier"], 0 if after is before else found.error
    return choice | {
        "rows": some.observations,
        "folds": folds,
        "before": old,
        "after": new,
        "gain": gain,
        "gain_interval": [gain - _Z * error, gain + _Z * error],
        "score": found.scoring,
        "helps": found.helps and after is not before,
        "reliability": reliability(after, bins, binning),
    }
