"""The RBF sum by matrix products is as exact as by differences, on both sides of its limit."""

import pytest
import torch
from support import TOLERANCE, against_twin, assert_rows_close, forecasts

import fastcal

LEAST_BANDWIDTH = 32**-0.5  # for which rows of norm 1 still go by products


def assert_close_without_floor(probs, labels, **options):
    actual, expected = against_twin("smmd_loss", [probs, labels], "cpu", torch.float32, **options)
    assert_rows_close(actual[0], expected[0], TOLERANCE[torch.float32])
    assert_rows_close(actual[1][0].flatten(), expected[1][0].flatten(), TOLERANCE[torch.float32])


def confident(rows, classes, margin, among):
    predicted = torch.randint(among, (rows,))
    logits = torch.randn(rows, classes)
    logits[torch.arange(rows), predicted] += margin
    return logits.softmax(1), predicted


@pytest.mark.parametrize("shape", [(2, 8), (25, 9), (49, 130), (97, 11), (410, 12)], ids=str)
def test_strips_and_blocks_of_any_fill(cpu_kernels, shape):
    probs, _ = forecasts(*shape)
    assert_close_without_floor(probs, torch.randint(2, shape[:1]), bandwidth=0.5)


@pytest.mark.parametrize("margin", [8, 14])
def test_tiny_residuals_of_confident_right_rows_keep_their_digits(cpu_kernels, margin):
    probs, predicted = confident(100, 12, margin, among=3)
    probs[:, 11] += 3 * (1 - probs.amax(1))  # a shared error, so that the terms do not cancel
    probs /= probs.sum(1, keepdim=True)
    assert_close_without_floor(probs, predicted)


@pytest.mark.parametrize("bandwidth", [1.01 * LEAST_BANDWIDTH, 0.9 * LEAST_BANDWIDTH, 1e-3])
@pytest.mark.parametrize("margin", [5, 12])
def test_confident_wrong_rows_that_lie_close_together(cpu_kernels, margin, bandwidth):
    probs, predicted = confident(100, 40, margin + 3, among=2)
    assert_close_without_floor(probs, predicted + 2, bandwidth=bandwidth)


@pytest.mark.slow
@pytest.mark.parametrize("bandwidth", [0.17, 0.25, 0.7])
def test_a_cluster_whose_roundings_all_go_one_way(cpu_kernels, bandwidth):
    """A large product, then many equal ones near its last digit. These rule the loss."""
    probs, labels = forecasts(230, 127, spread=0.5)
    probs[::12], labels[::12] = 0.1 / 127, 1
    probs[::12, 0] += 0.9
    assert_close_without_floor(probs, labels, bandwidth=bandwidth)


@pytest.mark.parametrize("classes", [8, 9, 10, 11])
def test_rows_on_either_side_of_half_on_their_label(cpu_kernels, classes):
    """Those above half are stored as residuals, and come first. Each kind ends within a strip."""
    probs, predicted = confident(260, classes, 2.5, among=3)
    assert_close_without_floor(probs, torch.where(torch.arange(260) % 5 > 0, predicted, 0))


@pytest.mark.slow
@pytest.mark.parametrize("bandwidth", [0.13, 0.25])
def test_a_product_that_cancels_after_its_roundings(cpu_kernels, bandwidth):
    """Rows split between the first and last class, of which half are just right."""
    probs, labels = forecasts(230, 127, spread=0.5)
    probs[::12], labels[::12] = 0.02 / 125, 0
    probs[::12, 0], probs[::12, -1] = 0.479, 0.501
    probs[::24] = probs[::24].flip(1)
    assert_close_without_floor(probs, labels, bandwidth=bandwidth)


@pytest.mark.parametrize("spread", [0.05, 1e-3])
@pytest.mark.parametrize("shape", [(2, 8), (210, 10), (70, 131)], ids=str)
def test_nearly_equal_rows(cpu_kernels, shape, spread):
    probs = (torch.randn(shape[1]) + spread * torch.randn(shape)).softmax(1)
    assert_close_without_floor(probs, probs[0].argmin().item() * (torch.arange(shape[0]) % 3 > 0))


@pytest.mark.slow
@pytest.mark.parametrize("distance", [2, 5, 50])
def test_nearly_uniform_rows_and_a_cluster_far_from_them(cpu_kernels, distance):
    """It lies that many bandwidths away, and its roundings all go one way."""
    probs, labels = forecasts(230, 127, spread=0.001)
    probs[::20], labels[::20] = 1 / 127, 1
    probs[::20, 0] += distance * 5e-4
    probs[::20, 1:] -= distance * 5e-4 / 126
    assert_close_without_floor(probs, labels, bandwidth=5e-4)


def test_nearly_equal_rows_that_are_confident_and_right(cpu_kernels):
    """Their residuals are far shorter than their mean."""
    logits = 0.3 * torch.randn(100, 12)
    logits[:, 0] = 9
    assert_close_without_floor(logits.softmax(1), torch.zeros(100, dtype=torch.int64))


@pytest.mark.parametrize("spread", [2, 0.05])
def test_the_value_is_the_same_without_a_gradient(cpu_kernels, spread):
    probs, labels = forecasts(230, 12, spread)
    value = fastcal.smmd_loss(probs, labels)
    assert value == fastcal.smmd_loss(probs.requires_grad_(), labels)
