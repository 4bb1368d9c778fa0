"""The training baselines, against known answers and independent formulas."""

import math

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import special, stats
from torch.distributions import Dirichlet, kl_divergence
from torch.utils.checkpoint import checkpoint

from fastcal import losses
from fastcal.losses._dirichlet import entropy

LOGITS = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64).log()


@pytest.fixture
def batch():
    return torch.randn(40, 10, dtype=torch.float64), torch.arange(40) % 9  # class 9 is absent


def test_dual_focal():
    values = losses.DualFocalLoss(2, reduction="none")(LOGITS.expand(3, 3), torch.arange(3))
    least_likely = losses.FocalLoss(2)(LOGITS, torch.tensor(2))
    np.testing.assert_allclose(values, [0.4436141956, 0.9752179715, least_likely], atol=1e-10)


def test_bsce_gra_weights_the_gradient(batch):
    assert losses.BSCEGRALoss()(LOGITS, torch.tensor(0)) == pytest.approx(0.1000904529, abs=1e-10)
    logits, labels = batch[0].requires_grad_(), batch[1]
    losses.BSCEGRALoss(2, 3, reduction="sum")(logits, labels).backward()
    residuals = logits.softmax(-1) - F.one_hot(labels, 10)
    torch.testing.assert_close(logits.grad, residuals.norm(3, -1, keepdim=True) ** 2 * residuals)


@pytest.mark.parametrize("name", ["Focal", "InverseFocal", "DualFocal", "BSCEGRA"])
def test_gamma_of_zero_is_cross_entropy(name, batch):
    torch.testing.assert_close(getattr(losses, f"{name}Loss")(0)(*batch), F.cross_entropy(*batch))


def class_losses(logits, labels):
    return torch.stack(
        [F.cross_entropy(logits[labels == c], labels[labels == c]) for c in range(9)]
    )


def class_weights(values, alpha, beta):
    return beta * special.expit(stats.zscore(values, ddof=1) / alpha) - beta / 2


def test_cwls_is_a_weighted_sum_over_present_classes(batch):
    logits, labels = batch[0].requires_grad_(), batch[1]
    values = class_losses(logits, labels)
    expected = values @ torch.from_numpy(1 + class_weights(values.detach().numpy(), 1, 1.5))
    actual = losses.CWLSLoss()(logits, labels)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits) for x in (actual, expected)))


def test_cwls_has_no_weights_when_class_losses_are_equal():
    value = losses.CWLSLoss()(torch.zeros(31, 7), torch.arange(31) % 7)
    assert value == pytest.approx(7 * math.log(7))


@pytest.mark.parametrize("step", [0.01, 0.3, -0.3, -1.0])
def test_cwls_fits_once_as_well_as_a_grid_search(batch, step):
    (first, labels), loss = batch, losses.CWLSLoss().double()
    second = first + step * F.one_hot(labels, 10)
    before, after = (class_losses(logits, labels).numpy() for logits in (first, second))

    def norm(alpha, beta):
        weights = class_weights(after, alpha, beta)
        return np.linalg.norm(before - weights * (after - before) - after.mean(), axis=-1)

    loss(first, labels)
    loss.eval()(-first, labels)  # must leave no trace
    loss.train()(second, labels)
    alpha, beta = loss.alpha_.item(), loss.beta_.item()
    alphas, betas = np.meshgrid(np.linspace(0.1, math.log(10) / 2, 200), np.linspace(1.5, 2, 50))
    assert 0.1 <= alpha <= math.log(10) / 2
    assert 1.5 <= beta <= 2
    assert norm(alpha, beta) <= norm(alphas[..., None], betas[..., None]).min() + 1e-9
    loss(-first, labels)
    assert (loss.alpha_, loss.beta_) == (alpha, beta)


def test_cwls_waits_for_batches_that_it_can_compare(batch):
    (logits, labels), loss = batch, losses.CWLSLoss()
    for inputs in [(logits[:1], labels[:1]), batch, (logits * math.nan, labels)]:
        loss(*inputs)
        assert not loss.fitted
    restored = losses.CWLSLoss()
    restored.load_state_dict(loss.state_dict())
    assert restored(2 * logits, labels) == loss(2 * logits, labels)
    assert restored.fitted


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("batches_per_backward", [1, 2])
def test_cwls_is_the_same_under_activation_checkpointing(batch, reentrant, batches_per_backward):
    steps = batch[0] + torch.randn(4, *batch[0].shape)

    def gradients_and_state(call):
        loss, logits = losses.CWLSLoss(), steps.clone().requires_grad_()
        for group in logits.split(batches_per_backward):
            sum(call(loss, x) for x in group).backward()
        return logits.grad, loss.state_dict()

    torch.testing.assert_close(
        gradients_and_state(lambda loss, x: checkpoint(loss, x, batch[1], use_reentrant=reentrant)),
        gradients_and_state(lambda loss, x: loss(x, batch[1])),
    )


@pytest.mark.parametrize(
    ("term", "expected"), [("squared", 0.75 * 6 / 5), ("digamma", 11 / 6), ("log", math.log(4))]
)
def test_evidential_without_evidence(term, expected):
    loss, outputs = losses.EvidentialLoss(term, evidence="relu", annealing_epochs=0), -torch.ones(4)
    assert loss(outputs, torch.tensor(1)) == pytest.approx(expected)
    assert loss.uncertainty(outputs) == 1
    torch.testing.assert_close(loss.log_probs(outputs).exp(), torch.full((4,), 0.25))


@pytest.mark.parametrize(("epochs", "weight"), [(0, 0), (2.5, 0.25), (50, 1)])
def test_evidential_is_an_expectation_plus_an_annealed_divergence(epochs, weight):
    loss, outputs = losses.EvidentialLoss(evidence="relu"), torch.tensor([7, 1.5, 3]).double()
    loss.set_progress(epochs)
    posterior = Dirichlet(outputs + 1)
    error = ((posterior.mean - torch.eye(3)[0]) ** 2 + posterior.variance).sum().item()
    assert loss(outputs, torch.tensor(0)) == pytest.approx(error + weight * 0.8274540037, abs=1e-10)
    torch.testing.assert_close(loss.log_probs(outputs).exp(), posterior.mean)
    assert loss.uncertainty(outputs) == pytest.approx(3 / 14.5)


def test_evidential_with_exponential_evidence(batch):
    outputs, labels = 30 * batch[0], batch[1]
    a = (outputs / 10).clamp(-10, 10).exp() + 1
    misleading = Dirichlet(a.scatter(1, labels[:, None], 1))
    penalty = kl_divergence(misleading, Dirichlet(torch.ones_like(a))).mean()
    expected = F.cross_entropy(a.log(), labels) + penalty
    loss = losses.EvidentialLoss("log", annealing_epochs=0)
    torch.testing.assert_close(loss(outputs, labels), expected)


@pytest.mark.parametrize("a", [(1, 2.5, 4), (49.9, 50.1, 1), (1e4, 1, 1), (1e13, 3e6, 1.5)])
def test_dirichlet_entropy_does_not_cancel(a):
    with mpmath.workdps(50):
        parts, total = [mpmath.mpf(x) for x in a], mpmath.fsum(a)
        expected = sum(mpmath.loggamma(x) - (x - 1) * mpmath.digamma(x) for x in parts)
        expected += (total - 3) * mpmath.digamma(total) - mpmath.loggamma(total)
    assert entropy(torch.tensor(a, dtype=torch.float64)) == pytest.approx(
        float(expected), abs=1e-11
    )


def test_natural_posterior_loss():
    logits = torch.tensor([-800, math.log(1.5), math.log(3)], dtype=torch.float64)
    loss = losses.NaturalPosteriorLoss(entropy_weight=0.5)
    expected = stats.beta(2.5, 5).expect(lambda p: -math.log(p)) + 0.5 * 1.5206011842
    assert loss(logits, torch.tensor(1)) == pytest.approx(expected, abs=1e-8)
    np.testing.assert_allclose(loss.log_probs(logits).exp(), np.array([1, 2.5, 4]) / 7.5)
