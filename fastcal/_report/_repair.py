"""What calibrating would gain, on rows that the calibrator did not see."""

from typing import Any

import numpy as np

from fastcal import metrics
from fastcal._core import Predictions
from fastcal._report._kernel import pair_sample
from fastcal._report._rows import has_one_label, measure, sample, with_finite_nll
from fastcal.calibrators import Calibrator, cross_validate, sample_size
from fastcal.metrics import USUAL_STATS, with_stats

_MOST_FOLDS, _LEAST_ROWS = 5, 20
_MOST_ROWS, _MOST_SCORES = 50_000, 2_000_000
_Z = 1.959964


def reliability(rows: Predictions, bins: int) -> list[dict[str, Any]]:
    table = measure(metrics.reliability_bins, rows, bins=bins)
    entries = zip(*(column.tolist() for column in table), strict=True)
    return [dict(zip(table._fields, entry, strict=True)) for entry in entries]


def _scores(rows: Predictions, bins: int, bandwidth: float, seed: int) -> dict[str, float]:
    return {
        "accuracy": measure(metrics.accuracy, rows),
        "nll": measure(metrics.nll, with_finite_nll(rows)),
        "brier": measure(metrics.brier, rows),
        "ece": measure(metrics.ece, rows, bins=bins),
        "skce": measure(metrics.skce, pair_sample(rows, seed), bandwidth=bandwidth),
    }


def repair(
    rows: Predictions,
    method: str | Calibrator,
    bins: int,
    bandwidth: float,
    seed: int,
    notes: list[str],
) -> dict[str, Any] | None:
    if len(rows) < _LEAST_ROWS:
        notes.append(f"No repair was tried: cross-validation needs {_LEAST_ROWS} rows.")
        return None
    if has_one_label(rows):
        notes.append("No repair was tried: it would only learn the one outcome that occurs.")
        return None
    most = sample_size(rows.classes, _MOST_ROWS, _MOST_SCORES)
    before = sample(rows, most, seed)
    # For the same work, fewer folds fit on more rows than a smaller sample would, and score more.
    folds = min(max(most // len(before), 2), _MOST_FOLDS)
    if before.weights is not None:  # calibrators would read them as counts
        before = before.replace(weights=before.weights / before.weights.mean())
    order = np.random.default_rng(seed).permutation(len(before))
    # The folds are not stratified. Those would repeat the sample's chance surplus of a class in
    # every fold, and a calibrator that learnt it would seem to gain.
    found = cross_validate(before.take(order), method, folds, seed)
    if found is None:
        notes.append("No repair is shown: the calibrator has no sound fit on some fold.")
        return None
    if len(before) < len(rows):
        notes.append(
            f"To save time, the repair was fitted and scored on {len(before):,} rows drawn at "
            "random. More rows may gain more."
        )
    probs, error, shares = found
    after = with_stats(before.with_scores(probs[order.argsort()], False), USUAL_STATS)
    old, new = (_scores(each, bins, bandwidth, seed) for each in (before, after))
    gain = old["brier"] - new["brier"]
    return {
        "method": method if isinstance(method, str) else next(iter(shares)),
        "weights": shares,
        "rows": len(before),
        "folds": folds,
        "before": old,
        "after": new,
        "gain": gain,
        "gain_interval": [gain - _Z * error, gain + _Z * error],
        # Rows that miss 1 by rounding gain a trace from any calibrator, even the identity.
        "helps": error > 0 and gain > _Z * error + 1e-9 and list(shares) != ["identity"],
        "reliability": reliability(after, bins),
    }
