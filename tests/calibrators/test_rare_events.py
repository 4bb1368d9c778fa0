"""`auto` where one class is rare, and the order of two classes' scores."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, rel_entr, softmax
from support import draw_labels

from fastcal import calibrate
from fastcal.calibrators import Auto
from fastcal.calibrators.linear import ShrunkPlatt
from fastcal.calibrators.selection import _auto

pytestmark = [pytest.mark.usefixtures("one_thread")]
EVERY_SCORE = np.concatenate([[0], expit(np.sinh(np.linspace(-7, 4.2, 400))), [1]])


def events(seed, rows=5000, centre=-5.6):
    random = np.random.default_rng(seed)
    truth = expit(random.normal(centre, 1, rows))
    return truth, (random.random(rows) < truth).astype(int)


def excess(calibrator, scores, truth):
    return rel_entr(np.column_stack([1 - truth, truth]), calibrator.predict_proba(scores)).sum()


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1 / 3, 1, 3])
def test_leaves_less_than_platt(factor):
    new, found = events(99)[0], []
    for truth, labels in map(events, range(30)):
        fits = ShrunkPlatt().fit(factor * truth, labels), calibrate(factor * truth, labels, "platt")
        found.append([excess(fit, factor * new, new) for fit in fits])
    ours, platts = np.mean(found, 0)
    assert ours < (0.75 if factor == 1 else 1) * platts


@pytest.mark.parametrize("rare", [0, 1])
def test_predicts_the_events_that_happened(rare):
    truth, labels = events(0)
    scores, given = (truth / 3, labels) if rare else (1 - truth / 3, 1 - labels)
    auto = calibrate(scores, given)
    assert auto.predict_proba(scores)[:, rare].sum() == pytest.approx(labels.sum(), rel=0.05)
    assert "NLL" in auto.summary()


def test_with_many_events_the_line_is_that_of_the_greatest_likelihood():
    truth, labels = events(0, 50_000, -3)
    odds, signs = 2 * logit(truth) + 1, 2 * labels - 1
    best = minimize(lambda line: -log_expit(signs * (line[0] * odds + line[1])).sum(), [1, 0])
    fit = ShrunkPlatt(from_logits=True).fit(odds, labels)
    assert [fit.weight_[0, 0], fit.bias_[0]] == pytest.approx(best.x, abs=3e-3)
    assert fit.deviance_ == pytest.approx(-2 * (log_expit(signs * odds).sum() + best.fun), rel=1e-3)


@pytest.mark.slow
def test_weights_that_undo_an_undersampling_and_their_scale():
    truth, labels = events(0, 20_000)
    kept = (labels == 1) | (np.arange(20_000) % 50 == 0)
    weights = np.where(labels, 1, 50)[kept]
    first, second = (
        calibrate(truth[kept] / 3, labels[kept], sample_weight=x).predict_proba(truth / 3)[:, 1]
        for x in (weights, 1000 * weights)
    )
    assert first.sum() == pytest.approx(labels.sum(), rel=0.15)
    np.testing.assert_allclose(first, second, rtol=1e-6)


@pytest.mark.slow
def test_a_sample_to_choose_on_keeps_the_events(monkeypatch):
    monkeypatch.setattr(_auto, "_MOST_ROWS", 4000)
    random = np.random.default_rng(0)
    scores = random.random(40_000) / 50
    truth = np.where(scores > 0.019, 0.1, 0.001)  # a step, which no line follows
    auto = calibrate(scores, random.random(40_000) < truth)
    assert auto.predict_proba([0.017, 0.0195])[:, 1] == pytest.approx([0.001, 0.1], abs=0.015)


@pytest.mark.parametrize("case", ["no events", "one event", "separable", "constant"])
def test_awkward_samples_expect_about_what_happened(case):
    scores = np.linspace(0.01, 0.05, 1000) if case != "constant" else np.full(1000, 0.03)
    count = {"no events": 0, "one event": 1}.get(case, 10)
    probs = calibrate(scores, np.arange(1000) >= 1000 - count).predict_proba(scores)[:, 1]
    assert count - 0.5 <= probs.sum() <= count + 1.5  # half an event of each outcome is added
    assert probs.min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("sharpness", [1, 2])
def test_a_rare_class_among_many(sharpness):
    random = np.random.default_rng(0)
    logits = random.normal([0, 0, -4.3, 0, 0], 1, (5000, 5))
    labels = draw_labels(softmax(logits, 1), random)
    scores = sharpness * (logits - [0, 0, np.log(4), 0, 0])
    auto = calibrate(scores, np.array([*"abcde"])[labels], from_logits=True, classes=[*"abcde"])
    assert auto.predict_proba(scores)[:, 2].sum() == pytest.approx((labels == 2).sum(), rel=0.1)
    assert auto.rare_classes_ == ["c"]
    assert "left as they are" not in auto.summary()
    assert auto.to_module()(torch.tensor(scores)).numpy() == pytest.approx(
        auto.predict_proba(scores)
    )
    keeping = Auto(keep_predictions=True, from_logits=True).fit(scores, labels)
    assert (keeping.predict(scores) == scores.argmax(1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("centre", [-5, -1])
@pytest.mark.parametrize(
    "model", [lambda x: x - 1, lambda x: x + x**3 / 8, lambda x: 3 * np.tanh(x / 5), np.cos]
)
def test_never_reverses_two_scores(model, centre, rounded):
    truth, labels = events(1, 6000 if centre < -3 else 1000, centre)
    noise = np.random.default_rng(0).normal(size=len(labels))
    scores = expit(model(noise * 9 if model is np.cos else logit(truth)))
    probs = calibrate(scores.round(3) if rounded else scores, labels).predict_proba(EVERY_SCORE)
    assert (np.diff(probs[:, 1]) >= -1e-12 * probs[1:, 1]).all()


@pytest.mark.parametrize("shape", [np.negative, lambda x: x**2 - 1])
def test_reverses_them_when_the_labels_ask(shape):
    random = np.random.default_rng(0)
    odds = random.normal(size=2000)
    auto = calibrate(odds, random.random(2000) < expit(2 * shape(odds)), from_logits=True)
    grid = np.array([-2, -1, 0, 1.5])
    assert auto.predict_proba(grid)[:, 1] == pytest.approx(expit(2 * shape(grid)), abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (40, 800), (1e5, 0), (-40, 400)])
def test_margins_of_any_scale(scale, shift):
    truth, labels = events(0, 20_000)
    margins = scale * logit(truth) + shift
    fits = (calibrate(margins, labels, x, from_logits=True) for x in ("auto", "platt"))
    ours, platts = (fit.predict_proba(margins)[:, 1] for fit in fits)
    assert np.abs(ours - platts).sum() < 0.03 * labels.sum()


def test_large_clusters_of_independent_rows_lose_nothing():
    truth, labels = events(0)
    auto = calibrate(truth / 3, labels, clusters=np.arange(5000) % 10)
    assert auto.predict_proba(truth / 3)[:, 1].sum() == pytest.approx(labels.sum(), rel=0.05)


def test_a_few_dozen_common_events_are_repaired_as_well():
    truth, labels = events(0, 400, -2)
    assert labels.mean() > 0.1
    total = calibrate(truth / 3, labels).predict_proba(truth / 3)[:, 1].sum()
    assert total == pytest.approx(labels.sum(), rel=0.05)


@pytest.mark.parametrize("classes", [2, 4])
def test_clusters_of_unlike_risk_lose_nothing(classes):
    random, sites = np.random.default_rng(0), np.arange(8).repeat(400)
    logits = random.standard_normal((3200, classes))
    logits[:, -1] += np.where(sites == 0, -1, -6)
    labels = draw_labels(softmax(logits, 1), random)
    logits[:, -1] -= 1.2
    total = calibrate(logits, labels, from_logits=True, clusters=sites).predict_proba(logits).sum(0)
    assert total[-1] == pytest.approx((labels == classes - 1).sum(), rel=0.1)


@pytest.mark.slow
def test_events_above_the_last_kept_negative_are_not_taken_as_certain():
    new, found = events(99)[0], []
    for seed in range(12):
        truth, labels = events(seed, 20_000)
        kept = (labels == 1) | (np.arange(20_000) % 50 == 0)
        rows, weights = (truth[kept] / 3, labels[kept]), np.where(labels, 1, 50)[kept]
        fits = (calibrate(*rows, x, sample_weight=weights) for x in ("auto", "platt"))
        found.append([excess(fit, new / 3, new) for fit in fits])
    ours, platts = np.mean(found, 0)
    assert ours < 1.1 * platts  # So few samples know the ratio to about a tenth.


@pytest.mark.slow
def test_one_rare_class_is_mended_without_disturbing_the_others():
    found = []
    for random in map(np.random.default_rng, range(6)):
        logits = random.normal([0, 0, 0, 0, -4.3], 1, (10_000, 5))
        truth, scores = softmax(logits, 1), softmax(logits + np.log([1, 1, 1, 1, 9]), 1)
        rows = scores[:5000], draw_labels(truth, random)[:5000]
        fits = [calibrate(*rows, x, random_state=0) for x in ("auto", "platt")]
        found.append([rel_entr(truth, x.predict_proba(scores))[5000:].sum() for x in fits])
        assert fits[0].rare_classes_ == [4]
    ours, platts = np.mean(found, 0)
    assert ours < platts
