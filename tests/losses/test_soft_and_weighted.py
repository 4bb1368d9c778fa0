"""Soft labels and class weights, against ``F.cross_entropy`` and against each label in turn."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import fastcal
from fastcal import losses

EXPECTING = [
    losses.LogLoss,
    losses.FocalLoss,
    losses.InverseFocalLoss,
    losses.GeneralizedCELoss,
    losses.MAELoss,
    partial(losses.PowerLoss, 0.5),
    losses.TaylorCELoss,
    partial(losses.LocalLoss, lambda q: 1 - q.sqrt()),
    losses.BrierLoss,
]
OTHERS = [
    losses.DualFocalLoss,
    losses.BSCEGRALoss,
    losses.EvidentialLoss,
    losses.NaturalPosteriorLoss,
]
WEIGHT = torch.tensor([0.5, 2, 0, 1.25], dtype=torch.float64)


def assert_same_with_gradient(found, expected, logits):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (found, expected)))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_the_log_loss_is_cross_entropy(reduction, weight):
    logits = torch.randn(2, 4, 3, 5, dtype=torch.float64, requires_grad=True)
    loss = losses.LogLoss(reduction=reduction, weight=weight, class_dim=1)
    indices = torch.randint(4, (2, 3, 5)).index_fill(1, torch.tensor([1]), -100)
    for labels in (indices, torch.randn_like(logits).softmax(1)):
        expected = F.cross_entropy(logits, labels, weight, reduction=reduction)
        assert_same_with_gradient(loss(logits, labels), expected, logits)


@pytest.mark.parametrize("make", EXPECTING)
def test_soft_labels_give_the_expected_loss(make):
    logits = torch.randn(6, 4, dtype=torch.float64)
    logits[0, 0], logits[:, 3] = 50, -math.inf  # a saturated row, and a masked class
    shares = F.pad(torch.rand(6, 3, dtype=torch.float64).softmax(1), (0, 1))
    loss, logits = make(reduction="none", weight=WEIGHT), logits.requires_grad_()
    expected = sum(shares[:, c] * loss(logits, torch.full((6,), c)) for c in range(3))
    assert_same_with_gradient(loss(logits, shares), expected, logits)
    labels = torch.arange(6) % 3
    assert_same_with_gradient(make()(logits, F.one_hot(labels, 4)), make()(logits, labels), logits)


@pytest.mark.parametrize("make", EXPECTING + OTHERS)
def test_a_weight_scales_each_row(make):
    logits, labels = torch.randn(8, 4, dtype=torch.float64), torch.arange(8) % 4
    expected = make(reduction="none")(logits, labels) @ WEIGHT[labels] / WEIGHT[labels].sum()
    torch.testing.assert_close(make(weight=WEIGHT.tolist()).half()(logits, labels), expected)


def test_compiled_and_with_a_weight_that_is_set_later():
    logits, shares = torch.randn(5, 4), torch.randn(5, 4).softmax(1)
    loss = losses.LogLoss(weight=[1, 1, 1, 1])
    with torch.inference_mode():
        loss(logits, shares)
    loss.weight = WEIGHT
    expected = F.cross_entropy(logits, shares, WEIGHT.float())
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    for function in (loss, compiled):
        torch.testing.assert_close(function(logits, shares), expected)
    assert compiled(logits, 2 * shares).isnan()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_weighted_loss_is_saved_with_its_model(tmp_path):
    features, labels = torch.randn(60, 3), torch.arange(60) % 4
    objective = losses.FocalLoss(weight=WEIGHT)
    model = fastcal.TabularClassifier(objective=objective, max_epochs=1).fit(features, labels)
    model.save(tmp_path / "model")
    assert repr(fastcal.load(tmp_path / "model").objective) == repr(objective)
    assert "weight=(0.5, 2.0, 0.0, 1.25)" in repr(objective)


def test_mistakes_are_named():
    logits = torch.randn(5, 4)
    for make in [*OTHERS, losses.CWLSLoss]:
        with pytest.raises(ValueError, match="no meaning for soft labels"):
            make()(logits, logits.softmax(1))
    for call, message in [
        (lambda: losses.LogLoss()(logits, torch.ones(5, 4)), "shares that add up to 1"),
        (lambda: losses.LogLoss(weight=[1, 2])(logits, torch.arange(5) % 4), "each of the 4"),
        (lambda: losses.LogLoss(weight=[1, -2]), "at least 0"),
        (lambda: losses.CWLSLoss(weight=WEIGHT), "takes no weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
