"""What ``fastcal info`` says of an installation, with checks and a short benchmark."""

import platform
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from fastcal._core import __version__
from fastcal.ops import _extension
from fastcal.ops._backend import build_info, why_no_kernels
from fastcal.ops._cdf import ald_nll
from fastcal.ops._first_use import run_check
from fastcal.ops._row_stats import row_stats
from fastcal.ops._self_check import CHECKS
from fastcal.ops._smmd import smmd_loss

_Work = tuple[str, str, Callable[[Tensor, Tensor], Tensor], Tensor]


def _workloads(device: torch.device) -> Iterator[_Work]:
    """Yields each workload's family of kernels, name, op and first input."""
    random, rows = torch.Generator(device).manual_seed(0), 16_384 if device.type == "cuda" else 2048
    logits = torch.randn(rows, 3000, generator=random, device=device)
    yield "scores", "copy", lambda x, _: x.detach().clone(), logits
    yield "scores", "row_stats", lambda x, labels: row_stats(x.detach(), labels).nll, logits
    yield "cdf", "ald_nll and gradient", ald_nll, logits
    for classes in 2, 10, 100:
        yield "pairs", "smmd_loss and gradient", smmd_loss, (2 * logits[:, :classes]).softmax(1)


def _milliseconds(op: Callable[[Tensor, Tensor], Tensor], scores: Tensor) -> float:
    from torch.utils.benchmark import Timer  # It is slow to import.

    labels = torch.arange(len(scores), device=scores.device) % 2

    def call() -> None:
        if (value := op(scores.requires_grad_(), labels)).requires_grad:
            torch.autograd.grad(value, scores)

    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    return 1e3 * timer.blocked_autorange(min_run_time=0.1).median


def _check_device(device: torch.device) -> tuple[bool, list[str]]:
    """Return whether every check passed, and the lines that say so."""
    is_gpu = device.type == "cuda"
    lines = [f"{device}: {torch.cuda.get_device_name(device)}" if is_gpu else "cpu:"]
    if device.type not in _extension.kernels:
        return False, [*lines, f"  FAILED: {why_no_kernels(device.type)}"]
    has_products = is_gpu and torch.cuda.get_device_capability(device) >= (8, 0)
    names = [name for name in CHECKS if has_products or name not in ("tensor core", "panel")]
    faults = {name: run_check(device, name) for name in names}
    lines += [f"  FAILED: {x}" if x else f"  {name} kernels: ok" for name, x in faults.items()]
    lines += [
        f"  {name}, {len(scores)} x {scores.shape[1]}: {_milliseconds(op, scores):.3g} ms"
        for family, name, op, scores in _workloads(device)
        if not faults[family]
    ]
    return not any(faults.values()), lines


def describe_installation(check: bool) -> dict[str, Any]:
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    facts = {"fastcal": __version__, **build_info(), "threads": torch.get_num_threads()}
    facts |= {"gpus": len(gpus), "python": platform.python_version()}
    for name in ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"):
        facts[name] = next((found.version for found in metadata.distributions(name=name)), None)
    if check:
        passed, lines = zip(*map(_check_device, (torch.device("cpu"), *gpus)), strict=True)
        facts |= {"passed": all(passed), "checks": [line for some in lines for line in some]}
    return facts
