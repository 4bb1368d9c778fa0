"""Keeps the caller's torch settings out of fastcal's work, and points warnings at the caller."""

import contextlib
import inspect
import multiprocessing
import os
import warnings
from collections.abc import Iterator

import torch

_IMPORTED_IN = os.getpid()


def _is_forked() -> bool:
    """Whether this process is a fork, from before or after fastcal was imported."""
    is_child = multiprocessing.parent_process() is not None
    was_forked = is_child and multiprocessing.get_start_method(allow_none=True) in ("fork", None)
    return was_forked or os.getpid() != _IMPORTED_IN


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Turns off gradients, inference mode, autocast and any default device but the CPU."""
    with contextlib.ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        # The device is set only then, since that slows every call into torch.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if _is_forked():  # OpenMP would wait for the parent's threads, which a fork does not have.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns from the line that called into fastcal, however deep this call is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("fastcal", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
