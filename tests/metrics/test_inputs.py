"""What every metric accepts and refuses."""

import dataclasses
import functools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from support import simulated

from fastcal import metrics

PLAIN = """accuracy auc average_precision nll brier brier_decomposition ece squared_ece
classwise_ece ece_by_class simplex_ece smooth_ece reliability_bins group_y_ece kce skce plugin_kce
ece_interval skce_interval evaluate"""
SEEDED = "accuracy_interval nll_interval brier_interval ece_noise_floor calibration_test"
METRICS = {name: getattr(metrics, name) for name in PLAIN.split()}
METRICS |= {
    name: functools.partial(getattr(metrics, name), draws=20, random_state=0)
    for name in SEEDED.split()
}
METRICS["kce_upper_bound"] = functools.partial(metrics.kce_upper_bound, bandwidth=0.5)
METRICS["mass_ece"] = functools.partial(metrics.ece, binning="mass")
METRICS["top_label_ece"] = functools.partial(metrics.ece, level="top_label")
UNWEIGHTED = ("kce_upper_bound",)


def numbers(result):
    if dataclasses.is_dataclass(result):
        result = result.statistic, result.pvalue
    parts = result.values() if isinstance(result, dict) else result
    return np.hstack([*parts] if isinstance(result, (dict, tuple)) else [result])


def assert_same(first, second, tolerance=1e-12):
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=tolerance, atol=tolerance)


@pytest.fixture(params=METRICS)
def metric(request):
    return METRICS[request.param]


@pytest.fixture(params=[2, 3])
def data(request):
    return simulated(60, request.param, sharpen=1.5)[:2]


def test_containers_layouts_and_label_types(metric, data):
    probs, labels = data
    expected = metric(probs, labels)
    for x in data:
        x.flags.writeable = False
    for forms in [
        (probs, labels),
        (probs.tolist(), labels.tolist()),
        (torch.tensor(probs, requires_grad=True), torch.tensor(labels, dtype=torch.uint8)),
        (pd.DataFrame(probs).astype("Float64"), pd.Series(labels).astype("Int64")),
        (np.asfortranarray(probs), labels.astype(np.float32)[:, None]),
        (probs[::-1].astype(">f8")[::-1], pd.Categorical(labels)),
        (pd.Series(list(probs)), labels[::-1].copy()[::-1]),
        (list(torch.tensor(probs, requires_grad=True)), list(torch.tensor(labels))),
        (probs.reshape(3, 20, -1), labels.reshape(3, 20)),
    ]:
        assert_same(metric(*forms), expected)


def test_the_default_device_and_dtype_do_not_matter(metric, data):
    expected = metric(*data)
    torch.set_default_dtype(torch.float16)
    try:
        with torch.device("meta"):
            assert_same(metric(*data), expected, 0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_logits_and_class_names(metric, data):
    probs, labels = data
    names = ["dog", "cat", "bird"][: probs.shape[1]]
    shifted = np.log(probs) + np.arange(60)[:, None]
    found = metric(shifted, [names[label] for label in labels], from_logits=True, classes=names)
    assert_same(found, metric(probs, labels), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_column_or_two(metric, dtype):
    random = np.random.default_rng(0)
    scores = (random.integers(1, 15, 80) / 15).astype(dtype)  # on the bins' edges
    labels = random.random(80) < scores
    expected = metric(scores, labels)
    assert_same(metric(scores[:, None], labels), expected, 0)
    assert_same(metric(np.stack([1 - scores, scores], 1), labels), expected, 1e-6)


def test_vector_of_logits(metric):
    probs, labels, _ = simulated(60, 2)
    logits = np.log(probs[:, 1] / probs[:, 0])
    assert_same(metric(logits, labels, from_logits=True), metric(probs, labels), 1e-9)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_the_float64_result(dtype):
    probs, labels, _ = map(torch.tensor, simulated(100_000, 3, spread=1))
    for metric in (metrics.ece, metrics.classwise_ece, metrics.brier, metrics.nll, metrics.auc):
        with torch.autocast("cpu"):
            assert metric(probs.to(dtype), labels) == metric(probs.to(dtype).double(), labels)


def test_ignored_rows_may_hold_anything(metric, data):
    probs, labels = data
    labels[::4], probs[::8] = -100, math.nan
    expected = metric(probs[labels >= 0], labels[labels >= 0])
    assert_same(metric(probs, labels), expected, 0)
    assert_same(metric(probs, abs(labels), ignore_index=100), expected, 0)


def test_a_masked_class_changes_nothing():
    probs, labels, _ = simulated(100, 3)
    logits = np.log(probs, out=np.empty((100, 3)))
    masked = np.hstack([logits, np.full((100, 1), -math.inf)])
    for metric in (metrics.nll, metrics.brier, metrics.ece, metrics.kce, metrics.auc):
        assert metric(masked, labels, from_logits=True) == pytest.approx(metric(probs, labels))


@pytest.mark.parametrize("name", [name for name in METRICS if name not in UNWEIGHTED])
@pytest.mark.parametrize("weight", [1e-200, 0.3, 1e200])
def test_equal_weights_change_nothing_and_zero_drops_a_row(name, data, weight):
    probs, labels = data
    found = METRICS[name](probs, labels, sample_weight=weight * (np.arange(60) >= 5))
    assert_same(found, METRICS[name](probs[5:], labels[5:]), 1e-9)


def test_whole_weights_act_as_repeats(data):
    counts = np.random.default_rng(1).integers(4, size=60)
    names = "brier_decomposition ece classwise_ece simplex_ece smooth_ece group_y_ece auc"
    for metric in [*map(METRICS.get, names.split()), functools.partial(metrics.kce, bandwidth=0.3)]:
        repeated = metric(*(x.repeat(counts, 0) for x in data))
        assert_same(metric(*data, sample_weight=counts), repeated, 1e-9)


def test_row_order_does_not_matter_with_ties():
    probs, labels, _ = simulated(300, 2)
    scores, order, weights = probs[:, 1].round(1).clip(0.1, 0.9), labels.argsort(), probs[::-1, 0]
    for name in ("evaluate", "mass_ece", "brier_decomposition", "ece_interval"):
        assert_same(
            METRICS[name](scores[order], labels[order], sample_weight=weights[order]),
            METRICS[name](scores, labels, sample_weight=weights),
        )


def test_inputs_and_global_generators_are_left_alone(metric, data):
    tensors = [torch.tensor(x) for x in data]
    state, legacy = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    metric(*tensors)
    metric(*tensors, from_logits=True)
    assert all((tensor.numpy() == x).all() for tensor, x in zip(tensors, data, strict=True))
    assert torch.equal(torch.get_rng_state(), state)
    assert (np.random.get_state()[1] == legacy).all()  # noqa: NPY002


def test_answers_are_in_kind(data, device):
    tensors = [torch.tensor(x, device=device) for x in data]
    assert metrics.ece_by_class(*tensors).device == tensors[0].device
    assert isinstance(metrics.ece_by_class(*data), np.ndarray)
    assert all(type(value) is float for value in metrics.skce_interval(*tensors))


def test_rows_that_miss_1_by_rounding():
    probs, labels, _ = simulated(50, 1000, spread=1.5)
    assert abs(probs.round(3).sum(1) - 1).max() > 0.05
    assert metrics.ece(probs.round(3), labels) == pytest.approx(
        metrics.ece(probs, labels), abs=0.03
    )
    for decimals in (3, 4, 5):
        assert metrics.accuracy(probs.round(decimals).astype(np.float32), probs.argmax(1)) > 0.9
    assert metrics.ece([[0.33, 0.33, 0.33]], [0]) == pytest.approx(0.67)
    assert metrics.ece([[0.00001, 1.00001]], [0]) == pytest.approx(1.00001)


def test_evaluate_agrees_with_each_metric(data):
    features, groups = np.random.default_rng(0).random((60, 3)), np.arange(60) % 2
    found = metrics.evaluate(*data, features=features, groups=groups)
    names = "accuracy auc average_precision nll brier ece classwise_ece smooth_ece skce kce"
    expected = {name: METRICS[name](*data) for name in names.split()}
    expected["group_x_ece"] = metrics.group_x_ece(*data, features)
    expected["group_ece"] = metrics.group_ece(*data, groups)
    expected["block_size"] = 60
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert metrics.skce(*data, bandwidth=found["bandwidth"]) == pytest.approx(found["skce"])


@pytest.mark.slow
def test_evaluate_shuffles_large_inputs_into_blocks():
    probs, labels, _ = simulated(100_000, 3, sharpen=2)
    order = labels.argsort()
    found = metrics.evaluate(probs[order].astype(np.float32), labels[order])
    assert 1000 < found["block_size"] < 100_000
    assert found["kce"] == pytest.approx(metrics.kce(probs[:20_000], labels[:20_000]), rel=0.1)


P, Y = np.full((6, 3), 1 / 3), np.arange(6) % 3


def spoiled(array, value):
    array = array.astype(float)
    array[4:] = value
    return array


BAD_DATA = [
    (ValueError, "NaN in row 4", spoiled(P, math.nan), Y, {}),
    (ValueError, "NaN in row 4", spoiled(P, [0, math.nan, 0]), Y, {"from_logits": True}),
    (ValueError, "NaN in row 1", [0.5, None], [0, 1], {}),
    (ValueError, "row 4 adds up to 1.5.*from_logits", spoiled(P, 0.5), Y, {}),
    (ValueError, "row 4 holds -0.5.*from_logits", spoiled(P, [1.5, -0.5, 0]), Y, {}),
    (ValueError, "row 1 is 1.2.*from_logits", [0.5, 1.2], [0, 1], {}),
    (ValueError, "got inf in row 4", spoiled(P, [0, math.inf, 0]), Y, {"from_logits": True}),
    (ValueError, "got -inf in row 4", spoiled(P, -math.inf), Y, {"from_logits": True}),
    (ValueError, "from 0 to 2.*got 3 in row 2", P, Y + 1, {}),
    (ValueError, "got 0.5 in row 4", P, spoiled(Y, 0.5), {}),
    (ValueError, "got nan in row 4", P, spoiled(Y, math.nan), {}),
    (ValueError, r"labels must have shape \(6,\).*\(5,\)", P, Y[1:], {}),
    (ValueError, "pass multilabel=True", P, 1 - np.eye(3)[Y], {}),
    (ValueError, "no rows", P[:0], Y[:0], {}),
    (ValueError, "no rows", [], [], {}),
    (ValueError, "no rows but those that are ignored", P, Y * 0 - 100, {}),
    (ValueError, "probs must be an array with rows of one length", [[0.5, 0.5], [1]], [0, 0], {}),
    (ValueError, "labels must be on the device", torch.tensor(P), torch.tensor(Y).to("meta"), {}),
    (ValueError, "among classes, got 'd' in row 3", P, list("abcdab"), {"classes": list("abc")}),
    (ValueError, "classes must be 3 different", P, list("ababab"), {"classes": list("aba")}),
    (
        ValueError,
        "order of the columns",
        pd.DataFrame(P, columns=list("bac")),
        list("abcabc"),
        {"classes": list("abc")},
    ),
    (ValueError, "masked", np.ma.masked_greater(P, 0), Y, {}),
    (TypeError, "Pass classes", P, list("abcabc"), {}),
    (TypeError, "probs must hold real numbers", P.astype(str), Y, {}),
    (TypeError, "probs must be an array", None, Y, {}),
    (TypeError, "from_logits must be True or False", P, Y, {"from_logits": "no"}),
    (TypeError, "unknown option 'n_bins'", P, Y, {"n_bins": 10}),
]


def test_bad_data(metric):
    for error, message, probs, labels, options in BAD_DATA:
        with pytest.raises(error, match=message):
            metric(probs, labels, **options)


BAD_OPTIONS = [
    ("ece", {"bins": 0}),
    ("ece", {"bins": 10**12}),
    ("ece", {"level": "positive"}),
    ("ece", {"level": "canonical"}),
    ("ece", {"binning": "quantile"}),
    ("ece", {"norm": "l3"}),
    ("ece", {"debiased": True}),
    ("ece", {"sample_weight": -np.ones(6)}),
    ("ece", {"sample_weight": spoiled(Y, math.nan)}),
    ("ece", {"sample_weight": np.ones(5)}),
    ("kce", {"bandwidth": 0}),
    ("kce", {"bandwidth": torch.tensor(math.nan)}),
    ("kce", {"kernel": "cosine"}),
    ("kce", {"level": "positive"}),
    ("skce", {"estimator": "linear"}),
    ("skce", {"block_size": 2}),
    ("skce", {"block_size": 7, "estimator": "block"}),
    ("calibration_test", {"block_size": 4}),
    ("kce_upper_bound", {"sample_weight": np.ones(6), "bandwidth": 1}),
    ("ece", {"counts": np.full(6, 0.5)}),
    ("ece", {"clusters": [0, 1]}),
    ("calibration_test", {"clusters": [0] * 6}),
    ("calibration_test", {"random_state": -1}),
    ("kce_upper_bound", {"bandwidth": "median"}),
    ("ece_interval", {"confidence": 95}),
    ("group_x_ece", {"features": np.ones((6, 1))}),
    ("group_x_ece", {"features": np.ones((6, 5000))}),
    ("group_x_ece", {"features": spoiled(P, math.nan)}),
    ("group_ece", {"groups": ["a", None] * 3}),
    ("group_ece", {"groups": ["a"]}),
]


@pytest.mark.parametrize(("name", "options"), BAD_OPTIONS)
def test_bad_options_are_named(name, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        getattr(metrics, name)(P, Y, **options)
