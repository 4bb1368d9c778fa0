"""The metrics beside their peers. Answers are checked first."""

from functools import partial

import numpy as np
import peers
import pytest
import torch
from sklearn.metrics import roc_auc_score
from workloads import predictions, size

from fastcal import metrics


@pytest.fixture
def race_metric(race):
    def run(work, ours, others, target=None, tolerance=1e-3):
        for peer in others.values():
            assert float(peer()) == pytest.approx(ours(), rel=tolerance)
        race("metrics", work, ours, others, target and dict.fromkeys(others, target))

    return run


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_kce_of_a_million_binary_rows(race, kernel):
    _, scores, labels = predictions(1_000_000, 2)
    # On a grid, the million rows are few enough distinct points to pair up.
    grid, bandwidth = torch.arange(1025).double() / 1024, 0.3
    places = (scores * 1024).round().long()
    sums = torch.bincount(places, labels - grid[places], 1025)
    ratios = 2**0.5 * (grid[:, None] - grid).abs() / bandwidth
    expected = 2 * sums @ torch.exp(-(ratios**2) / 2 if kernel == "rbf" else -ratios) @ sums
    found = metrics.kce(grid[places], labels, kernel=kernel, bandwidth=bandwidth)
    assert found == pytest.approx(expected.sqrt().item() / len(labels), rel=1e-9)
    ours = partial(metrics.kce, scores, labels, kernel=kernel)
    sort = {"a stable argsort": partial(np.argsort, scores.numpy(), kind="stable")}
    race("limits", f"`kce` 1,000,000 x 2, {kernel}", ours, sort)


def test_kce(race_metric):
    _, *data = predictions(8192, 10)
    others = {"PyTorch with N x N arrays": partial(peers.kce, *data)}
    race_metric("`kce` 8192 x 10", partial(metrics.kce, *data), others)


def test_group_x_ece(race_metric):
    _, scores, labels = predictions(6000, 2)
    data = scores.numpy(), labels.numpy(), torch.randn(6000, 104).numpy()
    others = {
        "a loop of NumPy ECEs": partial(peers.ece_of_each_group, *data),
        "that loop, binning once": partial(peers.binned_once, *data),
    }
    race_metric("`group_x_ece` 6000 x 104", partial(metrics.group_x_ece, *data), others, None, 1e-9)


@pytest.fixture
def torchmetrics():
    return pytest.importorskip("torchmetrics.functional.classification")


def test_binary_ece(race_metric, torchmetrics):
    _, *data = predictions(10_000_000, 2)
    # In float32, its sums over this many rows are off by several percent.
    wide = torchmetrics.binary_calibration_error(data[0].double(), data[1])
    assert metrics.ece(*data) == pytest.approx(float(wide), rel=1e-3)
    others = {"torchmetrics": partial(torchmetrics.binary_calibration_error, *data)}
    race_metric("`ece` 10,000,000 x 2", partial(metrics.ece, *data), others, 3, tolerance=0.1)


@pytest.mark.parametrize("source", [None, "cifar10_vgg19bn", "cifar100_resnet20"])
def test_ece_of_logits(race_metric, torchmetrics, real_logits, source):
    logits, labels = real_logits(source) if source else predictions(50_000, 1000)[::2]
    ours = partial(metrics.ece, logits, labels, from_logits=True)
    peer = partial(torchmetrics.multiclass_calibration_error, logits, labels, logits.shape[1])
    work = f"`ece` {size(*logits.shape)} {'real ' if source else ''}logits"
    race_metric(work, ours, {"torchmetrics": peer}, None if source else 3)


def test_auc(race_metric):
    probs, labels = (x.numpy() for x in predictions(10_000, 100)[1:])
    others = {"scikit-learn": partial(roc_auc_score, labels, probs, multi_class="ovr")}
    race_metric("`auc` 10,000 x 100", partial(metrics.auc, probs, labels), others)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("evaluate", 10_000, 100),
        ("evaluate", 1_000_000, 2),
        ("evaluate", 50_000, 1000),
        ("calibration_test", 10_000, 100),
    ],
)
def test_whole_calls(race, name, rows, classes):
    _, probs, labels = predictions(rows, classes)
    call = partial(getattr(metrics, name), probs, labels)
    if name == "evaluate":
        own = (
            probs[range(rows), labels]
            if classes > 2
            else torch.where(labels == 1, probs, 1 - probs)
        )
        assert call()["nll"] == pytest.approx(-own.double().log().mean().item(), rel=1e-4)
    else:
        assert call().pvalue < 0.01
    race("metrics", f"`{name}` {size(rows, classes)}", call, {})
