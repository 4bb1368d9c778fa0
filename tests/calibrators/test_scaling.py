"""The linear and logistic maps against their definitions, SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from support import draw_labels

from fastcal import calibrate, calibrators, metrics
from fastcal.calibrators.solvers import _newton

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


def distorted(rows=600, classes=4):
    random = np.random.default_rng(0)
    truth = 1.5 * random.standard_normal((rows, classes))
    mixing = 2 * np.eye(classes) + random.standard_normal((classes, classes)) / classes
    logits = truth @ mixing + random.standard_normal(classes)
    return softmax(logits, 1), draw_labels(softmax(truth, 1), random)


def by_scipy(features, labels, diagonal, off_diagonal, bias):
    """A penalty of None off the diagonal keeps the matrix diagonal."""
    classes = features.shape[1]
    x, eye = torch.tensor(features), torch.eye(classes).double()

    def logits_and_penalty(params):
        change, intercept = params[classes:].view(classes, classes), params[:classes]
        change = change * eye if off_diagonal is None else change
        strengths = diagonal * eye + (off_diagonal or 0) * (1 - eye)
        penalty = (strengths * change**2).sum() + bias * (intercept**2).sum()
        return x @ (eye + change).T + intercept, penalty

    def objective(values):
        params = torch.tensor(values, requires_grad=True)
        logits, penalty = logits_and_penalty(params)
        value = torch.nn.functional.cross_entropy(logits, torch.tensor(labels)) + penalty
        return value.item(), torch.autograd.grad(value, params)[0].numpy()

    options = {"ftol": 1e-16, "gtol": 1e-10}
    start = np.zeros(classes * (classes + 1))
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return logits_and_penalty(torch.tensor(best))[0].softmax(1).numpy()


@pytest.mark.parametrize(
    ("calibrator", "penalties"),
    [
        (calibrators.VectorScaling(), (0, None, 0)),
        (calibrators.MatrixScaling(), (0, 0, 0)),
        (calibrators.DirichletCalibration(), (0, 1e-3, 1e-3)),
        (calibrators.DirichletCalibration(off_diagonal_penalty=2, bias_penalty=0.1), (0, 2, 0.1)),
    ],
    ids=str,
)
def test_plain_scalings_minimise_their_objective(calibrator, penalties):
    probs, labels = distorted()
    expected = by_scipy(np.log(probs), labels, *penalties)
    np.testing.assert_allclose(
        calibrator.fit(probs, labels).predict_proba(probs), expected, atol=1e-5
    )


@pytest.mark.parametrize("classes", [2, 4, 30])
@pytest.mark.parametrize("method", ["structured_vector", "structured_matrix"])
def test_structured_scalings_minimise_their_objective(method, classes):
    probs, labels = distorted(classes=classes)
    rows = len(labels)
    tempered = calibrate(probs, labels, "temperature").predict_proba(probs)
    features = np.log((rows * tempered + 1 / classes) / (rows + 1))
    off_diagonal = classes * (classes - 1) / rows if method == "structured_matrix" else None
    expected = by_scipy(features, labels, classes / rows, off_diagonal, classes / rows)
    actual = calibrate(probs, labels, method).predict_proba(probs)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("method", ["vector", "matrix", "structured_matrix"])
def test_logits_far_too_large_are_no_obstacle(method):
    probs, labels = distorted()
    answers = [
        calibrate(logits, labels, method, from_logits=True).predict_proba(logits)
        for logits in (np.log(probs), 20 * np.log(probs))
    ]
    assert metrics.nll(answers[1], labels) < 1.01 * metrics.nll(answers[0], labels)


@pytest.mark.parametrize("method", ["platt", "quadratic", "beta"])
def test_logistic_maps_match_scikit_learn(method):
    probs, labels = distorted(classes=2)
    own, rest = np.log(probs[:, 1]), np.log(probs[:, 0])
    terms = {
        "platt": [own - rest],
        "quadratic": [own - rest, (own - rest) ** 2],
        "beta": [own, -rest],
    }
    features = np.column_stack(terms[method])
    peer = LogisticRegression(C=1e15, solver="newton-cholesky", tol=1e-12).fit(features, labels)
    calibrator = calibrate(probs, labels, method)
    np.testing.assert_allclose(calibrator.weight_, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(
        calibrator.predict_proba(probs), peer.predict_proba(features), atol=1e-6
    )


def test_a_few_absurd_logits_are_clipped_as_in_the_paper():
    probs, labels = distorted()
    logits = log_softmax(20 * np.log(probs), 1)
    logits[np.arange(10), labels[:10]] = -1e5
    clipped = log_softmax(logits, 1).clip(min=np.log(np.finfo(np.float32).tiny))
    expected = calibrate(clipped, labels, "temperature", from_logits=True).temperature_
    actual = calibrate(logits, labels, "structured_vector", from_logits=True).temperature_
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("method", ["platt", "beta", "quadratic", "vector", "matrix"])
def test_a_finite_mask_is_near_an_infinite_one(method):
    probs, labels = distorted(classes=2)
    margins, answers = logit(probs[:, 1]), []
    for mask in (-np.inf, -1e9):
        margins[labels.argmin()] = mask
        answers.append(calibrate(margins, labels, method, from_logits=True).predict_proba(margins))
    np.testing.assert_allclose(*answers, atol=1e-4)


def test_more_classes_are_fitted_one_against_the_rest():
    probs, labels = distorted()
    columns = [
        calibrate(column, labels == label, "beta").predict_proba(column)[:, 1]
        for label, column in enumerate(probs.T)
    ]
    actual = calibrate(probs, labels, "beta").predict_proba(probs)
    np.testing.assert_allclose(actual, softmax(np.log(columns).T, 1), atol=1e-6)


@pytest.mark.parametrize("truth", [lambda s: 1 - s, lambda s: 0.1 + 3 * s * (1 - s) * (1 + s) / 2])
def test_beta_is_the_best_fit_that_never_falls(truth):
    random = np.random.default_rng(0)
    scores = random.random(2000)
    labels = random.random(2000) < truth(scores)
    features = np.column_stack([np.log(scores), -np.log1p(-scores), np.ones(2000)])
    bounded = minimize(
        lambda params: np.logaddexp(0, (1 - 2 * labels) * (features @ params)).mean(),
        [1, 1, 0],
        bounds=[(0, None), (0, None), (None, None)],
        tol=1e-14,
    )
    calibrator = calibrate(scores, labels, "beta")
    assert calibrator.weight_.min() == 0
    np.testing.assert_allclose(
        calibrator.predict_proba(scores)[:, 1], expit(features @ bounded.x), atol=1e-5
    )


@pytest.mark.parametrize("method", ["platt", "quadratic", "beta", "vector", "structured_vector"])
def test_calibrated_probabilities_stay_in_the_tails(method):
    scores = np.tile(expit(np.linspace(-8, 8, 41)), 2)
    labels = np.repeat([1, 0], 41)
    weights = 1e5 * np.where(labels, scores, 1 - scores)
    calibrator = calibrate(scores, labels, method, sample_weight=weights)
    assert logit(calibrator.predict_proba([0.001])[0, 1]) == pytest.approx(logit(0.001), abs=0.01)


@pytest.mark.parametrize("method", ["vector", "matrix", "dirichlet", "platt", "quadratic", "beta"])
def test_separable_rows_warn_and_stay_finite(method):
    probs, _ = distorted(100, 2)
    with pytest.warns(ConvergenceWarning, match="separates the rows"):
        calibrator = calibrate(probs, probs.argmax(1), method)
    assert np.isfinite(calibrator.weight_).all()
    assert (calibrator.predict(probs) == probs.argmax(1)).all()


def test_an_absent_class_warns_unless_the_fit_is_structured():
    probs, labels = distorted()
    rows = labels != 2
    with pytest.warns(ConvergenceWarning, match="without a row, such as 2"):
        calibrate(probs[rows], labels[rows], "vector")
    assert (
        calibrate(probs[rows], labels[rows], "structured_vector").predict_proba(probs)[:, 2].max()
        > 0.01
    )


def test_a_fit_that_stops_short_warns_and_keeps_its_best(monkeypatch):
    monkeypatch.setattr(_newton, "_MAX_STEPS", 1)
    probs, labels = distorted()
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        after = calibrate(probs, labels, "matrix").predict_proba(probs)
    tempered = calibrate(probs, labels, "temperature").predict_proba(probs)
    assert metrics.nll(after, labels) < metrics.nll(tempered, labels)


def test_a_masked_class_leaves_the_others_as_they_were():
    probs, labels = distorted()
    logits = log_softmax(np.log(probs), 1)
    wider = np.column_stack([logits, np.full(len(labels), -np.inf)])
    expected = calibrate(logits, labels, "vector", from_logits=True).predict_proba(logits)
    with pytest.warns(ConvergenceWarning, match="without a row"):
        actual = calibrate(wider, labels, "vector", from_logits=True).predict_proba(wider)
    np.testing.assert_allclose(actual[:, :4], expected, atol=1e-6)


def test_penalties_can_be_searched():
    grid = {"off_diagonal_penalty": [1e-3, 1e3]}
    search = GridSearchCV(calibrators.DirichletCalibration(), grid, scoring="neg_log_loss", cv=3)
    assert search.fit(*distorted(3000)).best_params_ == {"off_diagonal_penalty": 1e-3}


def test_bad_options_and_too_many_classes_are_refused():
    with pytest.raises(ValueError, match="bias_penalty"):
        calibrators.StructuredMatrixScaling(bias_penalty=-1).fit(*distorted())
    for method in ("matrix", "dirichlet", "structured_matrix"):
        with pytest.raises(ValueError, match=r"at most 1000 classes.*StructuredVectorScaling"):
            calibrate(np.zeros((2, 1001)), [0, 1], method, from_logits=True)
