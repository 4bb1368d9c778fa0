"""The report's tables and sentences, which the terminal and the page both show."""

from typing import Any, NamedTuple

from fastcal._core import counted, visible
from fastcal._report._parts import STRICT_LEVEL
from fastcal._report._verdict import LEVEL, binned_level
from fastcal._report._words import forecast_name, number, part_name, percent, pvalue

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
_FLOORS = {"ece": "noise_floor", "classwise_ece": "classwise_noise_floor"}


class Section(NamedTuple):
    """Its cells are plain text. Those of the first column are names, and the others numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str


def heading(found: dict[str, Any]) -> tuple[str, str]:
    title = "Calibration report" if found["title"] is None else visible(found["title"])
    kind = "top-label confidence only"
    if found["classes"] is not None:
        kind = counted(found["classes"], "class", "classes")
    return title, f"{counted(found['rows'], 'row')}, {kind}"


def _metrics(found: dict[str, Any]) -> Section:
    rows = [
        [
            name,
            number(found[key]),
            " to ".join(map(number, found["intervals"].get(key, ()))),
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
        caption += " The Brier score sums over both classes, so it is twice that of one."
    if found["bandwidth"] is not None:
        caption += f" Every kernel figure has a bandwidth of {found['bandwidth']:.4g}."
    return Section("Metrics", ["Metric", "Value", "95% interval", "Noise floor"], rows, caption)


def _tests(found: dict[str, Any]) -> Section:
    tests = [
        ("Kernel test", found["pvalue"], LEVEL),
        ("Binned test", found["binned_pvalue"], binned_level(found)),
    ]
    for name, key in (("Any class", "by_class"), ("Any group", "by_group")):
        tests.append((name, min((x["pvalue"] for x in found[key]), default=None), STRICT_LEVEL))
    rows = [
        [name, pvalue(value), f"{level:g}", "miscalibrated" if value <= level else "not detected"]
        for name, value, level in tests
        if value is not None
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
    if abs(repair["gain"]) < 1e-9:
        caption += " The scores were left as they are."
    else:
        caption += f" Gain in Brier score: {number(repair['gain'])} ({low} to {high} at 95%)."
    if repair["method"] == "auto" and repair["helps"]:
        shares = ", ".join(f"{x:.0%} {name}" for name, x in repair["weights"].items() if x > 0.005)
        caption += f" fastcal.calibrate, or the command fastcal fit, fits such a blend: {shares}."
    elif repair["method"] != "auto":
        caption += f" Method: {visible(repair['method'])}."
    return Section("Gain from calibrating", ["Metric", "Before", "After"], rows, caption)


def sections(found: dict[str, Any]) -> list[Section]:
    optional = {"by_class": _classes, "by_group": _groups, "repair": _repair}
    return [
        _metrics(found),
        _tests(found),
        *(make(found) for key, make in optional.items() if found[key]),
    ]
