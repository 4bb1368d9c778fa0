"""Heads, objectives and the classifier that joins them."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastcal
from fastcal.nn import AnchoredHead, Classifier, DistributionHead
from fastcal.objectives import ICALD, MMD, NLL

ANCHORS = [0.1, 0.5, 0.8]
OBJECTIVES = {"nll": NLL(), "mmd": MMD(0.3), "icald": ICALD(0.3, ANCHORS)}


@pytest.fixture(
    params=["softmax", "gumbel", "ald", "normal", "logistic", "exponential", "lognormal", "weibull"]
)
def family(request):
    return request.param


@pytest.fixture
def batch():
    return torch.randn(12, 5), torch.randint(3, (12,))


def classifier(objective, family="ald"):
    head = (AnchoredHead if isinstance(objective, ICALD) else DistributionHead)(8, 3, family)
    return Classifier(nn.Linear(5, 8), head, objective).eval()


def gradients(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)


def test_heads_give_the_log_probabilities_of_their_raw_outputs():
    features, head = torch.randn(2, 6, 8), DistributionHead(8, 3, t0=-1.0)
    theta, log_sigma, log_kappa = head.raw(features).chunk(3, -1)
    expected = fastcal.ald_log_probs(theta, log_sigma.exp(), log_kappa.exp(), -1.0)
    torch.testing.assert_close(head(features), expected)
    head = DistributionHead(8, 3, "softmax")
    torch.testing.assert_close(head(features), head.raw(features).log_softmax(-1))


def test_head_can_be_confident_among_1000_classes_and_cannot_overflow(family):
    head = DistributionHead(1, 1000, family)
    nn.init.zeros_(head.output.weight)
    nn.init.zeros_(head.output.bias)
    head.output.bias.data[1:1000] = -20 if family in ("softmax", "gumbel", "exponential") else 20
    if family == "weibull":
        head.output.bias.data[1001:] = 1
    assert head(torch.zeros(1)).exp()[0] > 0.9999
    head = DistributionHead(1, 1000, family)
    log_probs = head(torch.tensor([[1e6], [-1e6]]))
    assert all(x.isfinite().all() for x in (log_probs, *gradients(log_probs.mean(), head)))


@pytest.mark.parametrize("t0", [None, -3.0])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("kind", [DistributionHead, AnchoredHead])
def test_a_new_ald_head_is_nearly_linear_in_its_outputs(kind, separate, t0):
    head = kind(8, 3, t0=t0, hidden_features=16, separate_hidden=separate).eval()
    features = 3 * torch.randn(200, 8)
    theta, log_sigma, log_kappa = head.raw(features).chunk(3, -1)
    logits = log_kappa - log_sigma + ((t0 or 0.5) - theta).log()
    assert (head(features).exp() - logits.softmax(-1)).abs().mean() < 0.02


def test_an_ald_head_trains_by_plain_sgd_as_softmax_does():
    centres, labels = 0.4 * torch.randn(50, 64), torch.randint(50, (4000,))
    features = centres[labels] + torch.randn(4000, 64)

    def held_out(family):
        head = DistributionHead(64, 50, family)
        optimizer = torch.optim.SGD(head.parameters(), 0.05, 0.9, weight_decay=5e-4)
        for rows in torch.arange(3000).split(100) * 4:
            optimizer.zero_grad()
            nn.functional.nll_loss(head(features[rows]), labels[rows]).backward()
            optimizer.step()
        return head(features[3000:]).gather(1, labels[3000:, None])

    ald, softmax = held_out("ald"), held_out("softmax")
    assert ald.mean() / softmax.mean() < 1.09
    assert ald.min() > -15


@pytest.mark.parametrize("classes", [2, 1000])
def test_the_floor_moves_no_probability_by_1e_5_and_keeps_a_mask(classes):
    model = Classifier(nn.Identity(), DistributionHead(classes, classes)).double().eval()
    logits = -torch.linspace(0, 60, 601).double()[:, None] * (torch.arange(classes) > 0)
    logits[-1, 1] = -torch.inf
    exact = logits.log_softmax(1)
    model.head.register_forward_hook(lambda *_: exact)
    predicted = model(logits.nan_to_num())
    assert (predicted.exp() - exact.exp()).abs().max() < 5e-6
    assert (predicted[:, 1].diff() < 0).all()
    assert predicted[-1, 1] == -torch.inf


def test_no_prediction_is_certain_beyond_reason(family):
    model = Classifier(nn.Identity(), DistributionHead(8, 3, family)).double()
    features = 200 * torch.randn(500, 8).double()
    exact = model.head(features)
    assert exact.min() < -30
    assert torch.equal(model.train()(features), exact)
    predicted = model.eval()(features)
    assert predicted.min() > -30 or family == "softmax"
    torch.testing.assert_close(predicted.exp(), exact.exp(), rtol=0, atol=1e-5)
    torch.testing.assert_close(predicted.exp().sum(1), torch.ones(500).double())
    assert (predicted.gather(1, exact.argsort(1)).diff(dim=1) >= 0).all()


def test_psi_reads_the_exact_probabilities():
    loss, features = fastcal.losses.GeneralizedCELoss(), 50 * torch.randn(500, 8)
    model = Classifier(nn.Identity(), DistributionHead(8, 3), loss).eval()
    expected = (0.3 * model.head(features)).softmax(-1)
    torch.testing.assert_close(model(features).exp(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("separate", [False, True])
def test_gumbel_head_divides_by_one_scale_per_row(separate):
    head = DistributionHead(8, 3, "gumbel", hidden_features=4, separate_hidden=separate).eval()
    features, anchors = torch.randn(6, 2, 8), torch.rand(2)
    logits, log_scale = head.raw(features).split([3, 1], -1)
    expected = (logits / log_scale.exp()).softmax(-1)
    torch.testing.assert_close(head(features).exp(), expected)
    penalty = fastcal.anchor_penalty("gumbel", logits, log_scale.exp(), anchors=anchors)
    torch.testing.assert_close(penalty, (expected.amax(-1) - anchors).abs().mean())
    assert fastcal.anchor_penalty("gumbel", logits, -log_scale.exp(), anchors=anchors).isnan()


@pytest.mark.parametrize("kind", [DistributionHead, AnchoredHead])
def test_separate_hidden_layers_feed_one_parameter_each(kind):
    head = kind(8, 3, hidden_features=16, separate_hidden=True).eval()
    weight = next(p for p in head.parameters() if p.shape == (48, 8))
    (gradient,) = torch.autograd.grad(head.raw(torch.randn(9, 8))[:, 3:6].sum(), weight)
    assert [bool(block.any()) for block in gradient.chunk(3)] == [False, True, False]


def test_anchored_head_equals_layers_over_a_replicated_batch():
    head, features, anchors = AnchoredHead(8, 3).eval(), torch.randn(6, 8), torch.rand(6, 4)
    embedding = head.embedding(anchors.reshape(-1, 1)).exp()

    def joint(layer, columns, inputs):
        weight = torch.cat([layer.weight, columns.weight], 1)
        return F.linear(torch.cat([inputs, embedding], 1), weight, layer.bias)

    hidden = joint(head.hidden, head.anchor_to_hidden, features.repeat_interleave(4, 0)).relu()
    expected = joint(head.output, head.anchor_to_output, hidden).reshape(6, 4, 9)
    torch.testing.assert_close(head.raw(features, anchors), expected)
    torch.testing.assert_close(head(features, anchors[0]), head(features, anchors[:1].expand(6, 4)))


def test_prediction_rules(family):
    head, features = AnchoredHead(8, 3, family).eval().double(), torch.randn(6, 8).double()
    assert head.anchor == 1
    grid = (torch.arange(4000.0).double() + 0.5) / 4000
    torch.testing.assert_close(head(features), head(features, torch.ones(1))[:, 0])
    head.anchor = 0.25
    torch.testing.assert_close(head(features), head(features, torch.tensor([0.25]))[:, 0])
    head.anchor = "mean"
    average = head(features, grid).exp().mean(1)
    torch.testing.assert_close(head(features).exp(), average, rtol=0, atol=2e-4)


def test_select_anchor_finds_the_least_nll():
    head, features = AnchoredHead(8, 3), torch.randn(50, 8)
    nn.init.normal_(head.anchor_to_output.weight)
    labels = torch.randint(3, (50,))
    chosen, grid = head.select_anchor(features, labels), torch.linspace(0, 1, 21)
    assert head.training
    losses = -head.eval()(features, grid)[torch.arange(50), :, labels].mean(0)
    assert chosen == head.anchor == pytest.approx(grid[losses.argmin()].item())


@pytest.mark.parametrize("anchor", [0.35, "mean"])
def test_anchor_is_saved(anchor, tmp_path, batch):
    model, other = classifier(ICALD()), classifier(ICALD())
    model.head.anchor = anchor
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    other.load_state_dict(torch.load(tmp_path / "weights.pt", weights_only=True))
    for twin in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.head.anchor == anchor
        assert torch.equal(twin(batch[0]), model(batch[0]))


@pytest.mark.parametrize("name", OBJECTIVES)
def test_objective_is_its_formula(name, family, batch):
    (x, labels), model = batch, classifier(OBJECTIVES[name], family)
    expected = F.nll_loss(model(x), labels)
    if name == "mmd":
        expected = expected + 0.3 * fastcal.reference.smmd_loss(model(x).exp(), labels)
    if name == "icald":
        anchors = torch.tensor(ANCHORS)
        confidence = model.head(model.backbone(x).detach(), anchors).exp().amax(-1)
        expected = expected + 0.3 * (confidence - anchors).abs().mean()
    with fastcal.backend("native"):
        loss = model(x, labels)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients(loss, model), gradients(expected, model))


@pytest.mark.parametrize("name", OBJECTIVES)
def test_ignored_rows_are_left_out(name, family, batch):
    (x, labels), model = batch, classifier(OBJECTIVES[name], family)
    labels[8:] = -100
    torch.testing.assert_close(model(x, labels), model(x[:8], labels[:8]))
    torch.testing.assert_close(model(x.view(3, 4, 5), labels.view(3, 4)), model(x, labels))


def test_gradient_scale_sets_what_reaches_the_backbone(batch):
    model, calls = classifier(ICALD()), []
    model.backbone.register_forward_hook(lambda _, inputs, output: calls.append(len(output)))

    def backbone_gradient(objective):
        model.objective = objective
        return gradients(model(*batch), model.backbone)[0]

    alone = backbone_gradient(NLL())
    none, quarter, full = (backbone_gradient(ICALD(1, ANCHORS, s)) - alone for s in (0, 0.25, 1))
    assert not none.any()
    assert full.any()
    torch.testing.assert_close(quarter, full / 4)
    assert calls == [12] * 4


def test_penalty_makes_confidence_follow_the_anchor():
    head, features = AnchoredHead(8, 4, hidden_features=32, dropout=0), torch.randn(64, 8)
    labels, anchors = features[:, :4].argmax(1), torch.tensor([0.4, 0.6, 0.8])
    optimizer, objective = torch.optim.Adam(head.parameters(), 0.01), ICALD(beta=2, anchors=16)
    for _ in range(400):
        optimizer.zero_grad()
        objective(head, features, labels).backward()
        optimizer.step()
    confidence = head(features, anchors).exp().amax(-1).mean(0)
    torch.testing.assert_close(confidence, anchors, rtol=0, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", OBJECTIVES)
def test_compiles_exports_and_runs_under_autocast(name, family, batch):
    torch.compiler.reset()
    model = classifier(OBJECTIVES[name], family)
    expected = model(*batch)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")(*batch)
    torch.testing.assert_close(gradients(compiled, model), gradients(expected, model))
    exported = torch.export.export(model, batch[:1]).module()
    torch.testing.assert_close(exported(batch[0]), model(batch[0]))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(*batch), expected, rtol=0.02, atol=0)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "family must be one of", lambda: DistributionHead(8, 3, "beta")),
        (ValueError, "num_classes must be at least 2", lambda: AnchoredHead(8, 1)),
        (ValueError, "t0 must be None", lambda: DistributionHead(8, 3, "softmax", t0=1)),
        (ValueError, "need hidden_features", lambda: DistributionHead(8, 3, dropout=0.1)),
        (ValueError, r"features must .*8\]", lambda: DistributionHead(8, 3)(torch.ones(2, 7))),
        (
            ValueError,
            "anchors must",
            lambda: AnchoredHead(8, 3)(torch.ones(2, 8), torch.ones(3, 1)),
        ),
        (ValueError, "anchor must", lambda: setattr(AnchoredHead(8, 3), "anchor", 1.5)),
        (ValueError, "anchor must", lambda: setattr(AnchoredHead(8, 3), "anchor", "best")),
        (ValueError, "alpha must", lambda: MMD(-1)),
        (ValueError, "anchors must", lambda: ICALD(anchors=0)),
        (ValueError, "anchors must", lambda: ICALD(anchors=[2.0])),
        (ValueError, "gradient_scale must", lambda: ICALD(gradient_scale=2)),
        (ValueError, "objective must", lambda: classifier("hinge")),
        (TypeError, "AnchoredHead", lambda: classifier("icald")),
        (TypeError, "head must", lambda: Classifier(nn.Identity(), nn.Linear(8, 3))),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call()
