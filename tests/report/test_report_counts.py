"""Rows that are more than one observation, or less, and the step that the verdict ends with."""

import numpy as np
import pytest
from known_truth import model, repeated, undersampled

import fastcal

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("error")]
FORECASTS, LABELS = np.linspace(0.55, 0.95, 10).repeat(2), np.tile([1, 0], 10)
SHARES = np.where(LABELS, FORECASTS - 0.1, 1.1 - FORECASTS)  # 10 points overconfident


def found(probs, labels, **options):
    return fastcal.report(probs, labels, **{"method": None} | options).to_dict()


def test_counts_give_the_report_of_the_expanded_rows():
    counts = (100 * SHARES).round().astype(int)
    table = found(FORECASTS, LABELS, counts=counts, groups=FORECASTS > 0.7)
    rows = FORECASTS.repeat(counts), LABELS.repeat(counts)
    expanded = found(*rows, groups=rows[0] > 0.7)
    for key in ("rows", "events", "ece", "binned_pvalue", "event_pvalue", "slope", "notes"):
        assert table[key] == pytest.approx(expanded[key], rel=1e-6)
    for key in ("overconfidence", "observed_over_expected", "intercept", "slope"):
        assert table["intervals"][key] == pytest.approx(expanded["intervals"][key], rel=1e-6)
    for key in ("reliability", "by_class", "by_group"):
        assert table[key] == [pytest.approx(entry) for entry in expanded[key]]
    assert table["verdict"]["details"] == expanded["verdict"]["details"]


def test_a_table_of_billions_is_not_expanded():
    report = found(FORECASTS, LABELS, counts=(1e9 * SHARES).round())
    assert report["rows"] == pytest.approx(1e10)
    assert report["verdict"]["headline"].startswith("Overconfident by 10.0 ")


@pytest.mark.parametrize("equal", [False, True])
def test_weights_that_could_be_counts_leave_the_verdict_open(equal):
    probs, labels, weights = FORECASTS, LABELS, (1e4 * SHARES).round()
    if equal:
        probs, labels, weights = [0.7] * 20, np.arange(20) < 12, np.full(20, 5000)
    report = found(probs, labels, sample_weight=weights)
    verdict = report["verdict"]
    assert (verdict["kind"], report["kind_if_counts"]) == ("undetected", "overconfident")
    assert "depends" in verdict["headline"]
    assert "counts=" in verdict["headline"]
    assert verdict["command"] == "fastcal.report(probs, labels, counts=sample_weight)"
    assert found(probs, labels, sample_weight=weights + 0.5)["kind_if_counts"] is None


def test_undersampled_negatives_are_no_alarm():
    kinds = []
    for seed in range(8):
        probs, labels, _, weights = undersampled(0.01, seed)
        report = found(probs, labels, sample_weight=weights)
        assert report["kind_if_counts"] is None
        kinds.append(report["verdict"]["kind"])
    assert kinds.count("undetected") >= 6  # at a false alarm rate of 7%, fewer has a chance of 1%


@pytest.mark.parametrize("classes", [2, 3])
def test_copies_count_once(classes):
    probs, labels, _ = repeated(10, classes)
    report, once = found(probs, labels), found(probs[::10], labels[::10])
    assert (report["rows"], report["clusters"], report["copies"]) == (1000, 100, True)
    assert report["verdict"]["kind"] == once["verdict"]["kind"]
    assert "copies of 100 observations" in report["verdict"]["details"]
    widths = [np.ptp(each["intervals"]["overconfidence"]) for each in (report, once)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)
    named = found(probs, labels, clusters=np.arange(1000) // 10)
    assert not named["copies"]
    assert named["intervals"]["overconfidence"] == pytest.approx(
        report["intervals"]["overconfidence"]
    )


def test_two_clusters_prove_nothing_and_one_is_refused():
    probs, labels, _ = model(200, 2, 3)
    report = fastcal.report(probs, labels, clusters=np.arange(200) % 2)
    assert "with 2 clusters it is too early to tell" in report.verdict
    assert "No repair was tried" in report.to_html()
    with pytest.raises(ValueError, match="clusters must have two names"):
        fastcal.report(probs, labels, clusters=[7] * 200)


def test_the_next_call_runs_and_repairs():
    probs, labels, _ = model(200, sharpen=3)
    names = {"fastcal": fastcal, "probs": np.log(probs), "labels": labels, "counts": [2] * 200}
    options = {"from_logits": True, "counts": names["counts"], "method": "temperature"}
    report = fastcal.report(names["probs"], labels, **options)
    verdict = report.to_dict()["verdict"]
    assert str(report).split("\n\n")[1].endswith(verdict["command"])
    assert report.to_html().count("<code>") == 1
    exec(verdict["command"], names)
    assert names["calibrator"].temperature_ == pytest.approx(3, rel=0.25)
    assert found(probs, labels)["verdict"]["step"] == "try_repair"
