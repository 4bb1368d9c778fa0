"""fastcal info, which describes the installation or a saved calibrator."""

import json
import sys
from argparse import Namespace
from importlib import metadata
from typing import Any

import torch

import fastcal
from fastcal._cli._names import listing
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
    learned = {name: getattr(calibrator, f"{name}_", None) for name in ("temperature", "weights")}
    return {
        "method": calibrator._name,
        "takes": takes if calibrator._takes_scores else "a network's features",
        "classes": calibrator.classes_.tolist(),
        "columns": list(source.get("columns") or getattr(calibrator, "feature_names_in_", ())),
        "scale": source.get("scale"),
    } | {name: value for name, value in learned.items() if isinstance(value, float | dict)}


def info(options: Namespace) -> str:
    if (calibrator := options.calibrator) is None:
        facts = {"fastcal": __version__, **build_info(), "threads": torch.get_num_threads()}
        facts |= {"gpus": torch.cuda.device_count(), "python": sys.version.split()[0]}
        for name in ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"):
            facts[name] = next((d.version for d in metadata.distributions(name=name)), None)
        facts["methods"] = fastcal.calibrators.names()
    else:
        facts = facts_of(calibrator := load_calibrator(calibrator))
    if options.json:
        return json.dumps(facts, indent=2, default=str)
    shown = {k: v for k, v in facts.items() if v not in (None, []) and k != "weights"}
    shown |= {name: listing(value, 30) for name, value in shown.items() if type(value) is list}
    lines = [f"{name + ':':14}{value}" for name, value in shown.items()]
    return "\n".join([*lines, "", calibrator.summary()] if isinstance(calibrator, Auto) else lines)
