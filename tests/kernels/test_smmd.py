"""The SMMD loss against known answers, a loop over pairs and the twin, on every engine."""

import itertools
import math

import numpy as np
import pytest
import torch
from support import TOLERANCE, against_twin, assert_rows_close, cases, forecasts, leaves

import fastcal

SHAPES = list(itertools.product([2, 3, 9, 33, 70], [2, 3, 5, 17]))
SHAPES += [(129, 2), (257, 4), (131, 10), (65, 13), (66, 16), (140, 33), (40, 100), (12, 1003)]
SHAPES += [(530, 3), (700, 2)]  # several blocks and threads


LEVELS, KERNELS = ["canonical", "top_label", "marginal"], ["rbf", "laplacian"]
each_level = pytest.mark.parametrize("level", LEVELS)
each_kernel = pytest.mark.parametrize("kernel", KERNELS)


def assert_matches_twin(probs, labels, device, dtype, **options):
    actual, expected = against_twin("smmd_loss", [probs, labels], device, dtype, **options)
    # The pairs' terms cancel; 1 / N is the size of the loss for a calibrated model.
    assert_rows_close(actual[0], expected[0], TOLERANCE[dtype], floor=1 / len(probs))
    assert_rows_close(actual[1][0].flatten(), expected[1][0].flatten(), TOLERANCE[dtype])


@pytest.mark.parametrize("case", cases("smmd"), ids="{0[name]}-{0[level]}-{0[kernel]}".format)
def test_known_answers(case, pair_engine_device, dtype):
    inputs = [torch.tensor(case["probs"]), torch.tensor(case["labels"])]
    probs, labels = leaves(inputs, pair_engine_device, dtype)
    for bandwidth in ["median"] + case["bandwidths"] * (len(case["bandwidths"]) == 1):
        options = {"level": case["level"], "kernel": case["kernel"], "bandwidth": bandwidth}
        loss = fastcal.smmd_loss(probs, labels, **options)
        assert loss.item() == pytest.approx(case["loss"], rel=TOLERANCE[dtype])
        expected = torch.tensor(case["gradient"], dtype=torch.float64)
        assert_rows_close(torch.autograd.grad(loss, probs)[0], expected, TOLERANCE[dtype])


def test_matches_a_loop_over_pairs(pair_engine_device):
    probs, labels = forecasts(12, 3)
    points = probs.double().numpy()
    residuals = np.eye(3)[labels] - points
    terms = [
        math.exp(-(math.dist(points[i], points[j]) ** 2) / (2 * 0.3**2))
        * residuals[i]
        @ residuals[j]
        for i, j in itertools.permutations(range(12), 2)
    ]
    loss = fastcal.smmd_loss(
        *leaves([probs, labels], pair_engine_device, torch.float64), bandwidth=0.3
    )
    assert loss.item() == pytest.approx(np.mean(terms), rel=1e-12)


@each_kernel
def test_matches_twin_on_awkward_shapes(pair_device, dtype, kernel):
    for shape in SHAPES:
        assert_matches_twin(*forecasts(*shape), pair_device, dtype, kernel=kernel)


@each_kernel
@pytest.mark.parametrize("level", LEVELS[1:])
def test_levels_on_a_line_match_twin(pair_device, dtype, level, kernel):
    for shape in [(2, 2), (3, 1), (9, 3), (70, 2), (33, 17), (257, 5)]:
        assert_matches_twin(*forecasts(*shape), pair_device, dtype, level=level, kernel=kernel)


@each_level
@each_kernel
def test_ties_between_rows_and_between_classes(pair_device, level, kernel):
    for classes in (2, 4):
        counts = torch.randint(1, 4, (60, classes))
        probs, labels = counts / counts.sum(1, keepdim=True), torch.randint(classes, (60,))
        assert_matches_twin(probs, labels, pair_device, torch.float64, level=level, kernel=kernel)


@each_kernel
@pytest.mark.parametrize("classes", [2, 4, 20])
def test_confident_rows(pair_device, classes, kernel):
    for margin in (12, 30, 60, 80, 88):
        logits = torch.randn(90, classes)
        logits[:, 0] += margin
        labels = (torch.rand(90) < 0.2).long()
        assert_matches_twin(logits.softmax(1), labels, pair_device, torch.float32, kernel=kernel)


def test_laplacian_pulls_rows_far_closer_than_the_bandwidth(pair_device):
    probs, labels = forecasts(10, 3)
    probs[:4] = torch.tensor([1.0, 0, 0]) + 1e-25 * torch.rand(4, 3)
    labels[:4] = 1
    assert_matches_twin(probs, labels, pair_device, torch.float32, kernel="laplacian")


@each_level
@each_kernel
def test_any_bandwidth(pair_device, dtype, level, kernel):
    probs, labels = forecasts(20, 3)
    probs[10:] = probs[:10]
    for bandwidth in (1e-60, 1e-40, 1e-25, 1e-3, 50.0, 1e60):
        options = {"level": level, "kernel": kernel, "bandwidth": bandwidth}
        assert_matches_twin(probs, labels, pair_device, dtype, **options)


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_value_is_the_same_without_gradient(pair_device, classes):
    probs, labels = leaves(forecasts(150, classes), pair_device, torch.float32)
    torch.testing.assert_close(
        fastcal.smmd_loss(probs.detach(), labels),
        fastcal.smmd_loss(probs, labels),
        rtol=1e-5,
        atol=0,
    )


@each_level
@pytest.mark.parametrize("classes", [2, 3, 20])
def test_ignored_rows_are_left_out(pair_engine_device, classes, level):
    probs, labels = forecasts(80, classes)
    labels[::3], probs[::6] = -100, math.nan
    probs, labels = leaves([probs, labels], pair_engine_device, torch.float64)
    losses = (
        fastcal.smmd_loss(probs[rows], labels[rows], level=level) for rows in (..., labels >= 0)
    )
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, probs)) for loss in losses))


@each_level
def test_fewer_than_two_rows_give_a_zero_that_backpropagates(pair_engine_device, level):
    for rows, classes, kernel in itertools.product([0, 1], [2, 3, 20], KERNELS):
        probs, labels = leaves(forecasts(rows, classes), pair_engine_device, torch.float32)
        loss = fastcal.smmd_loss(probs, labels, level=level, kernel=kernel)
        loss.backward()
        assert loss == 0
        assert torch.equal(probs.grad, torch.zeros_like(probs))


@each_level
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("bandwidth", ["median", 0.5])
def test_not_finite(pair_engine_device, level, value, bandwidth):
    for rows, classes, column in [
        (1, 2, 0),
        (1, 3, 1),
        (40, 2, 0),
        (40, 2, 1),
        (40, 3, 0),
        (9, 20, 1),
    ]:
        probs, labels = forecasts(rows, classes)
        probs[-1, column] = value
        probs, labels = leaves([probs, labels], pair_engine_device, torch.float32)
        loss = fastcal.smmd_loss(probs, labels, level=level, bandwidth=bandwidth)
        assert loss.isnan()
        assert torch.autograd.grad(loss, probs)[0].isnan().any()


def test_vector_of_scores_is_the_two_column_form(pair_engine_device):
    scores, labels = leaves(
        [torch.rand(50), torch.randint(2, (50,))], pair_engine_device, torch.float64
    )
    columns = 1.005 * torch.stack([1 - scores, scores], 1)
    losses = fastcal.smmd_loss(scores, labels), fastcal.smmd_loss(columns, labels)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, scores)) for loss in losses))


def test_row_order_and_a_given_median_change_nothing(pair_engine_device):
    probs, labels = leaves(forecasts(100, 5), pair_engine_device, torch.float64)
    order, median = torch.randperm(100), fastcal.median_bandwidth(probs)
    torch.testing.assert_close(
        fastcal.smmd_loss(probs[order], labels[order], bandwidth=median),
        fastcal.smmd_loss(probs, labels),
    )


@each_level
@pytest.mark.parametrize("classes", [2, 9])
def test_soft_labels_give_the_mean_over_their_draws(pair_engine_device, level, classes):
    """The loss is linear in each row's target, so one soft row is a mixture of hard ones."""
    probs, labels = leaves(forecasts(20, classes), pair_engine_device, torch.float32)
    soft = torch.nn.functional.one_hot(labels, classes).float()
    soft[3] = 0
    soft[3, :2] = torch.tensor([0.25, 0.75])
    losses = [fastcal.smmd_loss(probs, soft, level=level)]
    for label in (0, 1):
        labels = labels.clone().index_fill(0, labels.new_tensor(3), label)
        losses.append(fastcal.smmd_loss(probs, labels, level=level))
    both = losses[0], 0.25 * losses[1] + 0.75 * losses[2]
    assert_rows_close(*both, TOLERANCE[torch.float32], floor=1 / 20)
    gradients = (torch.autograd.grad(loss, probs)[0].flatten() for loss in both)
    assert_rows_close(*gradients, TOLERANCE[torch.float32])


def test_soft_labels_on_another_axis_and_for_any_row_count():
    class Loss(torch.nn.Module):
        def forward(self, probs, soft):
            return fastcal.smmd_loss(probs, soft, class_dim=0)

    probs, soft = torch.randn(2, 3, 30).softmax(1)
    examples, rows = (probs[:, :9].clone(), soft[:, :9].clone()), {1: torch.export.Dim("rows")}
    program = torch.export.export(Loss(), examples, dynamic_shapes=(rows, rows)).module()
    torch.testing.assert_close(program(probs, soft), fastcal.reference.smmd_loss(probs.T, soft.T))


def test_a_vector_of_shares_is_taken_for_swapped_arguments():
    with pytest.raises(ValueError, match="whole numbers"):
        fastcal.smmd_loss(torch.tensor([0.0, 1.0]), torch.tensor([0.3, 0.8]))


def test_soft_labels_that_are_no_distribution(pair_engine_device):
    probs, soft = (forecasts(6, 3)[0].to(pair_engine_device) for _ in range(2))
    soft[4] *= 2
    if probs.is_cuda:
        assert fastcal.smmd_loss(probs, soft).isnan()
    else:
        with pytest.raises(ValueError, match="labels must hold probabilities, but row 4"):
            fastcal.smmd_loss(probs, soft)


def test_a_float16_gradient_is_scaled_before_it_is_rounded(pair_device):
    probs, labels = leaves(forecasts(100, 8, spread=0.1), pair_device, torch.float16)
    wide = probs.detach().float().requires_grad_()
    actual, expected = (
        torch.autograd.grad(1024 * fastcal.smmd_loss(x, labels, bandwidth=1.0), x)[0]
        for x in (probs, wide)
    )
    assert torch.equal(actual, expected.half())
