"""Sets the machine up fairly for all contenders, and ends the run with tables of ratios."""

import ctypes
import os
import platform
from pathlib import Path

import figures
import numpy as np
import pytest
import torch
from timing import time_in_turns

import fastcal

RESULTS, NOTES, OTHER_TABLES = [], [], {}
collect_ignore = ["studies"]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow sizes and peers")
    parser.addoption(
        "--write-docs", action="store_true", help="as --long, and put the figures in the docs"
    )


def pytest_configure(config):
    config.option.long |= config.option.write_docs
    config.addinivalue_line("markers", "long: runs only with --long")
    # Otherwise glibc returns each large temporary to the system, and eager code mostly faults.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.option.long:
        pytest.skip("needs --long")


@pytest.fixture(autouse=True)
def _kernels_only():
    torch.manual_seed(0)
    with fastcal.backend("native"):
        yield


@pytest.fixture
def is_long(request):
    return request.config.option.long


@pytest.fixture
def race(benchmark):
    """Times fastcal beside its peers, whose answers the caller has compared.

    A peer is a call, or the seconds that one took. A target is a least ratio of time to fastcal's.
    """

    def run(table, work, ours, peers, targets=None):
        benchmark.group = table
        if benchmark.disabled:
            return benchmark(ours)
        calls = {name: peer for name, peer in peers.items() if callable(peer)}
        seconds, timed = time_in_turns(benchmark, ours, calls)
        RESULTS.append(figures.Result(table, work, seconds, peers | timed, targets or {}))

    return run


@pytest.fixture
def notes():
    return NOTES


@pytest.fixture
def other_tables():
    return OTHER_TABLES


@pytest.fixture
def real_logits():
    """Gives a network's logits and the labels, for rows drawn from a file of predictions."""

    def read(name, rows=None):
        if not os.environ.get("FASTCAL_DATA"):
            pytest.skip("FASTCAL_DATA does not name a folder of real data")
        arrays = np.load(Path(os.environ["FASTCAL_DATA"]) / "predictions" / f"{name}.npz")
        chosen = np.random.default_rng(0).permutation(len(arrays["labels"]))[:rows]
        logits = arrays["logits"] if "logits" in arrays else np.log(arrays["probs"])
        return torch.tensor(logits[chosen]), torch.tensor(arrays["labels"][chosen]).long()

    return read


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, exitstatus, config):
    yield
    if not (RESULTS or NOTES or OTHER_TABLES):
        return
    terminalreporter.section("each peer's median time over fastcal's (target); ** is a miss")
    for name, table in (figures.tables(RESULTS) | OTHER_TABLES).items():
        terminalreporter.write_line(f"{name}\n{table}\n")
    for line in (*NOTES, figures.machine()):
        terminalreporter.write_line(line)
    if config.option.write_docs and exitstatus == pytest.ExitCode.OK:
        figures.write_docs(RESULTS, OTHER_TABLES)
