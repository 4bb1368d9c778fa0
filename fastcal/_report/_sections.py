"""The report's tables and sentences, which the terminal and the page both show."""

from typing import Any, NamedTuple

from fastcal._core import counted, visible
from fastcal._report._parts import STRICT_LEVEL
from fastcal._report._verdict import overall_tests, tested_parts
from fastcal._report._words import (
    event_name,
    forecast_name,
    number,
    part_name,
    percent,
    pvalue,
    segment_forecast,
)

_SHOWN = 5
_METRICS = {
    "accuracy": "Accuracy",
    "overconfidence": "Confidence - accuracy",
    "nll": "NLL",
    "brier": "Brier score",
    "auc": "AUC",
    "ece": "ECE",
    "debiased_ece": "Debiased L2 ECE",
    "smooth_ece": "Smooth ECE",
    "classwise_ece": "Classwise ECE",
    "skce": "SKCE",
}
_EVENT_METRICS = {
    "observed_over_expected": ("Observed / expected", "1"),
    "intercept": ("Intercept", "0"),
    "slope": ("Slope", "1"),
}
_FLOORS = {"ece": "noise_floor", "classwise_ece": "classwise_noise_floor"}


class Section(NamedTuple):
    """A table of plain text. Its first column holds names, and the others hold numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str
    has_long_names: bool = False  # The terminal then wraps them, and does not shorten them.


def heading(found: dict[str, Any]) -> tuple[str, str]:
    title = "Calibration report" if found["title"] is None else visible(found["title"])
    kind = "top-label confidence only"
    if count := found.get("multilabel"):
        kind = f"multilabel, {counted(count, 'class', 'classes')}"
    elif found["classes"] is not None:
        kind = counted(found["classes"], "class", "classes")
    size = counted(found["rows"], "row")
    if found.get("clusters"):
        size += f" in {counted(found['clusters'], 'cluster')}"
    return title, f"{size}, {kind}"


def _interval(found: dict[str, Any], key: str) -> str:
    return " to ".join(map(number, found["intervals"].get(key, ())))


def _event(found: dict[str, Any]) -> Section:
    rows = [
        ["Forecast on average", percent(found["expected"]), "", ""],
        ["Happened", percent(found["observed"]), "", ""],
        *(
            [name, number(found[key]), _interval(found, key), ideal]
            for key, (name, ideal) in _EVENT_METRICS.items()
            if found[key] is not None
        ),
    ]
    caption = f"It is the label in {counted(found['events'], 'row')}."
    if found.get("multilabel"):
        caption = f"It happened {counted(found['events'], 'time')}."
    if found["slope"] is not None:
        caption += " The intercept and slope are those of one logistic fit on its forecast's logit."
    header = ["Figure", "Value", "95% interval", "If calibrated"]
    return Section(f"Forecasts of {event_name(found)}", header, rows, caption)


def _metrics(found: dict[str, Any]) -> Section:
    rows = [
        [
            name,
            number(found[key]),
            _interval(found, key),
            number(found[_FLOORS[key]]) if key in _FLOORS else "",
        ]
        for key, name in _METRICS.items()
        if found[key] is not None
    ]
    caption = (
        f"The ECE judges the {forecast_name(found)}, in {counted(found['bins'], 'bin')}. The noise "
        "floor is what a calibrated model would score on these rows."
    )
    if found["classes"] == 2:
        both = "outcomes" if found.get("multilabel") else "classes"
        caption += f" The Brier score sums over both {both}, so it is twice that of one."
    if found["bandwidth"] is not None:
        caption += f" Every kernel figure has a bandwidth of {found['bandwidth']:.4g}."
    return Section("Metrics", ["Metric", "Value", "95% interval", "Noise floor"], rows, caption)


def _tests(found: dict[str, Any]) -> Section:
    tests = overall_tests(found) + [
        (f"any {name}", min(x["pvalue"] for x in entries), STRICT_LEVEL)
        for name, entries in tested_parts(found).items()
        if entries
    ]
    rows = [
        [
            name.capitalize(),
            pvalue(p),
            f"{level:g}",
            "miscalibrated" if p <= level else "not detected",
        ]
        for name, p, level in tests
    ]
    caption = "A large p-value does not show that the model is calibrated."
    return Section("Tests", ["Test", "p-value", "Threshold", "Result"], rows, caption)


def _worst(entries: list[dict[str, Any]], means: tuple[str, str]) -> list[list[str]]:
    return [
        [
            part_name(entry),
            f"{entry['rows']:,}",
            number(entry["ece"]),
            number(entry["noise_floor"]),
            *(percent(entry[key]) for key in means),
            pvalue(entry["pvalue"]),
        ]
        for entry in entries[:_SHOWN]
    ]


def _title(entries: list[dict[str, Any]], many: str) -> str:
    shown = f" ({_SHOWN} of {len(entries):,})" if len(entries) > _SHOWN else ""
    return f"Worst {many}{shown}"


def _classes(found: dict[str, Any]) -> Section:
    entries = found["by_class"]
    if found.get("multilabel"):
        return Section(
            _title(entries, "classes"),
            ["Class", "Present", "ECE", "Floor", "Forecast", "Observed", "p-value"],
            _worst(entries, ("forecast", "frequency")),
            "Present counts the rows that have the class. The p-values allow for the number of "
            "classes.",
        )
    caption = (
        "Each line is for the rows where that class was predicted."
        if found["classes"] is None
        else "Rows counts the class's labels, and the ECE is of its probability in all rows. "
        "Confidence and Right are for the rows where it was predicted."
    )
    return Section(
        _title(entries, "classes"),
        ["Class", "Rows", "ECE", "Floor", "Confidence", "Right", "p-value"],
        _worst(entries, ("confidence", "precision")),
        f"{caption} The p-values allow for the number of classes.",
    )


def _groups(found: dict[str, Any]) -> Section:
    entries, is_top = found["by_group"], found["level"] == "top_label"
    means = ["Confidence", "Right"] if is_top else ["Forecast", "Observed"]
    return Section(
        _title(entries, "groups"),
        ["Group", "Rows", "ECE", "Floor", *means, "p-value"],
        _worst(entries, ("forecast", "frequency")),
        f"The figures are for the {forecast_name(found)}. The p-values allow for the number of "
        "groups.",
    )


def _segments(found: dict[str, Any]) -> Section:
    test, is_named = found["segments"], (found["classes"] or 0) > 2
    rows = [
        [
            visible(entry["name"]) + f": {segment_forecast(entry)}" * is_named,
            f"{entry['rows']:,}",
            f"{percent(entry['low'])} to {percent(entry['high'])}",
            percent(entry["forecast"]),
            percent(entry["frequency"]),
            pvalue(entry["pvalue"]),
        ]
        for entry in test["worst"]
    ]
    caption = "" if is_named else f"The figures are for the {forecast_name(found)}. "
    caption += (
        "Forecast and Observed are means over the range in which the segment is furthest off, so "
        "they overstate the gap. The p-values allow for the "
        f"{counted(test['searched'], 'segment')} searched."
    )
    header = ["Segment", "Rows", "Range", "Forecast", "Observed", "p-value"]
    return Section("Worst segments", header, rows, caption, has_long_names=True)


def _repair(found: dict[str, Any]) -> Section:
    repair = found["repair"]
    names = _METRICS if found["classes"] else _METRICS | {"brier": "Top-label Brier score"}
    rows = [
        [names[key], number(before), number(repair["after"][key])]
        for key, before in repair["before"].items()
        if before is not None
    ]
    low, high = map(number, repair["gain_interval"])
    caption = (
        f"Over {repair['folds']} folds of {repair['rows']:,} rows, each scored by a calibrator "
        "fitted on the others."
    )
    if found.get("segments"):
        caption += " It did not use the features."
    if repair["before"] == repair["after"]:
        caption += " The scores were left as they are."
    else:
        caption += f" Gain in Brier score: {number(repair['gain'])} ({low} to {high} at 95%)."
        if found.get("multilabel"):
            caption += " The NLL decides whether it helps."
        elif repair.get("score") == "nll":
            caption += " That score hardly sees a rare event, so the NLL decides."
    if repair["method"] == "auto" and repair["helps"] and repair["weights"]:
        shares = ", ".join(f"{x:.0%} {name}" for name, x in repair["weights"].items() if x > 0.005)
        caption += f" On these rows fastcal.calibrate, or the command fastcal fit, fits {shares}"
        rare = len(repair.get("rare_classes", ()))
        caption += f", and rescales {counted(rare, 'rare class', 'rare classes')}." if rare else "."
    elif repair["method"] != "auto":
        caption += f" Method: {visible(repair['method'])}."
    return Section("Gain from calibrating", ["Metric", "Before", "After"], rows, caption)


def sections(found: dict[str, Any]) -> list[Section]:
    optional = {"by_class": _classes, "by_group": _groups, "segments": _segments, "repair": _repair}
    # With two classes, a line for each would only repeat the event's figures.
    if found["classes"] == 2 and not tested_parts(found)["class"]:
        del optional["by_class"]
    return [
        *([_event(found)] if found.get("events") is not None else []),
        _metrics(found),
        _tests(found),
        *(make(found) for key, make in optional.items() if found.get(key)),
    ]
