"""Row peaks and the tally of bins, against NumPy and SciPy."""

import multiprocessing
import sys

import numpy as np
import pytest
from scipy.special import logsumexp

import fastcal
from fastcal.ops._peaks import row_peaks

each_dtype = pytest.mark.parametrize("kind", [np.float32, np.float64])
WIDTHS = [1, 2, 7, 31, 32, 33, 47, 130]


def assert_peaks(scores):
    values, places, sums = row_peaks(scores, with_sums=True)
    np.testing.assert_array_equal(values, scores.max(1))
    np.testing.assert_array_equal(places, scores.argmax(1))
    expected = logsumexp(scores.astype(np.float64), 1)
    np.testing.assert_allclose(values + np.log(sums), expected, rtol=1e-14, atol=1e-14)


@each_dtype
def test_peaks_with_ties_and_masked_classes(cpu_kernels, kind):
    random = np.random.default_rng(0)
    for width in WIDTHS:
        scores = (3 * random.standard_normal((19, width))).round().astype(kind)
        scores[::2, 1::3] = -np.inf
        assert_peaks(scores)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_peaks_in_any_layout_and_on_several_threads(backend):
    scores = np.random.default_rng(0).standard_normal((7000, 40)).astype(np.float32)
    scores.flags.writeable = False
    with fastcal.backend(backend):
        for view in (scores, scores[::-1, ::2], np.asfortranarray(scores), scores[:0]):
            assert_peaks(view)


@each_dtype
def test_nan_in_any_column_spoils_its_row_alone(cpu_kernels, kind):
    for width in WIDTHS:
        scores = np.zeros((2 * width, width), kind)
        scores[2 * np.arange(width), np.arange(width)] = np.nan
        np.testing.assert_array_equal(row_peaks(scores).values, [np.nan, 0] * width)


@each_dtype
@pytest.mark.parametrize("bins", [1, 10, 15, 1000])
def test_tally_puts_rounded_edges_where_numpy_does(cpu_kernels, kind, bins):
    random = np.random.default_rng(0)
    edges = (np.arange(bins + 1) / bins).astype(kind)
    near = [edges, 1 - edges, np.nextafter(edges, kind(2)), np.nextafter(edges, kind(-1))]
    scores = np.concatenate([*near, random.random(70_000).astype(kind)])
    labels = random.integers(2, size=len(scores))
    found = fastcal.metrics.ece(scores, labels, bins=bins)
    weighted = fastcal.metrics.ece(scores, labels, bins=bins, sample_weight=np.ones(len(scores)))
    assert found == pytest.approx(weighted, rel=1e-11)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_metrics_answer_in_a_forked_worker():
    random = np.random.default_rng(0)
    data = random.dirichlet(np.ones(3), 70_000), random.integers(3, size=70_000)
    expected = fastcal.metrics.ece(*data)  # starts the threads that a fork leaves behind
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fastcal.metrics.ece, data).get(60) == expected
