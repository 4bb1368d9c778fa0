"""Everything that can run an op, so that one test checks them all."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import pytest
import torch

import fastcal
from fastcal.ops import _extension, _library
from fastcal.ops._backend import selection

ROOT = Path(__file__).resolve().parents[1]
INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]
KERNELS = [*INSTRUCTION_SETS, "emulated_cpu", "emulated_cuda", "cuda"]
# On these, pair sums of a few rows go the ways of many: by sorting, and on tensor cores.
AS_IF_LARGE = ["emulated_cuda_large", "cuda_large"]


@functools.cache
def emulated_module():
    """Builds tests/emulation, or brings an earlier build up to date, and imports it."""
    import pybind11

    sanitize = os.environ.get("FASTCAL_SANITIZE") == "1"
    folder = (
        ROOT / "build" / ("sanitized" if sanitize else "emulated") / sys.implementation.cache_tag
    )
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])
    options = {
        "FASTCAL_EMULATION": "ON",
        "FASTCAL_SANITIZE": sanitize,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
        "CMAKE_LIBRARY_OUTPUT_DIRECTORY": folder,
    }
    configure = ["cmake", "--fresh", "-G", "Ninja", "-S", ROOT, "-B", folder]
    if (folder / "build.ninja").exists():
        configure.remove("--fresh")
    subprocess.check_call(configure + [f"-D{k}={v}" for k, v in options.items()], env=environment)
    subprocess.check_call(["cmake", "--build", folder], env=environment)
    spec = importlib.machinery.PathFinder.find_spec("_C_emulated", [str(folder)])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def emulated(name):
    """A variable of tests/emulation/cuda_runtime.h, whose `value` can be read and set."""
    kind = ctypes.c_int64 if name == "launches" else ctypes.c_int
    return kind.in_dll(ctypes.CDLL(emulated_module().__file__), f"emulated_{name}")


@contextlib.contextmanager
def emulated_device(architecture, shared_limit):
    """Makes the emulator another GPU than an H100."""
    variables = emulated("architecture"), emulated("shared_limit")
    before = [x.value for x in variables]
    try:
        variables[0].value, variables[1].value = architecture, shared_limit
        yield
    finally:
        variables[0].value, variables[1].value = before


def emulated_mm(left, right, *, out_dtype, out):
    """The product of float16 matrices, with the truncation of tensor cores."""
    assert (left.dtype, right.dtype, out.dtype) == (torch.float16, torch.float16, out_dtype)
    tensors = left.float().contiguous(), right.T.float().contiguous(), out
    addresses = (ctypes.c_void_p(x.data_ptr()) for x in tensors)
    ctypes.CDLL(emulated_module().__file__).emulated_product(*addresses, *out.shape, len(right))


@contextlib.contextmanager
def running_on(name):
    """Makes the ops run on the named engine, and gives the device for their tensors."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(fastcal.backend("reference" if name == "reference" else "native"))
        if name in AS_IF_LARGE:
            stack.enter_context(mock.patch.object(selection, "few_rows", 0))
            name = name.removesuffix("_large")
        if name in INSTRUCTION_SETS:
            info = fastcal.build_info()
            if name not in info["supported_isas"]:
                pytest.skip(f"this processor has no {name}")
            stack.callback(_extension.module.select_isa, info["isa"])
            _extension.module.select_isa(name)
        elif name.startswith("emulated_"):
            kernels = getattr(emulated_module(), name.removeprefix("emulated_"))
            stack.enter_context(mock.patch.dict(_extension.kernels, cpu=kernels))
            stack.enter_context(mock.patch.object(_library, "mm", emulated_mm))
        elif name == "cuda" and not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        # This fills new tensors with NaN, which shows any element that a kernel fails to write.
        torch.use_deterministic_algorithms(True, warn_only=True)
        stack.callback(torch.use_deterministic_algorithms, False)
        yield "cuda" if name == "cuda" else "cpu"
