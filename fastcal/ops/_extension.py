"""Finds and loads the compiled extension. Nothing else imports it."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

import torch  # Loaded first, so that the extension joins torch's OpenMP runtime.

from fastcal.ops._digest import source_digest

_NAME = "fastcal._C"


def _share_torchs_openmp() -> None:
    """Lets the extension bind to the runtime that torch has loaded, whatever its name."""
    folder = Path(torch.__file__).parent
    for path in (*folder.glob("lib/lib*omp[.-]*"), *folder.parent.glob("torch.libs/lib*omp[.-]*")):
        with contextlib.suppress(OSError):  # Torch has not loaded this one.
            ctypes.CDLL(str(path), os.RTLD_GLOBAL | os.RTLD_NOLOAD)


def _load() -> ModuleType:
    package = Path(__file__).resolve().parents[1]
    in_checkout = (package.parent / "csrc" / "bindings.cpp").exists()
    folders = [package]
    if in_checkout:
        # Python started in a checkout imports the source folder, though the build is installed.
        folders += [Path(entry) / "fastcal" for entry in sys.path]
    spec = importlib.machinery.PathFinder.find_spec(_NAME, [str(folder) for folder in folders])
    if spec is None or spec.loader is None:
        raise ImportError("the extension was not built")
    _share_torchs_openmp()
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if in_checkout and module.source_digest != source_digest(package.parent):
        raise ImportError(f"{spec.origin} was built from other sources than this checkout's")
    sys.modules[_NAME] = module
    return module


def _select_isa(module: ModuleType, isa: str) -> None:
    if isa not in module.supported_isas():
        raise ValueError(
            f"FASTCAL_ISA must be one of {module.supported_isas()} on this machine, got {isa!r}"
        )
    module.select_isa(isa)


module: ModuleType | None
failure: str | None
try:
    module, failure = _load(), None
except ImportError as error:
    module, failure = None, str(error)

# The kernels for each device type that has them.
kernels: dict[str, ModuleType] = {}
if module is not None:
    kernels["cpu"] = module.cpu
    if hasattr(module, "cuda") and torch.version.hip is None:
        kernels["cuda"] = module.cuda
    if os.environ.get("FASTCAL_ISA"):
        _select_isa(module, os.environ["FASTCAL_ISA"])
