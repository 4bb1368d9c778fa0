"""Ensemble temperature scaling against SciPy's general optimisers."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from support import draw_labels

from fastcal import calibrate

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


@pytest.mark.parametrize(("classes", "factor", "noise"), [(2, 3, 0.2), (5, 0.4, 0), (10, 2, 0.1)])
def test_the_temperature_and_then_the_weights_have_the_least_brier_score(classes, factor, noise):
    random = np.random.default_rng(0)
    truth = 3 * random.standard_normal((1500, classes))
    labels = draw_labels((1 - noise) * softmax(truth, 1) + noise / classes, random)
    logits, weights = factor * truth, random.random(1500)

    def brier(probs):
        return np.average(((probs - np.eye(classes)[labels]) ** 2).sum(1), weights=weights)

    search = {"bounds": (0.05, 20), "options": {"xatol": 1e-8}}
    temperature = minimize_scalar(lambda t: brier(softmax(logits / t, 1)), **search).x
    members = softmax(logits / temperature, 1), softmax(logits, 1), logits * 0 + 1 / classes
    best = minimize(
        lambda shares: brier(np.tensordot(shares, members, 1)),
        [1, 0, 0],
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-14,
    ).x
    fit = calibrate(logits, labels, "ensemble_temperature", from_logits=True, sample_weight=weights)
    assert fit.temperature_ == pytest.approx(temperature, rel=1e-6)
    np.testing.assert_allclose(fit.weights_, best, atol=1e-4)
    np.testing.assert_allclose(fit.predict_proba(logits), np.tensordot(best, members, 1), atol=1e-4)
    np.testing.assert_array_equal(fit.predict(logits), logits.argmax(1))


def test_rows_that_are_all_right_get_a_warning_and_no_certainty():
    probs = np.linspace(0.05, 0.95, 20)
    with pytest.warns(ConvergenceWarning, match="every row is right"):
        fit = calibrate(probs, probs > 0.5, "ensemble_temperature")
    assert fit.predict_proba([0.6]).min() > 1e-3
