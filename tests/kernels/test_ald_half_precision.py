"""The CDF ops read float16 and bfloat16 as they lie, and round each gradient once."""

import functools

import pytest
import torch
from support import ald_params, leaves, op_inputs, value_and_gradients

import fastcal
from fastcal.reference import FAMILIES

each_half = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
each_op = pytest.mark.parametrize(
    "name", ["ald_probs", "ald_log_probs", "ald_nll", "icald_penalty"]
)


def assert_as_if_widened(op, inputs, upstream=None):
    wide = leaves(inputs, inputs[0].device, torch.float32)
    expected, expected_gradients = value_and_gradients(op, wide, upstream)
    value, gradients = value_and_gradients(op, inputs, upstream)
    rounded = [x.to(given.dtype) for x, given in zip(expected_gradients, inputs, strict=False)]
    torch.testing.assert_close([value, *gradients], [expected, *rounded], rtol=0, atol=0)


@each_half
@each_op
def test_rows_of_any_width_and_rows_that_underflow(kernel_device, name, half):
    for rows, classes in [(1, 2), (60, 7), (3, 129), (1, 2051)]:
        inputs = op_inputs(name, rows, classes)
        inputs[0][0, 1, :classes] += 4000
        assert_as_if_widened(getattr(fastcal, name), leaves(inputs, kernel_device, half))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_parameter_in_its_own_type_and_layout(kernel_device, family):
    """Under CUDA's autocast a location is a slice in half precision, and exp() gives float32."""
    outputs = torch.rand(3, 21, 3 * 13, device=kernel_device) + 0.5
    params = [outputs[0].bfloat16()[:, 13:26], outputs[1, :, :13].exp(), outputs[2, :, :13].half()]
    params = [x.requires_grad_() for x in params[: len(FAMILIES[family].params)]]
    for op in (fastcal.cdf_probs, fastcal.cdf_log_probs):
        assert_as_if_widened(functools.partial(op, family), params)


def test_one_float64_parameter_widens_the_others(kernel_device):
    theta, sigma, kappa = leaves(ald_params(4, 5), kernel_device, torch.bfloat16)
    expected = fastcal.ald_probs(theta.double(), sigma.double(), kappa.double())
    assert torch.equal(fastcal.ald_probs(theta, sigma.double(), kappa), expected)


@each_half
@pytest.mark.parametrize("scale", [1.0, 2.0**16, 1 / 3])
def test_loss_scale_comes_before_the_rounding(kernel_device, half, scale):
    raw, labels = leaves(op_inputs("ald_nll", 300, 50), kernel_device, half)
    assert_as_if_widened(fastcal.ald_nll, [raw, labels], torch.tensor(scale))


@each_op
def test_no_widened_copy(device, name):
    inputs = leaves(op_inputs(name, rows=50, classes=40), device, torch.bfloat16)
    op = getattr(fastcal, name)
    upstream = torch.ones_like(op(*inputs))
    with torch.profiler.profile(record_shapes=True) as profile:
        value_and_gradients(op, inputs, upstream)
    copied = [x.input_shapes[0] for x in profile.events() if x.name == "aten::copy_"]
    assert [*inputs[0].shape] not in copied


@pytest.mark.slow
@each_op
def test_compiled_exported_and_differentiated_twice(device, name):
    op, inputs = getattr(fastcal, name), leaves(op_inputs(name), device, torch.bfloat16)
    torch.compiler.reset()
    compiled = torch.compile(op, fullgraph=True, backend="aot_eager")
    module = type("Op", (torch.nn.Module,), {"forward": lambda _, *x: op(*x)})()
    exported = torch.export.export(module, tuple(inputs)).module()
    expected = value_and_gradients(op, inputs)
    for other in (compiled, exported):
        torch.testing.assert_close(value_and_gradients(other, inputs), expected, rtol=0, atol=0)

    def second_derivative(inputs):
        (first,) = torch.autograd.grad(op(*inputs).flatten()[0], inputs[0], create_graph=True)
        return torch.autograd.grad(first.sum(), inputs[0])[0].float()

    wide = second_derivative(leaves(inputs, device, torch.float32))
    torch.testing.assert_close(second_derivative(inputs), wide, rtol=2**-8, atol=1e-6)
