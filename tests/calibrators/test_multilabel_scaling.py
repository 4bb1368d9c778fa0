"""The multilabel calibrator, against true probabilities and against scikit-learn's regressions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit, softmax, xlogy
from simulated_gpu import simulated_gpu
from sklearn.linear_model import LogisticRegression
from support import real_predictions

import fastcal
from fastcal.calibrators import MultilabelScaling


def simulated(rows, classes, spread, rates=(-8, -2), seed=0):
    """Overconfident logits, whose lines differ between classes by ``spread``; labels; the truth."""
    random = np.random.default_rng(seed)
    truth = random.uniform(*rates, classes) + 1.5 * random.standard_normal((rows, classes))
    slopes, biases = (
        np.exp(0.2 * spread * random.standard_normal(classes)),
        random.normal(size=classes),
    )
    return (
        1.5 * slopes * truth + 1 + spread * biases,
        random.random(truth.shape) < expit(truth),
        expit(truth),
    )


def excess(probs, truth):
    """The expected NLL, less that of the true probabilities."""
    return np.mean(xlogy(truth, truth / probs) + xlogy(1 - truth, (1 - truth) / (1 - probs)))


def fit(scores, labels, method="platt", **options):
    return fastcal.calibrate(scores, labels, method, multilabel=True, **options)


def shared_platt(logits, labels):
    regression = LogisticRegression(C=np.inf, tol=1e-8).fit(logits.reshape(-1, 1), labels.ravel())
    return expit(regression.coef_[0] * logits + regression.intercept_)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 1])
def test_many_rare_classes_do_no_worse_than_one_map_and_better_if_they_differ(spread):
    logits, labels, truth = simulated(600, 300, spread)
    assert np.median(labels.sum(0)) < 15
    assert not labels.any(0).all()
    found = excess(fit(logits, labels, "auto", from_logits=True).predict_proba(logits), truth)
    shared = excess(shared_platt(logits, labels), truth)
    # Where one map is right, the allowance is a few parameters' worth of noise.
    assert found < (shared / 3 if spread else shared + 5 / labels.size)


def test_real_classes_with_one_or_two_positives_are_not_overfitted(data_folder):
    logits, labels, _ = real_predictions(data_folder, "imagenet_nips17_resnet18")
    probs, present = softmax(logits.astype(float), 1), np.eye(1000)[labels]
    found = fit(probs[::2], present[::2]).predict_proba(probs[1::2])
    shared = fastcal.calibrate(probs[::2].ravel(), present[::2].ravel(), "platt")
    expected = shared.predict_proba(probs[1::2].ravel())[:, 1]
    ours, theirs = (
        fastcal.metrics.nll(x.ravel(), present[1::2].ravel()) for x in (found, expected)
    )
    assert ours < 1.01 * theirs


def test_with_many_rows_each_class_gets_its_own_regression():
    logits, labels, _ = simulated(20_000, 3, 1, (-1, 0))
    expected = np.hstack([shared_platt(logits[:, [c]], labels[:, c]) for c in range(3)])
    calibrator = fit(expit(logits), labels)
    np.testing.assert_allclose(calibrator.predict_proba(expit(logits)), expected, atol=5e-3)
    np.testing.assert_array_equal(
        calibrator.predict(expit(logits)), calibrator.predict_proba(expit(logits)) > 0.5
    )
    accuracy = np.mean((expected > 0.5) == labels)
    assert calibrator.score(expit(logits), labels) == pytest.approx(accuracy, abs=2e-3)


@pytest.mark.parametrize("method", ["temperature", "platt", "beta"])
def test_a_mask_gets_the_map_of_its_flattened_pixels(method):
    logits, labels, _ = simulated(4 * 20 * 30, 1, 1, (-1, 0))
    images, masks = torch.tensor(logits).view(4, 1, 20, 30), torch.tensor(labels).view(4, 20, 30)
    masks = masks.to(torch.uint8).index_fill(1, torch.tensor([0]), 255)
    calibrator = fit(images, masks, method, from_logits=True, class_dim=1, ignore_index=255)
    plain = fastcal.calibrate(
        images.flatten(), masks.flatten(), method, from_logits=True, ignore_index=255
    )
    expected = plain.predict_proba(images.flatten())[:, 1].view_as(images)
    torch.testing.assert_close(calibrator.predict_proba(images), expected, rtol=0, atol=1e-3)
    torch.testing.assert_close(calibrator.to_module()(images), calibrator.predict_proba(images))


def test_weights_undo_undersampling():
    logits, labels, _ = simulated(300, 6, 1, (-2, 0))
    weights = np.where(labels[:, 0], 1, 5)
    probs = fit(logits, labels, from_logits=True, sample_weight=weights).predict_proba(logits)
    assert weights @ probs[:, 0] == pytest.approx(weights @ labels[:, 0], rel=0.15)


def test_copies_within_clusters_are_no_evidence_that_classes_differ():
    logits, labels, truth = simulated(100, 40, 0, (-3, -1))
    copies = logits.repeat(20, 0), labels.repeat(20, 0)
    careful, naive = (
        excess(fit(*copies, from_logits=True, clusters=clusters).predict_proba(logits), truth)
        for clusters in (np.arange(2000) // 20, None)
    )
    assert careful < naive / 4


def test_zeros_ones_masks_and_absurd_scores():
    logits, labels, truth = simulated(400, 5, 1, (-3, 0))
    rounded = expit(logits).round(2)
    probs = fit(rounded, labels, "auto").predict_proba(np.linspace(0, 1, 101)[:, None].repeat(5, 1))
    assert (np.diff(probs, axis=0) >= 0).all()
    assert 0 < probs.min() < probs.max() < 1
    spoiled = np.where(labels | (np.arange(400) > 30)[:, None], logits, [-np.inf, -1e9, -1e4, 0, 0])
    spoiled[:, 3:] = logits[:, 3:]
    calibrator = fit(spoiled, labels, from_logits=True)
    assert ((calibrator.predict_proba(spoiled) == 0) == np.isinf(spoiled)).all()
    assert excess(calibrator.predict_proba(logits), truth) < excess(expit(logits), truth) / 4


def test_saving_modules_and_devices(tmp_path):
    logits, labels, _ = simulated(200, 4, 1, (-2, 0))
    scores, clusters = torch.tensor(expit(logits)).float(), np.arange(200) // 4
    calibrator = fit(scores, labels, "isotonic", clusters=clusters)
    probs = calibrator.predict_proba(scores)
    calibrator.save(tmp_path / "saved")
    assert torch.equal(fastcal.load(tmp_path / "saved").predict_proba(scores), probs)
    torch.testing.assert_close(calibrator.predict_log_proba(scores).exp(), probs)
    exported = torch.export.export(calibrator.to_module(), (scores,)).module()
    torch.testing.assert_close(exported(scores), probs)
    assert exported(scores.where(scores < 0.9, 7)).isnan().equal(scores >= 0.9)
    with simulated_gpu() as traffic:
        there = fit(scores.cuda(), labels, "isotonic", clusters=clusters)
        traffic.left, found = 0, there.predict_proba(scores.cuda())
        assert found.is_cuda
        assert traffic.left < 10
    torch.testing.assert_close(found, probs)


def test_mistakes_are_named():
    logits, labels, _ = simulated(100, 3, 1, (-1, 0))
    frame = pd.DataFrame(logits, columns=[*"abc"])
    calibrator = fit(frame, labels, from_logits=True)
    for scores, message in [
        (frame[[*"bac"]], "order of the fit"),
        (logits[:, :2], "3 classes of the fit"),
        (expit(logits), "must be logits"),
        (logit(np.full((1, 3), 2.0)), "nan in row 0, class 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrator.predict_proba(scores)
    with pytest.raises(ValueError, match="multilabel=True"):
        fastcal.calibrate(logits, labels, from_logits=True)
    with pytest.raises(ValueError, match="takes no counts"):
        fit(expit(logits), labels, counts=np.ones(100))
    with pytest.raises(ValueError, match="method must be one of"):
        MultilabelScaling("unheard_of").fit(expit(logits), labels)


@pytest.mark.parametrize("seed", range(4))
def test_one_cluster_cannot_show_that_classes_differ(seed):
    logits, labels, _ = simulated(500, 6, 0, seed=seed)
    calibrator = MultilabelScaling("platt", from_logits=True)
    calibrator.fit(logits, labels, clusters=np.zeros(500))
    np.testing.assert_allclose([calibrator.weight_ - 1, calibrator.bias_], 0, atol=1e-6)
