"""fastcal info"""

import json
import platform
from argparse import Namespace
from importlib import metadata
from typing import Any

import torch

import fastcal
from fastcal._cli import _names
from fastcal._cli._output import Output
from fastcal.calibrators import Auto, Calibrator

_PACKAGES = "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"


def load_calibrator(path: str) -> Calibrator:
    calibrator = fastcal.load(path)
    if not isinstance(calibrator, Calibrator):
        raise ValueError(f"{path} holds a {type(calibrator).__name__}, not a calibrator")
    return calibrator


def _calibrator_facts(calibrator: Calibrator) -> dict[str, Any]:
    facts = {
        "method": calibrator._name,
        "takes": "logits" if calibrator._from_logits_ else "probabilities",
        "classes": calibrator.classes_.tolist(),
        "columns": list(getattr(calibrator, "feature_names_in_", ())),
    }
    if not calibrator._takes_scores:
        facts["takes"] = "a network's features"
    if isinstance(temperature := getattr(calibrator, "temperature_", None), float):
        facts["temperature"] = temperature
    if isinstance(calibrator, Auto):
        facts["weights"] = calibrator.weights_
    return facts


def _aligned(facts: dict[str, Any]) -> str:
    width = max(map(len, facts)) + 1
    return "\n".join(f"{name + ':':{width}} {value}" for name, value in facts.items())


def describe_calibrator(calibrator: Calibrator) -> str:
    facts = _calibrator_facts(calibrator)
    facts.pop("weights", None)  # they are in the summary
    for name, value in facts.items():
        if isinstance(value, list | float):
            facts[name] = _names.listing(value) if isinstance(value, list) else f"{value:.4g}"
    text = _aligned({name: value for name, value in facts.items() if value})
    return f"{text}\n\n{calibrator.summary()}" if isinstance(calibrator, Auto) else text


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _installation_facts() -> dict[str, Any]:
    return {
        "fastcal": fastcal.__version__,
        **fastcal.build_info(),
        "threads": torch.get_num_threads(),
        "gpus": torch.cuda.device_count(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{package: _version(package) for package in _PACKAGES},
        "methods": fastcal.calibrators.names(),
    }


def _describe_installation() -> str:
    shown = {}
    for name, value in _installation_facts().items():
        if isinstance(value, bool):
            shown[name] = "yes" if value else "no"
        elif value not in (None, []):
            shown[name] = ", ".join(value) if isinstance(value, list) else value
        elif name in _PACKAGES:
            shown[name] = "not installed"
    return _aligned(shown)


def run(options: Namespace) -> Output:
    calibrator = None if options.calibrator is None else load_calibrator(options.calibrator)
    if options.json:
        facts = _installation_facts() if calibrator is None else _calibrator_facts(calibrator)
        return Output([], json.dumps(facts, indent=2, default=str), is_for_programs=True)
    return Output(
        [], _describe_installation() if calibrator is None else describe_calibrator(calibrator)
    )
