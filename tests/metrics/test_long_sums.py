"""Limits on work and memory, progress and Ctrl-C."""

import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from engines import ROOT
from support import simulated

import fastcal
from fastcal import metrics
from fastcal._core import _progress


def test_too_many_pairs_are_refused():
    probs, labels = np.full((1_000_000, 4), 0.25, np.float32), np.zeros(1_000_000, int)
    for call in (
        metrics.kce,
        metrics.skce,
        metrics.skce_interval,
        metrics.plugin_kce,
        lambda *data: metrics.calibration_test(*data, method="redraw"),
        lambda *data: fastcal.smmd_loss(*map(torch.tensor, data)),
    ):
        with pytest.raises(ValueError, match=r"limit of 1e\+12.*block.*max_work=None"):
            call(probs, labels)
    assert metrics.kce(probs, labels, level="top_label") == pytest.approx(0.75 * 2**0.5)
    assert metrics.skce(probs, labels, estimator="block", block_size=50) == pytest.approx(0.75)


def test_the_limit_counts_pairs_times_classes_and_can_be_lifted():
    probs, labels, _ = simulated(100, 3)
    with pytest.raises(ValueError, match="limit"):
        metrics.kce(probs, labels, max_work=14_849)
    assert metrics.kce(probs, labels, max_work=14_850) == metrics.kce(probs, labels, max_work=None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kce_memory_is_linear():
    script = ROOT / "benchmarks" / "peak_memory.py"
    assert float(subprocess.check_output([sys.executable, script, "kce", "50000", "10"])) < 200


@pytest.mark.slow
def test_progress_is_shown_on_a_terminal_alone(capsys):
    probs, labels, _ = simulated(30_000, 10)
    with mock.patch.object(_progress.LateProgress, "_DELAY", 0):
        metrics.kce(probs, labels, bandwidth=1)
        assert capsys.readouterr() == ("", "")
        with mock.patch.object(sys.stderr, "isatty", return_value=True):
            metrics.kce(probs, labels, bandwidth=1)
    assert "kernel sum" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
@pytest.mark.parametrize("bandwidth", ["median", 0.5])
def test_ctrl_c_stops_a_sum_of_hours(bandwidth):
    probs, labels = torch.rand(2_000_000, 3).softmax(1), torch.zeros(2_000_000)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(1.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            fastcal.smmd_loss(probs, labels, bandwidth=bandwidth, max_work=None)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert fastcal.smmd_loss(probs[:999], labels[:999]).isfinite()


EXIT_DURING_A_SUM = """
import atexit, threading, time, torch, fastcal
data = torch.rand(500_000, 3).softmax(1), torch.zeros(500_000)
threading.Thread(target=fastcal.smmd_loss, args=data, daemon=True).start()
time.sleep(1)
atexit.register(sum, range(20_000_000))  # holds the GIL, so the thread is left waiting for it
"""


@pytest.mark.slow
def test_python_exits_cleanly_during_a_sum_in_a_daemon_thread():
    assert subprocess.run([sys.executable, "-c", EXIT_DURING_A_SUM]).returncode == 0
