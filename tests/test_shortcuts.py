"""Work that the forward pass does ahead never changes what autograd gives."""

import copy

import pytest
import torch
from support import ald_params, leaves
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import fastcal
from fastcal import reference
from fastcal.nn._dropout import apply_dropout


@pytest.fixture
def raw_and_labels():
    raw, labels = torch.randn(300, 3 * 7, dtype=torch.float64), torch.randint(7, (300,))
    raw[5, labels[5]], labels[::9] = 500, -100  # a label whose probability underflows
    return raw.requires_grad_(), labels


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_nll_gradient_serves_any_number_of_backward_passes(raw_and_labels, reduction):
    raw, _ = raw_and_labels
    wanted = reference.ald_nll(*raw_and_labels, reduction=reduction)
    (expected,) = torch.autograd.grad(wanted, raw)
    loss = fastcal.ald_nll(*raw_and_labels, reduction=reduction)
    torch.testing.assert_close(loss, wanted)
    torch.autograd.grad(loss, raw, retain_graph=True)[0].zero_()
    loss.backward(retain_graph=True)
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(raw.grad, 5 * expected)


def test_kept_tensors_go_through_saved_tensor_hooks(raw_and_labels):
    params = leaves(ald_params(300, 7), "cpu", torch.float64)

    def gradients(source, wrap=lambda job: job()):
        def job():
            return source.ald_nll(*raw_and_labels) + source.ald_probs(*params).square().sum()

        return torch.autograd.grad(wrap(job), [raw_and_labels[0], *params])

    def transposed_while_saved(job):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.t().contiguous(), torch.t):
            return job()

    for wrap in (transposed_while_saved, lambda job: checkpoint(job, use_reentrant=False)):
        torch.testing.assert_close(gradients(fastcal, wrap), gradients(reference))


def anchored_model(family="ald", share=0.0):
    head = fastcal.nn.AnchoredHead(6, 3, family, hidden_features=8)
    objective = fastcal.objectives.ICALD(beta=2, gradient_scale=share)
    return fastcal.nn.Classifier(nn.Linear(4, 6), head, objective).double()


def derivatives(model, second=False):
    torch.manual_seed(1)
    inputs, labels = torch.randn(9, 4, dtype=torch.float64), torch.randint(3, (9,))
    labels[0] = -100
    loss, parameters = model(inputs, labels), list(model.parameters())
    firsts = torch.autograd.grad(loss, parameters, create_graph=second)
    size = sum(gradient.square().sum() for gradient in firsts)
    return loss, firsts, torch.autograd.grad(size, parameters) if second else ()


@pytest.mark.parametrize("second", [False, True])
@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("family", ["ald", "gumbel"])
def test_joined_streams_match_the_modules(family, share, second):
    model = anchored_model(family, share).eval()
    hooked = copy.deepcopy(model)
    hooked.head.hidden.register_forward_hook(lambda *_: None)
    assert model.head._plain_weights() is not None
    assert hooked.head._plain_weights() is None
    torch.testing.assert_close(derivatives(model, second), derivatives(hooked, second))


def test_joined_streams_with_dropout_match_finite_differences():
    model = anchored_model(share=1)
    steps = [1e-6 * torch.randn_like(parameter) for parameter in model.parameters()]
    slope = sum((g * step).sum() for g, step in zip(derivatives(model)[1], steps, strict=True))
    losses = []
    for sign in (1, -2):
        for parameter, step in zip(model.parameters(), steps, strict=True):
            parameter.data += sign * step
        losses.append(derivatives(model)[0])
    assert (losses[0] - losses[1]).item() / 2 == pytest.approx(slope.item(), rel=1e-6)


def test_a_changed_head_runs_its_own_modules():
    pruned, replaced = anchored_model().eval(), anchored_model().eval()
    prune.custom_from_mask(pruned.head.hidden, "weight", torch.zeros(8, 6))
    overridden = anchored_model().eval()
    overridden.head.raw = lambda *args: 0 * fastcal.nn.AnchoredHead.raw(overridden.head, *args)
    assert all(gradient.eq(0).all() for gradient in derivatives(overridden)[1])
    replaced.head.embedding[1] = nn.Threshold(1e9, 0)
    assert derivatives(pruned)[1][0].eq(0).all()
    names = [name for name, _ in replaced.named_parameters()]
    assert derivatives(replaced)[1][names.index("head.embedding.0.weight")].eq(0).all()


@pytest.mark.parametrize("rate", [0, 0.005, 0.1, 0.25, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    dropped = apply_dropout(nn.Dropout(rate), torch.ones(25_001, 9))
    deviation = (rate * (1 - rate) / len(dropped)) ** 0.5
    assert (dropped.eq(0).double().mean(0) - rate).abs().max() <= 4 * deviation
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-4)
    if rate:
        assert (dropped.T.corrcoef() - torch.eye(9)).abs().max() < 4 / len(dropped) ** 0.5


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("convert", [torch.fx.symbolic_trace, torch.jit.script])
@pytest.mark.parametrize("training", [False, True])
def test_traced_and_scripted_features_keep_their_dropout(convert, training):
    converted = convert(fastcal.nn.ResidualFeatures(8, 8).train(training))
    assert converted.train()(torch.randn(9, 8)).eq(0).any()
    assert converted.eval()(torch.randn(9, 8)).ne(0).all()


@pytest.mark.filterwarnings("ignore::fastcal.FallbackWarning")
def test_batched_gradients_of_joined_streams():
    model, inputs = anchored_model(), torch.randn(9, 4, dtype=torch.float64, requires_grad=True)
    loss, scales = model(inputs, torch.randint(3, (9,))), torch.tensor([1.0, 3.0]).double()
    (plain,) = torch.autograd.grad(loss, inputs, retain_graph=True)
    (batched,) = torch.autograd.grad(loss, inputs, scales, is_grads_batched=True)
    torch.testing.assert_close(batched, torch.stack([plain, 3 * plain]))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ignored_rows_have_no_gradient_whatever_comes_from_above(raw_and_labels, reduction):
    raw, labels = raw_and_labels
    loss = fastcal.ald_nll(raw, labels, reduction=reduction)
    for create_graph in (True, False):
        (gradient,) = torch.autograd.grad(loss * torch.inf, raw, create_graph=create_graph)
        assert gradient[labels < 0].eq(0).all()
