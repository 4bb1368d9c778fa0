"""The verdict, on models whose truth is known."""

import numpy as np
import pytest
import torch
from known_truth import model, rates, true_overconfidence, without_net_bias
from scipy.stats import binom

import fastcal
from fastcal import metrics
from fastcal._core import Pairs
from fastcal.metrics._bins import group_totals
from fastcal.metrics._chance import noise_floors, pvalues

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("error")]


def found(probs, labels, **options):
    return fastcal.report(probs, labels, **{"method": None} | options).to_dict()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(("sharpen", "kind"), [(2, "overconfident"), (0.5, "underconfident")])
def test_direction_and_size(classes, sharpen, kind):
    probs, labels, truth = model(600, classes, sharpen)
    report = found(probs, labels)
    gap = probs.max(1).mean() - (probs.argmax(1) == labels).mean()
    assert report["verdict"]["kind"] == kind
    assert report["verdict"]["headline"].startswith(f"{kind.capitalize()} by {100 * abs(gap):.1f} ")
    assert report["overconfidence"] == pytest.approx(gap)
    low, high = report["intervals"]["overconfidence"]
    assert abs(gap - true_overconfidence(probs, truth)) < high - low < 0.08


def test_a_calibrated_model_is_seldom_accused():
    runs = 20
    shares = rates("Calibrated, 20 x 3", runs)
    assert shares["undetected"] >= binom.ppf(0.005, runs, 0.93) / runs
    assert shares["gap covered"] >= binom.ppf(0.005, runs, 0.95) / runs


def test_errors_that_cancel_get_no_direction():
    verdict = found(*without_net_bias(600)[:2])["verdict"]
    assert verdict["kind"] == "miscalibrated"
    assert "not simply over- or underconfident" in verdict["headline"]
    assert "Where the confidence is about" in verdict["details"]


def test_a_lean_toward_one_of_two_classes_is_named():
    random = np.random.default_rng(0)
    forecasts = random.uniform(0.2, 0.8, 800)
    labels = np.where(random.random(800) < forecasts - 0.15, "rain", "dry")
    verdict = found(forecasts, labels, classes=["dry", "rain"])["verdict"]
    assert verdict["kind"] == "miscalibrated"
    assert verdict["headline"] == (
        f'The chance of class "rain" is overstated: it happened in {np.mean(labels == "rain"):.1%} '
        f"of cases, against a forecast of {forecasts.mean():.1%}."
    )


def test_groups_that_cancel_are_found():
    labels = np.concatenate([np.arange(200) < 140, np.arange(200) < 60, np.arange(4) < 2])
    groups = ["high"] * 200 + ["low"] * 200 + ["tiny"] * 4
    report = found([0.5] * 404, labels, groups=groups)
    assert report["verdict"]["headline"].endswith("off by group, though not detectably overall.")
    assert [group["miscalibrated"] for group in report["by_group"]] == [True, True, False]


def test_the_bad_class_and_group_come_first():
    probs, labels, _ = model(1200, 6)
    random = np.random.default_rng(1)
    groups = np.append(random.choice(["a", "b", "c"], 1197), ["tiny"] * 3)
    labels[(groups == "b") & (random.random(1200) < 0.3)] = 4
    labels[-3:] = probs[-3:].argsort(1)[:, -2]
    report = found(probs, labels, groups={"site": groups})
    assert (report["by_class"][0]["name"], report["by_group"][0]["name"]) == (4, "b")
    assert next(iter(metrics.ece_by_group(probs, labels, groups))) == "tiny"
    assert 'group "site = b"' in report["verdict"]["details"]


@pytest.mark.parametrize("rows", [1, 2, 4, 12])
def test_a_few_rows_prove_nothing(rows):
    report = fastcal.report([0.7] * rows, np.arange(rows) % 3 < 2)
    assert report.verdict.startswith(f"No detectable miscalibration, but with {rows} row")
    assert report.verdict.endswith("too early to tell.")
    assert "No repair was tried" in str(report)


def test_a_few_rows_can_refute():
    assert found([0.999] * 3, [0] * 3)["verdict"]["kind"] == "overconfident"
    assert found([1.0] * 50 + [0.0] * 50, [1] * 49 + [0] * 51)["verdict"]["kind"] == "overconfident"


def test_certainty_that_is_right_is_not_refuted_by_rounding():
    verdict = found([[0, 1.00001], [1.00001, 0]] * 50, [1, 0] * 50)["verdict"]
    assert verdict["kind"] == "undetected"
    assert "hint" not in verdict["details"]


@pytest.mark.parametrize(("forecast", "kind"), [(0.001, "undetected"), (0.3, "underconfident")])
def test_one_class_seen(forecast, kind):
    report = found([forecast] * 100, [0] * 100, method="auto")
    assert (report["verdict"]["kind"], report["classes"]) == (kind, 2)
    assert report["auc"] is report["repair"] is None
    assert "same label" in report["notes"][0]


def test_weights_can_undo_a_resampling():
    labels = np.arange(400) % 2  # the positives of a 20% event, oversampled
    assert found([0.2] * 400, labels)["verdict"]["kind"] == "overconfident"
    report = found([0.2] * 400, labels, sample_weight=np.where(labels, 1, 4))
    assert report["verdict"]["kind"] == "undetected"
    assert report["pvalue"] > 0.05


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "shape"), [(5, (1, 1)), (100, (1, 1)), (200, (0.02, 2))])
def test_the_binned_test_keeps_its_level_and_the_floor_is_the_mean(rows, shape, weighted):
    random, sets = np.random.default_rng(0), 2000
    forecasts = np.tile(random.beta(*shape, rows), sets)
    weights = np.tile(random.lognormal(0, 0.5, rows), sets) if weighted else None
    columns = forecasts, random.random(rows * sets) < forecasts, *[weights][:weighted]
    codes = torch.arange(sets).repeat_interleave(rows)
    totals = group_totals(Pairs(*map(torch.tensor, columns)), codes, sets, 15)
    for level in (0.05, 0.01):
        assert (pvalues(totals) <= level).mean() <= level
    assert noise_floors(totals)[0] == pytest.approx(totals.errors("l1").mean(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("cifar10_vgg19bn", "overconfident"), ("20news_cleanlab", "underconfident")],
)
def test_real_networks(data_folder, name, kind):
    saved = np.load(data_folder / "predictions" / f"{name}.npz")
    rows, key = slice(None, None, 10), "logits" if "logits" in saved else "probs"
    report = found(saved[key][rows], saved["labels"][rows], from_logits=key == "logits")
    assert report["verdict"]["kind"] == kind
