"""The report on multilabel scores whose faults are known, and names for integer labels."""

import json

import numpy as np
import pytest
from scipy.special import expit
from support import simulated

import fastcal
from fastcal import metrics

NAMES = {index: f"tag {index}" for index in range(12)}


def calibrated(seed, rows=1000):
    """The classes of a row share their noise, and so come and go together."""
    random = np.random.default_rng(seed)
    logits = 1.5 * random.standard_normal((rows, 12)) - 3
    return logits, random.random((rows, 1)) < expit(logits)


def report(logits, labels, **options):
    return fastcal.report(logits, labels, from_logits=True, multilabel=True, **options)


def test_a_calibrated_model_is_seldom_accused():
    kinds = [
        report(*calibrated(seed, 300), method=None).to_dict()["verdict"]["kind"]
        for seed in range(20)
    ]
    assert kinds.count("undetected") >= 17  # Three alarms or fewer have a chance of 0.98 at 5%.


def test_it_names_the_class_that_is_off_and_its_figures_are_the_metrics():
    logits, labels = calibrated(0)
    logits[:, 5] += 2
    shown = report(logits, labels, classes=NAMES, groups=np.arange(1000) % 2, method="platt")
    found, options = shown.to_dict(), {"from_logits": True, "multilabel": True}
    assert [x["name"] for x in found["by_class"] if x["miscalibrated"]] == ["tag 5"]
    assert (found["multilabel"], found["rows"], found["clusters"]) == (12, 1000, None)
    for key in ("accuracy", "nll", "brier", "auc", "classwise_ece"):
        assert found[key] == pytest.approx(getattr(metrics, key)(logits, labels, **options))
    assert found["ece"] == pytest.approx(metrics.ece(expit(logits).ravel(), labels.ravel()))
    odd = next(entry for entry in found["by_group"] if entry["name"] == 1)
    assert odd["frequency"] == pytest.approx(labels[1::2].mean())
    assert found["repair"]["helps"]
    assert "multilabel=True" in found["verdict"]["command"]
    assert 'class "tag 5" is clearly off' in str(shown)
    assert "multilabel, 12 classes" in shown.to_html()
    json.dumps(found, allow_nan=False)


def test_a_sample_with_unknown_labels_and_clusters(monkeypatch):
    monkeypatch.setattr("fastcal._report._multilabel._MOST_POOLED", 6000)
    logits, labels = calibrated(1)
    labels = np.where(np.arange(1000)[:, None] % 12 == np.arange(12), -100, labels)
    method = fastcal.calibrators.MultilabelScaling("platt")
    found = report(logits + 1, labels, clusters=np.arange(1000) // 5, method=method).to_dict()
    assert "overstated" in found["verdict"]["headline"]
    assert (found["clusters"], found["repair"]["rows"]) == (200, 500)
    assert found["repair"]["after"]["nll"] < found["repair"]["before"]["nll"]
    assert sum(entry["rows"] for entry in found["by_class"]) == (labels == 1).sum()
    assert "Forecasts left out as ignored or of weight or count 0: 500." in found["notes"]
    with pytest.raises(ValueError, match="two rows or clusters"):
        report(logits[:1], labels[:1])
    with pytest.raises(ValueError, match="takes no counts"):
        report(logits, labels, counts=np.ones(1000))


def test_integer_labels_take_names_from_a_mapping():
    probs, labels, _ = simulated(200, 3, sharpen=2)
    id2label = {"2": "crane", "0": "crane", "1": "owl"}  # as in a config.json
    named, plain = (
        fastcal.report(probs, labels, classes=classes, method=None).to_dict()["by_class"]
        for classes in (id2label, None)
    )
    assert named == [x | {"name": ["crane (0)", "owl", "crane (2)"][x["name"]]} for x in plain]
    calibrator = fastcal.calibrate(probs, labels, "temperature", classes=id2label)
    assert calibrator.classes_.tolist() == [0, 1, 2]
    accumulator = metrics.Accumulator(classes=id2label)
    accumulator.update(probs, labels)
    assert accumulator.compute()["ece"] == pytest.approx(metrics.ece(probs, labels))
    with pytest.raises(ValueError, match="a name for each label from 0 to 2"):
        fastcal.report(probs, labels, classes={1: "a", 2: "b", 3: "c"})
    with pytest.raises(ValueError, match=r"classes=dict\(enumerate\(names\)\)"):
        fastcal.report(probs, labels, classes=["a", "b", "c"])


def test_plots_show_the_names():
    figure = pytest.importorskip("matplotlib.figure")
    probs, labels, _ = simulated(200, 3)
    names, (left, right) = {0: "cat", 1: "dog", 2: "owl"}, figure.Figure().subplots(1, 2)
    options = {"level": "marginal", "classes": names, "only": ["owl", "cat"]}
    assert [*fastcal.plots.reliability_diagram(probs, labels, ax=left, **options).curves] == [
        "owl",
        "cat",
    ]
    fastcal.plots.calibration_map(lambda rows: rows, ax=right, classes=names, contours=False)
    assert {*names.values()} <= {text.get_text() for text in right.texts}


def test_copies_of_a_row_are_no_evidence():
    logits, labels = (values.repeat(10, 0) for values in calibrated(0, 300))
    found = report(logits, labels, method="platt").to_dict()
    assert (found["copies"], found["clusters"]) == (True, 300)
    assert found["verdict"]["kind"] == "undetected"
    as_if_independent = report(logits, labels, clusters=range(3000), method=None).to_dict()
    assert as_if_independent["verdict"]["kind"] != "undetected"


def test_rounded_scores_are_not_taken_for_copies():
    logits, labels = calibrated(0)
    assert not report(logits.round(), labels, method=None).to_dict()["copies"]


@pytest.mark.parametrize("multilabel", [False, True])
def test_pixels_without_clusters_get_a_note(multilabel):
    logits, labels = (values.reshape(20, 1, 5, 6) for values in calibrated(0, 50))
    options = {"from_logits": True, "multilabel": multilabel, "class_dim": 1, "method": None}
    for clusters in (None, range(len(labels))):
        notes = fastcal.report(logits, labels, clusters=clusters, **options).to_dict()["notes"]
        assert any("pixels of an image" in note for note in notes) == (clusters is None)


def test_labels_that_are_display_names_get_advice():
    with pytest.raises(TypeError, match="a mapping only names the labels"):
        fastcal.report([0.2, 0.7], ["cat", "dog"], classes={0: "cat", 1: "dog"})
