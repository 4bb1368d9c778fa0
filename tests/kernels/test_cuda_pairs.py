"""How often the pair sums launch on CUDA, and where they change their way of working."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from engines import emulated, emulated_device, running_on
from support import TOLERANCE, against_twin, assert_rows_close, forecasts, leaves

import fastcal
from fastcal.ops import _fused
from fastcal.ops._uniform import native_uniform


@pytest.mark.parametrize(
    ("engine", "rows", "classes", "expected"),
    [
        ("emulated_cuda", 128, 2, 5),
        ("emulated_cuda", 128, 10, 5),
        ("emulated_cuda", 129, 10, 8),
        ("emulated_cuda_large", 128, 2, 22),
        ("emulated_cuda_large", 129, 10, 18),
    ],
)
def test_emulated_launches_and_one_allocation(engine, rows, classes, expected):
    launches = emulated("launches")
    with running_on(engine), mock.patch.object(_fused, "_allocate", wraps=_fused._allocate) as asks:
        launches.value = 0
        fastcal.smmd_loss(*leaves(forecasts(rows, classes), "cpu", torch.float32)).backward()
    assert (launches.value, asks.call_count) == (expected, 1)


@pytest.mark.parametrize("shared_limit", [227 * 1024, 20 * 1024], ids=["sm_90", "sm_75"])
def test_emulated_gradient_in_chunks_of_axes_and_panels_of_rows(shared_limit, dtype):
    with running_on("emulated_cuda_large"), emulated_device(75, shared_limit):
        actual, expected = against_twin("smmd_loss", forecasts(130, 150), "cpu", dtype)
    assert_rows_close(actual[0], expected[0], TOLERANCE[dtype], floor=1 / 130)
    assert_rows_close(actual[1][0].flatten(), expected[1][0].flatten(), TOLERANCE[dtype])


@pytest.mark.parametrize("options", [{}, {"level": "top_label"}, {"level": "marginal"}])
def test_lines_have_no_limit_on_their_pairs(cuda_device, options):
    probs, labels = leaves(forecasts(30, 3 if options else 2), cuda_device, torch.float32)
    assert fastcal.smmd_loss(probs, labels, max_work=1, **options).isfinite()


def test_uniform_numbers_are_numpys(cuda_device):
    ours, theirs = np.random.default_rng(7), np.random.default_rng(7)
    for count in (1, 0, 1500):
        assert ours.integers(9, dtype=np.int32) == theirs.integers(9, dtype=np.int32)
        values = torch.empty(count, dtype=torch.float64, device=cuda_device)
        assert native_uniform(ours.bit_generator, values).tolist() == theirs.random(count).tolist()
    assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.parametrize("side", ["underflow", "overflow"])
def test_median_where_squares_leave_the_range(cuda_device, dtype, side):
    edges = {torch.float32: (-45, 64), torch.float64: (-493, 512)}[dtype]
    edge = 2.0 ** edges[side == "overflow"]
    steps = torch.arange(20, dtype=dtype)  # their median distance is 6
    for median in (0.8, 0.9999, 1.0001, 1.25):
        points = steps * (median / 6 * edge)
        expected = torch.pdist(points[:, None].double() / edge, 1).median().item() * edge
        actual = fastcal.median_bandwidth(points.to(cuda_device)).item()
        assert actual == pytest.approx(expected, rel=torch.finfo(dtype).eps, abs=0)


def test_median_of_several_blocks_skips_ignored_rows(cuda_device):
    probs, labels = forecasts(200, 3)
    labels[[5, 199]], probs[5] = -100, math.nan
    probs, labels = probs.to(cuda_device), labels.to(cuda_device)
    median = torch.pdist(probs[labels >= 0].double()).median()
    expected = fastcal.smmd_loss(probs, labels, bandwidth=median)
    torch.testing.assert_close(fastcal.smmd_loss(probs, labels), expected, rtol=1e-6, atol=0)
    assert fastcal.median_bandwidth(probs).isnan()
