"""Classes on any axis give what the same rows give as a plain table."""

import pickle

import numpy as np
import pytest
import torch
from every_metric import METRICS, NO_LABELS, assert_same, call, fit, inputs, measure
from sklearn.base import clone
from sklearn.metrics import accuracy_score

import fastcal
from fastcal import calibrators, metrics

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of convergence, on so few rows
]
WITH_LABELS = [name for name in METRICS if name not in NO_LABELS]


def image_and_table(classes=4, class_dim=1):
    """Logits with three axes of rows, and those rows that are not ignored as a table."""
    image = inputs(120, classes, "image")
    kept, last = image["labels"] != 255, image["probs"].movedim(1, -1)
    table = {name: x[kept] for name, x in (image | {"probs": last}).items() if torch.is_tensor(x)}
    image |= {"probs": last.movedim(-1, class_dim).contiguous(), "class_dim": class_dim}
    return image, table | {"from_logits": True}


def accumulated(given):
    accumulator = call(metrics.Accumulator, given)
    call(accumulator.update, given)
    return accumulator.compute()


def diagram(given):
    figure = pytest.importorskip("matplotlib.figure")
    drawn = call(fastcal.plots.reliability_diagram, given, ax=figure.Figure().subplots())
    return {name: curve[:5] for name, curve in drawn.curves.items()}


def reported(given):
    """Without the notes and the next call, which repeat the form of the input."""
    found = call(fastcal.report, given, method=None).to_dict()
    return found | {"notes": None, "verdict": found["verdict"] | {"command": None}}


DOORS = {name: lambda given, name=name: measure(name, given) for name in WITH_LABELS} | {
    "Accumulator": accumulated,
    "calibrate": lambda given: fit(given, "temperature").temperature_,
    "report": reported,
    "reliability_diagram": diagram,
}


@pytest.mark.parametrize(("classes", "class_dim"), [(4, 1), (2, -4)])
@pytest.mark.parametrize("door", DOORS)
def test_any_axis_gives_what_the_table_does(door, classes, class_dim):
    assert_same(*map(DOORS[door], image_and_table(classes, class_dim)))


def test_the_repair_in_a_report():
    # So few rows are left alone unless they are far off.
    sharper = (x | {"probs": 2 * x["probs"]} for x in image_and_table())
    image, table = (call(fastcal.report, x).to_dict()["repair"] for x in sharper)
    assert_same(image, table)
    assert image["after"] != image["before"]


@pytest.mark.parametrize("name", ["mpaic_error", "mpaic_delta"])
def test_anchored_metrics(name):
    given = {"probs": torch.randn(30, 5, 4).softmax(2), "anchors": torch.linspace(0, 1, 5)}
    turned = given | {"probs": given["probs"].mT.contiguous(), "class_dim": 1}
    assert call(getattr(metrics, name), turned) == call(getattr(metrics, name), given)


@pytest.mark.parametrize("door", DOORS)
def test_a_missing_class_dim_is_asked_for(door):
    image, _ = image_and_table()
    with pytest.raises(ValueError, match=r"classes on axis 1: pass class_dim=1$"):
        DOORS[door](image | {"class_dim": None})
    cube = {"probs": torch.randn(4, 19, 19, 19), "labels": torch.randint(19, (4, 19, 19))}
    with pytest.raises(ValueError, match="pass class_dim=1 or class_dim=-1"):
        DOORS[door](image | cube | {"class_dim": None, "sample_weight": None})
    with pytest.raises(ValueError, match="class_dim must be from -4 to 3"):
        DOORS[door](image | {"class_dim": 4})
    with pytest.raises(TypeError, match="class_dim must be an integer"):
        DOORS[door](image | {"class_dim": 1.0})


@pytest.mark.parametrize("kind", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_axes_of_one_size(kind):
    logits = torch.randn(4, 19, 19, 19)
    labels = (3 * logits + torch.randn_like(logits)).argmax(1)
    for axis in (1, -1):
        found = metrics.accuracy(kind(logits), kind(labels), from_logits=True, class_dim=axis)
        assert found == (logits.argmax(axis) == labels).double().mean()
    # With three axes, as when a text has as many tokens as there are classes, it is the last.
    found = metrics.accuracy(kind(logits[0]), kind(labels[0]), from_logits=True)
    assert found == (logits[0].argmax(-1) == labels[0]).double().mean()


def test_one_channel_is_class_1_and_labels_may_keep_theirs():
    logits, labels = torch.randn(3, 1, 5, 6), torch.randint(2, (3, 1, 5, 6))
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.float())
    for given in (labels, labels[:, 0]):
        found = metrics.nll(logits, given, from_logits=True, class_dim=1)
        assert found == pytest.approx(float(expected))
    identity = fastcal.calibrate(logits, labels, "identity", from_logits=True, class_dim=1)
    for predict in (identity.predict_proba, identity.to_module()):
        torch.testing.assert_close(predict(logits), torch.cat([-logits, logits], 1).sigmoid())


def test_a_bad_row_is_counted_in_the_order_of_the_labels():
    logits, labels = torch.randn(2, 3, 4, 5), torch.zeros(2, 4, 5).long()
    logits[1, 2, 3, 1], labels[0, 0] = torch.nan, -100
    with pytest.raises(ValueError, match=f"NaN in row {20 + 3 * 5 + 1}$"):
        metrics.ece(logits, labels, from_logits=True, class_dim=1)


@pytest.mark.parametrize("method", calibrators.names())
def test_a_calibrator_remembers_its_axis(method, tmp_path):
    image, table = image_and_table()
    fitted, scores = fit(image, method), image["probs"]
    rows = scores.movedim(1, -1).flatten(0, -2)
    expected = fit(table, method).predict_proba(rows).view(2, 5, 12, 4).movedim(-1, 1)
    fitted.save(tmp_path / "calibrator")
    for copy in (fitted, fastcal.load(tmp_path / "calibrator"), pickle.loads(pickle.dumps(fitted))):
        torch.testing.assert_close(copy.predict_proba(scores), expected)
        torch.testing.assert_close(copy.to_module()(scores), expected)
    torch.testing.assert_close(fitted.predict_log_proba(scores), expected.log())
    torch.testing.assert_close(fitted.predict_proba(scores[..., 0, 0]), expected[..., 0, 0])
    winners = fitted.predict_proba(scores).argmax(1)
    assert torch.equal(fitted.predict(scores), winners)
    kept, weights = image["labels"] != 255, torch.rand(2, 5, 12).double()
    truth, found, counts = (x.numpy() for x in (table["labels"], winners[kept], weights[kept]))
    accuracy = accuracy_score(truth, found, sample_weight=counts)
    assert fitted.score(scores, image["labels"], weights, ignore_index=255) == accuracy


def test_the_axis_of_a_fit_outranks_the_option_and_is_not_cloned():
    image, table = image_and_table()
    scaling = calibrators.TemperatureScaling(from_logits=True, class_dim=0)
    call(scaling.fit, image, scores=image["probs"])
    assert scaling.temperature_ == pytest.approx(fit(table, "temperature").temperature_)
    assert scaling.predict_proba(image["probs"]).shape == image["probs"].shape
    assert clone(scaling).fit(table["probs"].T, table["labels"]).classes_.tolist() == [0, 1, 2, 3]


def test_the_last_axis_of_sequences_is_that_of_one_step():
    logits, labels = torch.randn(6, 7, 3), torch.randint(3, (6, 7))
    identity = fastcal.calibrate(logits, labels, "identity", from_logits=True, class_dim=2)
    torch.testing.assert_close(identity.predict_proba(logits[:, 0]), logits[:, 0].softmax(1))


@pytest.mark.parametrize("class_dim", [0, 1, -3])
def test_a_vector_gives_two_columns_whatever_the_axis(class_dim):
    image, _ = image_and_table(2, class_dim)
    identity, logits = fit(image, "identity"), torch.randn(5)
    for predict in (identity.predict_proba, identity.to_module()):
        torch.testing.assert_close(predict(logits), torch.stack([-logits, logits], 1).sigmoid())


def test_scores_without_the_axis_of_the_fit_are_refused():
    identity = fit(image_and_table(4, -3)[0], "identity")
    for predict in (identity.predict_proba, identity.to_module()):
        with pytest.raises(ValueError, match="class_dim must be from -2 to 1"):
            predict(torch.randn(5, 4))
        with pytest.raises(ValueError, match="the 4 classes of the fit"):
            predict(torch.randn(2, 5, 12, 4))


@pytest.mark.parametrize("class_dim", [0, 1, -3])
def test_the_map_of_a_calibrator_with_an_axis(class_dim):
    figure = pytest.importorskip("matplotlib.figure")
    scaling = fit(image_and_table(3, class_dim)[0], "temperature")
    drawn = fastcal.plots.calibration_map(scaling, ax=figure.Figure().subplots(), contours=False)
    tempered = drawn.probs ** (1 / scaling.temperature_)
    np.testing.assert_allclose(drawn.calibrated, tempered / tempered.sum(1, keepdims=True))
    assert scaling._class_dim_ == class_dim


def test_calibrators_of_features_take_no_class_dim():
    clipping = calibrators.FeatureClipping(torch.nn.Linear(4, 3))
    with pytest.raises(TypeError, match="takes no class_dim"):
        clipping.fit(torch.randn(5, 4), [0, 1, 2, 0, 1], class_dim=1)
