"""Soft labels give what the raters' own labels give, and what ``F.cross_entropy`` gives."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from every_metric import METRICS, NO_LABELS, assert_same, inputs, measure
from simulated_gpu import simulated_gpu

import fastcal
from fastcal import calibrators, metrics

RATERS = 5
TAKE_THEM = {"accuracy", "nll", "brier", "brier_decomposition", "auc", "average_precision"}
TAKE_THEM |= {"ece", "classwise_ece", "ece_by_class", "smooth_ece", "simplex_ece"}
SCALINGS = {"temperature", "vector", "matrix", "dirichlet", "platt", "quadratic", "beta"}
SCALINGS |= {"ensemble_temperature", "spline"}
STRUCTURED = {"structured_vector", "structured_matrix"}


def rated(rows=60, classes=3):
    """Logits, the shares of their raters, and the same as a row for each rater."""
    truth = torch.randn(rows, classes, dtype=torch.float64)
    votes = truth.softmax(1).multinomial(RATERS, replacement=True)
    pooled = 2 * truth.repeat_interleave(RATERS, 0), votes.flatten()
    return 2 * truth, F.one_hot(votes, classes).double().mean(1), pooled


@pytest.mark.parametrize("name", sorted({*METRICS} - NO_LABELS))
def test_one_hot_labels_are_indices_and_soft_ones_are_taken_or_refused(name):
    given = inputs(60, 3, "image")
    is_void = given["labels"] == 255
    one_hot = F.one_hot(given["labels"].masked_fill(is_void, 0), 3)
    one_hot = one_hot.masked_fill(is_void[..., None], 255).movedim(-1, 1)
    assert_same(measure(name, given | {"labels": one_hot}), measure(name, given), 1e-12)
    logits, shares, pooled = rated()
    soft = inputs(60, 3, "table") | {"probs": logits.softmax(1), "labels": shares}
    if name in TAKE_THEM:
        assert_same(measure(name, soft), getattr(metrics, name)(*pooled, from_logits=True))
    else:
        with pytest.raises(ValueError, match="the labels are soft"):
            measure(name, soft)


def test_against_cross_entropy_in_images_with_weights_and_in_half_precision():
    logits, shares = torch.randn(2, 4, 5, 6), torch.randn(2, 4, 5, 6).softmax(1)
    weights = torch.rand(2, 5, 6).round(decimals=1)
    expected = np.average(
        F.cross_entropy(logits, shares, reduction="none").numpy(), weights=weights
    )
    options = {"from_logits": True, "class_dim": 1, "sample_weight": weights}
    assert metrics.nll(logits, shares, **options) == pytest.approx(expected, rel=1e-6)
    assert metrics.nll(logits, shares.bfloat16(), **options) == pytest.approx(expected, rel=2e-3)
    with pytest.raises(ValueError, match="pass class_dim"):
        metrics.nll(logits, shares, from_logits=True)


def test_a_vector_takes_two_columns():
    assert metrics.brier([0.75], [[0.25, 0.75]]) == pytest.approx(2 * 0.25 * 0.75)
    with pytest.raises(ValueError, match="a column for each class"):
        metrics.brier([0.75], [0.75])


@pytest.mark.parametrize("method", calibrators.names())
def test_a_scaling_is_that_of_the_raters_labels(method):
    logits, shares, pooled = rated(150)
    if method not in SCALINGS | STRUCTURED:
        with pytest.raises(ValueError, match="such as 'temperature'"):
            fastcal.calibrate(logits, shares, method, from_logits=True)
        return
    # Penalties depend on how many observations there are, which the weights say.
    weights = torch.full((150,), RATERS)
    found = fastcal.calibrate(logits, shares, method, from_logits=True, sample_weight=weights)
    expected = fastcal.calibrate(*pooled, method, from_logits=True)
    torch.testing.assert_close(
        *(x.predict_proba(logits) for x in (found, expected)), atol=1e-5, rtol=0
    )


def test_a_teacher_gives_back_its_temperature():
    logits = 3 * torch.randn(40, 30)
    teacher, scaling = (logits / 1.7).softmax(1), calibrators.TemperatureScaling(from_logits=True)
    for batch in zip(logits.split(9), teacher.split(9), strict=True):
        scaling.partial_fit(*batch)
    assert scaling.temperature_ == pytest.approx(1.7, rel=1e-3)
    assert scaling.fit(logits, teacher).temperature_ == pytest.approx(1.7, rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_accumulator(device):
    logits, shares, pooled = rated()
    soft, hard, merged = (metrics.Accumulator(from_logits=True) for _ in range(3))
    hard.update(*pooled)
    with simulated_gpu():
        for batch in zip(logits.split(25), shares.split(25), strict=True):
            soft.update(*(x.to(device) for x in batch))
        found = merged.merge(soft).compute()
    assert found == pytest.approx(hard.compute() | {"debiased_ece": math.nan}, nan_ok=True)


def test_mistakes_are_named(monkeypatch):
    logits, shares, _ = rated()
    frame = pd.DataFrame(logits.numpy(), columns=[*"abc"])
    for labels, message in [
        (RATERS * shares, "Divide votes by their sum"),
        (shares.index_fill(0, torch.tensor([4]), math.nan), "row 4"),
        (np.tile([1.5, -0.5, 0], (60, 1)), "least value -0.5"),
        (pd.DataFrame(shares.numpy(), columns=[*"bac"]), "order of the scores"),
    ]:
        with pytest.raises(ValueError, match=message):
            metrics.nll(frame, labels, from_logits=True)
    with pytest.raises(ValueError, match="order of the scores"):
        metrics.nll(logits[:3], pd.get_dummies([*"abc"]), from_logits=True, classes=[*"cba"])
    with pytest.raises(ValueError, match="labels are soft"):
        fastcal.report(logits, shares, from_logits=True)
    monkeypatch.setattr("fastcal._core._soft_labels._MOST_SHARES", 100)
    with pytest.raises(ValueError, match="may have 100 shares above 0"):
        metrics.nll(logits, shares, from_logits=True)
