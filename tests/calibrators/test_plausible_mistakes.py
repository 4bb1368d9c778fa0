"""Calls that could give a wrong number that looks right."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn import metrics as peer
from sklearn.model_selection import cross_validate
from support import simulated

import fastcal
from fastcal import calibrate, metrics
from fastcal.calibrators import TemperatureScaling

pytestmark = [pytest.mark.usefixtures("one_thread")]


def votes(classes):
    """Calibrated shares of five votes, as from nearest neighbours: zeros, and bins' edges."""
    random = np.random.default_rng(0)
    counts = random.multinomial(5, random.dirichlet([0.3] * classes, 60))
    return counts.repeat(5, 0) / 5, np.tile(np.arange(classes), 60).repeat(counts.ravel())


@pytest.mark.filterwarnings("ignore:.*probability 0")
@pytest.mark.parametrize("classes", [2, 3])
def test_left_alone_is_unchanged_to_the_bit(classes):
    probs, labels = votes(classes)
    auto = calibrate(probs, labels)
    assert "left as they are" in auto.summary()
    np.testing.assert_array_equal(auto.predict_proba(probs), probs)
    assert torch.equal(auto.to_module()(torch.tensor(probs)), torch.tensor(probs))
    wrong = probs.argmin(1)
    assert metrics.nll(auto.predict_proba(probs), wrong) == metrics.nll(probs, wrong)
    repair = fastcal.report(probs, labels).to_dict()["repair"]
    assert repair["unchanged"]
    assert repair["after"] == repair["before"]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_label_on_a_zero_is_never_left_alone(classes):
    probs, labels = votes(classes)
    refuted = np.flatnonzero(probs[:, 0] == 0)[:2]
    labels[refuted] = 0
    auto = calibrate(probs, labels)
    assert "left as they are" not in auto.summary()
    assert auto.predict_proba(probs).min() > 1e-4
    repair = fastcal.report(probs, labels).to_dict()["repair"]
    assert repair["after"]["nll"] < repair["before"]["nll"]


@pytest.mark.slow
@pytest.mark.parametrize("option", [None, "sample_weight", "counts", "clusters"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_report_names_the_blend_that_calibrate_fits(classes, option):
    probs, labels, _ = simulated(400, classes)
    probs = softmax(np.log(probs) ** 3 + 9 * (probs > 0.7), 1)
    # Large counts would give one method all the weight, which any folds agree on.
    options = {option: 1 + np.arange(400) % (3 if option == "counts" else 40)} if option else {}
    repair = fastcal.report(probs, labels, random_state=5, **options).to_dict()["repair"]
    expected = calibrate(probs, labels, random_state=5, **options).weights_
    assert len(expected) > 1
    assert repair["weights"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["temperature", "auto"])
def test_probabilities_are_refused_after_a_fit_on_logits(method, tmp_path):
    probs, labels, _ = simulated(200, 3)
    calibrate(2 * np.log(probs), labels, method, from_logits=True).save(tmp_path / "fit")
    fit = fastcal.load(tmp_path / "fit")
    for batch in (probs, torch.tensor(probs).bfloat16(), probs[:8].round(4)):
        with pytest.raises(ValueError, match="must be logits, as in the fit"):
            fit.predict_proba(batch)
    expected = fit.predict_proba(probs - 1)
    np.testing.assert_allclose(fit.predict_proba(probs[:2]), expected[:2])
    mixed = np.concatenate([probs[:150], probs[150:151] - 1, probs[151:]])
    np.testing.assert_allclose(fit.predict_proba(mixed), expected)


def test_one_column_of_probabilities_is_refused_unless_the_fit_looked_the_same():
    random = np.random.default_rng(0)
    margins = random.normal(0, 2, 200)
    labels = random.random(200) < expit(margins)
    fit = calibrate(margins, labels, "platt", from_logits=True)
    with pytest.raises(ValueError, match="must be logits, as in the fit"):
        fit.predict_proba(expit(margins))
    assert fit.predict_proba([0.2, 0.5, 0.9]).shape == (3, 2)
    assert fit.predict_proba(np.zeros(50)).shape == (50, 2)
    similarities = expit(margins)
    fit = calibrate(similarities, labels, "platt", from_logits=True)
    assert fit.predict_proba(similarities)[:, 1].sum() == pytest.approx(labels.sum())


@pytest.mark.parametrize("names", [["owl", "cat"], ["owl", "cat", "emu"]], ids=len)
def test_scikit_learns_scorers_are_right_or_refused(names):
    probs, labels, _ = simulated(200, len(names))
    text, scorer = np.array(names)[labels], peer.get_scorer("neg_log_loss")
    fit = TemperatureScaling().fit(probs, text, classes=names)
    with pytest.raises(ValueError, match="classes must be sorted"):
        scorer(fit, probs, text)
    expected, order = metrics.nll(fit.predict_proba(probs), labels), np.argsort(names)
    ours = peer.make_scorer(
        lambda given, found: metrics.nll(found, given, classes=names),
        response_method="predict_proba",
    )
    assert ours(fit, probs, text) == pytest.approx(expected)
    fit = TemperatureScaling().fit(probs[:, order], text, classes=sorted(names))
    assert scorer(fit, probs[:, order], text) == pytest.approx(-expected)

    def own_scorer(calibrator, scores, given):
        return metrics.nll(calibrator.predict_proba(scores), given, classes=names)

    options = {"scoring": {"nll": own_scorer}, "params": {"classes": names}, "error_score": "raise"}
    found = cross_validate(TemperatureScaling(), probs, text, cv=2, **options)["test_nll"]
    assert found.mean() == pytest.approx(expected, rel=0.05)
