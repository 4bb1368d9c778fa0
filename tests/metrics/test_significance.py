"""The size and power of the calibration test, by simulation."""

import itertools
from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom, norm
from support import draw_labels, real_predictions, simulated

import fastcal
from fastcal import metrics
from fastcal.metrics import _calibration_test, _redraw


def pvalues(runs, rows, classes, sharpen=1, **options):
    samples = (simulated(rows, classes, sharpen, seed=seed)[:2] for seed in range(runs))
    random = np.random.default_rng(10**6)
    tests = (metrics.calibration_test(*data, random_state=random, **options) for data in samples)
    return np.array([test.pvalue for test in tests])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "level"),
    [(2, "combined"), (3, "combined"), (3, "canonical"), (3, "top_label"), (3, "marginal")],
)
def test_redrawing_rejects_at_the_nominal_rate(classes, level):
    found = pvalues(500, 40, classes, level=level, draws=39)
    for size in (0.05, 0.25, 0.5):
        low, high = binom.interval(0.999, 500, size)
        assert low <= (found <= size).sum() <= high


@pytest.mark.slow
@pytest.mark.parametrize("level", ["combined", "canonical"])
def test_blocks_reject_at_about_the_nominal_rate(level):
    found = pvalues(500, 2000, 3, level=level, method="block", block_size=5, bandwidth=0.7)
    low, high = binom.interval(0.999, 500, 0.05)
    assert low <= (found <= 0.05).sum() <= high


def test_default_blocks_reject_no_more_often_than_they_should():
    assert (pvalues(300, 1000, 3, method="block") <= 0.05).sum() <= binom.ppf(0.999, 300, 0.05)


def test_power_against_doubled_logits():
    assert (pvalues(100, 300, 3, sharpen=2, draws=199) <= 0.05).mean() > 0.8
    assert (pvalues(20, 5000, 3, sharpen=2, method="block") <= 0.05).mean() > 0.8


def test_power_with_a_hundred_classes(data_folder):
    logits, labels, options = real_predictions(data_folder, "cifar100_resnet20")
    tests = [
        metrics.calibration_test(logits[rows], labels[rows], draws=199, random_state=0, **options)
        for rows in np.arange(10_000).reshape(20, 500)
    ]
    assert np.mean([test.pvalue <= 0.05 for test in tests]) > 0.8


@pytest.mark.parametrize("level", ["canonical", "top_label", "marginal"])
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_pvalue_against_all_possible_labels(level, backend):
    probs, labels = softmax(np.random.default_rng(3).normal(size=(4, 3)), 1), [0, 0, 2, 1]
    observed = metrics.skce(probs, labels, level=level)
    exact = sum(
        probs[range(4), other].prod()
        for other in itertools.product(range(3), repeat=4)
        if metrics.skce(probs, other, level=level) >= observed - 1e-12
    )
    with fastcal.backend(backend):
        test = metrics.calibration_test(probs, labels, level=level, draws=1500, random_state=0)
    assert test.statistic == pytest.approx(observed)
    assert test.pvalue == pytest.approx(exact, abs=3.5 * (exact * (1 - exact) / 1500) ** 0.5 + 1e-3)


@pytest.mark.parametrize("sharpen", [1, 3])
def test_block_pvalue_against_its_formula(sharpen):
    probs, labels, _ = simulated(200, 2, sharpen)
    blocks = np.random.default_rng(5).permutation(200).reshape(20, 10)
    estimates = [metrics.skce(probs[rows], labels[rows], bandwidth=1) for rows in blocks]
    scores = probs[blocks, 1]
    squares = np.exp(-2 * (scores[..., None] - scores[:, None]) ** 2) - np.eye(10)
    null_variance = 8 * np.einsum(
        "bi,bij,bj", *[scores * (1 - scores), squares, scores * (1 - scores)]
    )
    error = max(np.std(estimates, ddof=1) / 20**0.5, null_variance**0.5 / (20 * 90))
    options = {"level": "canonical", "bandwidth": 1, "block_size": 10, "random_state": 5}
    test = metrics.calibration_test(probs, labels, **options)
    assert (test.method, test.statistic) == ("block", pytest.approx(np.mean(estimates)))
    assert test.pvalue == pytest.approx(norm.sf(np.mean(estimates) / error))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("margin", [6, 9, 14])
def test_calibrated_models_that_are_next_to_never_wrong(classes, margin):
    random, rejected, excluded = np.random.default_rng(0), 0, 0
    for _ in range(100):
        logits = random.normal(size=(300, classes)) + margin * (np.arange(classes) == 0)
        probs = softmax(logits, 1)
        labels = draw_labels(probs, random)
        rejected += (
            metrics.calibration_test(probs, labels, method="block", random_state=random).pvalue
            <= 0.05
        )
        excluded += metrics.skce_interval(probs, labels).low > 0
    assert max(rejected, excluded) <= binom.ppf(0.999, 100, 0.05)


@pytest.mark.parametrize("method", ["redraw", "block"])
def test_certain_forecasts(method):
    labels = np.arange(90) % 3
    assert metrics.calibration_test(np.eye(3)[labels], labels, method=method).pvalue == 1


def test_certain_forecasts_that_are_wrong():
    assert metrics.calibration_test([1.0] * 100, [0] * 100, method="block").pvalue == 0


@pytest.mark.slow
def test_auto_samples_the_canonical_level_and_stays_exact():
    options = {"draws": 39, "max_work": 1e8}
    test = metrics.calibration_test(*simulated(40, 3)[:2], **options)
    assert test.rows == {"canonical": 40, "top_label": 40}
    with mock.patch.object(_calibration_test, "_quick_draws", return_value=39):
        options["max_work"] = 1e4
        test = metrics.calibration_test(*simulated(40, 3)[:2], **options)
        assert (test.method, test.rows) == ("redraw", {"canonical": 17, "top_label": 40})
        low, high = binom.interval(0.999, 500, 0.25)
        assert low <= (pvalues(500, 40, 3, **options) <= 0.25).sum() <= high


def test_rounded_rows_are_not_called_miscalibrated():
    probs, labels, _ = simulated(3000, 300, spread=3)
    assert probs.round(2).sum(1).mean() < 0.95
    test = metrics.calibration_test(probs.round(2), labels, level="top_label", random_state=0)
    assert test.pvalue > 0.005


def test_large_inputs_use_blocks_in_any_row_order():
    probs, labels, _ = simulated(600_000, 2)
    order = labels.argsort()
    test = metrics.calibration_test(probs[order], labels[order], random_state=0)
    assert test.method == "block"
    assert test.pvalue > 1e-3


def test_draws_that_come_in_several_parts():
    probs, labels, _ = simulated(50, 3)
    whole = metrics.calibration_test(probs, labels, draws=3000, random_state=0)
    with mock.patch.object(_redraw, "_LABELS_AT_ONCE", 50 * 70):
        parts = metrics.calibration_test(probs, labels, draws=3000, random_state=0)
    assert parts.pvalue == pytest.approx(whole.pvalue, abs=0.045)
