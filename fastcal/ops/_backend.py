"""The choice between kernels and twins, and telling the user when it is not theirs."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from fastcal._core import check_choice
from fastcal.ops import _extension


class FallbackWarning(RuntimeWarning):
    """An op ran on its pure-PyTorch twin, though that was not asked for."""


class _Selection(threading.local):
    def __init__(self) -> None:
        self.name = "auto"
        # This names the family of kernels that the thread is checking.
        self.checking: str | None = None
        self.few_rows = 1024  # Up to so many rows, a GPU's pair sums take the fewest launches.


selection = _Selection()
_reported: set[str] = set()


@contextlib.contextmanager
def _selected(name: str) -> Iterator[None]:
    previous, selection.name = selection.name, name
    try:
        yield
    finally:
        selection.name = previous


def backend(name: str) -> contextlib.AbstractContextManager[None]:
    """Chooses what runs the ops within a ``with`` block, in this thread.

    Args:
        name: ``"auto"``, the default, uses the kernels and warns once if it has to use a twin.
            ``"native"`` raises ``RuntimeError`` instead. ``"reference"`` always uses the twins.

    Returns:
        A context manager.

    Example:
        >>> with fastcal.backend("reference"):
        ...     fastcal.median_bandwidth(torch.tensor([[0.0], [2.0]]))
        tensor(2.)
    """
    check_choice("backend", name, ("auto", "native", "reference"))
    return _selected(name)


def why_no_kernels(device_type: str) -> str:
    if _extension.module is None:
        return f"{_extension.failure}; run `pip install .` with GCC or Clang installed"
    if device_type == "cuda" and _extension.module.why_no_cuda:
        return (
            f"the extension was built without CUDA, since {_extension.module.why_no_cuda}; "
            "reinstall with FASTCAL_CUDA=ON"
        )
    if device_type == "cuda":
        return "the extension has no kernels for this make of GPU"
    return f"there are no kernels for {device_type} tensors"


def warn_once(message: str) -> None:
    if message not in _reported:
        warnings.warn(message, FallbackWarning, stacklevel=3)
        _reported.add(message)


def report_fallback(device_type: str, under_transform: bool, fault: str | None = None) -> None:
    reason = (
        "kernels cannot run under torch.func, forward-mode or batched differentiation"
        if under_transform
        else fault or why_no_kernels(device_type)
    )
    if selection.name == "native":
        raise RuntimeError(f'fastcal.backend("native") is set, but {reason}')
    warn_once(
        f"fastcal is using its pure-PyTorch twins, which are slower and take O(N^2) memory "
        f'for pair sums: {reason}. Under fastcal.backend("reference") this is not reported.'
    )


# As torch.compiler.assume_constant_result does, without its slow import: torch.compile then calls
# this while tracing, where a warning would break the graph.
report_fallback._dynamo_marked_constant = True  # type: ignore[attr-defined]


def build_info() -> dict[str, Any]:
    """Says what was built and what runs.

    Returns:
        ``native``, ``cuda`` and ``openmp`` say what the extension holds. ``isa`` is the instruction
        set in use (``"none"`` without the extension) and ``supported_isas`` those that this
        processor runs. ``backend`` is the current choice, and ``error`` says why there is no
        extension. ``compiler``, ``cuda_version``, ``cuda_architectures`` and ``path`` describe it,
        and ``why_no_cuda`` says why it was built without CUDA.

    Example:
        >>> fastcal.build_info()["backend"]
        'auto'
    """
    module = _extension.module
    return {
        "native": module is not None,
        "isa": module.active_isa() if module else "none",
        "cuda": "cuda" in _extension.kernels,
        "openmp": module.openmp if module else False,
        "supported_isas": module.supported_isas() if module else [],
        "backend": selection.name,
        "compiler": module.compiler if module else None,
        "cuda_version": (module.cuda_version or None) if module else None,
        "cuda_architectures": module.cuda_architectures.split() if module else [],
        "why_no_cuda": (module.why_no_cuda or None) if module else None,
        "path": module.__file__ if module else None,
        "error": _extension.failure,
    }
