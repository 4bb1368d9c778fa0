"""Maps what earlier releases saved onto today's state. No other module knows their layouts."""

import ast
import re
import sys
from typing import Any

import numpy as np
import torch

# Stands for a fact of a checkpoint that format 1 did not spell out, and so cannot be compared.
UNKNOWN = ...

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
    """Converts a calibrator of format 1, which held attributes by their Python names."""
    if type(node) in (list, tuple):
        return type(node)(map(_calibrator_from_format_1, node))
    if not isinstance(node, dict):
        return node
    node = {key: _calibrator_from_format_1(item) for key, item in node.items()}
    if node.keys() != {"@", "params", "fitted"}:
        return node
    state = {name.strip("_"): value for name, value in node["fitted"].items()}
    return {"@": node["@"], "options": node["params"], "state": state}


def _parsed(text: str) -> ast.expr:
    """Parses a ``repr`` without running it. A function in it becomes its name."""
    text = re.sub(r"<function (\S+)>", r"'\1'", text)
    try:
        return ast.parse(re.sub(r"(?<==)<.*>", "...", text), mode="eval").body
    except SyntaxError:
        return ast.Constant(UNKNOWN)


def _value(node: ast.expr) -> Any:
    if isinstance(node, (ast.Tuple, ast.List)):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "functools.partial":
        return [_value(node.args[0]), [_value(item) for item in node.args[1:]], _keywords(node)]
    if isinstance(node, ast.Call) and re.fullmatch(r"np\.\w+(32|64|_)", ast.unparse(node.func)):
        node = node.args[0]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return UNKNOWN


def _keywords(node: ast.expr) -> Any:
    if not isinstance(node, ast.Call):
        return UNKNOWN
    return {keyword.arg: _value(keyword.value) for keyword in node.keywords}


def _model_from_format_1(lines: list[str]) -> dict[str, Any]:
    head, objective, *parts = lines
    facts: dict[str, Any] = {
        "head": UNKNOWN,  # A wrapper or a subclass may have described it in other words.
        "objective": objective.partition("(")[0].rpartition(".")[2],
        "objective_options": _keywords(_parsed(objective)),
        "tensors": {},
        "modules": {},
    }
    if found := re.fullmatch(r"a head of (\d+), (\d+), ((family|budget)=.*)", head):
        sizes = f"in_features={found[1]}, num_classes={found[2]}"
        facts["head"] = {"family": "softmax"} | _keywords(_parsed(f"Head({sizes}, {found[3]})"))
    for part in parts:
        if found := re.fullmatch(r"(.*) of shape (\(.*\)) in (torch\.\w+)", part):
            facts["tensors"][found[1]] = {"shape": _value(_parsed(found[2])), "dtype": found[3]}
        else:
            name, _, kind = part.rpartition(": ")
            facts["modules"][name] = kind
    return facts


def _run_from_format_1(lines: list[str]) -> dict[str, Any]:
    ranks, device, val_loader, precision, *others, generators = lines
    facts: dict[str, Any] = {
        "ranks": int(ranks.split()[0]),
        "device": device.removeprefix("device="),
        "has_val_loader": val_loader == "val_loader=given",
        "mixed_precision": None if precision.endswith("None") else precision.partition("=")[2],
        "parameters": [],
        "generators": _value(_parsed(generators.removeprefix("random generators on "))),
    }
    for line in others:
        if found := re.fullmatch(r"(.*) in parameter group (\d+)", line):
            name = _value(_parsed(found[1])) if found[1].startswith("(") else found[1]
            facts["parameters"].append({"name": name, "group": int(found[2])})
        elif found := re.fullmatch(r"(\w+)=(.*)", line):
            facts[found[1]] = _value(_parsed(found[2]))
        elif found := re.fullmatch(r"(\w+) by (\w+)", line):
            facts["scheduler"], facts["scheduler_interval"] = found.groups()
        elif found := re.fullmatch(r"the optimizer (\w+)", line):
            facts["optimizer"] = found[1]
    return facts | {"select_anchor": bool(facts["select_anchor"])}


def _checkpoint_from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Converts a checkpoint of format 1, which described the model and run in lines of text."""
    identity, record = content["identity"], dict(content["record"])
    return {
        "model": _model_from_format_1(identity["another model"]),
        "run": _run_from_format_1(identity["a run with other settings"]),
        "best_weights": record.pop("best_state") or None,
        **record,
        **{name: content[name] for name in ("weights", "updates", "random")},
    }


def from_format_1(kind: str, content: Any) -> Any:
    """The content of a file of format 1, as format 2 would hold it."""
    if kind == "training checkpoint":
        return _checkpoint_from_format_1(content)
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
