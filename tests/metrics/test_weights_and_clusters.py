"""Tests and intervals on rows that were kept by their label, or that are not independent."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import expit, ndtr
from scipy.stats import binom, binomtest
from support import simulated

from fastcal import metrics
from fastcal.metrics._flips import flips


def case_control(random, factor=1):
    truth = expit(random.normal(-5.6, 1, 20_000))
    labels = random.random(len(truth)) < truth
    kept = labels | (random.random(len(truth)) < 0.01)
    return factor * truth[kept], labels[kept], {"sample_weight": np.where(labels[kept], 1, 100)}


def patients(random, factor=1):
    clusters = np.arange(25).repeat(np.ceil(8 * random.lognormal(0, 0.7, 25)).astype(int))
    logits, luck = random.normal(size=(2, 25))[:, clusters] + random.normal(size=(2, len(clusters)))
    return expit(logits) ** factor, ndtr(luck / 2**0.5) < expit(logits), {"clusters": clusters}


def copies(random, factor=1):
    truth = expit(random.normal(0, 2, 100))
    return truth.repeat(5) ** factor, (random.random(100) < truth).repeat(5), {}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*look like copies")
@pytest.mark.parametrize(("design", "factor"), [(case_control, 0.5), (patients, 4), (copies, 3)])
def test_level_and_power(design, factor):
    random, alarms = np.random.default_rng(0), []
    for each in [1] * 30 + [factor] * 5:
        probs, labels, options = design(random, each)
        test = metrics.calibration_test(probs, labels, draws=39, random_state=random, **options)
        intervals = (metrics.ece_interval, metrics.skce_interval)
        alarms.append(
            [test.pvalue <= 0.05, *(x(probs, labels, **options).low > 0 for x in intervals)]
        )
    assert np.sum(alarms[:30], 0).max() <= binom.ppf(0.999, 30, 0.05)
    assert np.sum(alarms[30:], 0)[0] >= 4


@pytest.mark.parametrize("design", [case_control, patients])
def test_binned_level_floor_and_bias(design):
    random = np.random.default_rng(0)
    samples = [design(random) for _ in range(400)]
    probs, labels = (np.concatenate([x[i] for x in samples]) for i in (0, 1))
    options = {name: np.concatenate([x[2][name] for x in samples]) for name in samples[0][2]}
    sets = torch.tensor(np.arange(400).repeat([len(x[0]) for x in samples]))
    (pairs,) = metrics.read(probs, labels, options).pairs("positive")
    totals = metrics.group_totals(pairs, sets, 400, 15)
    assert (metrics.pvalues(totals) <= 0.05).sum() <= binom.ppf(0.999, 400, 0.05)
    assert metrics.noise_floors(totals).mean() == pytest.approx(
        totals.errors("l1").mean(), rel=0.15
    )
    floors = [metrics.ece_noise_floor(*x[:2], random_state=0, **x[2]) for x in samples[:40]]
    assert np.mean(floors) == pytest.approx(totals.errors("l1").mean(), rel=0.15)
    squares = totals.debiased_squares()
    assert abs(squares.mean()) < 0.25 * squares.std()


@pytest.mark.parametrize(("heavy", "by_label"), [(1 / 3, 1), (0.05, 1), (0.05, 5), (0.1, 0.1)])
def test_weights_by_a_feature_are_not_taken_for_weights_by_the_label(heavy, by_label):
    """The few events of a bin often lack a heavy row, which must not make events look light."""
    random, errors = np.random.default_rng(0), []
    for _ in range(10):
        probs = expit(random.normal(-4, 1, 2000))
        labels = random.random(2000) < probs
        weights = np.where(random.random(2000) < heavy, 20, 1) * np.where(labels, 1, by_label)
        (pairs,) = metrics.read(probs, labels, {"sample_weight": weights}).pairs("positive")
        factors = (flips(pairs).weights / pairs.weights).numpy()[~labels]
        errors.append(np.log(by_label * factors).mean())
    assert abs(np.mean(errors)) < 0.15


@pytest.mark.parametrize("clusters", [None, np.arange(2000) // 2])
def test_binned_level_where_few_rows_are_heavy(clusters):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        probs = expit(random.normal(-4, 1, 2000))
        options = {"sample_weight": np.where(random.random(2000) < 0.05, 20, 1)}
        rows = metrics.read(probs, random.random(2000) < probs, options | {"clusters": clusters})
        alarms += metrics.pvalues(metrics.bin_totals(rows, None, 15))[0] <= 0.001
    assert alarms <= binom.ppf(0.999, 100, 0.001)


def test_small_groups_that_lack_their_heavy_rows():
    random = np.random.default_rng(0)
    probs, labels = map(
        np.concatenate, zip(*(case_control(random)[:2] for _ in range(200)), strict=True)
    )
    (pairs,) = metrics.read(probs, labels, {"sample_weight": np.where(labels, 1, 100)}).pairs(
        "positive"
    )
    totals = metrics.group_totals(
        pairs, torch.tensor(random.integers(4000, size=len(probs))), 4000, 15
    )
    assert (metrics.pvalues(totals) <= 0.001).sum() <= binom.ppf(0.999, 4000, 0.001)


def test_the_pvalue_against_all_labels_that_the_sampling_could_have_given():
    probs, labels = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.04]), (0, 1, 1, 1, 1, 0)
    chances = probs / (probs + (1 - probs) / 20)
    kernels = np.exp(-((probs[:, None] - probs) ** 2) / 0.3**2) - np.eye(6)
    sums, masses = {}, {}
    for other in itertools.product((0, 1), repeat=6):
        residuals = np.where(other, 1, 20) * (other - probs)
        sums[other] = residuals @ kernels @ residuals
        masses[other] = np.where(other, chances, 1 - chances).prod()
    exact = sum(mass for other, mass in masses.items() if sums[other] >= sums[labels])
    options = {"level": "canonical", "bandwidth": 0.3, "draws": 20_000, "random_state": 0}
    test = metrics.calibration_test(probs, labels, sample_weight=np.where(labels, 1, 20), **options)
    assert test.pvalue == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("events", [0, 3, 40])
def test_a_bins_interval_is_that_of_the_samples_odds(events):
    labels = np.r_[np.arange(40) < events, 0, 1]
    probs, weights = np.r_[[0.1] * 40, 0.9, 0.9], np.where(labels, 1, 50)
    table = metrics.reliability_bins(probs, labels, sample_weight=weights)
    ends = np.array(binomtest(events, 40).proportion_ci())
    assert (table.low[0], table.high[0]) == pytest.approx(ends / (ends + 50 * (1 - ends)))


@pytest.mark.parametrize("mean", [0, 12])
def test_copies_count_once_and_are_announced(mean):
    random = np.random.default_rng(0)
    probs = expit(random.normal(mean, 2, 100))
    labels = random.random(100) < probs
    for function, options in [
        (metrics.kce_upper_bound, {"bandwidth": 0.5}),
        (lambda *rows: metrics.reliability_bins(*rows).high, {}),
        (lambda *rows: metrics.skce_interval(*rows, bandwidth=0.5).estimate, {}),
    ]:
        with pytest.warns(RuntimeWarning, match="1,000 rows look like copies of 100.*clusters="):
            found = function(probs.repeat(10), labels.repeat(10), **options)
        assert found == pytest.approx(function(probs, labels, **options), rel=0.01)
    with pytest.warns(RuntimeWarning, match="clusters="):
        test = metrics.calibration_test(probs.repeat(10), labels.repeat(10), random_state=0)
    single = metrics.calibration_test(probs, labels, random_state=0)
    assert (test.clusters, single.clusters) == (100, None)
    assert test.pvalue == pytest.approx(single.pvalue, abs=0.07)


@pytest.mark.parametrize(
    ("classes", "level"), [(2, "canonical"), (3, "canonical"), (3, "marginal")]
)
def test_unbiased_skce_leaves_out_the_pairs_within_a_cluster(classes, level):
    probs, labels, _ = simulated(60, classes, 2)
    random = np.random.default_rng(0)
    clusters, weights = random.integers(12, size=60), random.random(60)
    residuals, pairs = np.eye(classes)[labels] - probs, np.outer(weights, weights)
    each = np.exp(-((probs[:, None] - probs) ** 2) / 0.5), residuals[:, None] * residuals
    terms = (
        2 * (each[0] * each[1]).mean(2) if level == "marginal" else each[0].prod(2) * each[1].sum(2)
    )
    expected = np.average(terms, weights=pairs * (clusters[:, None] != clusters))
    options = {"level": level, "bandwidth": 0.5, "clusters": clusters, "sample_weight": weights}
    assert metrics.skce(probs, labels, **options) == pytest.approx(expected)
    assert metrics.skce_interval(probs, labels, **options).estimate == pytest.approx(expected)
    assert metrics.calibration_test(probs, labels, draws=9, **options).skce[level] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("errors", "margin"), [(0.01, 4.6), (0.01, 12), (0.03, 12)])
def test_score_intervals_where_errors_are_rare(errors, margin):
    """All rows have one confidence, so the coverage is a sum over the number of wrong ones."""
    slip = expit(-margin)
    truths = {
        metrics.nll_interval: -errors * np.log(slip) - (1 - errors) * np.log1p(-slip),
        metrics.brier_interval: 2 * (errors * (1 - slip) ** 2 + (1 - errors) * slip**2),
        metrics.skce_interval: 2 * (errors - slip) ** 2,
    }
    for function, truth in truths.items():
        options = {} if function is metrics.skce_interval else {"random_state": 0}
        found = (function([1 - slip] * 100, np.arange(100) >= k, **options) for k in range(12))
        is_covered = [low <= truth <= high for _, low, high in found]
        assert binom.pmf(range(12), 100, errors) @ is_covered >= 0.95


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("given", [[0.7, 0.3, 0], [0.1, 0.9]])
def test_the_nll_allows_for_a_label_on_a_rounded_zero(given, copies):
    """Where 50 rows round a chance of 3% to 0, one sample in five has no label there."""
    probs = np.repeat([given, np.eye(len(given))[1]], 50, 0)
    labels = np.r_[np.arange(50) >= 50 * given[0], [1] * 50].astype(int)
    rows = probs.repeat(copies, 0), labels.repeat(copies)
    clusters = np.arange(100).repeat(copies) if copies > 1 else None
    estimate, _, high = metrics.nll_interval(*rows, clusters=clusters, random_state=0)
    assert high > estimate - 0.015 * np.log(1e-12)


def test_a_zero_from_underflow_leaves_the_nll_interval_alone():
    probs, labels, _ = simulated(200, 3, 1)
    probs = np.c_[probs, np.full(200, 1e-30)]
    expected = metrics.nll_interval(probs, labels, random_state=0)
    probs[1:, 3] = 0
    assert metrics.nll_interval(probs, labels, random_state=0) == pytest.approx(expected)


@pytest.mark.parametrize("events", [0, 2, 150])
def test_the_interval_of_a_ratio_of_events_is_the_binomial_one(events):
    rows = metrics.read([0.01] * 300, np.arange(300) < events, {})
    happened, forecasts = rows.labels.double(), rows.column(1)
    found = metrics.mean_interval(
        rows, happened, 1 - happened, per=forecasts, draws=8000, random_state=0
    )
    assert found[1:] == pytest.approx(
        100 * np.array(binomtest(events, 300).proportion_ci()), rel=0.1, abs=1e-9
    )
