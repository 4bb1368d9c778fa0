"""Whole Adam steps of the tabular network, and ICALD's average over anchors."""

import copy

import peer_networks
import pytest
import torch

import fastcal

FAMILIES = ["softmax", "gumbel", "ald", "normal", "logistic", "exponential", "lognormal", "weibull"]


def network(family, objective):
    kind = fastcal.nn.AnchoredHead if objective == "icald" else fastcal.nn.DistributionHead
    head = kind(128, 10, family, hidden_features=64)
    return fastcal.nn.Classifier(fastcal.nn.ResidualFeatures(30, 128), head, objective)


@pytest.fixture
def batch():
    return torch.randn(128, 30), torch.randint(10, (128,))


def training_step(model, batch):
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-6, fused=True)  # it stays typical

    def step():
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()

    return step


def loss_and_gradient(model, batch):
    """Without dropout, and at the same anchors."""
    torch.manual_seed(1)
    loss = model.eval()(*batch)
    return loss, torch.autograd.grad(loss, [model.backbone.linear.weight])


def assert_matches_twins(model, batch):
    with fastcal.backend("reference"):
        expected = loss_and_gradient(model, batch)
    torch.testing.assert_close(loss_and_gradient(model, batch), expected)


def test_ald_step_of_128_rows(race, batch):
    model, softmax = network("ald", "nll"), network("softmax", "nll")
    plain = peer_networks.Softmax(softmax)
    assert_matches_twins(model, batch)
    torch.testing.assert_close(*(loss_and_gradient(m, batch) for m in (softmax, plain)))
    steps = {
        "softmax": training_step(softmax, batch),
        "softmax in plain PyTorch": training_step(plain, batch),
    }
    targets = dict.fromkeys(steps, 1 / 1.15)
    race("training", "ALD step", training_step(model, batch), steps, targets)


def test_icald_step_of_128_rows(race, batch):
    model = network("ald", "icald")
    replicated = peer_networks.ReplicatedICALD(model)
    torch.testing.assert_close(*(loss_and_gradient(m, batch) for m in (model, replicated)))
    steps = {"eager on a replicated batch": training_step(replicated, batch)}
    race("training", "ICALD step", training_step(model, batch), steps, dict.fromkeys(steps, 1.5))


def test_average_over_anchors(race):
    model, inputs = network("ald", "icald"), torch.randn(128, 30)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(300):  # until the probabilities depend on the anchor
        optimizer.zero_grad()
        model(inputs, inputs[:, :10].argmax(1)).backward()
        optimizer.step()
    model.eval().requires_grad_(False).head.anchor = "mean"

    def average(head, features, anchors):
        return sum(head(features, part).exp().sum(1) for part in anchors.split(50)) / len(anchors)

    def sampled():
        return average(model.head, model.backbone(inputs), torch.rand(2000))

    midpoints = (torch.arange(4000).double() + 0.5) / 4000
    exact = average(copy.deepcopy(model.head).double(), model.backbone(inputs).double(), midpoints)
    typical_error = torch.stack([(sampled() - exact).norm() for _ in range(5)]).median()
    # A Classifier would also level off the smallest probabilities.
    assert (model.head(model.backbone(inputs)).exp() - exact).norm() <= typical_error
    steps = {"2000 random anchors": sampled}
    work = "ICALD's average over anchors"
    race("training", work, lambda: model(inputs).exp(), steps, dict.fromkeys(steps, 50))


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_each_head(race, batch, family):
    models = {name: network(family, name.lower()) for name in ("NLL", "MMD", "ICALD")}
    for model in models.values():
        assert_matches_twins(model, batch)
    steps = {name: training_step(model, batch) for name, model in models.items()}
    race("heads", f"`{family}`", steps.pop("NLL"), steps)
