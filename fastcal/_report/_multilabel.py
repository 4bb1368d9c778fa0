"""Judges multilabel scores: first all their entries as one event, and then each class."""

import re
from typing import Any

import numpy as np
import torch

from fastcal._core import Multilabel, Predictions, to_host
from fastcal._report import _parts
from fastcal._report._bins import reliability
from fastcal._report._findings import Settings, judged, notes_on_dependence, strict
from fastcal._report._repair import LEAST_ROWS, method_name, scores_of
from fastcal._report._rows import has_one_label, with_finite_nll
from fastcal._report._sentences import verdict
from fastcal.calibrators import MultilabelScaling
from fastcal.metrics import (
    USUAL_STATS,
    auc_and_average_precision,
    bin_totals,
    each_class,
    mean_interval,
    pooled_evenly,
    with_multilabel_copies,
    with_stats,
)

_MOST_POOLED = 1_000_000  # entries
_MOST_FOLDS, _FOLD_WORK = 5, 5 * 10**7
_OUTCOMES = ["absent", "present"]
_POOLED_NOTE = (
    "Every class of every row is a forecast of its own. The figures pool those, but for the AUC "
    "and the classwise ECE, which are means over classes."
)


def _pooled(data: Multilabel) -> Predictions:
    return with_stats(pooled_evenly(data), USUAL_STATS)


def _by_class(data: Multilabel, names: list[Any], bins: int) -> dict[str, Any]:
    entries, areas = [], []
    for name, rows in zip(names, each_class(data), strict=True):
        if len(rows):
            rows = with_stats(rows, ["confidence", "maximum"])
            positives = int(rows.labels.sum())
            entries += _parts.entries_of([name], bin_totals(rows, None, bins), rows=[positives])
            areas += [auc_and_average_precision(rows)[0]] if 0 < positives < len(rows) else []
    return {
        "by_class": _parts.worst_first(entries),
        "classwise_ece": np.mean([entry["ece"] for entry in entries]),
        "classwise_noise_floor": np.mean([entry["noise_floor"] for entry in entries]),
        "auc": np.mean(areas) if areas else None,
    }


def _repair(
    data: Multilabel,
    chosen: np.ndarray,
    before: Predictions,
    found: dict[str, Any],
    settings: Settings,
) -> dict[str, Any] | None:
    """Fit on all the rows of the other folds, and score the ``chosen`` rows of each."""
    rows, random = data.rows, np.random.default_rng(settings.seed)
    if rows.units < (least := LEAST_ROWS if rows.clusters is None else _MOST_FOLDS):
        kind = "rows" if rows.clusters is None else "clusters"
        found["notes"].append(f"No repair was tried: cross-validation needs {least} {kind}.")
        return None
    if has_one_label(before):
        found["notes"].append(
            "No repair was tried: it would only learn the one outcome that occurs."
        )
        return None
    folds = min(max(_FOLD_WORK // (len(rows) * rows.classes), 2), _MOST_FOLDS)
    units = np.arange(len(rows)) if rows.clusters is None else to_host(rows.clusters)
    fold_of = (random.permutation(units.max() + 1) % folds)[units]
    sample = data.take(chosen)
    probs = rows.labels.new_zeros((len(sample), rows.classes), dtype=torch.float64)
    assert settings.method is not None
    method = settings.method
    shared = method.method if isinstance(method, MultilabelScaling) else method
    for fold in range(folds):
        calibrator = MultilabelScaling(shared, random_state=settings.seed)
        if calibrator._fit_classes(data.take(fold_of != fold)):
            found["notes"].append(
                "No repair is shown: the calibrator has no sound fit on some fold."
            )
            return None
        held = torch.from_numpy(np.flatnonzero(fold_of[chosen] == fold)).to(probs.device)
        if len(held):
            module = calibrator._module(False).to(probs.device)
            probs[held] = module(sample.take(held).entries().scores)
    kept = slice(None) if isinstance(before.rows, range) else before.rows
    after = with_stats(before.with_scores(probs.view(-1, 1)[kept], False), USUAL_STATS)
    old, new = (with_finite_nll(each).stats for each in (before, after))
    brier, nll = (
        mean_interval(before, old[key] - new[key], random_state=settings.seed)
        for key in ("brier", "nll")
    )
    return {
        "method": method_name(settings.method),
        "weights": {},
        "rare_classes": [],
        "unchanged": False,
        "rows": len(sample),
        "folds": folds,
        "before": scores_of(before, settings.bins, None, settings.seed),
        "after": scores_of(after, settings.bins, None, settings.seed),
        "gain": brier.estimate,
        "gain_interval": brier[1:],
        "score": "nll",
        "helps": nll.low > 1e-9,
        "reliability": reliability(after, settings.bins, found["binning"]),
    }


def find_multilabel(
    data: Multilabel, names: list[Any], groupings: list[_parts.Grouping], settings: Settings
) -> dict[str, Any]:
    given, data = data.rows, with_multilabel_copies(data)
    rows, count = data.rows, data.rows.classes
    if rows.counts is not None:
        raise ValueError("with multilabel=True the report takes no counts: repeat the rows instead")
    if rows.units < 2:
        raise ValueError(
            "a multilabel report needs two rows or clusters to show any noise, got one"
        )
    most = max(_MOST_POOLED // count, LEAST_ROWS)
    chosen = np.arange(len(rows))
    if len(rows) > most:
        chosen = np.sort(np.random.default_rng(settings.seed).choice(len(rows), most, False))
    if not len(pooled := _pooled(data.take(chosen))):
        raise ValueError("all labels are ignored; expected at least one of 0 or 1")
    numbers = np.arange(len(pooled)) if pooled.kept is None else pooled.kept
    owners = torch.from_numpy(chosen[numbers // count]).to(rows.labels.device)
    groupings = [each._replace(codes=each.codes[owners]) for each in groupings]
    found = judged(pooled, _OUTCOMES, None, groupings, None, settings, has_kernel=False)
    found |= strict(_by_class(data, names, settings.bins))
    clusters = None if rows.clusters is None else rows.units
    found |= {"multilabel": count, "rows": len(rows), "clusters": clusters}
    found["copies"] = rows.clusters is not None and given.clusters is None
    # The other notes count the entries as rows.
    notes = (note for note in found["notes"] if not note.startswith("The weights"))
    found["notes"] = [_POOLED_NOTE] * (count > 1) + [re.sub("^Rows", "Forecasts", x) for x in notes]
    found["notes"] += notes_on_dependence(rows)
    if len(chosen) < len(rows):
        found["notes"].append(
            f"To save time, the pooled figures are those of {len(chosen):,} rows drawn at random. "
            "Those of each class are from all rows."
        )
    if settings.method is not None:
        found["repair"] = strict(_repair(data, chosen, pooled, found, settings))
    return found | {"verdict": verdict(found)}
