import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from support import draw_labels, real_predictions

from fastcal import metrics
from fastcal.calibrators import HistogramBinning
from fastcal.metrics._bins import mass_edges

pytestmark = pytest.mark.usefixtures("one_thread")


def test_matches_a_loop_over_classes_and_bins():
    random = np.random.default_rng(0)
    probs = random.dirichlet(np.ones(3), 500)
    labels, weights = draw_labels(probs, random), random.uniform(1, 2, 500)
    values = np.empty_like(probs)
    for c, b in np.ndindex(3, 5):
        rows = np.ceil(5 * probs[:, c]) == b + 1
        values[rows, c] = np.average(labels[rows] == c, weights=weights[rows])
    fit = HistogramBinning(bins=5, smoothing=0.3).fit(probs, labels, sample_weight=weights)
    expected = 0.7 * values / values.sum(1, keepdims=True) + 0.1
    np.testing.assert_allclose(fit.predict_proba(probs), expected)


@pytest.mark.parametrize("binning", ["width", "mass"])
@pytest.mark.parametrize("decimals", [1, 2, 9])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_bins_are_those_of_ece(binning, decimals, kind):
    random = np.random.default_rng(0)
    scores, labels = random.random(207).round(decimals).astype(kind), random.integers(0, 2, 207)
    fit = HistogramBinning(bins=10, binning=binning, smoothing=0).fit(scores, labels)
    calibrated = fit.predict_proba(scores)[:, 1]
    # The gap of each bin, from its rows' new and old probabilities.
    gaps = np.bincount(fit.edges_[0, 1:-1].searchsorted(scores - 1e-7), calibrated - scores)
    expected = metrics.ece(scores, labels, bins=10, binning=binning)
    assert np.abs(gaps).sum() / 207 == pytest.approx(expected)
    if binning == "mass":
        np.testing.assert_allclose(
            fit.edges_[0], mass_edges(torch.tensor(scores), None, 10), atol=1e-7
        )


def test_an_edge_belongs_to_the_bin_below_in_every_form():
    fit = HistogramBinning(bins=10, smoothing=0).fit([0.25, 0.35, 0, 1], [0, 1, 1, 0])
    for edge in [0.3], [1 - 0.7], np.float32([0.3]), np.float32([[0.7, 0.3]]):
        assert fit.predict_proba(edge)[0, 1] < 1e-300
    np.testing.assert_allclose(fit.predict_proba([0.30001, 0.1, 0.95])[:, 1], [1, 1, 0], atol=1e-12)


def test_empty_bins_and_rows_of_zeros_keep_the_models_probabilities():
    fit = HistogramBinning(bins=2).fit(0.85 * np.eye(3) + 0.05, [0, 1, 2])
    np.testing.assert_allclose(fit.predict_proba([[0.34, 0.33, 0.33]]), [[0.34, 0.33, 0.33]])
    fit = HistogramBinning(bins=3).fit([0.1, 0.2, 0.9], [0, 1, 1])
    np.testing.assert_allclose(fit.predict_proba([0.3, 0.4, 0.6])[:, 1], [0.5, 0.4, 0.6])


def test_more_mass_bins_than_scores():
    fit = HistogramBinning(bins=9, binning="mass").fit([0.2, 0.2, 0.6, 0.6], [0, 1, 1, 1])
    probs = fit.predict_proba([0, 0.3, 0.5, 0.9])[:, 1]
    np.testing.assert_allclose(probs, [0.5, 0.5, 1, 1])


@pytest.mark.parametrize("binning", ["width", "mass"])
def test_one_bin_gives_the_class_shares(binning):
    fit = HistogramBinning(bins=1, binning=binning).fit(np.eye(3)[[0, 1, 2, 2]], [0, 0, 1, 2])
    np.testing.assert_allclose(fit.predict_proba(np.eye(3)), [[0.5, 0.25, 0.25]] * 3)


def test_mass_bins_count_weights_and_survive_rounding():
    random = np.random.default_rng(0)
    logits, labels = random.integers(0, 4, (200, 3)).astype(float), random.integers(0, 3, 200)
    counts, shifted = random.integers(1, 4, 200), logits + 50 * random.standard_normal((200, 1))
    probs = softmax(logits, 1)
    repeated = HistogramBinning(binning="mass").fit(probs.repeat(counts, 0), labels.repeat(counts))
    fit = HistogramBinning(binning="mass", from_logits=True)
    fit.fit(shifted, labels, sample_weight=counts)
    np.testing.assert_allclose(fit.predict_proba(shifted), repeated.predict_proba(probs))


def test_mass_bins_tell_apart_rows_that_round_to_one():
    margins = np.array([40.0, 41, 50, 51])
    assert (expit(margins) == 1).all()
    fit = HistogramBinning(bins=2, binning="mass", from_logits=True).fit(margins, [0, 1, 1, 1])
    np.testing.assert_allclose(fit.predict_proba(margins)[:, 1], [0.5, 0.5, 1, 1])


@pytest.mark.parametrize("binning", ["width", "mass"])
def test_masked_rows_do_not_dilute_a_bin(binning):
    fit = HistogramBinning(bins=2, binning=binning, from_logits=True)
    fit.fit([-np.inf, -np.inf, -3, -3, np.inf], [0, 0, 0, 1, 1])
    np.testing.assert_allclose(fit.predict_proba([-3.0]), [[0.5, 0.5]])
    fit.fit([-np.inf], [0])
    np.testing.assert_allclose(fit.predict_proba([1.0])[0, 1], expit(1))


@pytest.mark.parametrize("binning", ["width", "mass"])
def test_file_sorted_by_label(data_folder, binning):
    probs, labels, _ = real_predictions(data_folder, "imdb_cleanlab")
    orders = slice(None), np.random.default_rng(0).permutation(len(labels))
    fits = (HistogramBinning(binning=binning).fit(probs[o], labels[o]) for o in orders)
    np.testing.assert_array_equal(*(fit.predict_proba(probs) for fit in fits))


@pytest.mark.parametrize(
    "option", [{"bins": 0}, {"bins": 2.5}, {"bins": 10**9}, {"binning": "quantile"}]
)
def test_bad_options_are_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        HistogramBinning(**option).fit([0.2, 0.8], [0, 1])
