"""The kernel calibration errors against known answers and whole matrices."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from support import cases, real_predictions, simulated

import fastcal
from fastcal import metrics

LEVELS, KERNELS = ["canonical", "top_label", "marginal"], ["rbf", "laplacian", "laplacian_tv"]


def lower_median(distances):
    return np.quantile(distances[distances > 0], 0.5, method="lower")


def terms(probs, labels, level="canonical", kernel="rbf", bandwidth=None):
    """The matrix of h_ij."""
    targets = np.eye(probs.shape[1])[labels]
    if level == "canonical":
        problems = [(probs, targets)]
    elif level == "top_label":
        problems = [(probs.max(1)[:, None], (probs.argmax(1) == labels)[:, None])]
    else:
        problems = list(zip(probs.T[..., None], targets.T[..., None], strict=True))
    total = 0
    for points, outcomes in problems:
        is_tv = kernel == "laplacian_tv" and level == "canonical"
        distances = cdist(points, points, "cityblock") / 2 if is_tv else cdist(points, points)
        ratio = distances / (bandwidth or lower_median(distances))
        kernels = np.exp(-(ratio**2) / 2 if kernel == "rbf" else -ratio)
        total += kernels * ((outcomes - points) @ (outcomes - points).T)
    return total * (1 if level == "canonical" else 2 / len(problems))


def off_diagonal_mean(matrix, weights):
    pair_weights = np.outer(weights, weights) - np.diag(weights**2)
    return (matrix * pair_weights).sum(), pair_weights.sum()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("level", LEVELS)
def test_every_estimator_against_the_matrix(classes, kernel, level, device):
    probs, labels, _ = simulated(103, classes, sharpen=2)
    inputs = [torch.tensor(x, device=device) for x in (probs, labels)]
    for bandwidth, given in [(None, None), (0.2, np.random.default_rng(1).random(103))]:
        matrix = terms(probs, labels, level, kernel, bandwidth)
        weights = np.ones(103) if given is None else given
        options = {"level": level, "kernel": kernel, "bandwidth": bandwidth or "median"}
        options["sample_weight"] = given
        biased = weights @ matrix @ weights / weights.sum() ** 2
        unbiased = np.divide(*off_diagonal_mean(matrix, weights))
        blocks = [slice(start, start + 10) for start in range(0, 100, 10)]
        in_blocks = np.sum([off_diagonal_mean(matrix[b, b], weights[b]) for b in blocks], 0)
        found = [
            metrics.kce(*inputs, **options) ** 2,
            metrics.skce(*inputs, estimator="biased", **options),
            metrics.skce(*inputs, **options),
            metrics.skce_interval(*inputs, **options).estimate,
            metrics.skce(*inputs, estimator="block", block_size=103, **options),
            metrics.skce(*inputs, estimator="block", block_size=10, **options),
        ]
        expected = [biased, biased, unbiased, unbiased, unbiased, np.divide(*in_blocks)]
        assert found == pytest.approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("case", cases("smmd"), ids="{0[name]}-{0[level]}-{0[kernel]}".format)
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_known_answers_of_the_loss(case, backend):
    with fastcal.backend(backend):
        found = metrics.skce(
            case["probs"], case["labels"], level=case["level"], kernel=case["kernel"]
        )
    assert found == pytest.approx(case["loss"], rel=1e-12)


def test_known_answers_of_widmann_et_al(data_folder):
    known = json.loads((data_folder.parent / "cases" / "skce.json").read_text())
    for case in known["cases"] + known["derived_cases"]:
        found = metrics.skce(
            case["probs"],
            case["labels"],
            kernel=case["kernel"]["name"].replace("gaussian", "rbf"),
            bandwidth=case["kernel"]["bandwidth"],
            estimator=case["estimator"],
            block_size=case["block_size"],
        )
        assert found == pytest.approx(case["expected"], abs=known["absolute_tolerance"]), case


@pytest.mark.parametrize("level", LEVELS)
def test_a_confident_network(data_folder, level):
    logits, labels, _ = real_predictions(data_folder, "cifar10_vgg19bn")
    probs = torch.tensor(logits[:1000]).double().softmax(1).numpy()
    expected = math.sqrt(terms(probs, labels[:1000], level).mean())
    found = metrics.kce(logits[:1000], labels[:1000], level=level, from_logits=True)
    assert found == pytest.approx(expected, rel=1e-9)


def test_one_row():
    assert metrics.kce([[0.2, 0.3, 0.5]], [2]) == pytest.approx(math.sqrt(0.38))
    with pytest.raises(ValueError, match="at least 2 rows"):
        metrics.skce([0.5], [1])


def test_sorted_rows_are_shuffled():
    probs, labels, _ = simulated(3000, 3)
    order = labels.argsort()
    assert abs(metrics.skce(probs[order], labels[order], estimator="block")) < 0.005
    options = {"estimator": "block", "random_state": 0}
    assert abs(metrics.skce(probs[order], labels[order], **options)) < 0.005


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_plugin_kce_against_its_matrices(classes, device):
    probs, labels, _ = simulated(150, classes, sharpen=2)
    one_hot, weights = np.eye(classes)[labels], np.random.default_rng(1).dirichlet(np.ones(150))

    def kernel(first, second, pool):
        return np.exp(-cdist(first, second, "sqeuclidean") / lower_median(cdist(pool, pool)) ** 2)

    pool = np.concatenate([probs, one_hot])
    on_labels = kernel(one_hot, one_hot, pool) + kernel(probs, probs, pool)
    matrix = (on_labels - 2 * kernel(one_hot, probs, pool)) * kernel(probs, probs, probs)
    inputs = [torch.tensor(x, device=device) for x in (probs, labels)]
    assert metrics.plugin_kce(*inputs) ** 2 == pytest.approx(matrix.mean(), rel=1e-10)
    weighted = metrics.plugin_kce(*inputs, sample_weight=weights)
    assert weighted**2 == pytest.approx(weights @ matrix @ weights, rel=1e-10)


def test_plugin_kce_rewards_overconfidence_and_kce_does_not():
    calibrated, tripled = (simulated(4000, 2, k, spread=1.5)[:2] for k in (1, 3))
    assert metrics.plugin_kce(*calibrated) > 0.3 > 0.2 > metrics.plugin_kce(*tripled)
    assert metrics.kce(*calibrated) < 0.02 < 0.1 < metrics.kce(*tripled)


def test_upper_bound():
    probs, labels, _ = simulated(800, 3, sharpen=2)
    margin = math.sqrt(2 / 800) * (2 + math.sqrt(2 * math.log(10)))
    bound = metrics.kce_upper_bound(probs, labels, bandwidth=0.5, confidence=0.9)
    assert bound == pytest.approx(math.sqrt(terms(probs, labels, bandwidth=0.5).mean()) + margin)


def test_unweighted_mmce_is_half_the_biased_top_label_skce():
    inputs = [torch.tensor(x) for x in simulated(100, 4, sharpen=2)[:2]]
    options = {"level": "top_label", "kernel": "laplacian", "bandwidth": 0.4, "estimator": "biased"}
    square = fastcal.mmce_loss(*inputs, weighted=False, squared=True).item()
    assert 2 * square == pytest.approx(metrics.skce(*inputs, **options))
