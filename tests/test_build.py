"""What was built, how it is found, and what happens without it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import torch
from engines import ROOT

import fastcal
from fastcal.ops import _extension
from fastcal.reference._families import FAMILIES

USE_TWINS = """
import warnings, torch, fastcal
x = torch.ones(2, 4)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert CALL(x, x, x).eq(0.25).all()
    assert fastcal.smmd_loss(x / 4, torch.tensor([0, 1])).isfinite()
print([str(w.message) for w in caught if w.category is fastcal.FallbackWarning])
print(fastcal.build_info()["native"])
try:
    with fastcal.backend("native"):
        fastcal.ald_probs(x, x, x)
except RuntimeError as error:
    print(error)
"""


def python(code, folder=ROOT, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.fixture
def copy_without_extension(tmp_path):
    package = Path(fastcal.__file__).parent
    shutil.copytree(package, tmp_path / "fastcal", ignore=shutil.ignore_patterns("*.so"))
    return tmp_path


def test_build_info():
    info = fastcal.build_info()
    assert info["native"] is True
    assert info["isa"] == os.environ.get("FASTCAL_ISA", info["supported_isas"][-1])
    assert info["cuda"] == bool(info["cuda_architectures"])
    if torch.cuda.is_available() or os.environ.get("FASTCAL_CUDA") == "ON":
        assert info["cuda"]


def test_kernels_and_twins_list_the_same_families():
    assert _extension.module.families == list(FAMILIES)


@pytest.mark.slow
def test_checkout_finds_the_build_and_imports_little():
    code = (
        "import sys, fastcal; from fastcal import ald_probs; print(fastcal.build_info()['isa'], "
        "{'sklearn', 'scipy', 'pandas', 'torch._dynamo'} & set(sys.modules))"
    )
    assert python(code, FASTCAL_ISA="baseline").stdout == "baseline set()\n"


@pytest.mark.slow
def test_unknown_instruction_set_is_refused():
    assert "FASTCAL_ISA must be one of" in python("import fastcal", FASTCAL_ISA="mmx").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    ["fastcal.ald_probs", "torch.compile(fastcal.ald_probs, fullgraph=True, backend='eager')"],
)
def test_missing_extension_is_reported_once(copy_without_extension, call):
    result = python(USE_TWINS.replace("CALL", call), copy_without_extension)
    warnings, native, error = result.stdout.splitlines()
    assert warnings.count("the extension was not built") == 1
    assert native == "False"
    assert "the extension was not built" in error


@pytest.mark.slow
def test_build_from_other_sources_is_not_used(copy_without_extension):
    shutil.copy(fastcal.build_info()["path"], copy_without_extension / "fastcal")
    shutil.copytree(ROOT / "csrc", copy_without_extension / "csrc")
    (copy_without_extension / "csrc" / "new.h").write_text("// a change\n")
    result = python("import fastcal; print(fastcal.build_info()['error'])", copy_without_extension)
    assert "built from other sources" in result.stdout


def test_backend_nests_and_belongs_to_its_thread():
    seen = []

    def look():
        seen.append(fastcal.build_info()["backend"])

    with fastcal.backend("native"):
        with fastcal.backend("reference"):
            look()
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
        look()
    look()
    assert seen == ["reference", "auto", "native", "auto"]


def test_kernels_restore_the_handling_of_tiny_numbers():
    fastcal.ald_probs(*torch.ones(3, 2))
    assert torch.tensor(1e-30) * 1e-10 > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_smmd_memory_is_linear():
    script = ROOT / "benchmarks" / "peak_memory.py"
    assert (
        float(subprocess.check_output([sys.executable, script, "smmd_loss", "32768", "10"])) < 100
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "setting", "reason"),
    [
        ("11.7", "AUTO", "without CUDA, since the CUDA toolkit was 11.7"),
        ("11.7", "ON", "FASTCAL_CUDA is ON, but the CUDA toolkit was 11.7"),
        ("12.0", "AUTO", "without CUDA, since nvcc could not build a test program"),
    ],
)
def test_a_toolkit_that_cannot_build_the_kernels(tmp_path, release, setting, reason):
    done = configured(tmp_path, setting, release)
    assert reason in " ".join((done.stdout + done.stderr).split())
    assert (done.returncode == 0) == (setting == "AUTO")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "architectures"),
    [
        ("8.6 9.0 8.6", "86;90"),
        ("12.0", "90-virtual"),  # newer than the toolkit
        ("6.1", "75-virtual;80-virtual"),
        ("NVIDIA-SMI has failed", "75-virtual;80-virtual"),
    ],
)
def test_the_build_is_for_the_gpus_at_hand(tmp_path, gpus, architectures):
    assert f"architectures {architectures}\n" in configured(tmp_path, "ON", "12.0", gpus).stdout


def configured(folder, setting, release, gpus=""):
    """Runs CMake beside a stand-in for nvidia-smi, and one for nvcc that compiles nothing."""
    import pybind11

    known = "compute_61 compute_75 compute_80 compute_86 compute_90"
    scripts = {
        "nvcc": f'[ "$1" = --version ] && echo "Cuda tools, release {release}, V1" && exit\n'
        f'[ "$1" = --list-gpu-arch ] && printf "%s\\n" {known}',
        "nvidia-smi": f'printf "%s\\n" {gpus}',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    options = f"-DFASTCAL_CUDA={setting}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"
    path = os.pathsep.join([str(folder), sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    return subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}", *options],
        env=environment | {"CUDACXX": str(folder / "nvcc"), "PATH": path},
        capture_output=True,
        text=True,
    )
