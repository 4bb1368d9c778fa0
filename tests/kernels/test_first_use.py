"""Kernels are checked on a GPU's first use, and a family that fails gives way to its twins."""

import contextlib
import math
import types
from unittest import mock

import pytest
import torch
from engines import running_on
from simulated_gpu import simulated_gpu
from support import forecasts

import fastcal
from fastcal.ops import _backend, _extension, _first_use
from fastcal.ops._first_use import CHECKS, run_check

CPU = torch.device("cpu")


@pytest.mark.parametrize("family", CHECKS)
def test_sound_kernels_pass(kernel_device, family):
    assert run_check(torch.device(kernel_device), family) is None


def test_the_callers_modes_do_not_reach_a_check():
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert [run_check(CPU, family) for family in CHECKS] == [None] * len(CHECKS)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("strict", [True, False])
def test_a_check_passes_in_the_middle_of_a_trace(strict):
    found = []

    @torch.compiler.assume_constant_result
    def check():
        found.extend(run_check(CPU, family) for family in CHECKS)

    class Model(torch.nn.Module):
        def forward(self, x):
            check()
            return x + 1

    with torch.autograd.set_detect_anomaly(True):
        torch.export.export(Model(), (torch.ones(2),), strict=strict)
    assert found == [None] * len(CHECKS)


def broken(name, kernel):
    """Replaces one of the CPU's kernels."""
    kernels = types.SimpleNamespace(**vars(_extension.kernels["cpu"]) | {name: kernel})
    return mock.patch.dict(_extension.kernels, cpu=kernels)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("cdf", "cdf_forward"),
        ("cdf", "cdf_backward"),
        ("scores", "row_pass"),
        ("scores", "row_gradient"),
        ("scores", "tally"),
        ("scores", "class_tally"),
        ("pairs", "smmd"),
        ("pairs", "agreement"),
    ],
)
def test_a_kernel_that_writes_nothing_is_found(family, name):
    with running_on("baseline"), broken(name, lambda *_: None):
        assert "is off by" in run_check(CPU, family)


@pytest.mark.parametrize("value", [1, math.nan])
def test_emulated_products_that_are_wrong_fail_their_own_check_alone(value):
    with (
        running_on("emulated_cuda"),
        mock.patch("fastcal.ops._library.mm", lambda *_, out, **__: out.fill_(value)),
    ):
        assert run_check(CPU, "pairs") is None
        assert "is off by" in run_check(CPU, "panel")


@pytest.fixture
def gpu():
    """One GPU that is not capturing, and whose checks pass until they are given a side effect."""
    checks = {family: mock.Mock() for family in CHECKS}
    with (
        mock.patch.dict(CHECKS, checks),
        mock.patch.object(_first_use, "_faults", {}),
        mock.patch.object(_backend, "_reported", set()),
        mock.patch("torch.cuda.device_count", return_value=1),
        mock.patch("torch.cuda.get_sync_debug_mode", return_value=0),
        mock.patch("torch.cuda.device", contextlib.nullcontext),
        mock.patch("torch.cuda.is_current_stream_capturing", return_value=False) as capturing,
        simulated_gpu(),
    ):
        yield types.SimpleNamespace(checks=checks, capturing=capturing)


def test_a_family_is_checked_once_and_never_in_a_capture(gpu):
    probs, labels = (x.cuda() for x in forecasts(9, 3))
    for is_capturing, checked in (True, 0), (False, 1), (False, 1):
        gpu.capturing.return_value = is_capturing
        fastcal.smmd_loss(probs, labels)
        assert [x.call_count for x in gpu.checks.values()] == [0, 0, checked, 0, 0]


def test_a_failed_launch_falls_back_and_says_why(gpu):
    gpu.checks["pairs"].side_effect = RuntimeError("no kernel image is available")
    probs, labels = forecasts(9, 3)
    with pytest.warns(fastcal.FallbackWarning, match="pairs kernels.*cuda:0: no kernel image"):
        loss = fastcal.smmd_loss(probs.cuda(), labels.cuda())
    assert loss.item() == fastcal.reference.smmd_loss(probs, labels).item()
    with fastcal.backend("native"):
        fastcal.ald_nll(probs.cuda(), 0 * labels.cuda())
        with pytest.raises(RuntimeError, match="no kernel image"):
            fastcal.smmd_loss(probs.cuda(), labels.cuda())


def test_failed_tensor_cores_leave_the_other_kernels(gpu):
    gpu.checks["tensor core"].side_effect = ArithmeticError("off by 1")
    inputs = [x.cuda() for x in forecasts(1025, 8)]
    with fastcal.backend("native"), pytest.warns(fastcal.FallbackWarning, match="slower kernels"):
        assert fastcal.smmd_loss(*inputs).isfinite()


def test_a_lack_of_memory_is_not_held_against_the_kernels(gpu):
    gpu.checks["pairs"].side_effect = [torch.OutOfMemoryError(), None]
    inputs = [x.cuda() for x in forecasts(9, 3)]
    with pytest.raises(torch.OutOfMemoryError):
        fastcal.smmd_loss(*inputs)
    assert fastcal.smmd_loss(*inputs).isfinite()
