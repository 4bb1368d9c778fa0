"""Maps what earlier releases saved onto today's state. No other module knows their layouts."""

import sys
from typing import Any

import numpy as np
import torch

# The modules of fastcal.calibrators that pickles of release 0.1 name, by their folder today.
_MOVED_CALIBRATORS = {
    "base": "_features _identity _modules _scores",
    "binning": "_histogram _isotonic _partitioning _venn_abers",
    "linear": "_logistic _scaling _temperature",
    "networks": "_feature_clipping _icald _icald_head _icald_network _order_invariant "
    "_tilt_and_average",
    "selection": "_auto _wrapper",
}
_RENAMED_CALIBRATORS = {
    "_brenier": "brenier._calibrator",
    "_brenier_regression": "brenier._regression",
}


def _calibrator_from_format_1(node: Any) -> Any:
    """Format 1 held a calibrator's attributes as they were named in Python, at any depth."""
    if type(node) in (list, tuple):
        return type(node)(map(_calibrator_from_format_1, node))
    if not isinstance(node, dict):
        return node
    node = {key: _calibrator_from_format_1(item) for key, item in node.items()}
    if node.keys() != {"@", "params", "fitted"}:
        return node
    state = {name.strip("_"): value for name, value in node["fitted"].items()}
    return {"@": node["@"], "options": node["params"], "state": state}


def from_format_1(kind: str, content: Any) -> Any:
    """The content of a file of format 1, as format 2 would hold it."""
    return _calibrator_from_format_1(content) if kind == "calibrator" else content


def accumulator_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled Accumulator. Release 0.1 kept its sums in NumPy arrays."""
    if "_reading" in state:
        return state
    reading = {name: state.pop(f"_{name}") for name in ("from_logits", "ignore_index")}
    if (summary := state["_summary"]) is not None:
        summary.scores = torch.from_numpy(np.insert(summary.scores, 3, 0))
        is_marginal = state["_settings"]["level"] == "marginal"
        for name, count in (
            ("at_level", 7),
            ("marginal", 7 if is_marginal else 2),
            ("by_label", 2),
        ):
            old = getattr(summary, name)
            fields = old.outcome - old.forecast, old.weight, old.forecast, old.outcome, old.square
            sums = np.stack([*fields, old.square_outcome, old.rows][:count], -1)
            setattr(summary, name, torch.from_numpy(sums))
    return state | {"_reading": reading, "_batches": 0, "_refusal": None}


def register_pickled_modules() -> None:
    """Lets pickle find the calibrators under the module names that release 0.1 wrote."""
    moves = {
        old: f"{folder}.{old}"
        for folder, names in _MOVED_CALIBRATORS.items()
        for old in names.split()
    }
    for old, new in (moves | _RENAMED_CALIBRATORS).items():
        sys.modules[f"fastcal.calibrators.{old}"] = sys.modules[f"fastcal.calibrators.{new}"]
