"""The ICALD step's derivatives, and layers that a user has changed or converted."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import fastcal


def anchored_model(share=0.0):
    head = fastcal.nn.AnchoredHead(6, 3, hidden_features=8)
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
def test_derivatives_match_those_of_the_twins(share, second):
    model = anchored_model(share=share).eval()
    with fastcal.backend("reference"):
        expected = derivatives(model, second)
    torch.testing.assert_close(derivatives(model, second), expected)


def test_gradients_with_dropout_match_finite_differences():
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


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("convert", [torch.fx.symbolic_trace, torch.jit.script])
@pytest.mark.parametrize("training", [False, True])
def test_traced_and_scripted_features_keep_their_dropout(convert, training):
    converted = convert(fastcal.nn.ResidualFeatures(8, 8).train(training))
    assert converted.train()(torch.randn(9, 8)).eq(0).any()
    assert converted.eval()(torch.randn(9, 8)).ne(0).all()


@pytest.mark.filterwarnings("ignore::fastcal.FallbackWarning")
def test_batched_gradients():
    model, inputs = anchored_model(), torch.randn(9, 4, dtype=torch.float64, requires_grad=True)
    loss, scales = model(inputs, torch.randint(3, (9,))), torch.tensor([1.0, 3.0]).double()
    (plain,) = torch.autograd.grad(loss, inputs, retain_graph=True)
    (batched,) = torch.autograd.grad(loss, inputs, scales, is_grads_batched=True)
    torch.testing.assert_close(batched, torch.stack([plain, 3 * plain]))
