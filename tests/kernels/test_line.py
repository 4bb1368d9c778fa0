"""The sorted algorithms for one coordinate against the sum over pairs."""

import itertools

import numpy as np
import pytest
import torch
from engines import AS_IF_LARGE, INSTRUCTION_SETS, running_on
from support import against_twin, assert_rows_close

import fastcal
from fastcal.ops._kernel_sums import detailed_sums

LAYOUTS = {
    "uniform": lambda n: torch.rand(n, dtype=torch.float64),
    "even": lambda n: torch.linspace(0, 1, n, dtype=torch.float64),
    "confident": lambda n: (12 * torch.randn(n, dtype=torch.float64)).sigmoid(),
    "every_scale": lambda n: 10 ** (-30 * torch.rand(n, dtype=torch.float64)),
    "tied": lambda n: torch.randint(11, (n,)).double() / 10,
    "neighbouring_floats": lambda n: 1 - torch.randint(6, (n,)).double() * 2.0**-53,
    "clusters": lambda n: torch.randint(1, 5, (n,)) / 5 + 1e-7 * torch.randn(n).double(),
}


@pytest.fixture(params=[*INSTRUCTION_SETS, "emulated_cpu", *AS_IF_LARGE])
def line_device(request):
    with running_on(request.param) as device:
        yield device


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_value_and_gradient_at_any_bandwidth(line_device, layout, kernel):
    bandwidths = ["median", 1e-30, 6e-17, 1e-9, 1e-7, 1e-4, 2e-3, 0.03, 0.3, 1e3]
    for rows, bandwidth in itertools.product([5, 300], bandwidths):
        scores = layout(rows)
        inputs = [torch.stack([1 - scores, scores], 1), torch.randint(2, (rows,))]
        options = {"level": "marginal", "kernel": kernel, "bandwidth": bandwidth}
        actual, expected = against_twin("smmd_loss", inputs, line_device, torch.float64, **options)
        assert_rows_close(actual[0], expected[0], 1e-13, floor=1 / rows)
        assert_rows_close(actual[1][0].flatten(), expected[1][0].flatten(), 1e-12, floor=1e-200)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("bandwidth", [1e-5, 1e-3, 0.3])
def test_a_long_line_at_some_of_its_points(line_device, layout, kernel, bandwidth):
    points, values = layout(30_000), torch.rand(30_000, dtype=torch.float64)
    lines = (x[None, :, None].to(line_device) for x in (points, values))
    sums = detailed_sums(*lines, kernel, points.new_tensor(bandwidth))
    rows = torch.randint(30_000, (30,))
    distances = (points[rows, None] - points).abs() / bandwidth
    expected = torch.exp(-(distances**2) / 2 if kernel == "rbf" else -distances) @ values
    assert_rows_close(sums.smoothed.cpu()[0, rows, 0] + values[rows], expected, 1e-12)


def test_median_is_the_very_distance(line_device, layout):
    for rows in (2, 3, 5, 24, 25, 100, 1500):
        points = layout(rows) * (1 if rows % 2 else -1)
        distances = np.subtract.outer(points.numpy(), points.numpy())
        distances = np.sort(distances[distances > 0])
        expected = distances[(len(distances) - 1) // 2] if len(distances) else 1
        assert fastcal.median_bandwidth(points.to(line_device)).item() == expected


def test_median_of_many_integers(line_device):
    count = 200_000  # the distance d occurs count - d times
    through = np.cumsum(count - np.arange(1, count))
    expected = 1 + np.searchsorted(through, (through[-1] - 1) // 2, side="right")
    assert fastcal.median_bandwidth(torch.randperm(count).to(line_device) - 777.0) == expected


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("size", [1e-9, 1e-17, 1e-40])
def test_one_wrong_row_among_confident_ones(line_device, kernel, size):
    scores, labels = size * torch.rand(50, dtype=torch.float64), torch.arange(50) == 7
    inputs = [torch.stack([1 - scores, scores], 1), labels.long()]
    for bandwidth in ("median", 0.1):
        options = {"kernel": kernel, "bandwidth": bandwidth}
        actual, expected = against_twin("smmd_loss", inputs, line_device, torch.float64, **options)
        assert_rows_close(actual[0], expected[0], 1e-13)
