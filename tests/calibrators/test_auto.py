"""`auto` helps where it can, does no harm where it cannot, and says why."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import draw_labels, real_predictions, simulated

from fastcal import calibrate, metrics
from fastcal.calibrators import Auto, DirichletCalibration
from fastcal.calibrators.selection import _auto
from fastcal.calibrators.selection._stacking import Forecasts

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


def excess(probs, truth):
    """The Brier score's expected excess over that of the true probabilities."""
    return ((probs - truth) ** 2).sum(1).mean()


def biased(rows=900):
    _, labels, truth = simulated(rows, 3)
    return softmax(2 * np.log(truth) + [3, 0, -1], 1), labels, truth


@pytest.mark.parametrize("scoring", ["brier", "nll"])
def test_the_blend_is_the_best_on_a_grid(scoring):
    _, labels, truth = simulated(500, 3)
    members = [softmax(factor * np.log(truth), 1) for factor in (0.4, 3)]
    weights = np.random.default_rng(1).random(500)
    rows = metrics.read(truth, labels, {"sample_weight": weights})
    forecasts = Forecasts.of(torch.tensor(np.stack(members)), rows, scoring)
    grid = np.linspace(0, 1, 101)
    score = getattr(metrics, scoring)
    scores = [
        score(x * members[0] + (1 - x) * members[1], labels, sample_weight=weights) for x in grid
    ]
    assert forecasts.best_blend()[0] == pytest.approx(grid[np.argmin(scores)], abs=0.01)
    assert forecasts.score(np.array([0.3, 0.7])) == pytest.approx(scores[30])


@pytest.mark.parametrize("options", [{}, {"scoring": "nll"}, {"blend": False}], ids=str)
def test_repairs_a_biased_model(options):
    probs, labels, truth = biased()
    auto = Auto(random_state=0, **options).fit(probs, labels)
    assert excess(auto.predict_proba(probs), truth) < 0.05 * excess(probs, truth)
    assert sum(auto.weights_.values()) == pytest.approx(1)
    assert options.get("blend", True) or len(auto.weights_) == 1
    parts = [x * auto.calibrators_[name].predict_proba(probs) for name, x in auto.weights_.items()]
    np.testing.assert_allclose(auto.predict_proba(probs), sum(parts))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "classes"), [(12, 2), (40, 5), (300, 2)])
def test_does_little_harm_to_a_calibrated_model(rows, classes):
    new = simulated(2000, classes, seed=99)[0]
    harm = [
        excess(calibrate(*simulated(rows, classes, seed=seed)[:2]).predict_proba(new), new)
        for seed in range(10)
    ]
    assert np.median(harm) < 1e-20
    assert np.mean(harm) < 0.03 * (1 - (new**2).sum(1).mean())


def test_a_spline_joins_the_blend_of_two_classes_and_keeps_their_order():
    random = np.random.default_rng(0)
    odds = 3 * random.standard_normal(4000)
    labels = random.logistic(size=4000) < 0.8 * (odds + np.sin(odds))
    auto = calibrate(odds, labels, from_logits=True)
    assert auto.weights_["spline"] > 0.2
    assert np.diff(auto.predict_proba(np.linspace(-40, 40, 2001))[:, 1]).min() >= 0


def test_no_uniform_share_is_tried_beside_a_rare_class():
    _, labels, truth = simulated(600, 3)
    assert "ensemble_temperature" in calibrate(truth, labels).cv_scores_
    labels[20:] = labels[20:].clip(max=1)
    assert "ensemble_temperature" not in calibrate(truth, labels).cv_scores_


def test_a_class_with_one_row_keeps_its_probability():
    random = np.random.default_rng(0)
    truth = softmax(2 * random.standard_normal((400, 3)) + [0, 0, -8], 1)
    labels = draw_labels(truth, random).clip(max=1)
    labels[truth[:, 2].argmax()] = 2
    calibrator = calibrate(3 * np.log(truth), labels, from_logits=True)
    assert calibrator.predict_proba([[0, 0, 15]])[0, 2] > 0.5


def test_can_keep_every_prediction():
    probs, labels, truth = biased()
    auto = Auto(keep_predictions=True, random_state=0).fit(probs, labels)
    new = np.concatenate([probs, 1 / 3 + 1e-7 * (probs - 1 / 3), softmax(50 * np.log(probs), 1)])
    for scores in (new, torch.tensor(new).float()):
        assert (auto.predict(scores) == scores.argmax(1)).all()
    assert excess(auto.predict_proba(probs), truth) < excess(probs, truth)
    assert "left out: can change the predicted class" in auto.summary()


def test_says_what_it_tried_and_why():
    probs, labels, _ = biased()
    auto = Auto(candidates=["vector", DirichletCalibration(bias_penalty=9)]).fit(probs, labels)
    assert list(auto.cv_scores_) == ["identity", "vector", "DirichletCalibration(bias_penalty=9)"]
    assert auto.cv_scores_["identity"] == pytest.approx(metrics.brier(probs, labels))
    lines = auto.summary().splitlines()
    assert [line.split()[0] for line in (lines[1], lines[3])] == ["vector", "identity"]
    assert (
        f"5 folds of 900 rows, the best blend lowers Brier from {auto.cv_scores_['identity']:.4g}"
        in lines[4]
    )


def test_a_fit_without_an_optimum_is_left_out():
    probs, _, _ = simulated(200, 2)
    auto = calibrate(probs, probs.argmax(1))
    assert "platt" not in auto.cv_scores_
    assert auto.predict_proba(probs).min() > 1e-9


def test_large_inputs_are_chosen_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr(_auto, "_MOST_ROWS", 300)
    probs, labels, _ = biased()
    auto = Auto(candidates=["vector"], random_state=0).fit(probs, labels)
    assert "300 rows" in auto.summary()
    assert "all 900 rows" in auto.summary()
    np.testing.assert_array_equal(
        auto.calibrators_["vector"].bias_, calibrate(probs, labels, "vector").bias_
    )


@pytest.mark.parametrize(
    "options", [{"scoring": "ece"}, {"cv": 1}, {"candidates": "vector"}, {"candidates": ["magic"]}]
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError), match="must be"):
        Auto(**options).fit(*biased(20)[:2])


@pytest.mark.parametrize("name", ["20news_cleanlab", "imdb_cleanlab", "agnews_gpt2_zeroshot"])
def test_real_predictions_get_better(data_folder, name):
    scores, labels, options = real_predictions(data_folder, name)
    after = calibrate(scores[::4], labels[::4], **options).predict_proba(scores[1::2])
    assert metrics.brier(after, labels[1::2]) < metrics.brier(scores[1::2], labels[1::2], **options)
    assert metrics.nll(after, labels[1::2]) < 1
