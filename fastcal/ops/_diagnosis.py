"""What ``fastcal info --check`` prints: each device's checks, and a short benchmark."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fastcal.ops import _extension
from fastcal.ops._backend import why_no_kernels
from fastcal.ops._cdf import ald_nll
from fastcal.ops._first_use import run_check
from fastcal.ops._row_stats import row_stats
from fastcal.ops._self_check import CHECKS
from fastcal.ops._smmd import smmd_loss

_Work = tuple[str, str, Callable[[Tensor, Tensor], Tensor], Tensor]


def _workloads(device: torch.device) -> Iterator[_Work]:
    """A family, a name, an op and its first input."""
    random, rows = torch.Generator(device).manual_seed(0), 16_384 if device.type == "cuda" else 2048
    logits = torch.randn(rows, 3000, generator=random, device=device)
    yield "scores", "copy", lambda x, _: x.detach().clone(), logits
    yield "scores", "row_stats", lambda x, labels: row_stats(x.detach(), labels).nll, logits
    yield "cdf", "ald_nll and gradient", ald_nll, logits
    for classes in 2, 10, 100:
        yield "pairs", "smmd_loss and gradient", smmd_loss, (2 * logits[:, :classes]).softmax(1)


def _milliseconds(op: Callable[[Tensor, Tensor], Tensor], scores: Tensor) -> float:
    from torch.utils.benchmark import Timer  # which is slow to import

    labels = torch.arange(len(scores), device=scores.device) % 2

    def call() -> None:
        if (value := op(scores.requires_grad_(), labels)).requires_grad:
            torch.autograd.grad(value, scores)

    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    return 1e3 * timer.blocked_autorange(min_run_time=0.1).median


def diagnose() -> tuple[bool, dict[str, list[str]]]:
    """Return whether every check passed, and some lines about each device."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    found, passed = {}, True
    for device in torch.device("cpu"), *gpus:
        lines = found[str(device)] = [torch.cuda.get_device_name(device)] if device in gpus else []
        if device.type not in _extension.kernels:
            lines.append(f"FAILED: {why_no_kernels(device.type)}")
            passed = False
            continue
        families = [name for name in CHECKS if device in gpus or name != "tensor core"]
        faults = {family: run_check(device, family) for family in families}
        lines += [f"FAILED: {x}" if x else f"{name} kernels: ok" for name, x in faults.items()]
        passed &= not any(faults.values())
        lines += [
            f"{name}, {len(scores)} x {scores.shape[1]}: {_milliseconds(op, scores):.3g} ms"
            for family, name, op, scores in _workloads(device)
            if not faults[family]
        ]
    return passed, found
