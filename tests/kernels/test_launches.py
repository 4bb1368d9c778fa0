"""How often the CDF ops launch on CUDA, and the sizes at which they change their way of working."""

import pytest
import torch
from engines import emulated, running_on
from support import (
    TOLERANCE,
    against_twin,
    ald_params,
    assert_rows_close,
    leaves,
    value_and_gradients,
)

import fastcal


def inputs_of(name, rows, classes):
    if name == "ald_nll":
        return [torch.randn(rows, 3 * classes), torch.randint(classes, (rows,))]
    return ald_params(rows, classes)


@pytest.mark.parametrize(
    ("name", "rows", "classes", "expected"),
    [
        ("ald_probs", 128, 10, (1, 1)),
        ("ald_nll", 128, 10, (1, 1)),
        ("ald_probs", 300, 100, (1, 1)),
        ("ald_nll", 257, 10, (2, 1)),  # Here and below, one of two is a memset of counters.
        ("ald_nll", 5000, 2, (2, 1)),
        ("ald_nll", 2, 5000, (2, 2)),
    ],
)
def test_emulated_launches_forward_and_backward(name, rows, classes, expected):
    launches = emulated("launches")
    with running_on("emulated_cuda"):
        launches.value = 0
        value = getattr(fastcal, name)(
            *leaves(inputs_of(name, rows, classes), "cpu", torch.float32)
        )
        forward = launches.value
        value.sum().backward()
    assert (forward, launches.value - forward) == expected


@pytest.mark.parametrize(
    ("rows", "classes"), [(102, 10), (103, 10), (204, 10), (205, 10), (4096, 2), (8193, 2)]
)
def test_total_of_one_block_or_several(cuda_device, dtype, rows, classes):
    raw, labels = inputs_of("ald_nll", rows, classes)
    labels[::7] = -100
    actual, expected = against_twin("ald_nll", [raw, labels], cuda_device, dtype)
    assert_rows_close(actual[0], expected[0], TOLERANCE[dtype])
    assert_rows_close(actual[1][0], expected[1][0], TOLERANCE[dtype], floor=1 / rows / classes)


def test_a_lone_class_has_probability_exactly_one(cuda_device, dtype):
    params = leaves(ald_params(1300, 1), cuda_device, dtype)
    probs, gradients = value_and_gradients(fastcal.ald_probs, params)
    assert probs.eq(1).all()
    assert all(gradient.eq(0).all() for gradient in gradients)


@pytest.mark.parametrize("classes", [2048, 2049, 6001])
@pytest.mark.parametrize("name", ["ald_probs", "ald_log_probs", "ald_nll", "icald_penalty"])
def test_rows_in_several_parts(cuda_device, dtype, name, classes):
    """The rows are ordinary, underflowing, and led by one class in their last part."""
    theta, sigma, kappa = ald_params(3, 1, classes)
    theta = theta.abs()
    theta[0, 0, 5], theta[1], theta[2, 0, -1] = -1, theta[1] + 4000, -1
    inputs = [theta, sigma, kappa]
    if name == "ald_nll":
        theta[0, 0, -2] = 300  # a label whose probability underflows
        labels = torch.tensor([[classes - 2], [classes // 2], [classes - 1]])
        inputs = [torch.cat([theta, sigma.log(), kappa.log()], -1), labels]
    elif name == "icald_penalty":
        inputs.append(torch.rand(3, 1))
    actual, expected = against_twin(name, inputs, cuda_device, dtype)
    tolerance = max(TOLERANCE[dtype], 1e-10)  # as for any log CDFs near -5000
    assert_rows_close(actual[0], expected[0], tolerance)
    gradients = [torch.cat(side[1][:3], -1) for side in (actual, expected)]
    assert_rows_close(*gradients, tolerance, floor=gradients[1].std())


def test_parts_of_a_language_models_row_and_of_more_than_a_warp_gathers(cuda_device):
    for classes in (50257, 70001):
        raw, labels = inputs_of("ald_nll", 2, classes)
        raw[0], labels[0] = torch.nan, -100
        raw, labels = leaves([raw, labels], cuda_device, torch.float32)
        loss, (gradient,) = value_and_gradients(fastcal.ald_nll, [raw, labels])
        counted = leaves([raw[1:], labels[1:]], "cpu", torch.float64)
        expected = value_and_gradients(fastcal.reference.ald_nll, counted)
        assert_rows_close(loss, expected[0], TOLERANCE[torch.float32])
        assert_rows_close(gradient[1:], expected[1][0], TOLERANCE[torch.float32])
        assert gradient[0].eq(0).all()


def test_tied_classes_in_different_parts(cuda_device):
    theta = torch.ones(1, 1, 5000)
    theta[..., [2500, 4500]] = 0
    ones = torch.ones_like(theta)
    inputs = leaves([theta, ones, ones, torch.zeros(1)], cuda_device, torch.float32)
    fastcal.icald_penalty(*inputs).backward()
    assert (inputs[0].grad.flatten() < 0).nonzero().flatten().tolist() == [2500]


@pytest.mark.parametrize("strided", range(4))
def test_full_tiles_with_a_gap_in_one_matrix(cuda_device, dtype, strided):
    *dense, upstream = leaves([*ald_params(90, 50), torch.randn(90, 50)], cuda_device, dtype)
    *params, above = (
        x.repeat(1, 2)[:, :50] if k == strided else x for k, x in enumerate([*dense, upstream])
    )
    torch.testing.assert_close(
        value_and_gradients(fastcal.ald_probs, params, above),
        value_and_gradients(fastcal.ald_probs, dense, upstream),
        rtol=0,
        atol=0,
    )


def test_rows_too_far_apart_to_share_a_tile(cuda_device):
    dense = leaves(ald_params(2, 5), cuda_device, torch.float32)
    apart = torch.empty(2, 2**21 + 1, device=cuda_device)[:, :5].copy_(dense[0].detach())
    assert torch.equal(fastcal.ald_probs(apart, *dense[1:]), fastcal.ald_probs(*dense))


@pytest.mark.parametrize("size", [1e-30, 1e35])
def test_upstream_gradient_of_any_size(kernel_device, size):
    params = leaves(ald_params(9, 7), kernel_device, torch.float32)
    upstream = torch.randn(9, 7)
    scaled, plain = (
        value_and_gradients(fastcal.ald_probs, params, x * upstream) for x in (size, 1)
    )
    assert_rows_close(torch.cat(scaled[1], -1) / size, torch.cat(plain[1], -1), 1e-5)
