"""Chooses the call to run next. The command line replaces it with its own command."""

from collections.abc import Mapping
from typing import Any

from fastcal._core import IGNORE_INDEX
from fastcal._report._findings import Settings
from fastcal._report._verdict import bad_segment, calls_for_repair

_SENTENCES = {
    "counts": "If the weights are counts, say so:",
    "try_repair": "To see whether the default repair would help:",
    "calibrate": "To repair it, fit a calibrator:",
    "recheck": "No repair is called for now. Check again on new rows:",
}


def _step(found: dict[str, Any], tried_auto: bool) -> str:
    if found["kind_if_counts"] not in (None, "undetected"):
        return "counts"
    if calls_for_repair(found) or bad_segment(found):
        return "calibrate"
    return "recheck" if tried_auto or found["verdict"]["kind"] == "undetected" else "try_repair"


def _arguments(options: Mapping[str, Any]) -> list[str]:
    """Write out the options that were given: flags and numbers by value, and arrays by name."""
    usual = {"from_logits": False, "multilabel": False, "random_state": 0}
    usual["ignore_index"] = IGNORE_INDEX
    return [
        f"{key}={value if key in usual or key == 'class_dim' else key}"
        for key, value in options.items()
        if value is not None and (key not in usual or value != usual[key])
    ]


def with_next_step(
    found: dict[str, Any], options: Mapping[str, Any], settings: Settings
) -> dict[str, Any]:
    method = settings.method
    step = _step(found, method == "auto")
    function, names = "fastcal.report", ["probs", "labels"]
    if found["classes"] is None:
        function, names = "fastcal.Report.from_confidence", ["confidence", "correct"]
    sentence, given = _SENTENCES[step], _arguments(options)
    if step == "calibrate":
        function = "calibrator = fastcal.calibrate"
        names += (
            []
            if method in ("auto", None)
            else [repr(method) if isinstance(method, str) else "method"]
        )
        given += _arguments({"random_state": settings.seed})
    elif step == "counts":
        given = [x.replace("sample_weight=", "counts=") for x in given]
    elif step == "recheck":
        names = [f"new_{name}" for name in names]
        if found["verdict"]["kind"] != "undetected":
            sentence = "These rows show no repair that helps. Check again with more of them:"
    command = f"{function}({', '.join(names + given)})"
    return found | {
        "verdict": found["verdict"] | {"step": step, "next": sentence, "command": command}
    }
