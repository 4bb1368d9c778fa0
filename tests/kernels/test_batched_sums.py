"""The sums behind the metrics against whole kernel matrices, on every engine."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from support import TOLERANCE, assert_rows_close

from fastcal.ops._kernel_sums import agreement_sums, detailed_sums, kernel_sums, median_distances

SHAPES = [(1, 2, 1), (3, 70, 1), (40, 3, 4), (2, 131, 3), (1, 300, 10), (9, 65, 17)]


@pytest.fixture(params=["rbf", "laplacian", "manhattan_laplacian"])
def kernel(request):
    return request.param


def distances(points, kernel):
    return pdist(points.double(), "cityblock" if kernel == "manhattan_laplacian" else "euclidean")


def kernel_matrix(points, kernel, bandwidth):
    ratio = distances(points, kernel) / bandwidth
    return torch.tensor(squareform(np.exp(-(ratio**2) / 2 if kernel == "rbf" else -ratio)))


def test_sums_and_medians(pair_engine_device, dtype, kernel):
    for shape in SHAPES:
        points, values = torch.rand(2, *shape, dtype=dtype)
        on_device = points.to(pair_engine_device), values.to(pair_engine_device)
        medians = median_distances(on_device[0], kernel)
        sums, terms = (f(*on_device, kernel, medians) for f in (detailed_sums, kernel_sums))
        for index, own in enumerate(values.double()):
            median = np.quantile(distances(points[index], kernel), 0.5, method="lower")
            assert medians[index].item() == pytest.approx(median, rel=4 * torch.finfo(dtype).eps)
            kernels = kernel_matrix(points[index], kernel, medians[index].item())
            pairs = kernels * (own @ own.T)
            assert_rows_close(terms[index], pairs.sum(), TOLERANCE[dtype])
            assert_rows_close(sums.terms[index], pairs.sum(), TOLERANCE[dtype])
            assert_rows_close(sums.squares[index], pairs.square().sum(), TOLERANCE[dtype])
            assert_rows_close(sums.smoothed[index].T, (kernels @ own).T, TOLERANCE[dtype])


def test_agreement(kernel_device, dtype, kernel):
    for rows, dim, draws in [(2, 3, 1), (37, 3, 50), (530, 20, 7), (70, 1, 300)]:
        points, labels = torch.rand(rows, dim, dtype=dtype), torch.randint(3, (rows, draws))
        kernels = kernel_matrix(points, kernel, 0.7)
        expected = torch.stack([(kernels * (y[:, None] == y)).sum() for y in labels.T])
        actual = agreement_sums(points.to(kernel_device), labels.to(kernel_device), kernel, 0.7)
        assert_rows_close(actual, expected, TOLERANCE[dtype])
