"""What calibrating would gain, on rows that the calibrator did not see."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal import metrics
from fastcal._core import LateProgress
from fastcal._report._kernel import pair_sample
from fastcal._report._rows import measure, sample
from fastcal.calibrators import Auto, Calibrator, Examples, Forecasts, named, suited
from fastcal.metrics import Predictions

_FOLDS, _LEAST_ROWS = 5, 20
_MOST_ROWS, _MOST_SCORES = 50_000, 2_000_000
_Z = 1.959964


def _blend_by_fold(auto: Auto, held_out: dict[str, Tensor], examples: Examples) -> Tensor:
    """Each fold gets the blend that `Auto` would choose from the other folds."""
    fold_of, blended = torch.arange(len(examples)) % _FOLDS, torch.zeros_like(held_out["identity"])
    for fold in range(_FOLDS):
        own = fold_of == fold
        auto._choose({name: probs[~own] for name, probs in held_out.items()}, examples.take(~own))
        for name, weight in auto.weights_.items():
            blended[own] += weight * held_out[name][own]
    return blended


def _cross_validate(
    rows: Predictions, method: str | Calibrator, seed: int
) -> tuple[Tensor, float, dict[str, float]] | None:
    """Held-out probabilities, the standard error of their gain, and each calibrator's share.

    The folds are not stratified. Those would repeat the sample's chance surplus of a class in
    every fold, and a calibrator that learnt it would seem to gain.
    """
    auto = Auto(cv=_FOLDS, from_logits=rows.from_logits)
    auto._dropped_, auto._score_name_ = {}, "Brier"
    examples, _ = auto._examples(rows.scores, rows.labels, sample_weight=rows.weights)
    candidates = suited(examples) if method == "auto" else named([method], examples, seed)
    with LateProgress("calibrating") as progress, torch.inference_mode(False), torch.no_grad():
        held_out = auto._cross_validate(candidates, examples, progress)
    if method == "auto":
        probs = _blend_by_fold(auto, held_out, examples)
        auto._choose(held_out, examples)
        shares = dict(sorted(auto.weights_.items(), key=lambda item: -item[1]))
    elif auto._dropped_:
        return None
    else:
        name, probs = [*held_out.items()][-1]
        shares = {name: 1.0}
    both = Forecasts([held_out["identity"], probs], examples.labels, examples.weights, "brier")
    return probs, both.gain(np.array([0.0, 1.0])).error, shares


def reliability(rows: Predictions, bins: int) -> list[dict[str, Any]]:
    table = measure(metrics.reliability_bins, rows, bins=bins)
    entries = zip(*(column.tolist() for column in table), strict=True)
    return [dict(zip(table._fields, entry, strict=True)) for entry in entries]


def _scores(rows: Predictions, bins: int, bandwidth: float, seed: int) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some true labels")  # the report has a note for it
        nll = measure(metrics.nll, rows)
    return {
        "accuracy": measure(metrics.accuracy, rows),
        "nll": nll,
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
    if np.ptp(rows.labels) == 0:
        notes.append("No repair was tried: it would only learn the one outcome that occurs.")
        return None
    before = sample(rows, min(_MOST_ROWS, max(_MOST_SCORES // rows.classes, 1000)), seed)
    if before.weights is not None:  # calibrators would read them as counts
        before = dataclasses.replace(before, weights=before.weights / before.weights.mean())
    order = np.random.default_rng(seed).permutation(len(before))
    found = _cross_validate(before.take(order), method, seed)
    if found is None:
        notes.append("No repair is shown: the calibrator has no sound fit on some fold.")
        return None
    if len(before) < len(rows):
        notes.append(
            f"To save time, the repair was fitted and scored on {len(before):,} rows drawn at "
            "random. More rows may gain more."
        )
    probs, error, shares = found
    after = Predictions(probs.numpy()[order.argsort()], before.labels, before.weights, False)
    old, new = (_scores(each, bins, bandwidth, seed) for each in (before, after))
    gain = old["brier"] - new["brier"]
    return {
        "method": method if isinstance(method, str) else next(iter(shares)),
        "weights": shares,
        "rows": len(before),
        "folds": _FOLDS,
        "before": old,
        "after": new,
        "gain": gain,
        "gain_interval": [gain - _Z * error, gain + _Z * error],
        # Rows that miss 1 by rounding gain a trace from any calibrator, even the identity.
        "helps": error > 0 and gain > _Z * error + 1e-9 and list(shares) != ["identity"],
        "reliability": reliability(after, bins),
    }
