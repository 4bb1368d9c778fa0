"""Numbers and names as the report writes them."""

import math
from typing import Any

import numpy as np

from fastcal._core import shortened, visible


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if value != 0 and not 1e-3 <= abs(value) < 1e5:
        return f"{value:.1e}"
    return f"{value:.4f}"


def percent(share: float | None) -> str:
    """With more digits near the ends, where one would round a chance to a certainty."""
    if share is None:
        return "-"
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.1%}"


def points(*gaps: float) -> str:
    """One gap or a range, in percentage points."""
    digits = 1 if max(gaps) >= 0.00995 else 2 if max(gaps) >= 0.000995 else 3
    return " to ".join(f"{100 * gap:.{digits}f}" for gap in gaps)


def pvalue(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def p_is(value: float) -> str:
    return f"p {pvalue(value)}" if value < 0.001 else f"p = {pvalue(value)}"


def part_name(entry: dict[str, Any]) -> str:
    """Of a class or a group."""
    name = visible(entry["name"]) or '""'
    return name if entry.get("column") is None else f"{visible(entry['column'])} = {name}"


def quoted(name: object) -> str:
    return f'"{shortened(visible(name), 60)}"' if isinstance(name, str) else str(name)


def forecast_name(found: dict[str, Any]) -> str:
    """What the binned figures judge."""
    if found["level"] == "top_label":
        return "confidence"
    return f"probability of class {quoted(found['positive_class'])}"


def json_name(name: object) -> str | int | float:
    if isinstance(name, (np.bool_, np.number)) and not isinstance(name, np.timedelta64):
        name = name.item()
    if isinstance(name, int) or (isinstance(name, float) and math.isfinite(name)):
        return name
    return str(name)
