"""Feature clipping and Tilt-and-Average, against their definitions written out plainly."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import draw_labels

import fastcal
from fastcal import metrics
from fastcal.calibrators import FeatureClipping, TiltAndAverage
from fastcal.calibrators.networks import _feature_clipping
from fastcal.calibrators.networks._tilt_and_average import _draw_turns

pytestmark = pytest.mark.usefixtures("one_thread")
both = pytest.mark.parametrize("kind", [FeatureClipping, TiltAndAverage])


def network(rows=200, width=12, classes=3, factor=3):
    """Features that lie along the class vectors, as trained ones do, and an overconfident layer."""
    random = np.random.default_rng(0)
    weight, bias = random.standard_normal((classes, width)), 0.1 * random.standard_normal(classes)
    weight /= np.sqrt(width)
    features = random.standard_normal((rows, classes)) @ weight * 1.5
    features += 0.1 * random.standard_normal((rows, width))
    labels = draw_labels(softmax(features @ weight.T, 1), random)
    return (factor * weight, bias), features, labels


def scores(criterion, logits, labels):
    """N times the criterion, for each of the candidates in logits [K, N, C]."""
    logs = torch.tensor(logits).log_softmax(-1)
    if criterion == "nll":
        return -logs[:, range(len(labels)), labels].sum(1).numpy()
    confidences, winners = (x.numpy() for x in logs.exp().max(-1))
    bins, gaps = (15 * confidences).astype(int).clip(0, 14), confidences - (winners == labels)
    return sum(np.abs((gaps * (bins == b)).sum(1)) for b in range(15))


def degrees(weight, tilted):
    cosines = (weight * tilted).sum(1) / np.square(weight).sum(1)
    return np.degrees(np.arccos(cosines.clip(-1, 1))).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("criterion", "grid", "scale"),
    [("nll", "fixed", 1), ("ece", "fixed", 30), ("nll", "scaled", 1e3)],
)
def test_clipping_takes_the_threshold_of_a_plain_search(criterion, grid, scale, monkeypatch):
    monkeypatch.setattr(_feature_clipping, "_BLOCK", 12 * 120)  # two blocks of rows
    (weight, bias), features, labels = network()
    weight, features = weight / scale, features * scale
    features[::7, ::2] = features[3] = 0
    step = 0.01 if grid == "fixed" else np.abs(features).max() / 2000
    thresholds = np.append(step * np.arange(1, 2001), np.inf)
    logits = np.array([features.clip(-c, c) @ weight.T + bias for c in thresholds])
    right, errors = (logits.argmax(2) == labels).sum(1), scores(criterion, logits, labels)
    best = np.where(right > 0.99 * right[-1], errors, np.inf).argmin()
    clipping = FeatureClipping((weight, bias), criterion=criterion, grid=grid).fit(features, labels)
    assert clipping.threshold_ == pytest.approx(thresholds[best], rel=1e-12)
    assert errors[best] < errors[-1]
    np.testing.assert_allclose(clipping.predict_proba(features), softmax(logits[best], 1))


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_clipping_repairs_features_in_any_unit(unit):
    (weight, bias), features, labels = network()
    usual = FeatureClipping((weight, bias)).fit(features, labels)
    other = FeatureClipping((weight / unit, bias)).fit(unit * features, labels)
    assert other.threshold_ == pytest.approx(unit * usual.threshold_)
    assert usual.threshold_ < np.abs(features).max() / 2


def test_clipping_keeps_the_accuracy_at_a_cost_in_nll():
    # Below 2 the predictions flip, and the NLL is least at 1.86, for the sake of the wrong rows.
    features, labels = [[3.0]] * 9 + [[-900.0]] * 6, [1] * 15
    clipping = FeatureClipping(([[5.0]], [-10.0]), grid="fixed")
    assert clipping.fit(features, labels).threshold_ == 2.01


def test_no_clipping_is_a_candidate_and_can_be_saved(tmp_path):
    (weight, bias), features, labels = network(factor=0.5)
    clipping = FeatureClipping((weight / 1e4, bias), grid="fixed").fit(1e4 * features, labels)
    clipping.save(tmp_path / "clipping")
    loaded = fastcal.load(tmp_path / "clipping")
    assert loaded.threshold_ == np.inf
    expected = softmax(features @ weight.T + bias, 1)
    np.testing.assert_allclose(loaded.predict_proba(1e4 * features), expected)


@pytest.mark.parametrize(("width", "angle"), [(2, 20), (12, 50), (300, 70)])
def test_tilts_are_plane_rotations_made_one_by_one(width, angle):
    (weight, bias), features, labels = network(width=width)
    random, copies = np.random.default_rng(5), []
    for _ in range(3):
        tilted = weight.copy()
        for pair, turn in zip(*_draw_turns(width, random), strict=True):
            cos, sin = np.cos(turn), np.sin(turn)
            tilted[:, pair] = tilted[:, pair] @ [[cos, sin], [-sin, cos]]
            if degrees(weight, tilted) > angle:
                break
        copies.append(tilted)
    tilt = TiltAndAverage((weight, bias), angle=angle, n_tilts=3, random_state=5)
    np.testing.assert_allclose(tilt.fit(features, labels).weight_, np.mean(copies, 0), atol=1e-12)
    np.testing.assert_allclose(
        tilt.predict_proba(features), softmax(features @ tilt.weight_.T + bias, 1)
    )


def tilted_weight(weight, **options):
    tilt = TiltAndAverage((weight, None), random_state=0, **options)
    return tilt.fit(np.ones((1, weight.shape[1])), [0]).weight_


def test_one_tilt_is_a_rotation_by_the_angle_and_skips_zero_rows():
    weight = network(width=512, classes=5)[0][0]
    weight[4] = 0
    tilted = tilted_weight(weight, angle=40, n_tilts=1)
    np.testing.assert_allclose(tilted @ tilted.T, weight @ weight.T, atol=1e-12)
    assert 40 < degrees(weight[:4], tilted[:4]) < 41
    np.testing.assert_array_equal(tilted_weight(weight, angle=0), weight)
    assert degrees(weight[:4], tilted_weight(weight, angle=90, n_tilts=1)[:4]) > 85


def test_many_tilts_are_a_temperature():
    weight = network(width=128)[0][0]
    error = tilted_weight(weight, angle=60, n_tilts=200) - np.cos(np.pi / 3) * weight
    # Each copy is sin(60) off to the side, so the mean of 200 is about 0.06 off.
    assert np.linalg.norm(error) < 0.08 * np.linalg.norm(weight)


@pytest.mark.parametrize("criterion", ["ece", "nll"])
def test_tilt_takes_the_angle_of_a_plain_search(criterion):
    layer, features, labels = network(width=32)
    options = {"n_tilts": 2, "criterion": criterion, "random_state": 0}
    fits = [TiltAndAverage(layer, angle=a, **options).fit(features, labels) for a in range(91)]
    layers = [(x.weight_, x.bias_) for x in fits]
    right = [((features @ weight.T + bias).argmax(1) == labels).sum() for weight, bias in layers]
    for angle in np.flatnonzero(np.array(right) < 0.99 * right[0]):
        layers[angle] = [np.cos(np.radians(angle)) * part for part in layer]
    errors = scores(criterion, np.array([features @ w.T + b for w, b in layers[:90]]), labels)
    tilt = TiltAndAverage(layer, **options).fit(features, labels)
    assert tilt.angle_ == np.argmin(errors) > 0
    for found, expected in zip((tilt.weight_, tilt.bias_), layers[np.argmin(errors)], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)


def test_tilt_finds_a_known_temperature():
    layer, features, labels = network(rows=4000, width=256, factor=2)
    tilt = TiltAndAverage(layer, criterion="nll", random_state=0).fit(features, labels)
    assert tilt.angle_ == pytest.approx(60, abs=4)


@pytest.mark.parametrize("options", [{}, {"criterion": "ece"}])
@pytest.mark.parametrize(("factor", "noise"), [(10, 0), (10, 1), (0.2, 1)])
def test_tilt_never_buys_its_criterion_with_accuracy(options, factor, noise):
    # Undoing a factor of 10 takes over 80 degrees, where the noise of the tilts rivals the signal.
    # And an underconfident layer has its least ECE at 90 degrees, where it guesses.
    (weight, bias), features, labels = network(rows=4000, width=32, classes=10, factor=factor)
    unseen = np.eye(32) - np.linalg.pinv(weight) @ weight
    features += noise * np.random.default_rng(1).standard_normal(features.shape) @ unseen
    tilt = TiltAndAverage((weight, bias), random_state=0, **options)
    after = tilt.fit(features[:2000], labels[:2000]).predict_proba(features[2000:])
    before, labels = softmax(features[2000:] @ weight.T + bias, 1), labels[2000:]
    assert metrics.accuracy(after, labels) > 0.95 * metrics.accuracy(before, labels)
    assert metrics.nll(after, labels) < (0.3 if factor > 1 else 1.01) * metrics.nll(before, labels)


@both
@pytest.mark.parametrize(("outputs", "bias"), [(3, True), (1, True), (1, False)])
def test_a_linear_layer_is_copied_and_one_output_means_two_classes(kind, outputs, bias, tmp_path):
    layer = torch.nn.Linear(12, outputs, bias).double()
    features, before = torch.randn(50, 12).double().sign(), layer.weight.clone()
    logits = torch.nn.functional.pad(layer(features), (int(outputs == 1), 0)).detach()
    # The labels call for more confidence, so clipping has nothing to gain.
    calibrator = kind(layer, angle=0) if kind is TiltAndAverage else kind(layer)
    calibrator.fit(features, logits.argmax(1))
    assert torch.equal(layer.weight, before)
    torch.nn.init.zeros_(layer.weight)
    calibrator.save(tmp_path / "calibrator")
    assert calibrator.layer is layer
    for copy in (calibrator, fastcal.load(tmp_path / "calibrator")):
        torch.testing.assert_close(copy.predict_proba(features), logits.softmax(1))


@both
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (torch.nn.ReLU(), "nn.Linear or a tuple"),
        ((np.ones(12), None), r"weight must have shape \[C, D\]"),
        ((np.ones((3, 12)), np.ones(2)), "bias must have shape"),
        ((np.full((3, 12), np.nan), None), "layer must be finite"),
        ((np.ones((3, 11)), None), "11 columns that layer reads, got 12"),
    ],
)
def test_bad_layers_are_named(kind, layer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(layer).fit(*network()[1:])


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (FeatureClipping, "criterion", "brier"),
        (FeatureClipping, "grid", 10),
        (TiltAndAverage, "criterion", "brier"),
        (TiltAndAverage, "angle", 91),
        (TiltAndAverage, "angle", "best"),
        (TiltAndAverage, "n_tilts", 0),
    ],
)
def test_bad_options_are_named(kind, name, value):
    layer, features, labels = network()
    with pytest.raises((TypeError, ValueError), match=name):
        kind(layer, **{name: value}).fit(features, labels)
