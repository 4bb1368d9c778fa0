import os
from pathlib import Path

import pytest
import torch
from engines import AS_IF_LARGE, KERNELS, running_on

import fastcal


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers share the cores, where idle threads that spin would starve one another.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "emulated" in item.name:  # The first of these compiles the emulator.
            item.add_marker("slow")


def pytest_sessionstart():
    info = fastcal.build_info()
    if not info["native"]:
        pytest.exit(f"These tests need the extension, but {info['error']}. Run `pip install .`", 1)


def pytest_report_header():
    return f"torch {torch.__version__}, fastcal {fastcal.build_info()}"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def one_thread():
    """A tiny network gains nothing from more, and other work may need the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=KERNELS)
def kernel_device(request):
    """Runs a test on every kernel."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=[name for name in KERNELS if "cuda" not in name])
def cpu_kernels(request):
    """Runs a test on every CPU kernel."""
    with running_on(request.param):
        yield


@pytest.fixture(params=["emulated_cuda", "cuda"])
def cuda_device(request):
    """Runs a test on the CUDA kernels."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=[*KERNELS, *AS_IF_LARGE])
def pair_device(request):
    """Runs a test on every kernel of the pair sums."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=[*KERNELS, *AS_IF_LARGE, "reference"])
def pair_engine_device(request):
    """Runs a test on every kernel of the pair sums, and on the twins."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=[*KERNELS, "reference"])
def engine_device(request):
    """Runs a test on every kernel and on the twins."""
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("FASTCAL_DATA"):
        pytest.skip("FASTCAL_DATA does not name a folder of real data")
    return Path(os.environ["FASTCAL_DATA"])
