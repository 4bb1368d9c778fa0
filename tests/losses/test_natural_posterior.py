"""The radial flow, the head on it, and its three phases of training."""

import copy
import math

import pytest
import torch
from torch import nn

from fastcal.nn import Classifier, DistributionHead, NaturalPosteriorHead
from fastcal.nn._radial_flow import RadialFlow
from fastcal.training._natural_posterior import fit_natural_posterior


def bent_flow(features):
    flow = RadialFlow(features, 4).double()
    nn.init.uniform_(flow.raw_strengths, -1, 2)
    return flow


def test_log_determinant_is_that_of_the_jacobian():
    flow = bent_flow(5)
    for point in torch.randn(3, 5, dtype=torch.float64):
        jacobian = torch.autograd.functional.jacobian(lambda x: flow.transform(x)[0], point)
        torch.testing.assert_close(flow.transform(point)[1], jacobian.logdet())


@torch.no_grad()
def test_density_integrates_to_one():
    axis = torch.linspace(-10, 10, 401, dtype=torch.float64)
    total = bent_flow(2)(torch.cartesian_prod(axis, axis)).exp().sum() * 0.05**2
    assert total == pytest.approx(1, abs=1e-3)


def test_gradient_is_finite_at_a_centre():
    flow = bent_flow(3)
    flow(flow.centres[0].detach()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in flow.parameters())


@pytest.mark.parametrize(("budget", "scale"), [("normal", (4 * math.pi) ** 2), ("constant", 1)])
def test_prediction_is_the_posterior_mean(budget, scale):
    model = Classifier(nn.Identity(), NaturalPosteriorHead(6, 3, latent_features=4, budget=budget))
    head, x = model.head, torch.randn(2, 5, 6)
    shares = head.output(head.latent(x)).softmax(-1)
    a = 1 + scale * head.log_density(x).exp()[..., None] * shares
    torch.testing.assert_close(model(x).exp(), a / a.sum(-1, keepdim=True))
    torch.testing.assert_close(model(x), model.loss.log_probs(head.log_evidence(x)))


def test_far_rows_are_uniform_but_keep_their_class_and_gradient():
    head, x = NaturalPosteriorHead(6, 3), 100 * torch.randn(20, 6)
    torch.testing.assert_close(head(x).exp(), torch.full((20, 3), 1 / 3))
    assert torch.equal(head.log_evidence(x).argmax(-1), head.output(head.latent(x)).argmax(-1))
    log_totals = head.log_evidence(x).logsumexp(-1)
    torch.testing.assert_close(log_totals, torch.full((20,), -30.0))
    torch.testing.assert_close(
        *(
            torch.autograd.grad(y.sum(), head.flow.centres)
            for y in (log_totals, head.log_density(x))
        )
    )


def test_three_phases():
    labels = torch.arange(300) % 3
    x = torch.randn(300, 3) + 4 * torch.eye(3)[labels]
    labels[:10] = -100
    train, validation = [(x[:200], labels[:200])], [(x[200:], labels[200:])]
    backbone = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8))
    start = Classifier(backbone, NaturalPosteriorHead(8, 3, latent_features=4, flow_layers=2))

    def fit(**options):
        model = copy.deepcopy(start)
        phases = fit_natural_posterior(
            model, train, validation, max_epochs=30, learning_rate=0.05, random_state=0, **options
        )
        return model, phases

    (model, phases), (unfinished, fewer) = fit(finetune_epochs=5), fit()
    assert list(fewer) == ["warmup", "joint"]
    assert [len(trainer.history) for trainer in phases.values()] == [3, 30, 5]
    for trainer in phases.values():
        assert trainer.history[-1]["train_loss"] < trainer.history[0]["train_loss"]
    # The last phase moves the flow and nothing else, not even the running means.
    for name, value in model.state_dict().items():
        assert torch.equal(value, unfinished.state_dict()[name]) != name.startswith("head.flow")
    before, after = (m.head.log_density(m.backbone(x[200:])).mean() for m in (unfinished, model))
    assert after > before
    assert not any(module.training for module in model.modules())
    assert (model(x[200:]).argmax(-1) == labels[200:]).float().mean() > 0.9
    assert model(x[200:]).exp().amax(-1).mean() > 0.7
    assert model(100 * x[200:]).exp().max() < 0.34


def test_other_heads_are_refused():
    with pytest.raises(TypeError, match="NaturalPosteriorHead, got DistributionHead"):
        fit_natural_posterior(Classifier(nn.Identity(), DistributionHead(4, 3)), [])
