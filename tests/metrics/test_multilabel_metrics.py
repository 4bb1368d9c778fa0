"""Multilabel metrics, against scikit-learn and against the same data taken class by class."""

import numpy as np
import pandas as pd
import pytest
import torch
from every_metric import METRICS, assert_same, call
from scipy import sparse
from scipy.special import expit
from simulated_gpu import simulated_gpu
from sklearn import metrics as peer

from fastcal import metrics
from fastcal.metrics._multilabel import AVERAGED, POOLED

RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.standard_normal((120, 4)) - 1
PROBS, WEIGHTS = expit(LOGITS), RANDOM.random(120)
LABELS = (RANDOM.random(LOGITS.shape) < expit(LOGITS / 2)).astype(int)
PARTLY_KNOWN = np.where(RANDOM.random(LOGITS.shape) < [0, 0.2, 0.5, 0.1], -100, LABELS)


def class_by_class(name, probs, labels, **options):
    return [
        call(getattr(metrics, name), {"probs": column, "labels": y}, **options)
        for column, y in zip(probs.T, labels.T, strict=True)
    ]


def test_against_scikit_learn():
    for ours, theirs in [
        (metrics.auc, peer.roc_auc_score(LABELS, PROBS)),
        (metrics.average_precision, peer.average_precision_score(LABELS, PROBS)),
        (metrics.accuracy, 1 - peer.hamming_loss(LABELS, PROBS > 0.5)),
        (metrics.nll, peer.log_loss(LABELS.ravel(), PROBS.ravel())),
        (metrics.brier, 2 * peer.brier_score_loss(LABELS.ravel(), PROBS.ravel())),
    ]:
        assert ours(PROBS, LABELS, multilabel=True) == pytest.approx(theirs, rel=1e-12)


@pytest.mark.parametrize("name", sorted({*AVERAGED} - {"ece_by_class", "evaluate"}))
@pytest.mark.parametrize("from_logits", [False, True])
def test_a_metric_is_the_mean_over_classes(name, from_logits):
    scores = np.where(PARTLY_KNOWN < 0, np.nan, LOGITS if from_logits else PROBS)
    options = {"from_logits": from_logits, "sample_weight": WEIGHTS.round(1)}
    given = {"probs": scores, "labels": PARTLY_KNOWN, "multilabel": True}
    expected = np.mean(class_by_class(name, scores, PARTLY_KNOWN, **options), 0)
    np.testing.assert_allclose(call(getattr(metrics, name), given, **options), expected, 1e-9)


def test_evaluate_and_the_errors_by_class_leave_out_what_is_not_defined():
    labels = np.column_stack([LABELS[:, :2], np.zeros(120), np.full(120, -100)])
    errors = metrics.ece_by_class(PROBS, labels, multilabel=True)
    np.testing.assert_allclose(
        errors, [*class_by_class("ece", PROBS[:, :3], labels[:, :3]), np.nan]
    )
    found = metrics.evaluate(PROBS, labels, multilabel=True)
    assert found["auc"] == pytest.approx(peer.roc_auc_score(LABELS[:, :2], PROBS[:, :2]))
    for name in found.keys() & {*AVERAGED}:
        assert found[name] == pytest.approx(getattr(metrics, name)(PROBS, labels, multilabel=True))
    with pytest.warns(RuntimeWarning, match="no class has both"):
        assert np.isnan(metrics.auc(PROBS, 0 * LABELS, multilabel=True))


@pytest.mark.parametrize("name", POOLED)
def test_an_interval_is_about_the_mean_and_takes_rows_as_its_units(name):
    function, plain = getattr(metrics, name), getattr(metrics, name.removesuffix("_interval"))
    found = function(PROBS, PARTLY_KNOWN, multilabel=True, random_state=0)
    assert found.estimate == pytest.approx(plain(PROBS, PARTLY_KNOWN, multilabel=True))
    # Copies of one class add no evidence.
    copies = function(PROBS[:, [0] * 16], LABELS[:, [0] * 16], multilabel=True, random_state=0)
    one = function(PROBS[:, 0], LABELS[:, 0], random_state=0)
    assert copies.high - copies.low == pytest.approx(one.high - one.low, rel=0.25)


@pytest.mark.parametrize("name", sorted({*METRICS} - {*AVERAGED, *POOLED}))
def test_the_other_metrics_refuse(name):
    with pytest.raises((TypeError, ValueError), match="multilabel"):
        getattr(metrics, name)(PROBS, LABELS, multilabel=True)


def test_containers_images_and_masks():
    expected = metrics.ece(PROBS, LABELS, multilabel=True)
    images, masks = (torch.tensor(x).view(2, 6, 10, 4).movedim(-1, 1) for x in (PROBS, LABELS))
    for probs, labels, options in [
        (pd.DataFrame(PROBS), pd.DataFrame(LABELS > 0), {}),
        (PROBS.tolist(), sparse.csr_matrix(LABELS), {}),
        (images.contiguous(), masks.to(torch.uint8), {"class_dim": 1}),
        (images.movedim(1, -1), masks.movedim(1, -1).half(), {"class_dim": -1}),
    ]:
        assert metrics.ece(probs, labels, multilabel=True, **options) == pytest.approx(expected)
    void = masks[:, 0].to(torch.uint8).index_fill(1, torch.tensor([2]), 255)
    found = metrics.ece(images[:, :1], void, multilabel=True, class_dim=1, ignore_index=255)
    assert found == pytest.approx(metrics.ece(images[:, 0][void < 2], void[void < 2]))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_an_accumulator_gives_the_mean_of_one_for_each_class(weights):
    def accumulated(scores, labels, rows, **options):
        accumulator = metrics.Accumulator(from_logits=True, **options)
        for part in np.array_split(rows, [0, 7]):
            given = None if weights is None else weights[part]
            accumulator.update(scores[part], labels[part], sample_weight=given)
        return accumulator

    first, second = (
        accumulated(LOGITS, PARTLY_KNOWN, rows, multilabel=True)
        for rows in np.array_split(np.arange(120), 2)
    )
    each = [accumulated(LOGITS[:, c], PARTLY_KNOWN[:, c], np.arange(120)) for c in range(4)]
    expected = pd.DataFrame([accumulator.compute() for accumulator in each]).mean().to_dict()
    assert first.merge(second).compute() == pytest.approx(expected, rel=1e-9)
    np.testing.assert_allclose(first.ece_by_class(), [x.compute()["ece"] for x in each])
    with pytest.raises(ValueError, match="same settings"):
        first.merge(each[0])
    with pytest.raises(ValueError, match="4 classes as before"):
        first.update(LOGITS[:, :3], LABELS[:, :3])


def test_on_a_gpu():
    def results(device):
        given = [torch.tensor(x).to(device) for x in (PROBS, PARTLY_KNOWN)]
        accumulator = metrics.Accumulator(multilabel=True)
        accumulator.update(*given)
        interval = metrics.nll_interval(*given, multilabel=True, random_state=0)
        return metrics.evaluate(*given, multilabel=True), accumulator.compute(), interval

    with simulated_gpu():
        found = results("cuda")
    assert_same(found, results("cpu"))


def spoiled(values, value):
    values = values.astype(float)
    values[7, 2] = value
    return values


@pytest.mark.parametrize(
    ("probs", "labels", "options", "message"),
    [
        (PROBS, LABELS, {"multilabel": False}, "pass multilabel=True"),
        (PROBS, LABELS.argmax(1), {}, "labels must have the shape of probs"),
        (PROBS, spoiled(LABELS, 0.5), {}, "got 0.5 in row 7, class 2"),
        (spoiled(PROBS, np.nan), LABELS, {}, "got nan in row 7, class 2"),
        (LOGITS, LABELS, {}, "from_logits=True"),
        (PROBS.reshape(4, 30, 4), LABELS.reshape(4, 30, 4), {}, "need class_dim"),
        (PROBS, 0 * LABELS - 100, {}, "all labels are ignored"),
        (PROBS, LABELS, {"ignore_index": 0}, "ignore_index cannot be 0"),
        (PROBS, LABELS, {"bin": 3}, "unknown option 'bin'"),
        (pd.DataFrame(PROBS), pd.DataFrame(LABELS)[[1, 0, 2, 3]], {}, "in the order of the"),
    ],
)
def test_mistakes_are_named(probs, labels, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        metrics.ece(probs, labels, **{"multilabel": True} | options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("nll_interval", {"random_state": 0}),
        ("squared_ece", {}),
        ("skce", {"bandwidth": 0.3}),
        ("ece", {"norm": "l2", "debiased": True}),
    ],
)
def test_copies_of_a_row_count_once(name, options):
    copies = np.arange(120).repeat(5)
    arguments, options = (PROBS[copies], PARTLY_KNOWN[copies]), options | {"multilabel": True}
    with pytest.warns(RuntimeWarning, match="600 rows look like copies of 120"):
        found = getattr(metrics, name)(*arguments, **options)
    expected = getattr(metrics, name)(*arguments, clusters=copies, **options)
    assert found == pytest.approx(expected, rel=0.02)  # The clusters are drawn in another order.


def test_a_renamed_column_does_not_hide_that_others_are_swapped():
    probs = pd.DataFrame(PROBS, columns=[*"abcd"])
    with pytest.raises(ValueError, match="in the order of the"):
        metrics.ece(probs, pd.DataFrame(LABELS, columns=[*"bacx"]), multilabel=True)
    from_one = pd.DataFrame(LABELS, columns=[1, 2, 3, 4])
    found = metrics.ece(pd.DataFrame(PROBS), from_one, multilabel=True)
    assert found == metrics.ece(PROBS, LABELS, multilabel=True)
