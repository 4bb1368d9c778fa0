"""The plain answer that a report opens with."""

from typing import Any

from fastcal._core import counted
from fastcal._report._parts import STRICT_LEVEL
from fastcal._report._words import forecast_name, p_is, part_name, percent, points, quoted

LEVEL = 0.05
_FEW_ROWS = 100
_SMALL_ERROR, _LARGE_ERROR = 0.01, 0.3


def binned_level(found: dict[str, Any]) -> float:
    return LEVEL if found["pvalue"] is None else STRICT_LEVEL


def _overall_evidence(found: dict[str, Any]) -> str | None:
    if found["pvalue"] is not None and found["pvalue"] <= LEVEL:
        return f"kernel test, {p_is(found['pvalue'])}"
    if found["binned_pvalue"] <= binned_level(found):
        return f"binned test, {p_is(found['binned_pvalue'])}"
    return None


def _direction(found: dict[str, Any]) -> str | None:
    """Only if the net gap is clear, and is at least half of the error that noise leaves."""
    low, high = found["intervals"]["overconfidence"]
    if low <= 0 <= high or 2 * abs(found["overconfidence"]) < found["ece"] - found["noise_floor"]:
        return None
    return "overconfident" if low > 0 else "underconfident"


def _averages(found: dict[str, Any]) -> str:
    claimed, reached = percent(found["confidence"]), percent(found["accuracy"])
    return f"The model expects to be right {claimed} of the time, and is right {reached}."


def _worst_bin(found: dict[str, Any]) -> list[str]:
    clear = [
        row for row in found["reliability"] if not row["low"] <= row["forecast"] <= row["high"]
    ]
    if not clear:
        return []
    row = max(clear, key=lambda row: row["rows"] * (row["forecast"] - row["frequency"]) ** 2)
    outcome = "it is right in" if found["level"] == "top_label" else "that is the label in"
    return [
        f"Where the {forecast_name(found)} is about {percent(row['forecast'])}, {outcome} "
        f"{percent(row['frequency'])} of {counted(row['rows'], 'row')}."
    ]


def _how_else(found: dict[str, Any], evidence: str) -> list[str]:
    error = f"The ECE is {found['ece']:.4f}, where noise alone gives {found['noise_floor']:.4f}"
    if found["binned_pvalue"] <= LEVEL:
        return [f"{error} ({evidence}).", *_worst_bin(found)]
    return [f"{error}; the evidence is in the forecasts as a whole ({evidence})."]


def _off(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in entries if entry["miscalibrated"]]


def _where(entries: list[dict[str, Any]], one: str, many: str) -> list[str]:
    off = _off(entries)
    if not off or len(entries) == 1:
        return []
    worst = off[0]["name"] if off[0].get("column") is None else part_name(off[0])
    if len(off) == 1:
        return [f"Of {len(entries):,} {many}, {one} {quoted(worst)} is clearly off."]
    count = f"{len(off):,} of {len(entries):,}"
    return [f"{count} {many} are clearly off, and {one} {quoted(worst)} is the worst."]


def _lean(found: dict[str, Any]) -> list[str]:
    """With two classes, whether the error is mostly a lean toward one."""
    entry = next(entry for entry in found["by_class"] if entry["name"] == found["positive_class"])
    if not entry["miscalibrated"] or 2 * abs(entry["forecast"] - entry["frequency"]) < entry["ece"]:
        return []
    return [
        f"Class {quoted(entry['name'])} gets a mean probability of {percent(entry['forecast'])}, "
        f"and is the label in {percent(entry['frequency'])} of rows."
    ]


def _nothing_found(found: dict[str, Any]) -> list[str]:
    low, high = found["intervals"]["overconfidence"]
    most = found["intervals"]["debiased_ece"][1]
    unseen = f"a typical gap between forecast and frequency of up to {points(most)} points"
    unseen = unseen if most < _LARGE_ERROR else "even a large error"
    details = [_averages(found), f"With {counted(found['rows'], 'row')}, {unseen} could go unseen."]
    if found["rows"] < _FEW_ROWS:
        details.append("That is too few rows to call a model calibrated.")
    if not low <= 0 <= high:
        details.append(f"There is a hint of {'over' if low > 0 else 'under'}confidence.")
    return details


def _advice(found: dict[str, Any], kind: str) -> list[str]:
    repair = found["repair"]
    if repair is None:
        return []
    if not repair["helps"]:
        return ["Calibrating shows no clear gain in cross-validation."]
    old, new = repair["before"], repair["after"]
    score = "Brier score" if found["classes"] else "top-label Brier score"
    share = repair["gain"] / old["brier"]
    opening = "Even so, calibrating may help" if kind == "undetected" else "Calibrating would help"
    return [
        f"{opening}: in cross-validation it takes {percent(share)} off the {score}, "
        f"and the ECE goes from {old['ece']:.4f} to {new['ece']:.4f}."
    ]


def verdict(found: dict[str, Any]) -> dict[str, str]:
    evidence, kind = _overall_evidence(found), "miscalibrated"
    places = (
        _lean(found) if found["classes"] == 2 else _where(found["by_class"], "class", "classes")
    )
    places += _where(found["by_group"], "group", "groups")
    if evidence and (direction := _direction(found)):
        kind, gap = direction, found["overconfidence"]
        low, high = sorted(map(abs, found["intervals"]["overconfidence"]))
        headline = f"{kind.capitalize()} by {points(abs(gap))} percentage points."
        details = [
            _averages(found),
            f"The gap is {points(low, high)} points at 95% ({evidence}).",
        ]
    elif evidence:
        headline = "Miscalibrated, but not simply over- or underconfident."
        details = [_averages(found), *_how_else(found, evidence)]
    elif _off(found["by_class"]) or _off(found["by_group"]):
        parts = [
            name for name, key in (("class", "by_class"), ("group", "by_group")) if _off(found[key])
        ]
        headline = f"Miscalibrated by {' and by '.join(parts)}, though not detectably overall."
        details = [_averages(found)]
    else:
        kind, headline = "undetected", "No detectable miscalibration at this sample size."
        details = _nothing_found(found)
    if evidence and not places and found["intervals"]["debiased_ece"][1] < _SMALL_ERROR:
        details.append(f"The typical error in the {forecast_name(found)} is under 1 point.")
    return {
        "kind": kind,
        "headline": headline,
        "details": "\n".join(details + places + _advice(found, kind)),
    }
