"""fastcal info"""

import json
import platform
from argparse import Namespace
from importlib import metadata
from typing import Any

import torch

import fastcal
from fastcal._cli._messages import listing
from fastcal._core import __version__
from fastcal.calibrators import Auto, Calibrator
from fastcal.ops import build_info


def load_calibrator(path: str) -> Calibrator:
    if not isinstance(calibrator := fastcal.load(path), Calibrator):
        raise ValueError(f"{path} holds a {type(calibrator).__name__}, not a calibrator")
    return calibrator


def fitted_columns(calibrator: Calibrator) -> list[str]:
    saved = getattr(calibrator, "_source_", {}).get("columns")
    return list(saved or getattr(calibrator, "feature_names_in_", ()))


def _aligned(facts: dict[str, Any]) -> str:
    width, lines = max(map(len, facts)) + 1, []
    for name, value in facts.items():
        if isinstance(value, list):
            value = listing(value) if name in ("classes", "columns") else ", ".join(value)
        if value not in (None, ""):
            lines.append(f"{name + ':':{width}} {value:{'.4g' if type(value) is float else ''}}")
    return "\n".join(lines)


def describe(calibrator: Calibrator, as_json: bool = False) -> str:
    takes = "logits" if calibrator._from_logits_ else "probabilities"
    facts = {
        "method": calibrator._name,
        "takes": takes if calibrator._takes_scores else "a network's features",
        "classes": calibrator.classes_.tolist(),
        "columns": fitted_columns(calibrator),
        "scale": getattr(calibrator, "_source_", {}).get("scale"),
    }
    if isinstance(temperature := getattr(calibrator, "temperature_", None), float):
        facts["temperature"] = temperature
    if not isinstance(calibrator, Auto):
        return json.dumps(facts, indent=2, default=str) if as_json else _aligned(facts)
    if as_json:
        return json.dumps(facts | {"weights": calibrator.weights_}, indent=2, default=str)
    return f"{_aligned(facts)}\n\n{calibrator.summary()}"


def run(options: Namespace, notes: list[str]) -> str:
    if options.calibrator is not None:
        return describe(load_calibrator(options.calibrator), options.json)
    facts = {"fastcal": __version__, **build_info(), "threads": torch.get_num_threads()}
    facts |= {"gpus": torch.cuda.device_count(), "python": platform.python_version()}
    for package in ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"):
        facts[package] = next((d.version for d in metadata.distributions(name=package)), None)
    facts["methods"] = fastcal.calibrators.names()
    return json.dumps(facts, indent=2) if options.json else _aligned(facts)
