"""Fits and metrics share no state between threads, and wait for none in a forked process."""

import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from every_metric import assert_same
from support import simulated

import fastcal


@pytest.mark.usefixtures("one_thread")
def test_fits_in_four_threads_are_the_serial_ones(monkeypatch):
    probs, labels, _ = simulated(150, 3, sharpen=2)
    # Some folds of the last have no sound fit, which must not be warned of nor sway the others.
    jobs = [(labels, "auto"), (labels, "order_invariant"), (labels, "brenier")]
    jobs += [(probs.argmax(1), "auto")]

    def answer(job):
        return fastcal.calibrate(probs, *job).predict_proba(probs)

    expected = list(map(answer, jobs))
    changes, filters = [], list(warnings.filters)
    interval = sys.getswitchinterval()
    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        # Every change of the filters calls this, even one that is undone later.
        patch.setattr(warnings, "_filters_mutated", lambda: changes.append(sys._getframe(2)))
        sys.setswitchinterval(1e-4)
        try:
            found = list(pool.map(answer, jobs))
        finally:
            sys.setswitchinterval(interval)
    np.testing.assert_array_equal(found, expected)
    assert not changes
    assert warnings.filters == filters


def measure_and_repair():
    """Large enough for torch and the kernels to share the work among threads."""
    probs, labels, _ = simulated(2000, 40, sharpen=2)
    fitted = fastcal.calibrate(probs, labels, fastcal.calibrators.Auto(candidates=["temperature"]))
    return fastcal.metrics.evaluate(probs, labels), fitted.predict_proba(probs)[:5]


@pytest.mark.skipif(sys.platform != "linux", reason="only there is it usual to fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_after_the_parent_used_two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = measure_and_repair()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found = pool.apply_async(measure_and_repair).get(120)  # turns a hang into a failure
    finally:
        torch.set_num_threads(threads)
    assert_same(found, expected)
