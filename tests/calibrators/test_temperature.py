"""Temperature scaling against SciPy, and where other libraries' solvers fail."""

from unittest import mock

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from support import draw_labels, real_predictions

import fastcal
from fastcal import metrics
from fastcal.calibrators import TemperatureScaling
from fastcal.calibrators.linear import _temperature

pytestmark = pytest.mark.filterwarnings("error")


def calibrated(rows=2000, classes=5):
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((rows, classes))
    return logits, draw_labels(softmax(logits, 1), random)


def temperature(logits, labels, **options):
    return TemperatureScaling(from_logits=True).fit(logits, labels, **options).temperature_


def counted_passes():
    return mock.patch.object(_temperature, "row_pass", wraps=_temperature.row_pass)


def by_scipy(logits, labels):
    def nll(log_value):
        return -log_softmax(logits / np.exp(log_value), 1)[np.arange(len(labels)), labels].mean()

    return np.exp(minimize_scalar(nll, (-1, 1), tol=1e-10).x)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("classes", [2, 5, 70])
def test_matches_scipy(backend, classes):
    logits, labels = calibrated(500, classes)
    with fastcal.backend(backend):
        assert temperature(3 * logits, labels) == pytest.approx(by_scipy(3 * logits, labels), 1e-6)


@pytest.mark.parametrize("factor", [1e-12, 1e-3, 0.3, 20, 1e4, 1e15])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_finds_any_scale_in_few_passes(factor, dtype):
    logits, labels = calibrated()
    expected = factor * by_scipy(logits, labels)
    with counted_passes() as passes:
        found = temperature((factor * logits).astype(dtype), labels)
    assert found == pytest.approx(expected, rel=1e-5, abs=0)
    assert found == pytest.approx(factor, rel=0.1, abs=0)
    assert passes.call_count <= (6 if 0.1 < factor < 100 else 15)


def test_no_minimum_warns_and_stays_finite():
    logits, labels = calibrated(200)
    with pytest.warns(ConvergenceWarning, match="no better than chance"):
        assert 1e3 < temperature(-logits, labels) < np.inf
    with pytest.warns(ConvergenceWarning, match="every row is right"):
        scaling = TemperatureScaling(from_logits=True).fit(logits, logits.argmax(1))
    assert 0 < scaling.temperature_ < 1
    assert 0.98 < scaling.predict_proba(logits).max(1).mean() < 0.9999


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_a_masked_class_changes_nothing(mask):
    logits, labels = calibrated()
    wider = np.column_stack([3 * logits, np.full(len(logits), mask)]).astype(np.float32)
    assert temperature(wider, labels) == pytest.approx(temperature(3 * logits, labels), 1e-5)
    probs = softmax(wider.astype(float), 1)
    np.testing.assert_allclose(
        TemperatureScaling().fit(probs, labels).predict_proba(probs),
        softmax(wider / temperature(wider, labels), 1),
        atol=1e-6,
    )


def test_the_logits_are_not_copied():
    logits, labels = calibrated(2000, 500)
    logits = logits.astype(np.float32)
    logits.flags.writeable = False
    with counted_passes() as passes:
        temperature(logits, labels)
    assert {call.args[0].scores.data_ptr() for call in passes.call_args_list} == {
        logits.ctypes.data
    }


def test_rounding_never_changes_the_predicted_class():
    logits, labels = calibrated()
    scaling = TemperatureScaling(from_logits=True).fit(100 * logits[:, :2], labels % 2)
    close = torch.tensor([[1.0, 1.0000001], [1.0000001, 1.0]])
    assert scaling.predict_proba(close).argmax(1).tolist() == [1, 0]


def test_real_zeros_do_not_dominate_the_fit(data_folder):
    probs, labels, _ = real_predictions(data_folder, "20news_cleanlab")
    after = TemperatureScaling().fit(probs[::2], labels[::2]).predict_proba(probs[1::2])
    assert metrics.brier(after, labels[1::2]) < metrics.brier(probs[1::2], labels[1::2])
    assert metrics.nll(after, labels[1::2]) < 0.5
