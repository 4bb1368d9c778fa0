"""Words the verdict as one plain sentence, and then a line for each finding behind it."""

from typing import Any

from fastcal._core import counted, visible
from fastcal._report._verdict import (
    LEVEL,
    bad_segment,
    calls_for_repair,
    evidence,
    is_rare,
    kind,
    rate_is_off,
    side,
    tested_parts,
)
from fastcal._report._words import (
    event_name,
    factor,
    forecast_name,
    number,
    p_is,
    part_name,
    percent,
    points,
    quoted,
    segment_forecast,
    shown_bins,
)

Found = dict[str, Any]

_FEW_ROWS, _FEW_EVENTS = 100, 10
_SMALL_ERROR, _LARGE_ERROR = 0.01, 0.3
_NOTABLE_RATIO = 1.5


def _size(found: Found) -> str:
    rows = counted(found["rows"], "row")
    return rows if found["clusters"] is None else counted(found["clusters"], "cluster")


def _rates(found: Found) -> str:
    expected, observed = percent(found["expected"]), percent(found["observed"])
    return f"it happened in {observed} of cases, against a forecast of {expected}"


def _wrong_rate(found: Found) -> str:
    less, more = sorted([found["observed"], found["expected"]])
    verb = "overstated" if found["expected"] > found["observed"] else "understated"
    if _NOTABLE_RATIO * less < more < 1e6 * less:
        verb += f" about {more / less:,.{0 if more > 9.95 * less else 1}f}-fold"
    noun = "risk" if is_rare(found) else "chance"
    return f"The {noun} of {event_name(found)} is {verb}: {_rates(found)}."


def _wrong_spread(found: Found) -> str:
    how = {
        -1: "too extreme: its high risks are too high, or its low ones too low",
        0: "off: at some levels of risk it happened more or less often than forecast",
        1: "too cautious: its high risks are too low, or its low ones too high",
    }
    return f"The forecasts of {event_name(found)} are {how[side(found, 'slope', 1)]}."


def _nothing_found(found: Found) -> str:
    opening = "No detectable miscalibration"
    if (found["clusters"] or found["rows"]) < _FEW_ROWS:
        return f"{opening}, but with {_size(found)} it is too early to tell."
    if is_rare(found) and found["events"] < _FEW_EVENTS:
        cases = f"{counted(found['events'], 'case')} of {event_name(found)}"
        return f"{opening}, but with {cases} it is too early to tell."
    if found["classes"] == 2:
        return f"{opening} for {event_name(found)}: {_rates(found)}."
    return f"{opening}: as far as {_size(found)} can show, the forecasts hold."


def _headline(found: Found, verdict: str) -> str:
    if verdict == "undetected":
        return _nothing_found(found)
    if not evidence(found):
        parts = [name for name, x in tested_parts(found).items() if x and x[0]["miscalibrated"]]
        return (
            f"The probabilities are off by {' and by '.join(parts)}, though not detectably overall."
        )
    if side(found, "slope", 0) < 0:
        name = event_name(found)
        return f"The forecasts of {name} run backwards: the higher they are, the less it happens."
    if rate_is_off(found) and (is_rare(found) or verdict == "miscalibrated"):
        return _wrong_rate(found)
    if is_rare(found) or (verdict == "miscalibrated" and side(found, "slope", 1)):
        return _wrong_spread(found)
    if verdict == "miscalibrated":
        return "The probabilities are off, but not simply over- or underconfident."
    return (
        f"{verdict.capitalize()} by {points(abs(found['overconfidence']))} percentage points: it "
        f"claims {percent(found['confidence'])} and gets {percent(found['accuracy'])} right."
    )


def _with_interval(found: Found, key: str) -> str:
    ends = found["intervals"][key]
    return factor(found[key]) + ("" if None in ends else f" ({' to '.join(map(factor, ends))})")


def _event_figures(found: Found, headline: str) -> list[str]:
    lines = []
    if _rates(found) not in headline:
        event = f"{event_name(found)} happened"
        if found.get("multilabel"):
            event = f"a class was {found['event_class']}"
        lines.append(f"Overall, {_rates(found).replace('it happened', event, 1)}.")
    if found["observed_over_expected"] is not None and (is_rare(found) or not lines):
        ratio = _with_interval(found, "observed_over_expected")
        lines.append(f"Observed over expected is {ratio}, where 1 is right.")
    if direction := side(found, "slope", 1):
        how = "cautious" if direction > 0 else "extreme" if found["slope"] > 0 else "low"
        lines.append(f"The slope is {_with_interval(found, 'slope')}, which is too {how}.")
    return lines


def _gap(found: Found, verdict: str) -> list[str]:
    if verdict not in ("overconfident", "underconfident"):
        if found["classes"] == 2:
            return []
        claimed, reached = percent(found["confidence"]), percent(found["accuracy"])
        return [f"The model expects to be right {claimed} of the time, and is right {reached}."]
    low, high = sorted(map(abs, found["intervals"]["overconfidence"]))
    lines = [f"The gap in confidence is {points(low, high)} points at 95%."]
    expected, observed = 1 - found["confidence"], 1 - found["accuracy"]
    if 1e-9 < 2 * expected < observed:
        lines.append(f"The model is wrong {observed / expected:,.1f} times as often as it expects.")
    return lines


def _worst_bin(found: Found) -> list[str]:
    bins = shown_bins(found, found["reliability"])
    clear = [row for row in bins if not row["low"] <= row["forecast"] <= row["high"]]
    if not clear or len(bins) == 1:
        return []
    row = max(clear, key=lambda row: row["rows"] * (row["forecast"] - row["frequency"]) ** 2)
    name, outcome = "confidence", "it is right"
    if found["classes"] == 2:
        name, outcome = f"forecast of {event_name(found)}", "it happens"
    return [
        f"Where the {name} is about {percent(row['forecast'])}, {outcome} in "
        f"{percent(row['frequency'])} of cases."
    ]


def _how_far(found: Found, verdict: str, name: str, pvalue: float) -> list[str]:
    lines = []
    if verdict == "miscalibrated" and not rate_is_off(found):
        if not is_rare(found):
            error, floor = number(found["ece"]), number(found["noise_floor"])
            lines.append(f"The ECE is {error}, where noise alone gives {floor}.")
        if min(found["binned_pvalue"], found["event_pvalue"] or 1) <= LEVEL:
            lines += _worst_bin(found)
    return [*lines, f"That is more than chance ({name}, {p_is(pvalue)})."]


def _is_small(found: Found) -> bool:
    """Return whether the error is surely under one point, and under a tenth of the rarer outcome.

    An error of one point is not small for a model that is wrong in only one row of a hundred.
    """
    keys = ("observed", "expected") if found["classes"] == 2 else ("accuracy", "confidence")
    stake = min(min(found[key], 1 - found[key]) for key in keys)
    most = found["intervals"]["debiased_ece"][1]
    return not is_rare(found) and most < min(_SMALL_ERROR, stake / 10)


def _where(entries: list[Found], one: str) -> list[str]:
    off, many = (
        [x for x in entries if x["miscalibrated"]],
        "classes" if one == "class" else "groups",
    )
    if not off or len(entries) == 1:
        return []
    worst = off[0]["name"] if off[0].get("column") is None else part_name(off[0])
    if len(off) == 1:
        return [f"Of {len(entries):,} {many}, {one} {quoted(worst)} is clearly off."]
    count = f"{len(off):,} of {len(entries):,}"
    return [f"{count} {many} are clearly off, and {one} {quoted(worst)} is the worst."]


def _worst_segment(found: Found) -> list[str]:
    if (worst := bad_segment(found)) is None:
        return []
    outcome = "it is right" if worst["label"] is None else "it happens"
    return [
        f'The worst segment is "{visible(worst["name"])}" ({counted(worst["rows"], "row")}, '
        f"{p_is(worst['pvalue'])}). Where its {segment_forecast(worst)} averages "
        f"{percent(worst['forecast'])}, {outcome} in {percent(worst['frequency'])} of cases."
    ]


def _unseen(found: Found) -> list[str]:
    lines = []
    if not is_rare(found):  # For a rare event, the ratio's interval says it better.
        most = found["intervals"]["debiased_ece"][1]
        gap = f"A typical gap between forecast and frequency of up to {points(most)} points"
        lines.append(f"{gap if most < _LARGE_ERROR else 'Even a large error'} could go unseen.")
        if direction := side(found, "overconfidence", 0):
            lines.append(f"There is a hint of {'over' if direction > 0 else 'under'}confidence.")
    if direction := side(found, "observed_over_expected", 1):
        how = "understated" if direction > 0 else "overstated"
        lines.append(f"There is a hint that the chance of {event_name(found)} is {how}.")
    return lines


def _advice(found: Found, verdict: str) -> list[str]:
    repair = found["repair"]
    if repair is None:
        return []
    # The features were not cross-validated, and may gain far more.
    without = " without the features" if found.get("segments") else ""
    if not repair["helps"]:
        if calls_for_repair(found):
            return ["Calibrating mends the rate, though cross-validation cannot show the gain."]
        return [f"Calibrating{without} shows no clear gain in cross-validation."]
    key = repair["score"]
    score = {"brier": "Brier score", "nll": "NLL"}[key]
    score = score if found["classes"] else f"top-label {score}"
    old, new = repair["before"][key], repair["after"][key]
    opening = "Even so, calibrating may" if verdict == "undetected" else "Calibrating would"
    if old is None:  # A report on the confidence alone shows no NLL.
        return [f"{opening} help, by cross-validation."]
    gain = percent(1 - new / old)
    return [f"{opening} help: in cross-validation{without} it takes {gain} off the {score}."]


def verdict(found: Found, if_counts: dict[str, str] | None = None) -> dict[str, str]:
    """Return the verdict. ``if_counts`` is the one that the weights would give as counts."""
    answer = kind(found)
    headline, details = _headline(found, answer), []
    if if_counts is not None and if_counts["kind"] != answer:
        details += [f"As weights: {headline}", f"As counts: {if_counts['headline']}"]
        return {
            "kind": answer,
            "headline": "The verdict depends on what the weights are: the probabilities are off if "
            "they are counts of observations (counts=), and not detectably if each row is one.",
            "details": "\n".join(details),
        }
    if found["classes"] == 2:
        details += _event_figures(found, headline)
    if not is_rare(found):
        details += _gap(found, answer)
    parts = tested_parts(found)
    places = [*_where(parts["class"], "class"), *_where(parts["group"], "group")]
    places += _worst_segment(found)
    if reason := evidence(found):
        details += _how_far(found, answer, *reason)
        if not places and _is_small(found):
            details.append(f"The typical error in the {forecast_name(found)} is under 1 point.")
    elif answer == "undetected":
        details += _unseen(found)
    details += places
    if found["copies"]:
        details.append(
            f"The rows look like copies of {found['clusters']:,} observations, so each set of "
            "copies counts once. Use clusters= to say which rows belong together."
        )
    details += _advice(found, answer)
    return {"kind": answer, "headline": headline, "details": "\n".join(details)}
