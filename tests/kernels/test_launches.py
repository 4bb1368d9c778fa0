"""How often the CUDA ops launch, and the sizes at which they change their way of working."""

import ctypes
import math

import pytest
import torch
from engines import emulated_module, running_on
from support import TOLERANCE, against_twin, ald_params, assert_rows_close, forecasts, leaves

import fastcal


@pytest.fixture(params=["emulated_cuda", "cuda"])
def cuda_device(request):
    with running_on(request.param) as device:
        yield device


def inputs_of(name, rows, classes):
    if name == "ald_nll":
        return [torch.randn(rows, 3 * classes), torch.randint(classes, (rows,))]
    return forecasts(rows, classes) if name == "smmd_loss" else ald_params(rows, classes)


@pytest.mark.parametrize(
    ("name", "rows", "classes", "expected"),
    [
        ("ald_probs", 128, 10, (1, 1)),
        ("ald_nll", 128, 10, (1, 1)),
        ("ald_nll", 257, 10, (2, 1)),
        ("smmd_loss", 128, 2, (4, 0)),
        ("smmd_loss", 128, 10, (4, 0)),
        ("smmd_loss", 129, 10, (7, 0)),
    ],
)
def test_emulated_launches_forward_and_backward(name, rows, classes, expected):
    launches = ctypes.c_int64.in_dll(ctypes.CDLL(emulated_module().__file__), "emulated_launches")
    with running_on("emulated_cuda"):
        launches.value = 0
        value = getattr(fastcal, name)(
            *leaves(inputs_of(name, rows, classes), "cpu", torch.float32)
        )
        forward = launches.value
        value.sum().backward()
    assert (forward, launches.value - forward) == expected


@pytest.mark.parametrize("rows", [64, 65, 256, 257])
def test_total_of_one_block_or_several(cuda_device, dtype, rows):
    raw, labels = inputs_of("ald_nll", rows, 10)
    labels[::7] = -100
    actual, expected = against_twin("ald_nll", [raw, labels], cuda_device, dtype)
    assert_rows_close(actual[0], expected[0], TOLERANCE[dtype])
    assert_rows_close(actual[1][0], expected[1][0], TOLERANCE[dtype], floor=1 / rows / 10)


def test_a_lone_class_has_probability_exactly_one(cuda_device, dtype):
    assert fastcal.ald_probs(*leaves(ald_params(300, 1), cuda_device, dtype)).eq(1).all()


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
