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


def facts_of(calibrator: Calibrator) -> dict[str, Any]:
    takes = "logits" if calibrator._from_logits_ else "probabilities"
    source = getattr(calibrator, "_source_", {})
    facts = {
        "method": calibrator._name,
        "takes": takes if calibrator._takes_scores else "a network's features",
        "classes": calibrator.classes_.tolist(),
        "columns": list(source.get("columns") or getattr(calibrator, "feature_names_in_", ())),
        "scale": source.get("scale"),
    }
    if isinstance(temperature := getattr(calibrator, "temperature_", None), float):
        facts["temperature"] = temperature
    return facts | ({"weights": calibrator.weights_} if isinstance(calibrator, Auto) else {})


def _aligned(facts: dict[str, Any]) -> str:
    shown = {
        k: listing(v, 99 if k == "methods" else 6) if type(v) is list else v
        for k, v in facts.items()
    }
    return "\n".join(
        f"{k + ':':14}{v}" for k, v in shown.items() if v not in (None, "") and k != "weights"
    )


def describe(calibrator: Calibrator) -> str:
    summary = f"\n\n{calibrator.summary()}" if isinstance(calibrator, Auto) else ""
    return _aligned(facts_of(calibrator)) + summary


def run(options: Namespace) -> str:
    if options.calibrator is not None:
        calibrator = load_calibrator(options.calibrator)
        return (
            json.dumps(facts_of(calibrator), indent=2, default=str)
            if options.json
            else describe(calibrator)
        )
    facts = {"fastcal": __version__, **build_info(), "threads": torch.get_num_threads()}
    facts |= {"gpus": torch.cuda.device_count(), "python": platform.python_version()}
    for package in ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"):
        facts[package] = next((d.version for d in metadata.distributions(name=package)), None)
    facts["methods"] = fastcal.calibrators.names()
    return json.dumps(facts, indent=2) if options.json else _aligned(facts)
