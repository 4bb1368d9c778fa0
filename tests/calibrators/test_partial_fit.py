"""A temperature from batches, against SciPy's minimum of the NLL over all the rows."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from processes import launch
from scipy.optimize import minimize_scalar
from simulated_gpu import simulated_gpu
from sklearn.base import clone
from support import real_predictions

import fastcal
from fastcal.calibrators import TemperatureScaling


def sample(rows, classes, temperature=2.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    truth = 2.5 * torch.randn(rows, classes, generator=generator)
    return temperature * truth, truth.softmax(1).multinomial(1, generator=generator)[:, 0]


def best(logits, labels, weights=1):
    def nll(log_temperature):
        scaled = logits.double() / math.exp(log_temperature)
        return float((weights * F.cross_entropy(scaled, labels, reduction="none")).sum())

    return math.exp(minimize_scalar(nll, bounds=(-6, 6), options={"xatol": 1e-7}).x)


def streamed(scores, labels, size=100, from_logits=True, **options):
    scaling = TemperatureScaling(from_logits=from_logits)
    for start in range(0, len(labels), size):
        scaling.partial_fit(scores[start : start + size], labels[start : start + size], **options)
    return scaling


@pytest.mark.parametrize("classes", [2, 19, 1000])
@pytest.mark.parametrize("temperature", [1 / 64, 0.11, 0.83, 1.3, 7, 64])
def test_it_is_within_a_thousandth_over_the_whole_range(classes, temperature):
    logits, labels = sample(300, classes)
    logits *= temperature / best(logits, labels)
    assert streamed(logits, labels).temperature_ == pytest.approx(temperature, rel=1e-3)


@pytest.mark.parametrize("name", ["cifar100_resnet20", "cifar10_vgg19bn", "imdb_cleanlab"])
def test_real_networks(data_folder, name):
    scores, labels, options = real_predictions(data_folder, name)
    expected = fastcal.calibrate(scores, labels, "temperature", **options).temperature_
    found = streamed(scores, labels, 3000, **options).temperature_
    assert found == pytest.approx(expected, rel=1e-3)


def test_order_and_size_of_batches_do_not_matter_and_memory_is_constant():
    logits, labels = sample(240, 40)
    order = torch.randperm(240)
    few, many = streamed(logits, labels, 240), streamed(logits[order], labels[order], 3)
    assert many.temperature_ == pytest.approx(few.temperature_, rel=1e-9)
    assert len(pickle.dumps(many)) == pytest.approx(len(pickle.dumps(few)), abs=64)


def test_weights_masks_ignored_rows_and_images():
    logits, labels = sample(2 * 3 * 50, 5)
    logits[labels != 4, 4], weights = -math.inf, torch.rand(300)
    labels[:150:2] = 255
    scaling = TemperatureScaling(from_logits=True, class_dim=1)
    images = logits.bfloat16().view(2, 1, 3, 50, 5).movedim(-1, 2).contiguous()
    for scores, y, w in zip(
        images, labels.view(2, 1, 3, 50), weights.view(2, 1, 3, 50), strict=True
    ):
        scaling.partial_fit(scores, y, sample_weight=w, ignore_index=255)
        scaling.partial_fit(scores, torch.full_like(y, 255), ignore_index=255)
    kept = labels != 255
    expected = best(logits.bfloat16()[kept], labels[kept], weights[kept])
    assert scaling.temperature_ == pytest.approx(expected, rel=1e-3)
    probs = (images[0].double() / scaling.temperature_).softmax(1)
    torch.testing.assert_close(scaling.predict_proba(images[0]), probs.float())


def test_a_vector_of_probabilities_with_names_keeps_a_zero_lowest():
    logits, labels = sample(200, 2, 0.3)
    probs = np.append(logits.double().softmax(1)[:, 1], [0, 1e-40])
    names = np.array(["no", "yes"])[np.append(labels, [0, 0])]
    scaling = TemperatureScaling().partial_fit(probs[:99], names[:99], classes=["no", "yes"])
    scaling.partial_fit(probs[99:], names[99:])
    assert scaling.temperature_ == pytest.approx(best(logits, labels), rel=1e-3)
    assert scaling.predict([0.9]).tolist() == ["yes"]
    assert np.diff(scaling.predict_proba([0, 1e-40])[:, 1]) > 0


@pytest.mark.parametrize(("temperature", "message"), [(1000, "above 128"), (1e-3, "below 1/91")])
def test_a_temperature_off_the_ladder_is_an_error(temperature, message):
    logits, labels = sample(200, 5, temperature)
    scaling = streamed(logits, labels)
    with pytest.raises(ValueError, match=message):
        scaling.predict_proba(logits)


def test_a_first_batch_that_is_all_right_does_not_stop_the_stream(tmp_path):
    logits, labels = sample(200, 5)
    order = (logits.argmax(1) != labels).argsort(stable=True)
    scaling = streamed(logits[order[:50]], labels[order[:50]])
    with pytest.raises(ValueError, match="every row is right"):
        _ = scaling.temperature_
    scaling.partial_fit(logits[order[50:170]], labels[order[50:170]]).save(tmp_path / "half")
    resumed = fastcal.load(tmp_path / "half").partial_fit(logits[order[170:]], labels[order[170:]])
    assert resumed.temperature_ == pytest.approx(best(logits, labels), rel=1e-3)
    assert not hasattr(clone(resumed), "temperature_")


def test_a_refused_batch_changes_nothing():
    logits, labels = sample(50, 3)
    scaling = streamed(logits, labels)
    before = pickle.dumps(scaling)
    for batch, options, message in [
        ([[0, 1, 2], [0, math.nan, 0]], {}, "NaN in row 1"),
        ([[0, 1, 2], [-math.inf, 0, 0]], {}, "row 1 gives its label the probability 0"),
        ([[0, 1], [1, 0]], {}, "3 classes as before"),
        ([[0, 1, 2]] * 2, {"classes": [2, 1, 0]}, "classes must be the same"),
        (pd.DataFrame([[0, 1, 2]] * 2, columns=[*"abc"]), {}, "columns of scores must be the same"),
    ]:
        with pytest.raises(ValueError, match=message):
            scaling.partial_fit(batch, [0, 0], **options)
    assert pickle.dumps(scaling) == before
    with pytest.raises(ValueError, match="cannot continue from fit"):
        scaling.fit(logits, labels).partial_fit(logits, labels)


def test_only_totals_leave_a_gpu():
    logits, labels = sample(1000, 20)
    with simulated_gpu() as traffic:
        found = streamed(logits.cuda(), labels.cuda(), 1000).temperature_
        assert traffic.left < 100
    assert found == pytest.approx(best(logits, labels), rel=1e-3)


def on_each_rank():
    """The second rank has no rows at first, and then other rows in other batches."""
    (logits, labels), rank = sample(400, 7), dist.get_rank()
    scaling = streamed(logits[: 0 if rank else 100], labels[: 0 if rank else 100], 30)
    found = [scaling.join_ranks().temperature_]
    for part in torch.arange(100, 400).split(100)[rank::2]:
        scaling.partial_fit(logits[part], labels[part])
    found += [scaling.join_ranks().temperature_ for _ in range(2)]
    return found, scaling.predict_proba(logits)


@pytest.mark.slow
def test_two_processes_get_the_same_bits(tmp_path):
    (temperatures, probs), second = launch(on_each_rank, tmp_path / "ranks", 2)
    assert temperatures == second[0]
    assert torch.equal(probs, second[1])
    logits, labels = sample(400, 7)
    expected = [best(logits[:100], labels[:100]), *[best(logits, labels)] * 2]
    assert temperatures == pytest.approx(expected, rel=1e-3)


def test_totals_that_have_no_temperature_yet_can_be_saved(tmp_path):
    logits, labels = sample(300, 5)
    is_right = logits.argmax(1) == labels
    scaling = TemperatureScaling(from_logits=True).partial_fit(logits[is_right], labels[is_right])
    assert not hasattr(scaling, "temperature_")
    scaling.save(tmp_path / "so_far")
    loaded = fastcal.load(tmp_path / "so_far")
    with pytest.raises(ValueError, match="while every row is right"):
        loaded.predict_proba(logits)
    loaded.partial_fit(logits[~is_right], labels[~is_right])
    assert loaded.temperature_ == pytest.approx(best(logits, labels), rel=1e-3)
