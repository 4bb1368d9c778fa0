"""A report's figures are those of the metrics, and its gain is an honest one."""

import numpy as np
import pandas as pd
import pytest
import torch
from known_truth import model

import fastcal
from fastcal import metrics
from fastcal._report import _kernel, _repair

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("error")]
PROBS, LABELS, TRUTH = model(400, sharpen=2.5)


def found(probs=PROBS, labels=LABELS, **options):
    return fastcal.report(probs, labels, **{"method": None} | options).to_dict()


@pytest.mark.parametrize(("classes", "weighted"), [(2, False), (4, False), (4, True)])
def test_figures_are_those_of_the_metrics(classes, weighted):
    probs, labels, _ = model(200, classes, 1.2)
    groups, labels[::9] = np.arange(200) % 3, -100
    options = {"from_logits": True, "sample_weight": np.arange(200) % 5 if weighted else None}
    given = np.log(probs), labels
    report = found(*given, groups=groups, **options)
    expected = metrics.evaluate(*given, **options)
    shared = report.keys() & expected.keys()
    assert shared >= {"accuracy", "nll", "brier", "auc", "ece", "classwise_ece", "skce"}
    assert {key: report[key] for key in shared} == pytest.approx({k: expected[k] for k in shared})
    assert report["noise_floor"] == metrics.ece_noise_floor(*given, random_state=0, **options)
    interval = metrics.nll_interval(*given, random_state=0, **options)
    assert report["intervals"]["nll"] == list(interval[1:])
    by_class, by_group = (
        {x["name"]: x["ece"] for x in report[k]} for k in ("by_class", "by_group")
    )
    assert by_class == pytest.approx(dict(enumerate(metrics.ece_by_class(*given, **options))))
    assert by_group == pytest.approx(metrics.ece_by_group(*given, groups, **options))
    if not weighted:
        assert report["rows"] == (labels >= 0).sum()
        width = report["bandwidth"]
        test = metrics.calibration_test(*given, bandwidth=width, random_state=0, **options)
        assert report["pvalue"] == test.pvalue


def test_one_bandwidth_throughout():
    report = found(bandwidth=0.25, method="identity")
    expected = pytest.approx(metrics.skce(PROBS, LABELS, bandwidth=0.25))
    assert report["skce"] == expected
    assert report["test"]["skce"]["canonical"] == expected
    assert report["repair"]["before"]["skce"] == expected
    assert report["repair"]["after"]["skce"] == expected
    assert not report["repair"]["helps"]


def test_the_gain_is_near_that_of_the_truth():
    report = found(method="auto")
    repair = report["repair"]
    possible = np.square(PROBS - TRUTH).sum(1).mean()
    low, high = repair["gain_interval"]
    assert repair["helps"]
    assert low < possible < high
    assert repair["before"] == {key: pytest.approx(report[key]) for key in repair["before"]}
    assert repair["after"]["ece"] < report["ece"] / 2
    assert "Calibrating would help" in report["verdict"]["details"]


def test_the_gain_is_that_of_held_out_rows():
    probs, labels, _ = model(200)
    repair = found(probs, labels, method="isotonic")["repair"]
    order, held_out = np.random.default_rng(0).random(200).argsort(), np.empty_like(probs)
    for fold in range(5):
        others = np.delete(order, slice(fold, None, 5))
        calibrator = fastcal.calibrate(probs[others], labels[others], "isotonic")
        held_out[order[fold::5]] = calibrator.predict_proba(probs[order[fold::5]])
    assert repair["after"]["brier"] == pytest.approx(metrics.brier(held_out, labels))
    in_sample = fastcal.calibrate(probs, labels, "isotonic").predict_proba(probs)
    assert repair["after"]["brier"] > metrics.brier(in_sample, labels)
    assert not repair["helps"]


def test_a_fit_that_fails_is_a_note():
    report = found(labels=PROBS.argmax(1), method="temperature")
    assert report["repair"] is None
    assert "no sound fit" in report["notes"][0]


def test_every_sample_is_declared(monkeypatch):
    monkeypatch.setattr(_kernel, "_PAIR_WORK", 11 * 100**2 / 2)
    monkeypatch.setattr(_kernel, "_MOST_TESTED", 300)
    monkeypatch.setattr(_kernel, "_PAIR_TEST_WORK", 2e7)
    monkeypatch.setattr(_repair, "_MOST_ROWS", 200)
    order = LABELS.argsort()  # so that the first rows would be no fair sample
    report = fastcal.report(PROBS[order], LABELS[order], method="temperature")
    figures, text = report.to_dict(), " ".join(str(report).split())
    for words in ("at most 100 rows", "test used 300 rows", "199 times", "scored on 200 rows"):
        assert words in text
        assert words in report.to_html()
    assert figures["ece"] == pytest.approx(metrics.ece(PROBS, LABELS))
    assert figures["repair"]["before"]["accuracy"] == pytest.approx(figures["accuracy"], abs=0.07)


@pytest.mark.parametrize(("most", "folds"), [(2000, 5), (1000, 5), (700, 3), (200, 2), (100, 2)])
def test_the_repair_gives_up_folds_before_rows(monkeypatch, most, folds):
    monkeypatch.setattr(_repair, "_MOST_ROWS", most)
    repair = fastcal.report(PROBS[:200], LABELS[:200], method="temperature").to_dict()["repair"]
    assert (repair["folds"], repair["rows"]) == (folds, min(most, 200))


def test_confidence_alone_gives_the_top_label_figures():
    whole, predicted = found(), PROBS.argmax(1)
    report = fastcal.Report.from_confidence(
        PROBS.max(1), predicted == LABELS, predicted=predicted, method="platt"
    )
    part = report.to_dict()
    for key in ("accuracy", "ece", "noise_floor", "smooth_ece", "overconfidence", "reliability"):
        assert part[key] == whole[key]
    assert part["skce"] == pytest.approx(metrics.skce(PROBS, LABELS, level="top_label"))
    assert report.verdict == whole["verdict"]["headline"]
    assert [part[key] for key in ("nll", "brier", "auc", "classes", "classwise_ece")] == [None] * 5
    assert part["repair"]["helps"]
    assert "top-label metrics only" in " ".join(str(report).split())
    for entries in (part["by_class"], whole["by_class"]):
        for entry in entries:
            right = (LABELS[predicted == entry["name"]] == entry["name"]).mean()
            assert entry["precision"] == pytest.approx(right)


def test_accuracy_of_a_confidence_under_one_half():
    report = fastcal.Report.from_confidence([0.3] * 40, [1, 1, 1, 0] * 10, method=None)
    assert report.to_dict()["accuracy"] == 0.75
    assert report.verdict == (
        "Underconfident by 45.0 percentage points: it claims 30.0% and gets 75.0% right."
    )


def test_tensors_and_frames_give_the_same_and_leave_the_generators_alone():
    probs, labels, state = PROBS[:60], LABELS[:60], torch.get_rng_state()
    plain = found(probs, labels, groups={"odd": labels % 2}, method="temperature")
    with torch.inference_mode():
        given, odd = (torch.tensor(probs), torch.tensor(labels)), torch.tensor(labels % 2)
        assert found(*given, groups={"odd": odd}, method="temperature") == plain
    framed = found(
        pd.DataFrame(probs, columns=list("abc")), labels, groups=pd.DataFrame({"odd": labels % 2})
    )
    assert framed["by_group"] == plain["by_group"]
    assert [x["name"] for x in framed["by_class"]] == ["abc"[x["name"]] for x in plain["by_class"]]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probs": np.log(PROBS)}, "from_logits"),
        ({"method": "best"}, "method must be one of"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"bins": 0}, "bins"),
        ({"title": 3}, "title must be text"),
        ({"random_state": -1}, "random_state"),
        ({"groups": [1, 2]}, r"groups must have shape \(400,\)"),
        ({"groups": {"age": [None] * 400}}, r"groups\['age'\] has a missing value"),
        ({"probs": [0.5] * 10_001, "labels": [0] * 10_001, "groups": range(10_001)}, "ranges"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        found(**options)


@pytest.mark.parametrize(
    ("confidence", "correct", "message"),
    [
        ([0.5, 80], [1, 0], "confidence must be from 0 to 1, got 80.0 in row 1"),
        ([np.nan], [1], "got nan in row 0"),
        ([0.5, 0.5], [1, 2], "correct must be true or false"),
        ([0.5, 0.5], [1], "correct must have shape"),
        ([[0.5, 0.5]], [1], "use report"),
        ([], [], "no rows"),
    ],
)
def test_bad_confidence(confidence, correct, message):
    with pytest.raises(ValueError, match=message):
        fastcal.Report.from_confidence(confidence, correct)
