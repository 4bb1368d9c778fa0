"""Fitting calibrators, beside scikit-learn and probmetrics. Answers are checked first."""

from functools import partial
from importlib.util import find_spec

import peers
import pytest
import torch
from sklearn import calibration
from workloads import size

import fastcal
from fastcal.metrics import brier, nll


def predictions(rows, classes):
    """Logits that are too large by half and off by class, and labels. About 70% are right."""
    torch.manual_seed(0)
    logits = 2 * torch.randn(rows, classes).add_(torch.randn(rows, 1))
    logits.scatter_add_(1, torch.randint(classes, (rows, 1)), torch.full((rows, 1), classes).log())
    logits *= 1.5
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    return logits.mul_(1.5).add_(0.3 * torch.randn(classes)), labels


def probmetrics(name, **options):
    module = pytest.importorskip("probmetrics.calibrators", reason="needs the bench extra")
    return module.get_calibrator(name, **options)


def fastcal_temperature(logits, labels):
    return fastcal.calibrate(logits, labels, "temperature", from_logits=True).temperature_


def sklearn_temperature(logits, labels):
    """The solver itself, without the copies that CalibratedClassifierCV makes around it."""
    return 1 / float(calibration._TemperatureScaling().fit(logits.numpy(), labels.numpy()).beta_)


def probmetrics_temperature(logits, labels):
    calibrator = probmetrics("temp-scaling")
    from probmetrics.distributions import CategoricalLogits

    return 1 / calibrator.fit_torch(CategoricalLogits(logits), labels).invtemp_


@pytest.mark.parametrize(
    "source", [(128, 10), (10_000, 10), (50_000, 1000), "cifar100_vgg19bn"], ids=str
)
def test_temperature(race, real_logits, is_long, source):
    is_real, is_large = isinstance(source, str), source == (50_000, 1000)
    data = real_logits(source) if is_real else predictions(*source)
    fits = {"Newton in PyTorch": partial(peers.newton_temperature, chunk=2**18 // data[0].shape[1])}
    if is_long or not is_large:
        if find_spec("probmetrics"):
            fits["probmetrics"] = probmetrics_temperature
        if hasattr(calibration, "_TemperatureScaling"):
            fits["scikit-learn"] = sklearn_temperature
    for fit in fits.values():
        assert fit(*data) == pytest.approx(fastcal_temperature(*data), rel=2e-3)
    race(
        "calibrators",
        f"`temperature` {size(*data[0].shape)}{', VGG-19' * is_real}",
        partial(fastcal_temperature, *data),
        {name: partial(fit, *data) for name, fit in fits.items()},
        is_large and {"Newton in PyTorch": 2, "probmetrics": 10, "scikit-learn": 10},
    )


@pytest.mark.parametrize(
    ("rows", "classes"), [(5000, 10), pytest.param(5000, 100, marks=pytest.mark.long)]
)
@pytest.mark.parametrize(
    ("method", "peer"), [("structured_vector", "svs"), ("structured_matrix", "sms")]
)
def test_structured_scaling(race, method, peer, rows, classes):
    logits, labels = predictions(rows, classes)
    probs, labels = logits.softmax(1).numpy(), labels.numpy()
    fits = (
        partial(fastcal.calibrate, probs, labels, method),
        lambda: probmetrics(peer).fit(probs, labels),
    )
    ours, theirs = (nll(fit().predict_proba(probs), labels) for fit in fits)
    assert theirs == pytest.approx(ours, rel=2e-3)
    race("calibrators", f"`{method}` {size(rows, classes)}", fits[0], {"probmetrics": fits[1]})


@pytest.mark.parametrize(
    ("method", "peer", "classes"),
    [
        ("ensemble_temperature", "ETSCalibrator", 10),
        ("ensemble_temperature", "ETSCalibrator", 100),
        ("spline", "MLISplineCalibrator", 2),
        pytest.param("spline", "MLISplineCalibrator", 10, marks=pytest.mark.long),
    ],
)
def test_ensemble_temperature_and_spline(race, method, peer, classes):
    module = pytest.importorskip("probmetrics.calibrators", reason="needs the bench extra")
    pytest.importorskip("splinecalib", reason="needs the bench extra")
    logits, labels = predictions(10_000, classes)
    probs, new = (x.softmax(1).numpy() for x in logits.double().chunk(2))
    labels, new_labels = (x.numpy() for x in labels.chunk(2))
    fits = (
        partial(fastcal.calibrate, probs, labels, method),
        lambda: getattr(module, peer)().fit(probs, labels),
    )
    ours, theirs = (brier(fit().predict_proba(new), new_labels) for fit in fits)
    assert theirs == pytest.approx(ours, rel=5e-3 if method == "spline" else 1e-5)
    race("calibrators", f"`{method}` {size(5000, classes)}", fits[0], {"probmetrics": fits[1]})
