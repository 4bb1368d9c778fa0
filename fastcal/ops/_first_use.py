"""Holds a family of CUDA kernels back from a device until it has passed its check there."""

import threading
from collections.abc import Callable

import torch

from fastcal.ops._backend import selection

# Each raises if its kernels fail on the device. _self_check.py fills this, as it needs every op.
CHECKS: dict[str, Callable[[torch.device], None]] = {}
_faults: dict[tuple[int, str], str | None] = {}


def run_check(device: torch.device, family: str) -> str | None:
    """Return what went wrong, or None."""
    errors: list[Exception] = []

    def check() -> None:
        selection.name, selection.checking = "native", family
        try:
            # The caller may be autograd's own thread.
            with torch.autograd.set_multithreading_enabled(False):
                CHECKS[family](device)
        except Exception as error:
            errors.append(error)

    # A new thread has none of the caller's modes: no tracing, autocast, no_grad or default device.
    # A pool would refuse the work once the main thread has ended.
    (thread := threading.Thread(target=check)).start()
    thread.join()
    error = errors[0] if errors else None
    if isinstance(error, torch.OutOfMemoryError):  # That says nothing about the kernels.
        raise error
    return f"the {family} kernels failed their check on {device}: {error}" if error else None


def fault(index: int, family: str) -> str | None:
    """Return why a GPU cannot run a family, or None. The first call outside a capture checks."""
    if (index, family) not in _faults:
        # Traced tensors can name a GPU that this machine lacks.
        if selection.checking or index >= torch.cuda.device_count():
            return None
        with torch.cuda.device(index):
            if torch.cuda.is_current_stream_capturing():
                return None
        # A check has to wait for the device, even in a program that has forbidden waits.
        on_waits = torch.cuda.get_sync_debug_mode()
        if on_waits:
            torch.cuda.set_sync_debug_mode(0)
        try:
            _faults[index, family] = run_check(torch.device("cuda", index), family)
        finally:
            if on_waits:
                torch.cuda.set_sync_debug_mode(on_waits)
    return _faults[index, family]


# torch.compile then calls it while tracing, as it does report_fallback.
fault._dynamo_marked_constant = True  # type: ignore[attr-defined]
