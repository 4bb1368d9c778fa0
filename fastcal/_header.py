"""Reads what a saved calibrator was fitted on from its file's header, without importing torch.

The layout is that of ``_core/_storage.py``. Nothing is verified here: ``fastcal.load`` does that.
"""

import json
from typing import Any

from safetensors import SafetensorError, safe_open


def _plain(node: Any, file: Any) -> Any:
    """Return a value of the saved tree, with lists for its vectors."""
    match node:
        case ["dict", items]:  # Format 1 kept the underscores of the attributes' names.
            return {str(name).strip("_"): _plain(value, file) for name, value in items}
        case ["list", items]:
            return [_plain(item, file) for item in items]
        case ["array", [_, [_], ["tensor", name]]]:
            return file.get_tensor(name).tolist()
        case ["array", [_, [_], items]]:
            return _plain(items, file)
    return node


def read_fit(path: str) -> dict[str, Any]:
    """Return the method, its input, classes, columns and scale, or nothing for any other file."""
    try:
        with safe_open(path, "np") as file:
            saved = _plain(json.loads(file.metadata()["tree"]), file)
        options = saved["options"] if "options" in saved else saved["params"]
        state = saved["state"] if "state" in saved else saved["fitted"]
        source = state.get("source", {})
        return {
            "method": saved["@"],
            "takes": "logits" if state["from_logits"] else "probabilities",
            "classes": state["classes"],
            "columns": source.get("columns") or state.get("feature_names_in", []),
            "scale": "as they are" if options.get("raw_scores") else source.get("scale"),
        }
    except (OSError, SafetensorError, AttributeError, LookupError, TypeError, ValueError):
        return {}
