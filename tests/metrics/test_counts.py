"""Counted rows give what the repeated rows give."""

import numpy as np
import pytest
from every_metric import METRICS, NO_LABELS, assert_same, measure
from scipy.special import softmax
from support import simulated

from fastcal import metrics

RANDOM = {"nll_interval", "brier_interval", "ece_noise_floor"}
APART = {"evaluate", "multicalibration_test"}  # These have checks of their own.
CASES = [(name, {}) for name in METRICS if name not in NO_LABELS | RANDOM | APART] + [
    ("ece", {"binning": "mass", "norm": "l2", "debiased": True}),
    ("ece_interval", {"level": "marginal"}),
    ("reliability_bins", {"binning": "mass"}),
    ("skce", {"level": "marginal", "kernel": "laplacian"}),
    ("skce", {"kernel": "laplacian_tv"}),
    ("skce_interval", {"level": "top_label"}),
]


def both_forms(classes, weighted=False, most=120):
    probs, labels, _ = simulated(24, classes, 1.5)
    random = np.random.default_rng(1)
    table = {"probs": probs, "labels": labels, "groups": np.arange(24) % 2}
    table |= {"features": random.random((24, 3))}
    table |= {"sample_weight": random.lognormal(size=24)} if weighted else {}
    counts = random.integers(most, size=24)
    rows = {name: values.repeat(counts, 0) for name, values in table.items()}
    return table | {"counts": counts}, rows | {"clusters": np.arange(counts.sum())}


@pytest.mark.parametrize(("classes", "weighted"), [(2, False), (3, False), (3, True)])
def test_every_figure(classes, weighted):
    table, rows = both_forms(classes, weighted)
    for name, options in CASES:
        if not weighted or name not in ("kce_upper_bound", "calibration_test", "accuracy_interval"):
            assert_same(measure(name, table, **options), measure(name, rows, **options), 1e-8)
    found, expected = (measure("multicalibration_test", x) for x in (table, rows))
    assert_same((found.statistic, found.searched), (expected.statistic, expected.searched), 1e-5)
    found, expected = measure("evaluate", table), measure("evaluate", rows)
    assert_same(found | {"block_size": 0}, expected | {"block_size": 0}, 1e-8)


@pytest.mark.parametrize("name", sorted(RANDOM))
def test_figures_that_are_drawn(name):
    table, rows = both_forms(3, most=20)
    found, expected = (np.array(measure(name, x, draws=3000)) for x in (table, rows))
    assert found == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("level", [None, "marginal"])
@pytest.mark.parametrize("weighted", [False, True])
def test_accumulator(level, weighted):
    table, rows = both_forms(3, weighted)
    accumulator = metrics.Accumulator(level=level)
    del table["groups"], table["features"]
    for part in (slice(10), slice(10, None)):
        accumulator.update(**{name: values[part] for name, values in table.items()})
    found, expected = accumulator.compute(), measure("evaluate", rows, level=level)
    del found["group_y_ece"]
    assert_same(found, {name: expected[name] for name in found})


def tabled(probs, truth, size, random):
    """A row for each forecast and label."""
    counts, classes = random.multinomial(size, truth).ravel(), probs.shape[1]
    return probs.repeat(classes, 0), np.tile(np.arange(classes), len(probs)), counts


def test_the_test_of_many_observations_is_that_of_their_rows():
    random = np.random.default_rng(0)
    probs = softmax(random.normal(size=(10, 2)), 1)
    probs, labels, counts = tabled(probs, probs, 500, random)
    found = metrics.calibration_test(probs, labels, counts=counts, draws=3999, random_state=0)
    rows = probs.repeat(counts, 0), labels.repeat(counts)
    expected = metrics.calibration_test(*rows, draws=3999, random_state=0)
    assert (found.method, found.rows) == ("multiplier", expected.rows)
    assert found.skce == pytest.approx(expected.skce)
    assert found.pvalue == pytest.approx(expected.pvalue, abs=0.035)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("size", "error"), [(10**4, 0.1), (10**9, 0.001)])
def test_a_small_table_of_many_observations(classes, size, error):
    random = np.random.default_rng(0)
    top = np.linspace(0.65, 0.95, 10)[:, None]

    def forecasts(top):
        return np.hstack([(1 - top).repeat(classes - 1, 1) / (classes - 1), top])

    for gap in (0, error):
        *rows, counts = tabled(forecasts(top), forecasts(top - gap), size, random)
        test = metrics.calibration_test(*rows, counts=counts, random_state=0)
        assert (test.pvalue == 0.001) == (gap > 0)
        _, low, high = metrics.ece_interval(*rows, counts=counts, confidence=0.999)
        assert low <= gap <= high < gap + 4 / size**0.5
        floor = metrics.ece_noise_floor(*rows, counts=counts, bins=100, random_state=0)
        assert floor == pytest.approx(np.sqrt(2 / np.pi * top * (1 - top) / size).mean(), rel=0.06)
