"""Decides the kind of verdict from the tests and intervals, and finds the evidence for it."""

from typing import Any

from fastcal._report._events import RARE
from fastcal._report._parts import STRICT_LEVEL

LEVEL = 0.05


def overall_tests(found: dict[str, Any]) -> list[tuple[str, float, float]]:
    """Return the name, p-value and threshold of each test on all rows."""
    tests = [
        ("ratio and slope", found.get("event_pvalue"), STRICT_LEVEL),
        ("kernel test", found["pvalue"], LEVEL),
        ("binned test", found["binned_pvalue"], LEVEL if found["pvalue"] is None else STRICT_LEVEL),
    ]
    return [(name, pvalue, level) for name, pvalue, level in tests if pvalue is not None]


def evidence(found: dict[str, Any]) -> tuple[str, float] | None:
    return next(((name, p) for name, p, level in overall_tests(found) if p <= level), None)


def tested_parts(found: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Return the classes, groups and segments that count toward the verdict, worst first."""
    # With two classes, a test of each would only repeat the binned test.
    is_binary = (found.get("multilabel") or 1) == 1 and found["classes"] == 2
    return {
        "class": [] if is_binary else found["by_class"],
        "group": found["by_group"],
        "segment": found["segments"]["worst"] if found.get("segments") else [],
    }


def bad_segment(found: dict[str, Any]) -> dict[str, Any] | None:
    """Return the worst segment if it is clearly off, and further off than all rows together."""
    worst = next(iter(tested_parts(found)["segment"]), None)
    return worst if worst and worst["miscalibrated"] and worst["columns"] else None


def side(found: dict[str, Any], key: str, neutral: float) -> int:
    """Return 1 or -1 if the figure's interval lies above or below ``neutral``, and otherwise 0."""
    low, high = found["intervals"].get(key, (None, None))
    return (low is not None and low > neutral) - (high is not None and high < neutral)


def is_rare(found: dict[str, Any]) -> bool:
    """Return whether one of two classes is so rare that the top label's confidence says little."""
    if found["classes"] != 2:
        return False
    shares = found["observed"], found["expected"]
    return max(shares) < RARE or (min(shares) < RARE and found["slope"] is not None)


def rate_is_off(found: dict[str, Any]) -> bool:
    """Return whether the event's overall rate is clearly wrong, and is much of the error."""
    if found["classes"] != 2 or found["observed"] == found["expected"]:
        return False
    if found["expected"] and not side(found, "observed_over_expected", 1):
        return False
    if not is_rare(found):
        return 2 * abs(found["observed"] - found["expected"]) >= found["ece"] - found["noise_floor"]
    less, more = sorted([found["observed"], found["expected"]])
    return more > 1.25 * less or not side(found, "slope", 1)


def _direction(found: dict[str, Any]) -> int:
    """Return 1 for overconfidence, -1 for underconfidence, and 0 for neither.

    The gap between confidence and accuracy must be clear, and must be at least half of what the ECE
    has above its noise floor.
    """
    direction = side(found, "overconfidence", 0)
    if 2 * abs(found["overconfidence"]) < found["ece"] - found["noise_floor"]:
        return 0
    # Overstating a rare risk lowers the confidence too. Only the slope tells the two apart.
    return 0 if is_rare(found) and side(found, "slope", 1) != -direction else direction


def kind(found: dict[str, Any]) -> str:
    if evidence(found):
        return ("underconfident", "miscalibrated", "overconfident")[1 + _direction(found)]
    is_off = any(x["miscalibrated"] for entries in tested_parts(found).values() for x in entries)
    return "miscalibrated" if is_off else "undetected"


def calls_for_repair(found: dict[str, Any]) -> bool:
    if (repair := found["repair"]) is None:
        return False
    # A wrong rate takes one parameter to mend, even if there are too few events to show the gain.
    can_mend = repair["method"] == "auto" and not repair["unchanged"]
    return repair["helps"] or (can_mend and evidence(found) is not None and rate_is_off(found))
