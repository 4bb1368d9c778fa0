"""Computes every figure of a report as plain data, from which the text and the page are made."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from fastcal import metrics
from fastcal._core import Features, Pairs, Predictions, __version__, to_host
from fastcal._report import _kernel, _parts
from fastcal._report._bins import reliability, suited_binning
from fastcal._report._design import Design
from fastcal._report._events import EVENT_FIGURES, judge_event
from fastcal._report._repair import repair
from fastcal._report._rows import has_one_label, measure, with_finite_nll, without_equal_weights
from fastcal._report._sentences import verdict
from fastcal._report._verdict import kind
from fastcal._report._words import json_name
from fastcal.calibrators import Calibrator
from fastcal.metrics import (
    ZERO_PROBABILITY,
    Bandwidth,
    auc_and_average_precision,
    bin_totals,
    pvalues,
    with_copies,
)

_FLOOR_DRAWS, _FEWEST_FLOOR_DRAWS, _FLOOR_WORK = 200, 50, 10**8
_WHOLE_ROW_METRICS = ("nll", "brier", "auc", "classwise_ece", "classwise_noise_floor")


@dataclasses.dataclass(frozen=True)
class Settings:
    title: str | None
    bins: int
    bandwidth: Bandwidth
    method: str | Calibrator | None
    seed: int


def strict(value: Any) -> Any:
    """Return plain Python values, with None for NaN and the infinities, which JSON lacks."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _overconfidence(rows: Predictions, top: Pairs) -> metrics.Interval:
    """Return the mean confidence less the accuracy, with its interval."""
    design = Design.of(rows, to_host(top.outcomes), to_host(top.forecasts).clip(0, 1))
    confidence = min(rows.mean(top.forecasts), 1.0)  # Rounding may have taken it past 1.
    gap = confidence - rows.mean(top.outcomes)
    (_, low, high), _ = design.frequency(design.forecasts - gap)
    return metrics.Interval(gap, confidence - high, confidence - low)


def _whole_row_scores(rows: Predictions, seed: int, notes: list[str]) -> dict[str, Any]:
    found = {
        "nll": measure(metrics.nll_interval, with_finite_nll(rows), random_state=seed),
        "brier": measure(metrics.brier_interval, rows, random_state=seed),
        "auc": auc_and_average_precision(rows)[0],
    }
    if rows.stats["nll"].max() == math.inf:
        notes.append(
            "Some true labels were given probability 0, which makes the NLL infinite. They were "
            f"scored as {ZERO_PROBABILITY:g} instead."
        )
    return found


def _binned_errors(rows: Predictions, bins: int, seed: int, notes: list[str]) -> dict[str, Any]:
    draws = min(max(_FLOOR_WORK // len(rows), _FEWEST_FLOOR_DRAWS), _FLOOR_DRAWS)
    if draws < _FLOOR_DRAWS:
        notes.append(f"The ECE's noise floor is the mean of {draws} draws, not {_FLOOR_DRAWS}.")
    floor = measure(metrics.ece_noise_floor, rows, bins=bins, draws=draws, random_state=seed)
    return {
        "ece": measure(metrics.ece, rows, bins=bins),
        "noise_floor": floor,
        "debiased_ece": measure(metrics.ece_interval, rows, bins=bins),
        "smooth_ece": measure(metrics.smooth_ece, rows),
    }


def _kernel_findings(
    rows: Predictions, level: str, settings: Settings, notes: list[str]
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if rows.units < _kernel.LEAST_ROWS:
        kind = "rows" if rows.clusters is None else "clusters"
        notes.append(f"The SKCE and the kernel test need {_kernel.LEAST_ROWS} {kind}.")
        return found
    found["bandwidth"] = width = _kernel.resolve_bandwidth(rows, settings.bandwidth, settings.seed)
    found["skce"] = _kernel.kernel_error(rows, width, settings.seed, notes)
    found["test"] = _kernel.kernel_test(rows, level, width, settings.seed, notes)
    found["pvalue"] = found["test"]["pvalue"]
    return found


def notes_on_dependence(rows: Predictions) -> list[str]:
    if rows.clusters is not None or math.prod(rows.shape[1:]) == 1:
        return []
    return [
        "The tests and intervals take all rows to be independent, which the pixels of an image and "
        "the tokens of a text are not. For those, pass clusters=range(len(labels))."
    ]


def _notes_on_input(rows: Predictions, is_whole: bool) -> list[str]:
    notes = []
    if not is_whole:
        notes.append(
            "Only the top label's confidence was given, so these are top-label metrics only: "
            "no NLL, Brier score, AUC or classwise error."
        )
    elif rows.observations > 1 and has_one_label(rows):
        notes.append(
            "All rows have the same label. If they were chosen by label, even a calibrated model "
            "will look miscalibrated here."
        )
    if left_out := math.prod(rows.shape) - len(rows):
        notes.append(f"Rows left out as ignored or of weight or count 0: {left_out:,}.")
    if not rows.replace(clusters=None).is_plain:
        notes.append(f"The weights leave an effective {rows.effective_rows:,.0f} rows.")
    return notes + notes_on_dependence(rows)


def judged(
    rows: Predictions,
    names: list[Any] | None,
    predicted: _parts.Grouping | None,
    groupings: list[_parts.Grouping],
    features: Features | None,
    settings: Settings,
    has_kernel: bool = True,
) -> dict[str, Any]:
    """Return every figure except those of the repair, and no verdict yet."""
    bins, seed, notes = settings.bins, settings.seed, _notes_on_input(rows, names is not None)
    # This comes first, so that a bad table is refused before the other work.
    segments = None if features is None else _parts.by_segment(rows, names, features, seed)
    level, binning = rows.level(None), "width" if names is None else suited_binning(rows)
    (forecast,) = rows.pairs(level)
    figures: dict[str, Any] = dict.fromkeys(_WHOLE_ROW_METRICS + EVENT_FIGURES)
    if names is None:
        top, levels = forecast, [level]
        classes = [] if predicted is None else _parts.by_predicted_class(top, predicted, bins)
        # A row is right where its label is 1.
        hits = rows.replace(stats=rows.stats | {"predicted": torch.ones_like(top.forecasts)})
    else:
        (top,), levels, hits = rows.pairs("top_label"), sorted({level, "top_label"}), rows
        classes = _parts.by_class(rows, top, names, bins)
        figures |= _whole_row_scores(rows, seed, notes)
        figures["classwise_ece"] = np.mean([entry["ece"] for entry in classes])
        figures["classwise_noise_floor"] = np.mean([entry["noise_floor"] for entry in classes])
        if len(names) == 2:
            figures |= judge_event(rows, names, notes)
    figures = {
        "accuracy": measure(metrics.accuracy_interval, hits, random_state=seed),
        "confidence": rows.mean(top.forecasts),
        "overconfidence": _overconfidence(rows, top),
        **_binned_errors(rows, bins, seed, notes),
        **figures,
        **dict.fromkeys(("skce", "bandwidth", "pvalue", "test")),
    }
    if has_kernel:
        figures |= _kernel_findings(
            rows, "canonical" if names is None else "combined", settings, notes
        )
    binned = len(levels) * min(pvalues(bin_totals(rows, each, bins))[0] for each in levels)
    intervals = {key: x for key, x in figures.items() if isinstance(x, metrics.Interval)}
    found = {
        "title": settings.title,
        "verdict": None,
        "rows": rows.observations,
        "clusters": None if rows.clusters is None else rows.units,
        "copies": False,
        "kind_if_counts": None,
        "classes": None if names is None else len(names),
        "multilabel": None,
        "level": "top_label" if names is None else level,
        "positive_class": json_name(names[1]) if names and level == "positive" else None,
        "bins": bins,
        **figures,
        **{key: interval.estimate for key, interval in intervals.items()},
        "binned_pvalue": min(binned, 1.0),
        "intervals": {key: interval[1:] for key, interval in intervals.items()},
        "binning": binning,
        "reliability": reliability(rows, bins, binning),
        "by_class": classes,
        "by_group": _parts.by_group(forecast, groupings, bins),
        "segments": segments,
        "repair": None,
        "notes": notes,
        "fastcal": __version__,
    }
    return strict(found)


def find(
    given: Predictions,
    names: list[Any] | None,
    predicted: _parts.Grouping | None,
    groupings: list[_parts.Grouping],
    features: Features | None,
    settings: Settings,
    if_counts: Predictions | None = None,
) -> dict[str, Any]:
    """Return all the findings and the verdict.

    Without class ``names``, the rows hold the top label's confidence and whether it was right.
    ``if_counts`` holds the same rows with their weights read as counts, if they could be counts.
    """
    rows = without_equal_weights(with_copies(given))
    found, other = judged(rows, names, predicted, groupings, features, settings), None
    found["copies"] = rows.clusters is not None and given.clusters is None
    if if_counts is not None and kind(found) == "undetected":  # Counts can only add evidence.
        other = verdict(judged(if_counts, names, predicted, groupings, features, settings))
        found["kind_if_counts"] = other["kind"]
    if settings.method is not None and rows.clusters is not None and found["bandwidth"] is None:
        found["notes"].append("No repair was tried: cross-validation needs more clusters.")
    elif settings.method is not None:
        options = settings.bins, found["bandwidth"], settings.seed, found["notes"], found["binning"]
        found["repair"] = strict(repair(rows, settings.method, *options))
    if names is None and found["repair"]:
        # Computed from the confidence alone, these would be mistaken for the model's own.
        for side in ("before", "after"):
            found["repair"][side] |= {"accuracy": None, "nll": None}
    return found | {"verdict": verdict(found, other)}
