"""The repair that reads features, against known truths and against LightGBM's own predictions."""

import pickle
import sys
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from simulated_gpu import simulated_gpu
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import draw_labels

import fastcal
from fastcal.calibrators import Multicalibration
from fastcal.calibrators.groups import _boosting
from fastcal.calibrators.groups._trees import Corrections, as_arrays

pytestmark = pytest.mark.usefixtures("one_thread")


def patients(rows, classes=2, shift=2.0, seed=0):
    """Return the model's logits, labels, features and the true probabilities."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"site": random.choice([*"abc"], rows), "age": random.integers(20, 80, rows)}
    )
    table["noise"], logits = random.random(rows), random.standard_normal((rows, classes))
    hidden = np.outer((table.site == "b") & (table.age > 50), np.arange(classes) == 1)
    truth = softmax(logits + shift * hidden, 1)
    return logits, draw_labels(truth, random), table, truth


def fit(logits, labels, table, method="temperature", **options):
    return fastcal.calibrate(logits, labels, method, features=table, from_logits=True, **options)


@pytest.fixture(scope="module")
def fitted():
    logits, labels, table, _ = patients(3000, 3)
    calibrator = fit(logits, labels, table)
    assert calibrator.n_rounds_
    return (
        calibrator,
        logits[:200],
        table[:200],
        calibrator.predict_proba(logits[:200], features=table[:200]),
    )


@pytest.mark.parametrize("classes", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_a_hidden_interaction_is_removed(classes):
    # The start mends class 1 on average, so that no class and no feature is off on its own.
    calibrator = fit(*patients(10_000, classes)[:3], "vector")
    logits, _, table, truth = patients(3000, classes, seed=1)
    found = calibrator.predict_proba(logits, features=table)
    assert np.square(found - truth).sum() < 0.15 * np.square(softmax(logits, 1) - truth).sum()
    np.testing.assert_allclose(found.sum(1), 1)
    assert "'site'" in calibrator.summary()


@pytest.mark.slow
def test_an_overconfident_site_is_repaired_for_all_of_many_classes():
    random = np.random.default_rng(0)
    logits, site = 2 * random.standard_normal((3000, 30)), random.choice([*"ab"], 3000)
    truth = softmax(logits * np.where(site == "a", 0.5, 1.5)[:, None], 1)
    calibrator = fit(logits[:2000], draw_labels(truth[:2000], random), site[:2000])
    new = logits[2000:]
    found = (
        calibrator.predict_proba(new, features=site[2000:]),
        calibrator.calibrator_.predict_proba(new),
    )
    with_features, without = (np.square(x - truth[2000:]).sum() for x in found)
    assert with_features < 0.3 * without


@pytest.mark.parametrize(("rows", "method"), [(5, "auto"), (1000, "auto"), (1000, "isotonic")])
def test_with_nothing_to_find_it_is_the_global_repair(rows, method):
    logits, labels, table, _ = patients(rows, shift=0)
    calibrator = fit(3 * logits, labels, table, method)
    expected = fastcal.calibrate(3 * logits, labels, method, from_logits=True).predict_proba(logits)
    np.testing.assert_array_equal(calibrator.predict_proba(logits, features=table), expected)
    assert calibrator.n_rounds_ == 0


def test_an_error_in_the_scores_alone_is_not_put_down_to_the_features():
    logits, labels, table, _ = patients(3000, shift=0)
    calibrator = fit(logits + np.array([0, 2]), labels, table)  # A temperature cannot undo this.
    assert calibrator.cv_losses_[1] < 0.9 * calibrator.cv_losses_[0]
    assert calibrator.n_rounds_ == 0


@pytest.mark.parametrize("named", [False, True])
def test_copies_of_a_row_share_a_fold(named):
    logits, labels, table, _ = patients(150, shift=0)
    rows = np.arange(150).repeat(20)
    given = logits[rows], labels[rows], table.iloc[rows]
    assert fit(*given, clusters=rows if named else None).n_rounds_ == 0
    assert fit(*given, clusters=range(3000)).n_rounds_ > 0  # The trees do learn them by heart.


def test_counts_and_weights_give_each_group_its_rate():
    site, labels, sizes = np.array([*"aabbcc"]), np.array([1, 0] * 3), [2, 8, 5, 5, 9, 1]
    counted = fastcal.calibrate([0.5] * 6, labels, features=site, counts=np.multiply(sizes, 1000))
    rows = np.arange(6).repeat(300)
    weights = {"sample_weight": np.take(sizes, rows), "clusters": range(1800)}
    weighted = fastcal.calibrate([0.5] * 1800, labels[rows], features=site[rows], **weights)
    for calibrator in (counted, weighted):
        found = calibrator.predict_proba([0.5] * 3, features=[*"abc"])[:, 1]
        np.testing.assert_allclose(found, [0.2, 0.5, 0.9], atol=0.02)


def test_the_trees_predict_what_lightgbm_does():
    random = np.random.default_rng(0)
    inputs = np.c_[random.standard_normal((2000, 2)), random.integers(12, size=2000)]
    odds = random.standard_normal(2000)
    inputs[random.random((2000, 3)) < [0.2, 0, 0.1]] = np.nan
    truth = np.nan_to_num(inputs[:, 0], nan=2) * inputs[:, 1] + np.nan_to_num(
        inputs[:, 2] % 3, nan=-2
    )
    table = np.c_[inputs, odds, np.ones(2000)]
    data = lightgbm.Dataset(
        table, random.random(2000) < expit(truth + odds), categorical_feature=[2]
    )
    options = {"objective": "binary", "num_leaves": 12, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(options, data, 15)
    trees = as_arrays(booster, {}, np.isnan(table).any(0)) | {"scale": 0.8}
    logs = torch.tensor(np.log(np.c_[expit(-odds), expit(odds)]))
    found = Corrections([trees])(logs, torch.tensor(inputs), False, torch.float64)
    expected = expit(0.8 * (odds + booster.predict(table, raw_score=True)))
    np.testing.assert_allclose(found[:, 1], expected, rtol=1e-12)
    assert trees["members"].any()


@pytest.mark.slow
def test_the_saved_trees_of_many_classes_repeat_the_fit(monkeypatch):
    def recorded(*arguments, real=_boosting._round):
        for stage in real(*arguments):
            stages.append(stage)
            yield stage

    stages, (logits, labels, table, _) = [], patients(3000, 12, shift=4)
    monkeypatch.setattr(_boosting, "_round", recorded)
    found = fit(logits, labels, table).predict_log_proba(logits, features=table)
    assert stages[-1].own[1].num_trees() > 1
    np.testing.assert_allclose(found, stages[-1].logs, rtol=1e-9)


def test_columns_are_found_by_name(fitted):
    calibrator, logits, table, expected = fitted
    reordered = table[["noise", "age", "site"]].assign(other="x")
    recoded = table.astype({"site": pd.CategoricalDtype([*"cba"]), "age": "Float64"})
    for form in (reordered, recoded, table.to_dict("list")):
        np.testing.assert_array_equal(calibrator.predict_proba(logits, features=form), expected)
    for row in range(5):  # A row's answer depends on no other row.
        found = calibrator.predict_proba(logits[row : row + 1], features=table[row : row + 1])
        np.testing.assert_allclose(found[0], expected[row], rtol=1e-12)
    assert calibrator.predict_proba(logits[:0], features=table[:0]).shape == (0, 3)


def test_tables_that_do_not_match_the_fit_are_refused(fitted):
    calibrator, logits, table, _ = fitted
    for features, message in [
        (None, "needs features="),
        (table.drop(columns="age"), "lacks 'age'"),
        (table.to_numpy(), "lacks 'site', 'age', 'noise'"),
        (table[:5], r"must have shape \(200,\)"),
        (table.astype({"age": str}), r"features\['age'\] must hold numbers"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            calibrator.predict_proba(logits, features=features)
    unnamed = fit(logits, np.arange(200) % 3, np.zeros((200, 2)), "identity")
    with pytest.raises(ValueError, match="the 2 columns of the fit, got 3"):
        unnamed.predict_proba(logits, features=np.zeros((200, 3)))
    with pytest.raises(NotFittedError):
        Multicalibration().predict_proba(logits, features=table)
    with pytest.raises(ValueError, match="multilabel"):
        fit(logits, logits > 0, table, multilabel=True)


def test_what_the_fit_never_saw_gets_the_average_correction(fitted):
    table = {"site": ["a", "b", "new", None, "b"], "age": [70] * 4 + [None], "noise": [0.5] * 5}
    with pytest.warns(UserWarning, match="did not see: 'new'"):
        a, b, new, missing, ageless = fitted[0].predict_proba(np.zeros((5, 3)), features=table)[
            :, 1
        ]
    assert a + 0.03 < new == missing < b - 0.1
    assert a + 0.03 < ageless < b - 0.1


def test_missing_values_and_dates_are_learnt():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3000)})
    table["text"] = random.choice(np.array(["a", None]), 3000)
    table["number"] = random.choice([0, 1, np.inf, np.nan], 3000)
    truth = expit(2.0 * (table.day > "2024") - 2 * table.text.isna() + 2 * table.number.isna())
    calibrator = fastcal.calibrate([0.5] * 3000, random.random(3000) < truth, features=table)
    table["day"] = table.day.dt.date
    found = calibrator.predict_proba([0.5] * 3000, features=table)[:, 1]
    assert np.abs(found - truth).mean() < 0.03


def test_a_file_opens_and_predicts_without_lightgbm(fitted, tmp_path, monkeypatch):
    calibrator, logits, table, expected = fitted
    calibrator.save(tmp_path / "saved")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    for copy in (fastcal.load(tmp_path / "saved"), pickle.loads(pickle.dumps(calibrator))):
        np.testing.assert_array_equal(copy.predict_proba(logits, features=table), expected)
        assert copy.summary() == calibrator.summary()
    with pytest.raises(ImportError, match="extra 'groups'"):
        clone(calibrator).fit(logits, np.arange(200) % 3, features=table)


@pytest.mark.slow
def test_every_way_to_predict_agrees(fitted, tmp_path):
    calibrator, logits, table, expected = fitted
    logs = calibrator.predict_log_proba(logits, features=table)
    np.testing.assert_allclose(np.exp(logs), expected, rtol=1e-12)
    np.testing.assert_array_equal(calibrator.predict(logits, features=table), expected.argmax(1))
    assert calibrator.score(logits, expected.argmax(1), features=table) == 1
    narrow, encoded = torch.tensor(logits).float(), torch.tensor(calibrator.encode(table))
    module = calibrator.to_module().half()
    exported = torch.export.export(module, (narrow, encoded)).module()
    for found in (
        calibrator.predict_proba(narrow, features=table),
        module(narrow, encoded),
        exported(narrow, encoded),
    ):
        torch.testing.assert_close(found, torch.tensor(expected).float())
    with pytest.raises(TypeError, match="also reads features"):
        calibrator.to_onnx(tmp_path / "model.onnx")


def test_images_with_masks_and_ignored_pixels():
    logits, labels, table, _ = patients(2400, 3)
    logits[(labels != 0) & (np.arange(2400) % 5 == 0), 0] = -np.inf
    labels[::7], features = 255, np.c_[table.site == "b", table.age]
    kept = labels != 255
    plain = fit(logits[kept], labels[kept], features[kept])
    images, maps = np.moveaxis(logits.reshape(2, 30, 40, 3), -1, 1), features.reshape(2, 30, 40, 2)
    dense = fit(images, labels.reshape(2, 30, 40), maps, class_dim=1, ignore_index=255)
    found = dense.predict_proba(images, features=maps)
    expected = plain.predict_proba(logits, features=features)
    assert plain.n_rounds_
    np.testing.assert_allclose(np.moveaxis(found, 1, -1).reshape(-1, 3), expected, rtol=1e-6)
    np.testing.assert_array_equal(found == 0, images == -np.inf)
    np.testing.assert_allclose(dense.to_module()(torch.tensor(images), torch.tensor(maps)), found)


def test_scores_on_a_gpu_stay_there(fitted):
    calibrator, logits, table, expected = fitted
    with simulated_gpu():
        found = calibrator.predict_proba(torch.tensor(logits).to("cuda"), features=table)
        assert found.is_cuda
        np.testing.assert_allclose(found.cpu(), expected, rtol=1e-9)
        scores, labels, features, _ = patients(3000, 3)
        again = fit(torch.tensor(scores).to("cuda"), torch.tensor(labels).to("cuda"), features)
    np.testing.assert_allclose(again.predict_proba(logits, features=table), expected, rtol=1e-6)


def test_a_table_in_another_order_than_the_scores_is_refused(fitted):
    calibrator, logits, table, expected = fitted
    scores, labels = pd.DataFrame(logits), pd.Series(logits.argmax(1))
    for features in table[::-1], {**table, "age": table.age[::-1]}:
        for call in [
            partial(calibrator.predict_proba, scores),
            partial(fastcal.calibrate, logits, labels, from_logits=True),
            partial(fastcal.report, logits, labels, from_logits=True),
            partial(fastcal.metrics.multicalibration_test, logits, labels, from_logits=True),
            partial(fastcal.Report.from_confidence, [0.5] * 200, labels == 0),
        ]:
            with pytest.raises(ValueError, match="index in the same order"):
                call(features=features)
    # Another index altogether says nothing of the order.
    found = calibrator.predict_proba(scores, features=table.set_axis(range(399, 199, -1)))
    assert found == pytest.approx(expected)


def test_empty_columns_bytes_and_a_name_that_is_an_attribute():
    logits, labels, table, _ = patients(3000)
    table = table.rename(columns={"noise": "column_names"})
    calibrator = fit(logits, labels, table.assign(note=None, site=table.site.str.encode("utf8")))
    assert calibrator.n_rounds_
    expected = calibrator.predict_proba(logits, features=table.assign(note=None))
    for note in "seen", 3.5:
        found = calibrator.predict_proba(logits, features=table.assign(note=note))
        assert np.array_equal(found, expected)
    assert calibrator.encode(table.assign(note=None))[:, 0].std() > 0
