"""Brenier isotonic regression against POT, scikit-learn and brute force."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.isotonic import IsotonicRegression, isotonic_regression
from support import draw_labels

import fastcal
from fastcal.calibrators import BrenierIsotonic, BrenierIsotonicRegression
from fastcal.calibrators.brenier import _fit as _brenier_fit

ot = pytest.importorskip("ot")
pytestmark = pytest.mark.usefixtures("one_thread")
quiet = pytest.mark.filterwarnings("ignore:.*takes accuracy from")


def sample(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.standard_normal((rows, classes))
    return softmax(2 * logits, 1), draw_labels(softmax(logits, 1), random)


def tied_sample(rows, classes):
    probs, labels = sample(rows, classes)
    return softmax((np.log(probs) / 4).round(), 1), labels


def vectors(rows=200, width=2, seed=0):
    random = np.random.default_rng(seed)
    inputs = random.standard_normal((rows, width))
    return inputs, 3 + np.tanh(inputs) + 0.3 * random.standard_normal(inputs.shape)


def calibrator(**options):
    return BrenierIsotonic(**{"random_state": 0} | options)


def regression(**options):
    return BrenierIsotonicRegression(**{"random_state": 0} | options)


def error(fitted, targets, weights=None):
    return np.average(np.square(fitted - targets).sum(1), weights=weights)


def barycentres(points, support, weights=None):
    """By POT's plan, with equal rows merged."""
    distinct, places = np.unique(points, axis=0, return_inverse=True)
    masses = np.bincount(places.ravel(), weights)
    plan = ot.emd(masses / masses.sum(), ot.unif(len(support)), ot.dist(distinct, support))
    return (plan / plan.sum(1, keepdims=True) @ support)[places.ravel()]


def assert_cyclically_monotone(points, values):
    """No permutation of the values lies closer to the points, up to their rounding to 24 bits."""
    gains = points @ values.T
    assert gains[linear_sum_assignment(gains, maximize=True)].sum() <= gains.trace() + 1e-6


@quiet
@pytest.mark.parametrize("draw", [sample, tied_sample])
@pytest.mark.parametrize(("classes", "cells"), [(2, 7), (3, 7), (3, 30), (6, 11)])
def test_map_is_cyclically_monotone_on_old_and_new_rows(draw, classes, cells):
    probs, labels = draw(150, classes)
    rows = np.vstack([probs, sample(100, classes, seed=1)[0], np.eye(classes)])
    calibrated = calibrator(n_cells=cells).fit(probs, labels).predict_proba(rows)
    assert len(np.unique(calibrated, axis=0)) > 2
    assert_cyclically_monotone(rows, calibrated)


@pytest.mark.parametrize("n_cells", [7, "cv"])
@pytest.mark.parametrize("classes", [2, 3])
def test_tied_rows_sorted_by_label_fit_as_in_any_order(classes, n_cells):
    probs, labels = tied_sample(120, classes)
    weights, new = np.random.default_rng(0).integers(1, 3, 120), sample(50, classes, seed=1)[0]
    first, other = (
        calibrator(n_cells=n_cells).fit(probs[o], labels[o], sample_weight=weights[o])
        for o in (labels.argsort(), np.arange(120)[::-1])
    )
    assert other.objective_ == first.objective_
    np.testing.assert_array_equal(other.support_, first.support_)
    np.testing.assert_array_equal(other.predict_proba(new), first.predict_proba(new))


def test_equal_rows_leak_no_labels():
    probs, labels = np.full((90, 3), 1 / 3), np.repeat([0, 1, 2], [45, 30, 15])
    fit = calibrator(n_cells=6, smoothing=0).fit(probs, labels)
    np.testing.assert_allclose(fit.predict_proba(probs), [[1 / 2, 1 / 3, 1 / 6]] * 90)
    assert fit.objective_ == pytest.approx(1 - 1 / 4 - 1 / 9 - 1 / 36)


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("n_cells", [1500, "auto"])
def test_scalars_with_a_cell_for_each_row_give_isotonic_regression(n_cells, decimals):
    probs, labels = sample(1500, 2)
    scores, targets = probs[:, 1].round(decimals), vectors(1500, 1)[1][:, 0] + probs[:, 1]
    for weights in None, np.random.default_rng(1).uniform(0.1, 3, 1500):
        expected = IsotonicRegression().fit(scores, labels, weights).predict(scores)
        fit = calibrator(n_cells=n_cells, smoothing=0).fit(scores, labels, sample_weight=weights)
        np.testing.assert_allclose(fit.predict_proba(scores)[:, 1], expected, rtol=0, atol=1e-8)
        expected = IsotonicRegression().fit(scores, targets, weights).predict(scores)
        found = regression(n_cells=n_cells).fit(scores, targets, weights).predict(scores)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


def test_scalars_with_few_cells_give_isotonic_regression_of_quantile_means():
    inputs, targets = (array[:, 0] for array in vectors(240, 1))
    expected = isotonic_regression(targets[inputs.argsort()].reshape(40, 6).mean(1))
    fit = regression(n_cells=40).fit(inputs, targets)
    np.testing.assert_allclose(fit.support_[:, 0], expected)
    np.testing.assert_allclose(fit.predict(np.sort(inputs)), expected.repeat(6))


@quiet
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("draw", "classes", "cells"),
    [(sample, 2, 7), (sample, 3, 1), (sample, 3, 10), (sample, 5, 13), (tied_sample, 4, 7)],
)
def test_support_objective_and_fitted_rows_are_those_of_pots_plan(draw, classes, cells, weighted):
    probs, labels = draw(200, classes)
    weights = np.random.default_rng(1).uniform(0.5, 3, 200) if weighted else None
    fit = calibrator(n_cells=cells, smoothing=0).fit(probs, labels, sample_weight=weights)
    assert fit.support_.shape == (cells, classes)
    assert fit.support_.min() >= 0
    np.testing.assert_allclose(fit.support_.sum(1), 1, rtol=1e-12)
    expected = barycentres(probs, fit.support_, weights)
    np.testing.assert_allclose(fit.predict_proba(probs), expected, atol=1e-9)
    assert fit.objective_ == pytest.approx(error(expected, np.eye(classes)[labels], weights), 1e-9)


@quiet
@pytest.mark.parametrize("kind", ["grid", "saturated"])
def test_rows_on_borders_are_predicted_as_they_were_fitted(kind):
    random = np.random.default_rng(0)
    for cells in range(3, 24):
        scores, labels = random.standard_normal((40, 3)), random.integers(3, size=40)
        scores = scores.round() if kind == "grid" else softmax(60 * scores, 1)
        targets = np.eye(3)[labels]
        fit = regression(n_cells=cells).fit(scores, targets)
        assert fit.objective_ == pytest.approx(error(fit.predict(scores), targets), 1e-9)
        fit = calibrator(n_cells=cells, smoothing=0, raw_scores=kind == "grid").fit(scores, labels)
        assert fit.objective_ == pytest.approx(error(fit.predict_proba(scores), targets), 1e-9)


def test_fit_on_the_twin_is_as_good():
    probs, labels = sample(100, 3)
    expected = calibrator(n_cells=6).fit(probs, labels)
    with fastcal.backend("reference"):
        fit = calibrator(n_cells=6).fit(probs, labels)
    fitted = barycentres(probs, fit.support_)
    assert fit.objective_ == pytest.approx(error(fitted, np.eye(3)[labels]), 1e-9)
    assert_cyclically_monotone(probs, fit.predict_proba(probs))
    assert fit.objective_ == pytest.approx(expected.objective_, 0.02)


def test_clusters_reach_the_least_error_of_any_equal_cells():
    centres, random = np.array([[0, 0], [4, 1], [1, 5]]), np.random.default_rng(0)
    inputs, targets = centres.repeat(2, 0) + 0.3 * random.standard_normal((2, 6, 2))
    splits = (targets[list(order)].reshape(3, 2, 2) for order in itertools.permutations(range(6)))
    least = min(split.var(1).sum(1).mean() for split in splits)
    assert regression(n_cells=3).fit(inputs, targets).objective_ == pytest.approx(least)


@quiet
def test_confused_classes_share_the_spare_cells():
    # A class fills 1.5 cells, and only its least confident third is ever taken for its partner.
    partners, tops = np.array([3, 5, 4, 0, 2, 1]), np.arange(6).repeat(30)
    doubts = np.tile(np.linspace(0, 0.01, 30), 6)[:, None]
    probs = (1 - doubts) * np.eye(6)[tops] + doubts * np.eye(6)[partners[tops]]
    labels = np.where(np.arange(180) % 30 >= 25, partners[tops], tops)
    for seed in range(5):
        fit = calibrator(n_cells=9, random_state=seed).fit(probs, labels)
        assert fit.objective_ <= 1 / 6 + 1e-9  # six pure cells, and three of two halves


def test_targets_that_fall_are_fitted_no_worse_than_by_their_mean():
    inputs, targets = vectors()
    for signs in [-1, -1], [1, -1]:
        fit = regression().fit(inputs, signs * targets)
        assert fit.objective_ <= targets.var(0).sum() + 1e-12
        assert fit.objective_ == pytest.approx(error(fit.predict(inputs), signs * targets))


def test_new_rows_get_a_cell_and_borders_fall_between_the_rows():
    inputs, targets = vectors(120)
    fit = regression(n_cells=6).fit(inputs, targets)
    new = 3 * vectors(seed=1)[0]
    assert np.isclose(fit.predict(new)[:, None], fit.support_).all(2).any(1).all()
    for nudge in 1e-5 * np.vstack([np.eye(2), -np.eye(2)]):
        np.testing.assert_array_equal(fit.predict(inputs + nudge), fit.predict(inputs))


@pytest.mark.parametrize("classes", [2, 3])
def test_smoothing_is_one_mix_toward_uniform(classes):
    probs, new = sample(90, classes)[0], sample(50, classes, seed=1)[0]
    plain = calibrator(n_cells=9, smoothing=0).fit(probs, probs.argmax(1))
    assert plain.support_.min() < 1e-3
    levels = 9 if classes > 2 else len(np.unique(plain.support_[:, 1]))
    for smoothing, share in (0.2, 0.2), (1, 1), ("auto", levels / (levels + 90)):
        fit = calibrator(n_cells=9, smoothing=smoothing).fit(probs, probs.argmax(1))
        assert fit.smoothing_ == pytest.approx(share)
        np.testing.assert_array_equal(fit.support_, plain.support_)
        expected = (1 - share) * plain.predict_proba(new) + share / classes
        np.testing.assert_allclose(fit.predict_proba(new), expected, atol=1e-12)


@quiet
@pytest.mark.parametrize(
    ("rows", "classes", "cells"), [(81, 3, 9), (375, 3, 15), (80, 10, 20), (4, 10, 4)]
)
def test_default_cells_suit_rows_and_classes(rows, classes, cells):
    fit = calibrator().fit(*sample(rows, classes))
    assert (fit.support_.shape, fit.cv_errors_) == ((cells, classes), None)


@quiet
@pytest.mark.parametrize(
    ("classes", "n_cells", "tried"),
    [(3, "cv", [4, 9, 18, 36]), (3, [6, 1, 6, 2], [1, 2, 6]), (2, "cv", [4, 8, 16, 32, 64, 81])],
)
def test_cross_validation_refits_its_winner(classes, n_cells, tried):
    probs, labels = sample(81, classes)
    fit = calibrator(n_cells=n_cells).fit(probs, labels)
    counts, errors = fit.cv_errors_.T
    assert counts.tolist() == tried
    plain = calibrator(n_cells=tried[errors.argmin()]).fit(probs, labels)
    np.testing.assert_array_equal(fit.support_, plain.support_)


@pytest.mark.parametrize("classes", [2, 3])
def test_cross_validation_scores_held_out_rows(classes):
    # Three rows are left out one at a time, and one cell predicts the mean of the other two.
    probs, labels = sample(3, classes)[0], np.array([0, 0, 1])
    fit = calibrator(n_cells=[1, 2]).fit(probs, labels)
    assert fit.cv_errors_[0].tolist() == pytest.approx([1, (0.5 + 0.5 + 2) / 3])


def test_cross_validation_tells_noise_from_signal():
    inputs, targets = vectors(150)
    assert len(regression(n_cells=[1, 25]).fit(inputs, targets).support_) == 25
    assert len(regression(n_cells=[1, 25]).fit(inputs, vectors(150, seed=1)[1]).support_) == 1


def test_warns_only_when_much_accuracy_is_lost():
    labels = np.arange(8).repeat(25)
    probs = softmax(6 * np.eye(8)[labels] + np.random.default_rng(0).random((200, 8)), 1)
    with pytest.warns(UserWarning, match=r"4 cells for 8 classes .* 1\.000 to about 0\.500") as got:
        calibrator(n_cells=4).fit(probs, labels)
    assert got[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert calibrator().fit(probs, labels).score(probs, labels) == 1


@pytest.mark.parametrize(
    ("rows", "width", "n_cells"),
    [(500, 3, 1025), (500, 3, [5, 1025]), (1100, 1100, "auto"), (2**17 + 1, 2, 1024)],
)
def test_limits_are_refused_before_any_cost_is_computed(monkeypatch, rows, width, n_cells):
    monkeypatch.delattr(_brenier_fit, "fit_cells")
    if n_cells != 1024:  # only the limit on distinct rows needs them sorted
        monkeypatch.delattr(_brenier_fit, "sorted_table")
    inputs = np.random.default_rng(0).random((rows, width))
    with pytest.raises(ValueError, match=r"at most 1,024 cells and 134,217,728 .*temperature"):
        regression(n_cells=n_cells).fit(inputs, inputs)


@pytest.mark.parametrize(
    ("option", "value", "kind"),
    [
        *(("n_cells", value, ValueError) for value in (0, "many", [], [3, -1], 1025)),
        *(("n_cells", value, TypeError) for value in (2.5, True, None, [2, [3]])),
        *(("n_init", value, ValueError) for value in (0, "many")),
        *(("smoothing", value, ValueError) for value in (-0.1, 1.5, np.nan, "some")),
        ("raw_scores", "yes", TypeError),
    ],
)
def test_bad_options_are_named(option, value, kind):
    with pytest.raises(kind, match=option):
        calibrator(**{option: value}).fit(*sample(20, 3))


@pytest.mark.parametrize("classes", [2, 4])
def test_raw_scores_are_fitted_as_they_are(classes):
    probs, labels = sample(200, classes)
    margins = 50 * np.log(probs) + 30 * np.random.default_rng(1).standard_normal((200, 1))
    fit = calibrator(n_cells=9, raw_scores=True, smoothing=0).fit(margins, labels)
    expected = barycentres(margins, fit.support_)
    np.testing.assert_allclose(fit.predict_proba(margins), expected, atol=1e-9)
    np.testing.assert_allclose(fit.to_module()(torch.tensor(margins)), expected, atol=1e-9)
    rows = np.vstack([margins, 200 * vectors(100, classes)[0]])
    assert_cyclically_monotone(rows / np.abs(rows).max(), fit.predict_proba(rows))

    margins[5, 1] = -np.inf
    assert fit.to_module()(torch.tensor(margins[4:6])).isnan().all(1).tolist() == [False, True]
    for call in lambda: fit.fit(margins, labels), lambda: fit.predict_proba(margins):
        with pytest.raises(ValueError, match=r"raw scores must be finite.* row 5"):
            call()


def test_one_column_of_raw_scores_gives_isotonic_regression():
    probs, labels = sample(200, 2)
    margins = 1e4 * (probs[:, 1] - 0.3)
    found = calibrator(raw_scores=True, smoothing=0).fit(margins, labels).predict_proba(margins)
    expected = IsotonicRegression().fit_transform(margins, labels)
    np.testing.assert_allclose(found[:, 1], expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("cells", [7, 60])  # more cells than rows split every row
def test_regression_follows_pots_plan_and_is_monotone(cells):
    inputs, targets = vectors(50, 3)
    fit = regression(n_cells=cells).fit(inputs, targets)
    expected = barycentres(inputs, fit.support_)
    np.testing.assert_allclose(fit.predict(inputs), expected, atol=1e-9)
    assert fit.objective_ == pytest.approx(error(expected, targets), 1e-9)
    rows = np.vstack([inputs, vectors(100, 3, seed=1)[0]])
    assert_cyclically_monotone(rows, fit.predict(rows))


def test_regression_learns_a_gradient_field():
    new = vectors(500, seed=1)[0]
    assert regression().fit(*vectors(1000)).score(new, 3 + np.tanh(new)) > 0.9


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**-45, 2.0**600])
def test_regression_does_not_depend_on_units(scale):
    inputs, targets = vectors()
    expected = regression().fit(inputs, targets).predict(inputs)
    found = regression().fit(inputs / scale, targets * scale).predict(inputs / scale)
    np.testing.assert_array_equal(found / scale, expected)


@pytest.mark.parametrize("width", [1, 2])
def test_regression_weights_count_rows(width):
    inputs, targets = vectors(100, width)
    counts = np.random.default_rng(0).integers(0, 4, 100)
    weighted = regression(n_cells=8).fit(inputs, targets, counts)
    repeated = regression(n_cells=8).fit(inputs.repeat(counts, 0), targets.repeat(counts, 0))
    np.testing.assert_allclose(weighted.predict(inputs), repeated.predict(inputs), atol=1e-6)
    assert weighted.objective_ == pytest.approx(error(weighted.predict(inputs), targets, counts))


@pytest.mark.parametrize("width", [1, 2])
def test_regression_copies_predict_the_same_bits(width, tmp_path):
    inputs, targets = vectors(60, width)
    inputs.flags.writeable = targets.flags.writeable = False
    fit = regression(n_cells=[3, 7]).fit(inputs, targets)
    fit.save(tmp_path / "regression")
    with pytest.raises(NotFittedError):
        clone(fit).predict(inputs)
    loaded, rows = fastcal.load(tmp_path / "regression"), np.vstack([inputs, 2 * inputs])
    for copy in loaded, pickle.loads(pickle.dumps(fit)), clone(fit).fit(inputs, targets):
        assert (type(copy), copy.get_params()) == (type(fit), fit.get_params())
        np.testing.assert_array_equal(copy.cv_errors_, fit.cv_errors_)
        np.testing.assert_array_equal(copy.predict(rows), fit.predict(rows))


def test_regression_answers_in_kind(device):
    inputs, targets = (array.astype(np.float32) for array in vectors(60))
    expected = regression().fit(inputs, targets).predict(inputs)
    given = torch.tensor(inputs, device=device, requires_grad=True)
    found = regression().fit(given, torch.tensor(targets, device=device)).predict(given)
    assert found.device == given.device
    np.testing.assert_array_equal(found.cpu(), expected)
    frame = pd.DataFrame(inputs, columns=["east", "north"])
    fit = regression().fit(frame, targets.tolist())
    np.testing.assert_array_equal(fit.predict(frame), expected)
    assert fit.predict(frame[:0]).shape == (0, 2)
    with pytest.raises(ValueError, match="feature names"):
        fit.predict(frame[["north", "east"]])
    assert regression().fit(inputs[:, :1], targets[:, 0]).predict(inputs[:, 0]).shape == (60,)


def test_regression_names_bad_input_and_keeps_its_fit():
    inputs, targets = vectors(30)
    fit, holed = regression().fit(inputs, targets), inputs.copy()
    expected, holed[7, 1] = fit.predict(inputs), np.nan
    for arguments, message in [
        ((holed, targets), "X .* row 7"),
        ((inputs, np.nan_to_num(holed, nan=np.inf)), "y .* row 7"),
        ((inputs, targets[:, 0]), r"y must have the shape of X, \(30, 2\)"),
        ((inputs[None], targets[None]), r"X must have shape \[N, D\]"),
        ((inputs[:0], targets[:0]), "no rows"),
        ((inputs, targets, np.zeros(30)), "weigh"),
        ((inputs, targets, -np.ones(30)), "sample_weight"),
        ((inputs, targets, np.ones(29)), "sample_weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.fit(*arguments)
    for rows, message in (holed, "X .* row 7"), (inputs[:, 0], "expecting 2 features"):
        with pytest.raises(ValueError, match=message):
            fit.predict(rows)
    np.testing.assert_array_equal(fit.predict(inputs), expected)
