"""The spline against SciPy's, against refits without each row, and against the true curve."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit, softmax
from support import draw_labels

from fastcal import calibrate
from fastcal.calibrators import SplineCalibration
from fastcal.calibrators.solvers import _smoothing_spline

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


def sample(curve, rows, seed=0, spread=3):
    random = np.random.default_rng(seed)
    odds = spread * random.standard_normal(rows)
    return odds, (random.random(rows) < expit(curve(odds))).astype(int)


def wavy(odds):
    return odds / 2 + np.sin(1.5 * odds)


def excess(calibrator, curve, spread=3):
    new, _ = sample(curve, 5000, 99, spread)
    return np.mean((calibrator.predict_proba(new)[:, 1] - expit(curve(new))) ** 2)


def test_scores_that_hardly_vary_give_no_wild_slope():
    for seed in range(4):
        calibrator = calibrate(*sample(lambda x: x, 500, seed, 0.003), "spline", from_logits=True)
        assert calibrator.predict_proba([-1, 1])[:, 1] == pytest.approx(expit([-1, 1]), abs=0.1)


def test_an_end_that_bends_back_is_not_carried_on():
    rows = sample(lambda x: np.minimum(x, 6 - x), 5000, spread=2)
    calibrator = calibrate(*rows, "spline", from_logits=True)
    top = rows[0].max()
    before, end, far = calibrator.predict_proba([top - 1, top + 0.1, top + 20])[:, 1]
    assert before > end == pytest.approx(far)


def test_a_class_that_was_never_forecast_keeps_a_small_forecast_small():
    probs = np.c_[softmax(np.random.default_rng(0).normal(size=(1000, 3)), 1), np.zeros(1000)]
    labels = np.random.default_rng(1).multinomial(1, probs).argmax(1)
    assert calibrate(probs, labels, "spline").predict_proba([[0.5, 0.3, 0.19, 0.01]])[0, 3] < 0.02


def test_the_map_is_a_natural_spline_with_straight_ends():
    calibrator = calibrate(*sample(wavy, 2000), "spline", from_logits=True)
    (knots,) = calibrator.knots_

    def found(odds):
        return np.diff(calibrator.predict_log_proba(odds))[:, 0]

    spline = CubicSpline(knots, found(knots), bc_type="natural")
    odds = np.linspace(-15, 15, 1001)
    inside = odds.clip(knots[0], knots[-1])
    expected = spline(inside) + spline(inside, 1) * (odds - inside)
    np.testing.assert_allclose(found(odds), expected, atol=1e-8)


def test_the_penalty_is_the_integral_of_the_squared_second_derivative():
    knots, values = np.array([-3, -1, 0, 0.5, 4]), np.array([1, -2, 0, 1, 3])
    root = _smoothing_spline._roughness(CubicSpline(knots, np.eye(5), bc_type="natural"))
    spline = CubicSpline(knots, values, bc_type="natural")
    expected, _ = quad(lambda x: spline(x, 2) ** 2, -3, 4, points=knots)
    assert np.square(root @ values).sum() == pytest.approx(expected)


def test_the_cross_validated_loss_is_near_that_of_real_refits():
    random = np.random.default_rng(0)
    design, table = random.standard_normal((60, 5)), np.eye(2)[random.integers(2, size=60)].T

    def fit(table):
        return _smoothing_spline._newton(design, np.zeros(60), table, np.ones(5), np.zeros(5))

    def nll(odds):
        return np.logaddexp(0, odds * (1 - 2 * table[1])).sum()

    params, loss = fit(table)
    held_out = np.array([design[i] @ fit(table * (np.arange(60) != i))[0] for i in range(60)])
    assert loss - nll(design @ params) == pytest.approx(nll(held_out) - nll(design @ params), 0.05)


@pytest.mark.parametrize("spread", [3, 0.03])
def test_it_follows_a_bend_that_platt_cannot_at_any_scale(spread):
    def curve(odds):
        return wavy(3 * odds / spread)

    rows = sample(curve, 10_000, spread=spread)
    spline, platt = (calibrate(*rows, x, from_logits=True) for x in ("spline", "platt"))
    assert excess(spline, curve, spread) < 0.05 * excess(platt, curve, spread)


@pytest.mark.slow
def test_it_loses_little_to_platt_on_a_line():
    def line(odds):
        return odds / 2 - 1

    def mean_excess(method):
        fits = (calibrate(*sample(line, 500, seed), method, from_logits=True) for seed in range(20))
        return np.mean([excess(fit, line) for fit in fits])

    assert mean_excess("spline") < 2 * mean_excess("platt")


def test_a_rising_map_never_falls():
    rows, odds = sample(wavy, 3000), np.linspace(-30, 30, 2001)
    free, rising = (
        np.diff(SplineCalibration(rising=x, from_logits=True).fit(*rows).predict_log_proba(odds))
        for x in (False, True)
    )
    assert np.diff(free[:, 0]).min() < -1e-3
    assert np.diff(rising[:, 0]).min() > -1e-12


def test_many_classes_are_each_fitted_against_the_rest():
    random = np.random.default_rng(0)
    truth = softmax(2 * random.standard_normal((600, 3)), 1)
    probs, labels = softmax(1.5 * np.log(truth) + [1, 0, 0], 1), draw_labels(truth, random)
    each = np.transpose(
        [
            calibrate(odds, labels == label, "spline", from_logits=True).predict_proba(odds)[:, 1]
            for label, odds in enumerate(logit(probs).T)
        ]
    )
    found = calibrate(probs, labels, "spline").predict_proba(probs)
    np.testing.assert_allclose(found, each / each.sum(1, keepdims=True), atol=1e-6)


def test_copies_in_a_cluster_do_not_pass_for_evidence():
    odds, labels = (x.repeat(20) for x in sample(lambda x: x, 200))
    plain, clustered = (
        calibrate(odds, labels, "spline", from_logits=True, clusters=clusters)
        for clusters in (None, np.arange(200).repeat(20))
    )
    assert excess(clustered, lambda x: x) < 0.5 * excess(plain, lambda x: x)
