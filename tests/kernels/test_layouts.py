"""Strides, leading axes, half precision and repeatability, for every op on every kernel."""

import pytest
import torch
from support import OPS, assert_rows_close, leaves, op_inputs, value_and_gradients

import fastcal

LAYOUTS = {
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "leading_axes_swapped": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "every_other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "columns_of_a_wider_tensor": lambda x: torch.cat([x, x, x], -1)[..., x.shape[-1] :].chunk(
        2, -1
    )[0],
    "misaligned": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
    "broadcast_rows": lambda x: x[:1, :1].expand(x.shape),
    "broadcast_first_axis": lambda x: x[:1].expand(x.shape),
    "lazily_negated": lambda x: (-x)._neg_view(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPS)
def test_any_strides(kernel_device, name, layout):
    op, arrange = getattr(fastcal, name), LAYOUTS[layout]
    for classes in (3, 20):
        inputs = [x.to(kernel_device) for x in op_inputs(name, classes=classes)]
        strided = [arrange(x).requires_grad_(x.is_floating_point()) for x in inputs]
        dense = leaves(
            [x.clone(memory_format=torch.contiguous_format) for x in strided],
            kernel_device,
            torch.float32,
        )
        upstream = torch.randn_like(op(*dense))
        upstream = arrange(upstream) if upstream.ndim else upstream
        torch.testing.assert_close(
            value_and_gradients(op, strided, upstream),
            value_and_gradients(op, dense, upstream.contiguous()),
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_apart_in_memory_at_every_vector_width(kernel_device, dtype):
    for classes in (*range(2, 19), 31, 32, 33, 49):
        raw = torch.randn(37, 3 * classes, dtype=dtype, device=kernel_device).requires_grad_()
        labels = torch.randint(classes, (37,), device=kernel_device)
        found = value_and_gradients(fastcal.ald_nll, [raw, labels])
        with fastcal.backend("reference"):
            torch.testing.assert_close(found, value_and_gradients(fastcal.ald_nll, [raw, labels]))


@pytest.mark.parametrize("name", OPS)
def test_gradient_of_a_sum(kernel_device, name):
    op, inputs = getattr(fastcal, name), leaves(op_inputs(name), kernel_device, torch.float64)
    summed = value_and_gradients(lambda *x: op(*x).sum(), inputs, torch.tensor(1.0))
    torch.testing.assert_close(
        summed[1], value_and_gradients(op, inputs, torch.ones_like(op(*inputs)))[1]
    )


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", OPS)
def test_half_precision_is_computed_in_float32(engine_device, name, half):
    op, inputs = getattr(fastcal, name), leaves(op_inputs(name), engine_device, half)
    expected, expected_gradients = value_and_gradients(
        op, leaves(inputs, engine_device, torch.float32)
    )
    for autocast in (False, True):
        with torch.autocast(engine_device, half, enabled=autocast):
            value, gradients = value_and_gradients(op, inputs)
        assert value.dtype == torch.float32
        assert torch.equal(value, expected)
        assert all(map(torch.equal, gradients, (x.to(half) for x in expected_gradients)))


@pytest.mark.parametrize("name", OPS)
def test_repeats_its_bits_and_leaves_inputs_alone(kernel_device, name):
    op = getattr(fastcal, name)
    inputs = leaves(op_inputs(name, rows=150, classes=21), kernel_device, torch.float32)
    copies = [x.clone() for x in inputs]
    first, second = value_and_gradients(op, inputs), value_and_gradients(op, inputs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert all(map(torch.equal, inputs, copies))


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("name", OPS)
def test_any_thread_count(name, threads, request):
    op = getattr(fastcal, name)
    inputs = leaves(op_inputs(name, rows=700, classes=21), "cpu", torch.float64)
    expected = value_and_gradients(op, inputs)
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    value, gradients = value_and_gradients(op, inputs)
    assert_rows_close(value, expected[0], 1e-12)
    assert_rows_close(gradients[0], expected[1][0], 1e-12)
