"""The report, when it is given features to search."""

import json

import numpy as np
import pytest

import fastcal

MARKUP = "<script>\x1b[2J" + "a long name " * 4


@pytest.fixture(scope="module")
def given():
    """One site is too high by as much as the other is too low."""
    site = np.array([MARKUP, "plain"] * 200)
    return np.full(400, 0.5), np.tile([1, 0, 1, 0, 1, 0, 0, 1], 50), {"site": site}


def test_a_segment_decides_the_verdict_and_the_next_step(given):
    probs, labels, features = given
    report = fastcal.report(probs, labels, features=features, method=None)
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert report.verdict == "The probabilities are off by segment, though not detectably overall."
    assert found["verdict"]["kind"] == "miscalibrated"
    assert found["verdict"]["command"].endswith("calibrate(probs, labels, features=features)")
    test = fastcal.metrics.multicalibration_test(probs, labels, features, random_state=0)
    assert found["segments"]["pvalue"] == test.pvalue
    assert [x["name"] for x in found["segments"]["worst"]] == [x.name for x in test.segments]
    without = fastcal.report(probs, labels, method=None).to_dict()
    assert (without["segments"], without["verdict"]["kind"]) == (None, "undetected")


def test_names_stay_whole_and_stay_text(given):
    report = fastcal.Report.from_confidence(*given[:2], features=given[2], method=None)
    assert all(line.isprintable() and len(line) <= 80 for line in str(report).split("\n"))
    assert str(report).split("Worst segments")[1].count("long") == 4
    assert "<script>" not in report.to_html()
    assert r"site = &lt;script&gt;\x1b[2J" in report.to_html()
    assert report.to_dict()["segments"]["worst"][0]["label"] is None


def test_features_that_show_nothing_leave_the_verdict_alone(given):
    report = fastcal.report(*given[:2], features={"late": np.arange(400) >= 200}, method=None)
    assert report.to_dict()["verdict"]["step"] == "recheck"
    assert "Any segment" in str(report)


def test_multilabel_scores_are_refused(given):
    with pytest.raises(ValueError, match="features cannot go with multilabel"):
        fastcal.report(*given[:2], features=given[2], multilabel=True)
