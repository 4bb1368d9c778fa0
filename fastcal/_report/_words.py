"""Writes numbers and names for the report."""

import math
from typing import Any

import numpy as np

from fastcal._core import shortened, visible


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if value != 0 and not 1e-3 <= abs(value) < 1e5:
        return f"{value:.1e}"
    return f"{value:.6f}" if 0 < 1 - value < 1e-3 else f"{value:.4f}"


def _decimals(size: float) -> int:
    """Return how many decimals show two digits of ``size``, and at least one."""
    return max(1 - math.floor(math.log10(size * 1.005)), 1) if size > 0 else 1


def percent(share: float | None) -> str:
    """Write a share, with more digits near 0 and 1 so that no chance looks like a certainty."""
    if share is None:
        return "-"
    if 0 < (distance := min(share, 1 - share)) < 1e-9:
        return "about 0%" if share < 0.5 else "about 100%"
    return f"{share:.{_decimals(100 * distance)}%}"


def points(*gaps: float) -> str:
    """Write one gap or a range, in percentage points."""
    return " to ".join(f"{100 * gap:.{min(_decimals(100 * max(gaps)), 8)}f}" for gap in gaps)


def factor(value: float) -> str:
    """Write a ratio or a slope."""
    if value != 0 and not 1e-4 <= abs(value) < 1e6:
        return f"{value:.1e}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{max(_decimals(abs(value)), 2)}f}"


def pvalue(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def p_is(value: float) -> str:
    return f"p {pvalue(value)}" if value < 0.001 else f"p = {pvalue(value)}"


def part_name(entry: dict[str, Any]) -> str:
    """Name a class or a group."""
    name = visible(entry["name"]) or '""'
    return name if entry.get("column") is None else f"{visible(entry['column'])} = {name}"


def quoted(name: object) -> str:
    return f'"{shortened(visible(name), 60)}"' if isinstance(name, str) else str(name)


def forecast_name(found: dict[str, Any]) -> str:
    """Name the forecast that the binned figures judge."""
    if found["level"] == "top_label":
        return "confidence"
    if found.get("multilabel"):
        return "probability that a class is present"
    return f"probability of class {quoted(found['positive_class'])}"


def segment_forecast(entry: dict[str, Any]) -> str:
    """Name the forecast that a segment was judged by."""
    return "confidence" if entry["label"] is None else f"forecast of class {quoted(entry['label'])}"


def event_name(found: dict[str, Any]) -> str:
    if found.get("multilabel"):
        return f"a class being {found['event_class']}"
    return f"class {quoted(found.get('event_class', found['positive_class']))}"


def shown_bins(found: dict[str, Any], bins: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the event's bins. The given ones are for class 1, so class 0 needs them mirrored."""
    if found.get("event_class", found["positive_class"]) == found["positive_class"]:
        return bins
    mirror = {"left": "right", "right": "left", "low": "high", "high": "low"}
    return [
        {key: x if key == "rows" else 1 - row[mirror.get(key, key)] for key, x in row.items()}
        for row in reversed(bins)
    ]


def json_name(name: object) -> str | int | float:
    if isinstance(name, (np.bool_, np.number)) and not isinstance(name, np.timedelta64):
        name = name.item()
    if isinstance(name, int) or (isinstance(name, float) and math.isfinite(name)):
        return name
    return str(name)
