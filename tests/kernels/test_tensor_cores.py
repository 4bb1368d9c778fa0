"""The RBF sum on tensor cores is as exact as by differences, or it gives way to them."""

import math
from unittest import mock

import pytest
import torch
from engines import AS_IF_LARGE, emulated_device, running_on
from support import TOLERANCE, against_twin, assert_rows_close, confident, forecasts

import fastcal
from fastcal.ops import _library

FUSED_AND_PANELS = pytest.mark.parametrize("classes", [12, 130])


@pytest.fixture(params=AS_IF_LARGE)
def device(request):
    with running_on(request.param) as device:
        if device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
            pytest.skip("this GPU is older than sm_80")
        yield device


def is_by_products(device, probs, labels, floor=0.0, **options):
    """Checks the answer. Had the products given way, it would have the very bits of differences."""
    actual, expected = against_twin("smmd_loss", [probs, labels], device, torch.float32, **options)
    assert_rows_close(actual[0], expected[0], TOLERANCE[torch.float32], floor)
    assert_rows_close(actual[1][0].flatten(), expected[1][0].flatten(), TOLERANCE[torch.float32])
    with mock.patch.object(_library, "_allows_tensor_cores", return_value=False):
        plain = against_twin("smmd_loss", [probs, labels], device, torch.float32, **options)[0]
    return not torch.equal(actual[1][0], plain[1][0])


@pytest.mark.parametrize(
    "shape", [(3, 8), (300, 16), (70, 17), (70, 64), (40, 100), (40, 128), (140, 129)], ids=str
)
def test_every_width_and_fill(device, shape):
    probs, _ = forecasts(*shape)
    assert is_by_products(device, probs, torch.randint(2, shape[:1]))


def test_terms_that_cancel_among_many_classes_keep_no_bias(device):
    probs, labels = forecasts(96, 1000)
    expected = fastcal.reference.smmd_loss(probs.double(), labels, bandwidth=0.3).item()
    actual = fastcal.smmd_loss(probs.to(device), labels.to(device), bandwidth=0.3).item()
    assert actual == pytest.approx(expected, abs=2e-10)


@FUSED_AND_PANELS
def test_nearly_uniform_rows_are_centred(device, classes):
    probs = (torch.randn(classes) + 0.02 * torch.randn(40, classes)).softmax(1)
    assert is_by_products(device, probs, torch.randint(2, (40,)))


@FUSED_AND_PANELS
def test_one_wrong_row_among_tiny_residuals(device, classes):
    probs, labels = confident(40, classes, 22, among=6)
    probs[:, -1] += 1e-6
    labels[7] = classes - 1
    assert is_by_products(device, probs, labels)


@FUSED_AND_PANELS
def test_copies_and_ignored_rows_stay_out_of_the_median(device, classes):
    probs, labels = forecasts(40, classes, spread=1)[0], torch.randint(2, (40,))
    probs[:15] = probs[0]
    probs[20::3], labels[20::3] = math.nan, -100
    assert is_by_products(device, probs, labels)


@pytest.mark.parametrize(("classes", "ratio"), [(100, 12), (130, 24)])
@pytest.mark.parametrize("side", [0.97, 1.03])
def test_far_rows_that_lie_close_together_at_the_limit(device, classes, ratio, side):
    """Their large product is followed by many small ones of one sign, and they rule the loss."""
    probs, labels = forecasts(64, classes, spread=0.3)
    probs[::22], labels[::22] = 0.1 * probs[::22], 1
    probs[::22, 0] += 0.9
    bandwidth = side * (probs - probs.mean(0)).norm(dim=1).max().item() / ratio**0.5
    assert is_by_products(device, probs, labels, bandwidth=bandwidth) == (side > 1)


@FUSED_AND_PANELS
def test_a_narrow_median_goes_by_differences(device, classes):
    probs, predicted = confident(40, classes, 14, among=1)
    probs[:4] = probs[:4].roll(1, 1)
    assert not is_by_products(device, probs, predicted + 2)


def test_equal_rows_go_by_differences(device):
    probs = forecasts(1, 10)[0].repeat(20, 1)
    assert not is_by_products(device, probs, torch.randint(2, (20,)))


@FUSED_AND_PANELS
def test_the_value_alone_and_a_bad_row(device, classes):
    probs, labels = (x.to(device) for x in forecasts(30, classes))
    expected = fastcal.reference.smmd_loss(probs.double(), labels % 2)
    assert_rows_close(fastcal.smmd_loss(probs, labels % 2), expected, TOLERANCE[torch.float32])
    probs[3, 1] = math.inf
    assert fastcal.smmd_loss(probs, labels).isnan()


def test_an_emulated_gpu_without_them_goes_by_differences():
    with running_on("emulated_cuda_large"), emulated_device(75, 20 * 1024):
        assert not is_by_products("cpu", forecasts(30, 10)[0], torch.randint(2, (30,)))
