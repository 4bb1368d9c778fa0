"""Paired differences, against the metrics themselves, the paired t interval and simulation."""

import numpy as np
import pandas as pd
import pytest
import torch
from every_metric import assert_same
from scipy import stats
from scipy.special import expit, softmax
from simulated_gpu import simulated_gpu
from support import simulated

from fastcal import metrics

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


def two_models(rows, classes):
    a, labels, truth = simulated(rows, classes, sharpen=1.5)
    noise = np.random.default_rng(1).standard_normal(truth.shape)
    return a, softmax(np.log(truth) + 0.5 * noise, 1), labels


def compare(*arguments, **options):
    return metrics.compare(*arguments, random_state=0, **options)


@pytest.mark.parametrize("classes", [2, 5])
def test_the_estimates_are_b_less_a(classes):
    a, b, labels = two_models(500, classes)
    labels[::9], weights = -100, np.random.default_rng(2).random(500)
    each = [metrics.evaluate(x, labels, sample_weight=weights) for x in (a, b)]
    found = compare(a, b, labels, sample_weight=weights)
    assert list(found) == ["nll", "brier", "accuracy", "debiased_ece"]
    for name, (estimate, low, high) in found.items():
        assert estimate == pytest.approx(each[1][name] - each[0][name], abs=1e-12)
        assert low < estimate < high


@pytest.mark.parametrize("classes", [2, 5])
def test_many_rows_give_the_paired_t_interval(classes):
    a, b, labels = two_models(20_000, classes)
    hot, found = np.eye(classes)[labels], compare(a, b, labels, draws=20_000)
    for name, score in {
        "nll": lambda probs: -np.log((probs * hot).sum(1)),
        "brier": lambda probs: ((probs - hot) ** 2).sum(1),
        "accuracy": lambda probs: 1.0 * (probs.argmax(1) == labels),
    }.items():
        low, high = stats.ttest_rel(score(b), score(a)).confidence_interval()
        assert found[name][1:] == pytest.approx((low, high), abs=0.04 * (high - low))


def test_swapping_the_models_mirrors_the_intervals():
    a, b, labels = two_models(60, 3)
    forward, backward = (compare(*pair, labels, draws=20_000) for pair in ((a, b), (b, a)))
    for name, (estimate, low, high) in forward.items():
        assert backward[name] == pytest.approx((-estimate, -high, -low), abs=0.03 * (high - low))


def test_agreement_on_few_rows_does_not_prove_equal_accuracy():
    a, _, labels = two_models(100, 2)
    found = compare(a, a, labels)
    assert found["nll"] == found["brier"] == (0, 0, 0)
    unseen = stats.binomtest(0, 100).proportion_ci().high
    assert found["accuracy"] == pytest.approx((0, -unseen, unseen), rel=0.15)


def test_a_zero_that_no_label_has_met_yet_widens_the_nll():
    a, b = np.tile([0.5, 0.48, 0.02], (50, 1)), np.tile([0.5, 0.5, 0], (50, 1))
    # Under a, one row in fifty would cost b some 24 nats more.
    truth = a[0] @ np.log(a[0] / b[0].clip(1e-12))
    assert compare(a, b, np.arange(50) % 2)["nll"].high > truth
    copies = (x.repeat(10, 0) for x in (a, b, np.arange(50) % 2))
    assert compare(*copies, clusters=np.arange(500) // 10)["nll"].high > truth


def test_counts_are_repeated_rows_and_copies_count_once():
    a, b, labels = two_models(300, 2)
    once, copies = compare(a, b, labels)["nll"], [x.repeat(9, 0) for x in (a, b, labels)]

    def width(found):
        return (found["nll"].high - found["nll"].low) / (once.high - once.low)

    assert width(compare(a, b, labels, counts=np.full(300, 9))) == pytest.approx(1 / 3, rel=0.2)
    assert width(compare(*copies, clusters=np.arange(2700))) == pytest.approx(1 / 3, rel=0.2)
    assert width(compare(*copies, clusters=np.arange(2700) // 9)) == pytest.approx(1, rel=0.2)
    with pytest.warns(RuntimeWarning, match="look like copies of 300"):
        assert width(compare(*copies)) == pytest.approx(1, rel=0.2)


def test_every_form_of_the_scores_gives_the_same():
    a, b, labels = two_models(200, 2)
    expected, names = compare(a, b, labels), np.array(["no", "yes"])
    assert_same(compare(a[:, 1], b, names[labels], classes=names), expected)
    assert_same(compare(np.log(a), b[:, 1], labels, from_logits=(True, False)), expected)
    images = [torch.tensor(x).log().view(4, 50, 2).movedim(2, 1) for x in (a, b)]
    with simulated_gpu():
        there = [x.to("cuda") for x in (*images, torch.tensor(labels).view(4, 50))]
        assert_same(compare(*there, from_logits=True, class_dim=1), expected)


def test_bad_input():
    a, b, labels = two_models(20, 3)
    frame = pd.DataFrame(a, columns=[*"xyz"])
    for pair, options, message in [
        ((a, b[1:]), {}, "same rows and classes"),
        ((a, b[:, 0]), {}, "same rows and classes"),
        ((a, np.log(b)), {}, "probs_b must be probabilities"),
        ((frame, frame[[*"zyx"]]), {}, "columns in the same order"),
        ((frame, frame[::-1]), {}, "index in the same order"),
        ((a, b), {"from_logits": (True,)}, "one flag or two"),
        ((a, b), {"zero_probability": 0}, "above 0"),
        ((a, b), {"clusters": np.zeros(20)}, "two names or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(*pair, labels, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "mean"), [(10, 0), (300, -5.5)], ids=["tiny", "rare"])
def test_coverage(rows, mean):
    random = np.random.default_rng(0)

    def draw(count):
        odds = mean + random.standard_normal(count)
        return expit(odds), expit(1.5 * odds + random.standard_normal(count))

    a, b = draw(10**6)
    truths = {
        "nll": (a * np.log(a / b) + (1 - a) * np.log((1 - a) / (1 - b))).mean(),
        "brier": 2 * ((a - b) ** 2).mean(),
        "accuracy": ((2 * a - 1) * (1.0 * (b > 0.5) - (a > 0.5))).mean(),
    }
    covered = []
    for _ in range(100):
        a, b = draw(rows)
        found = metrics.compare(a, b, random.random(rows) < a, draws=300, random_state=random)
        covered.append([found[x].low <= truth <= found[x].high for x, truth in truths.items()])
    assert np.mean(covered, 0).min() >= 0.9  # a true 95% falls under that once in a hundred
