"""The row pass through a last layer, against torch's own losses on logits that are stored."""

import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from simulated_gpu import simulated_gpu
from support import TOLERANCE, assert_rows_close
from torch.utils._python_dispatch import TorchDispatchMode

import fastcal
from fastcal.ops import _linear_row_stats

REAL = ("nll", "confidence", "entropy", "brier")


def tiles_of(logits, rows):
    return mock.patch.dict(_linear_row_stats._TILES, cpu=(logits, rows), cuda=(logits, rows))


def layer(shape, classes, dtype=torch.float32, device="cpu", width=8):
    """Hidden rows, a weight, labels of which a third are right and some ignored, and a bias."""
    hidden, weight, bias = (
        torch.randn(*shape, width),
        torch.randn(classes, width),
        torch.randn(classes),
    )
    labels, draws = torch.randint(classes, shape), torch.rand(shape)
    labels = labels.where(draws > 1 / 3, F.linear(hidden, weight, bias).argmax(-1))
    hidden, weight, bias = (x.to(device, dtype).requires_grad_() for x in (hidden, weight, bias))
    return hidden, weight, labels.masked_fill(draws > 0.8, -100).to(device), bias


def stored_fields(hidden, weight, labels, bias, temperature=1, logit_scale=1, softcap=None):
    logits = logit_scale * F.linear(hidden.double(), weight.double(), bias.double())
    logs = ((softcap * (logits / softcap).tanh() if softcap else logits) / temperature).log_softmax(
        -1
    )
    probs, one_hot = logs.exp(), F.one_hot(labels.clamp(min=0), len(weight))
    nll = F.nll_loss(logs.flatten(0, -2), labels.flatten(), reduction="none").view(labels.shape)
    entropy = -(probs * logs.clamp(min=-1e3)).sum(-1)
    fields = nll, probs.amax(-1), entropy, (probs - one_hot).square().sum(-1)
    return torch.stack(fields) * (labels != -100), probs.argmax(-1).where(labels != -100, -1)


def real_fields(*inputs, **options):
    stats = fastcal.linear_row_stats(*inputs, **options)
    return torch.stack([getattr(stats, name) for name in REAL])


def assert_same_with_gradients(found, expected, inputs, tolerance):
    assert_rows_close(found.flatten(1), expected.flatten(1), tolerance)
    leaves, upstream = [x for x in inputs if x.requires_grad], torch.randn_like(found)
    gradients = (torch.autograd.grad(x, leaves, upstream.to(x)) for x in (found, expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert_rows_close(ours.flatten(), theirs.flatten(), tolerance)


@pytest.mark.parametrize("options", [{}, {"temperature": 1.5, "logit_scale": 0.7, "softcap": 4.0}])
def test_values_and_gradients_are_those_of_stored_logits(engine_device, dtype, options):
    # Whole rows; spans that are read a row to a lane; and long spans with a short last one.
    for classes, tile in ((5, (2**21, 1024)), (50, (64, 4)), (195, (384, 4))):
        inputs = layer((2, 7), classes, dtype, engine_device)
        expected, predicted = stored_fields(*inputs, **options)
        with tiles_of(*tile):
            assert torch.equal(fastcal.linear_row_stats(*inputs, **options).predicted, predicted)
            found = real_fields(*inputs, **options)
            assert_same_with_gradients(found, expected, inputs, TOLERANCE[dtype])


def test_masks_ties_and_bad_rows_across_spans(kernel_device):
    hidden, weight, labels, bias = (x.detach() for x in layer((4,), 160, device=kernel_device))
    bias[:], hidden[0], hidden[1:3, 0] = 0, 0, math.nan
    bias[:70] = bias[96:128] = -math.inf
    labels[:] = torch.tensor([100, 80, -100, 159])
    with tiles_of(128, 4):
        stats = fastcal.linear_row_stats(hidden, weight, labels, bias)
    assert stats.predicted[:3].tolist() == [70, -1, -1]
    expected = [math.inf, math.nan, 0, F.cross_entropy(weight @ hidden[3] + bias, labels[3]).item()]
    assert stats.nll.tolist() == pytest.approx(expected, nan_ok=True)
    assert stats.confidence[0].item() == pytest.approx(1 / 58)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast_round_as_linear_does(device, half):
    inputs = layer((300,), 300, device=device)
    with tiles_of(64, 4), torch.autocast(device, half):  # 75 blocks add up to each gradient
        found = real_fields(*inputs)
        stats = fastcal.row_stats(F.linear(*inputs[:2], inputs[3]), inputs[2])
        expected = torch.stack([getattr(stats, name) for name in REAL])
        assert found.dtype == torch.float32
        assert_same_with_gradients(found, expected, inputs, 2 * torch.finfo(half).eps)


@pytest.mark.parametrize("frozen", [0, 1, 3])
def test_a_frozen_input_costs_no_product(frozen):
    inputs = layer((9,), 40)
    inputs[frozen].requires_grad_(False)
    found = real_fields(*inputs, logit_scale=2)
    add = _linear_row_stats._add_product
    with mock.patch.object(_linear_row_stats, "_add_product", wraps=add) as products:
        assert_same_with_gradients(found, stored_fields(*inputs, logit_scale=2)[0], inputs, 1e-5)
    assert products.call_count == (2 if frozen == 3 else 1)


@pytest.mark.parametrize("softcap", [None, 3.0])
def test_on_a_gpu_nothing_is_waited_for_and_ignored_rows_may_hold_nan(softcap):
    *inputs, bias = (x.detach() for x in layer((30,), 70))
    inputs[0][inputs[2] == -100] = math.nan
    options = 7, 1.0, 1.0, softcap or 0.0, -100

    def both_passes(hidden, weight, labels, bias):
        given = [hidden, weight, bias, labels]
        result, state = _linear_row_stats._forward(given, *options)
        return result, *_linear_row_stats._backward(given, state, result.abs(), *options)

    with tiles_of(256, 8):
        with simulated_gpu() as traffic:
            found = both_passes(*(x.cuda() for x in (*inputs, bias)))
            assert traffic.left == 0
        torch.testing.assert_close(found, both_passes(*inputs, bias))


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, _, args=(), options=None):
        result = function(*args, **options or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes() // result.itemsize)
        return result


def test_no_array_is_larger_than_a_tile():
    hidden, weight, labels, _ = (x.detach() for x in layer((500,), 1000, width=2))
    inputs, options = [hidden, weight, labels], (3, 1.0, 1.0, 5.0, -100)
    with tiles_of(4096, 64), LargestTensor() as largest:
        result, state = _linear_row_stats._forward(inputs, *options)
        _linear_row_stats._backward(inputs, state, result, *options)
    assert largest.size == 4096


@pytest.mark.parametrize("shape", [(0, 3), (4,), ()])
def test_no_rows_that_count(engine_device, shape):
    hidden, weight, labels, bias = layer(shape, 5, device=engine_device)
    stats = fastcal.linear_row_stats(hidden, weight, labels.fill_(-100), bias)
    assert stats.nll.shape == shape
    assert stats.predicted.eq(-1).all()
    stats.nll.sum().backward()
    assert not any(x.grad.any() for x in (hidden, weight, bias))


def test_strided_inputs_and_a_weight_that_is_also_the_embedding():
    _, weight, labels, bias = layer((3, 6), 40)
    turned = weight.detach().T.contiguous().T.requires_grad_()
    hidden = turned[torch.randint(40, (3, 7))][:, :-1]
    found = fastcal.linear_row_stats(hidden, turned, labels, bias).nll.sum()
    expected = stored_fields(hidden, turned, labels, bias)[0][0].sum()
    gradients = (torch.autograd.grad(x, turned, retain_graph=True) for x in (found, expected))
    torch.testing.assert_close(*gradients)


def test_second_derivatives_by_finite_differences():
    assert torch.autograd.gradgradcheck(real_fields, layer((3,), 4, torch.float64, width=2))


class Fields(torch.nn.Module):
    def forward(self, *inputs):
        return real_fields(*inputs, softcap=5.0)


@pytest.mark.slow
@pytest.mark.parametrize("is_frozen", [False, True])
def test_compiled_and_exported(device, is_frozen):
    inputs = layer((2, 5), 40, device=device)
    inputs[1].requires_grad_(not is_frozen)
    exported = torch.export.export(Fields(), tuple(x.detach() for x in inputs)).module()
    for function in (torch.compile(Fields(), fullgraph=True, backend="aot_eager"), exported):
        expected = stored_fields(*inputs, softcap=5)[0]
        assert_same_with_gradients(function(*inputs), expected, inputs, 1e-5)
    arguments = [*inputs[:2], inputs[3], inputs[2]], 5 if is_frozen else 7, 1.0, 1.0, 0.0, -100
    torch.library.opcheck(torch.ops.fastcal.linear_row_stats, arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": torch.zeros(8, 5)}, r"\[\.\.\., D\] and \[C, D\]"),
        ({"weight": torch.zeros(1, 8)}, "two classes or more"),
        ({"weight": torch.zeros(5, 8).half()}, "weight must have the type of hidden"),
        ({"bias": torch.zeros(4)}, r"bias must have shape \(5,\)"),
        ({"labels": torch.tensor([0, 5, 1])}, "got 5 in row 1"),
        ({"labels": torch.zeros(3, 5)}, r"labels must have shape \(3,\)"),
        ({"softcap": 0}, "softcap"),
        ({"logit_scale": -1}, "logit_scale"),
    ],
)
def test_bad_layers_are_named(change, message):
    given = dict(zip(("hidden", "weight", "labels", "bias"), layer((3,), 5), strict=True))
    with pytest.raises((TypeError, ValueError), match=message):
        fastcal.linear_row_stats(**given | change)
