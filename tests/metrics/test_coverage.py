"""How often each interval holds the truth, by simulation."""

import functools

import numpy as np
import pytest
from scipy.stats import binom
from support import simulated

from fastcal import metrics

pytestmark = pytest.mark.slow
RUNS, ROWS = 300, 400
MOST_MISSES = binom.ppf(0.999, RUNS, 0.05)


@functools.cache
def population(classes, sharpen):
    return simulated(RUNS * ROWS, classes, sharpen)


def intervals(function, classes, sharpen, weighted=False, **options):
    probs, labels, _ = population(classes, sharpen)
    weights = np.random.default_rng(1).exponential(size=len(labels))
    return np.array(
        [
            function(probs[i], labels[i], sample_weight=weights[i] if weighted else None, **options)
            for i in np.arange(len(labels)).reshape(RUNS, ROWS)
        ]
    ).T


def assert_covers(found, truth, most_width):
    """The width is held to that of a normal interval with the estimates' real spread."""
    estimates, low, high = found
    assert ((low <= estimates) & (estimates <= high)).all()
    assert ((truth < low) | (truth > high)).sum() <= MOST_MISSES
    assert np.mean(high - low) < most_width * 3.92 * estimates.std()


def binned_truth(probs, truth, level):
    if level == "top_label":
        probs, truth = probs.max(1)[:, None], truth.max(1)[:, None]
    squares = []
    for forecasts, chances in zip(probs.T, truth.T, strict=True):
        bins = np.unique(np.ceil(forecasts * 15).clip(1), return_inverse=True)[1]
        squares.append((np.bincount(bins, chances - forecasts) ** 2 / np.bincount(bins)).sum())
    return (np.mean(squares) / len(probs)) ** 0.5


@pytest.mark.parametrize("weighted", [False, True])
def test_scores(weighted):
    probs, _, truth = population(3, 1.5)
    expected = {
        metrics.accuracy_interval: truth.max(1),
        metrics.nll_interval: -(truth * np.log(probs)).sum(1),
        metrics.brier_interval: (probs**2 - 2 * probs * truth).sum(1) + 1,
    }
    for function, by_row in expected.items():
        found = intervals(function, 3, 1.5, weighted, draws=400, random_state=0)
        assert_covers(found, by_row.mean(), 1.25)


def test_bootstrap_of_many_sorted_rows_is_the_normal_interval():
    probs, labels, _ = population(3, 1.5)
    order = probs[np.arange(len(labels)), labels].argsort()
    losses = -np.log(probs[order, labels[order]])
    estimate, low, high = metrics.nll_interval(probs[order], labels[order], random_state=0)
    margin = 1.96 * losses.std() / len(losses) ** 0.5
    assert (estimate - low, high - estimate) == pytest.approx((margin, margin), rel=0.1)


def test_accuracy_without_a_wrong_row():
    assert metrics.accuracy_interval([1.0] * 3, [1] * 3) == pytest.approx((1, 0.025 ** (1 / 3), 1))


@pytest.mark.parametrize("sharpen", [1, 1.2, 2.5])
@pytest.mark.parametrize(
    ("level", "weighted"), [("top_label", False), ("top_label", True), ("marginal", False)]
)
def test_debiased_ece(sharpen, level, weighted):
    probs, _, truth = population(3, sharpen)
    found = intervals(metrics.ece_interval, 3, sharpen, weighted, level=level)
    assert_covers(found, binned_truth(probs, truth, level), 2.5)


def test_a_plain_bootstrap_of_the_ece_would_not_cover():
    probs, labels, truth = population(3, 1.2)
    random, target, covered = np.random.default_rng(0), binned_truth(probs, truth, "top_label"), 0
    for rows in np.arange(20 * ROWS).reshape(20, ROWS):
        resampled = random.choice(rows, (100, ROWS))
        errors = [metrics.ece(probs[i], labels[i], norm="l2") for i in resampled]
        covered += np.quantile(errors, 0.025) <= target
    assert covered < 10


@pytest.mark.parametrize("sharpen", [1, 1.2, 2.5])
@pytest.mark.parametrize(
    ("classes", "level", "weighted"),
    [(2, "canonical", False), (3, "canonical", True), (3, "top_label", False)],
)
def test_skce(sharpen, classes, level, weighted):
    probs, _, truth = (x[:3000] for x in population(classes, sharpen))
    if level == "top_label":
        probs, truth = probs.max(1)[:, None], truth.max(1)[:, None]
    kernels = np.exp(-sum((x[:, None] - x) ** 2 for x in probs.T) / (2 * 0.4**2)) - np.eye(3000)
    gaps = truth - probs
    target = (gaps * (kernels @ gaps)).sum() / (3000 * 2999) * (2 if level == "top_label" else 1)
    found = intervals(metrics.skce_interval, classes, sharpen, weighted, level=level, bandwidth=0.4)
    assert_covers(found, target, 4 if sharpen < 2 else 2)


def test_noise_floor_is_the_mean_ece_under_calibration():
    probs, _, _ = simulated(100, 3)
    random = np.random.default_rng(1)
    redrawn = random.multinomial(1, probs, (600, 100)).argmax(2)
    for options in [
        {},
        {"norm": "max", "binning": "mass"},
        {"level": "marginal", "sample_weight": probs[:, 0]},
    ]:
        expected = np.mean([metrics.ece(probs, labels, **options) for labels in redrawn])
        floor = metrics.ece_noise_floor(probs, redrawn[0], draws=2000, random_state=0, **options)
        assert floor == pytest.approx(expected, rel=0.05)


def test_noise_floor_of_a_hundred_rows():
    scores = (np.arange(100) + 0.5) / 100
    assert metrics.ece_noise_floor(scores, scores > 0.5, random_state=0) == pytest.approx(
        0.12, abs=0.01
    )
