"""The median bandwidth against a sort of all distances, on every engine."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from support import forecasts

import fastcal


def assert_exact(points, device, dtype):
    points = points.to(dtype)
    distances = np.sort(pdist(points.double().reshape(len(points), -1)))
    distances = distances[distances > 0]
    expected = distances[(len(distances) - 1) // 2] if len(distances) else 1
    median = fastcal.median_bandwidth(points.to(device))
    assert median.item() == pytest.approx(expected, rel=4 * torch.finfo(dtype).eps, abs=0)


def test_awkward_shapes(engine_device, dtype):
    for rows, dim in itertools.product([1, 2, 3, 4, 9, 33, 65], [1, 2, 17]):
        assert_exact(torch.randn(rows, dim), engine_device, dtype)
    for rows, dim in [(257, 3), (130, 100), (20, 1003), (600, 10)]:
        assert_exact(torch.randn(rows, dim), engine_device, dtype)


@pytest.mark.parametrize("levels", [1, 2, 3, 10])
def test_ties_and_duplicates(engine_device, dtype, levels):
    for rows, dim in [(7, 1), (150, 1), (150, 3)]:
        assert_exact(torch.randint(levels, (rows, dim)), engine_device, dtype)
    assert_exact(torch.eye(levels)[torch.randint(levels, (200,))], engine_device, dtype)


def test_almost_all_rows_equal(engine_device, dtype):
    points = torch.zeros(200, 3)
    points[:3], points[3] = torch.randn(3, 3), -0.0
    assert_exact(points, engine_device, dtype)


@pytest.mark.parametrize("margin", [10, 25, 50, 80])
@pytest.mark.parametrize("share", [0.6, 0.95])
def test_confident_rows_whose_squared_distances_underflow(engine_device, dtype, margin, share):
    logits = torch.randn(120, 4)
    logits[torch.arange(120), (torch.rand(120) > share).long()] += margin
    assert_exact(logits.softmax(1), engine_device, dtype)


@pytest.mark.parametrize("scale", [1e-36, 1e-20, 1e20, 1e36])
def test_any_scale(engine_device, scale):
    assert_exact(torch.randn(40, 3) * scale, engine_device, torch.float32)


@pytest.mark.parametrize("exponent", [-900, 900])
def test_any_scale_in_float64(engine_device, exponent):
    points = torch.randn(40, 3, dtype=torch.float64, device=engine_device)
    scaled = fastcal.median_bandwidth(points * 2.0**exponent).item() * 2.0**-exponent
    assert scaled == pytest.approx(fastcal.median_bandwidth(points).item(), rel=1e-15)


def test_median_too_small_for_float64_is_right_or_nan(engine_device):
    points = torch.tensor([0, 1e-310, 2e-310, 3e-310, 1], dtype=torch.float64, device=engine_device)
    median = fastcal.median_bandwidth(points).item()
    assert math.isnan(median) or median == pytest.approx(2e-310, abs=0)


def test_vector_of_points(engine_device):
    assert fastcal.median_bandwidth(torch.tensor([0.0, 0, 1, 4], device=engine_device)) == 3
    assert fastcal.median_bandwidth(torch.zeros(0, device=engine_device)) == 1


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("rows", [1, 70])
def test_not_finite(engine_device, rows, value):
    points = forecasts(rows, 3)[0]
    points[-1, 1] = value
    assert fastcal.median_bandwidth(points.to(engine_device)).isnan()


def many_rows(kind):
    """Enough of them, with enough classes, that pairs are first screened by rounded products."""
    rows, dim = 701, 48
    if kind == "signed":
        return torch.randn(rows, 151) * torch.rand(rows, 1)
    if kind == "opposite":  # half of the squared distances are as large as the integers allow
        lengths = torch.linspace(0.9, 1, rows) * (-1) ** torch.arange(rows)
        return lengths[:, None] * torch.ones(dim)
    probs = forecasts(rows, dim, 0.01 if kind == "nearly uniform" else 2)[0]
    return probs[torch.randint(40, (rows,))] if kind == "copies" else probs


@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize("kind", ["signed", "opposite", "peaked", "nearly uniform", "copies"])
def test_many_rows_of_many_classes(cpu_kernels, kind, scale):
    assert_exact(many_rows(kind) * scale, "cpu", torch.float32)


@pytest.mark.parametrize("outlier", [45, 60, 75, 95, 1e5])
def test_an_outlier_makes_the_rounding_coarse(cpu_kernels, outlier):
    """Points on a diagonal round alike on every axis, which moves a distance the furthest."""
    points = torch.rand(600, 1).repeat(1, 200)
    points[0] = outlier
    assert_exact(points, "cpu", torch.float32)
