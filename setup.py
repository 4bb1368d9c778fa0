"""Builds fastcal._C with CMake and ninja. Everything else is in pyproject.toml."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def switch(name: str) -> str:
    value = os.environ.get(name, "AUTO").upper()
    if value not in ("AUTO", "ON", "OFF"):
        raise SystemExit(f"{name} must be AUTO, ON or OFF, got {value!r}")
    return value


def wants_extension() -> bool:
    """Only a missing compiler leaves the extension out. A build that fails is an error."""
    if switch("FASTCAL_NATIVE") != "AUTO":
        return switch("FASTCAL_NATIVE") == "ON"
    compilers = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    if switch("FASTCAL_CUDA") == "ON" or (os.name == "posix" and any(map(shutil.which, compilers))):
        return True
    warnings.warn("Neither GCC nor Clang was found: building without the extension.", stacklevel=1)
    return False


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        import pybind11

        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise SystemExit(
                "Building fastcal needs Python's headers: install python3-dev (Debian, Ubuntu) or "
                "python3-devel (Fedora). FASTCAL_NATIVE=OFF installs it without its kernels."
            )
        digest = runpy.run_path(str(ROOT / "fastcal" / "ops" / "_digest.py"))["source_digest"]
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name))
            .resolve()
            .parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "FASTCAL_CUDA": switch("FASTCAL_CUDA"),
            "FASTCAL_SOURCE_DIGEST": digest(ROOT),
        }
        # --fresh: pip's build environment, and with it ninja's path, is new each time.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", str(ROOT), "-B", self.build_temp]
        subprocess.check_call(configure + [f"-D{key}={value}" for key, value in options.items()])
        subprocess.check_call(["cmake", "--build", self.build_temp])


setup(
    ext_modules=[Extension("fastcal._C", sources=[])] if wants_extension() else [],
    cmdclass={"build_ext": CMakeBuild},
)
