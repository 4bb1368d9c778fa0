"""How often the CDF ops launch on CUDA, and the sizes at which they change their way of working."""

import pytest
import torch
from engines import emulated, running_on
from support import TOLERANCE, against_twin, ald_params, assert_rows_close, leaves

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
        ("ald_nll", 257, 10, (2, 1)),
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


@pytest.mark.parametrize("rows", [64, 65, 256, 257])
def test_total_of_one_block_or_several(cuda_device, dtype, rows):
    raw, labels = inputs_of("ald_nll", rows, 10)
    labels[::7] = -100
    actual, expected = against_twin("ald_nll", [raw, labels], cuda_device, dtype)
    assert_rows_close(actual[0], expected[0], TOLERANCE[dtype])
    assert_rows_close(actual[1][0], expected[1][0], TOLERANCE[dtype], floor=1 / rows / 10)


def test_a_lone_class_has_probability_exactly_one(cuda_device, dtype):
    assert fastcal.ald_probs(*leaves(ald_params(300, 1), cuda_device, dtype)).eq(1).all()
