"""How often the pair sums launch on CUDA, and where they change their way of working."""

import math

import pytest
import torch
from support import forecasts

import fastcal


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
