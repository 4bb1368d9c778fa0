"""Accuracy, proper scores and ranking against scikit-learn, and against published figures."""

import math

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression
from support import real_predictions, simulated

from fastcal import metrics

# Accuracy, NLL and top-label ECE, as listed with the files.
REAL = {
    "cifar10_vgg19bn": (0.9391, 0.3519, 0.0500),
    "cifar10_resnet50_val": (0.9508, 0.1624, 0.0140),
    "cifar10_resnet50_test": (0.9502, 0.1755, 0.0155),
    "cifar100_resnet20": (0.6883, 1.2253, 0.1034),
    "cifar100_vgg19bn": (0.7387, 1.8048, 0.1968),
    "imagenet_nips17_resnet18": (0.8850, 0.4853, 0.0811),
    "20news_cleanlab": (0.9234, 0.6512, 0.2011),
    "imdb_cleanlab": (0.8958, 0.3006, 0.0404),
    "agnews_gpt2_zeroshot": (0.4153, 1.1282, 0.1844),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some true labels have probability 0")
@pytest.mark.parametrize("name", REAL)
def test_real_predictions(data_folder, name):
    scores, labels, options = real_predictions(data_folder, name)
    found = metrics.evaluate(scores, labels, level="top_label", **options)
    assert (found["accuracy"], found["nll"], found["ece"]) == pytest.approx(REAL[name], abs=5e-5)
    assert np.isfinite(list(found.values())).all()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_scikit_learn(classes, tied, weighted):
    probs, labels, _ = simulated(500, classes, sharpen=1.5)
    if tied:
        probs = (probs * 4).round() + 1
        probs /= probs.sum(1, keepdims=True)
    options = {"sample_weight": np.random.default_rng(1).random(500) if weighted else None}
    one_hot = np.eye(classes)[labels]
    ranked = (labels, probs[:, 1]) if classes == 2 else (one_hot, probs)
    expected = {
        metrics.accuracy: sk.accuracy_score(labels, probs.argmax(1), **options),
        metrics.nll: sk.log_loss(labels, probs, **options),
        metrics.brier: classes * sk.mean_squared_error(one_hot, probs, **options),
        metrics.auc: sk.roc_auc_score(*ranked, **options),
        metrics.average_precision: sk.average_precision_score(*ranked, **options),
    }
    for metric, value in expected.items():
        assert metric(probs, labels, **options) == pytest.approx(value, rel=1e-12), metric


def test_absent_classes_are_left_out_of_the_ranking():
    probs, labels, _ = simulated(200, 4)
    labels[labels == 2] = 0
    expected = np.mean([sk.roc_auc_score(labels == c, probs[:, c]) for c in (0, 1, 3)])
    assert metrics.auc(probs, labels) == pytest.approx(expected)
    with pytest.warns(RuntimeWarning, match="same label"):
        assert math.isnan(metrics.auc(probs, labels * 0))


def test_extreme_logits_keep_their_order_and_their_loss():
    assert metrics.auc([50.0, 60, 70, 80], [0, 0, 1, 1], from_logits=True) == 1
    assert metrics.nll([[0.0, 2000, -math.inf]], [0], from_logits=True) == 2000
    assert metrics.nll([[1e-30, 1.0]], [0]) == pytest.approx(30 * math.log(10))
    assert metrics.nll([math.inf, -math.inf], [1, 0], from_logits=True) == 0


def test_an_impossible_label_is_never_scored_silently():
    with pytest.warns(RuntimeWarning, match="NLL is infinite"):
        assert metrics.nll([0.0, 1], [1, 1]) == pytest.approx(6 * math.log(10))
    assert metrics.nll([0.0, 1], [1, 1], zero_probability=0) == math.inf


def test_decomposition_against_isotonic_regression():
    probs, labels, _ = simulated(400, 2, sharpen=2)
    scores, weights = probs[:, 1].round(1), np.random.default_rng(1).random(400)
    fitted = IsotonicRegression().fit_transform(scores, labels, sample_weight=weights)
    score, repaired, constant = (
        np.average((f - labels) ** 2, weights=weights)
        for f in (scores, fitted, np.average(labels, weights=weights))
    )
    parts = metrics.brier_decomposition(scores, labels, level="positive", sample_weight=weights)
    assert parts == pytest.approx((score, score - repaired, constant - repaired, constant))


@pytest.mark.parametrize("classes", [2, 4])
def test_decomposition_adds_up_to_the_brier_score(classes):
    probs, labels, _ = simulated(300, classes, sharpen=2)
    parts = metrics.brier_decomposition(probs, labels)
    assert parts.score == pytest.approx(metrics.brier(probs, labels))
    assert parts.miscalibration - parts.discrimination + parts.uncertainty == pytest.approx(
        parts[0]
    )


def test_fisher_ratio_against_the_calinski_harabasz_score():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=300)
    features = random.normal(size=(300, 1000)) + labels[:, None]
    expected = sk.calinski_harabasz_score(features, labels) * 3 / 296
    assert metrics.fisher_ratio(features + 1e6, labels) == pytest.approx(expected, rel=1e-9)
    counts = random.integers(3, size=300)
    repeated = metrics.fisher_ratio(features.repeat(counts, 0), labels.repeat(counts))
    assert metrics.fisher_ratio(features, labels, sample_weight=counts) == pytest.approx(repeated)
    features[0], labels[0] = math.nan, -100
    assert metrics.fisher_ratio(features, labels) == metrics.fisher_ratio(features[1:], labels[1:])
    assert metrics.fisher_ratio([1, 1, 2], ["a", "a", "b"]) == math.inf


def test_auc_when_one_class_outweighs_the_other_by_far():
    found = metrics.auc([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], sample_weight=[1, 1, 1e20, 1e20])
    assert found == pytest.approx(0.75)
