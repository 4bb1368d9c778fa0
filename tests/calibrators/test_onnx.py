"""Exported calibrators give in onnxruntime what ``predict_proba`` gives."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError
from support import draw_labels

from fastcal import calibrate, calibrators

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of convergence, and of lost accuracy
]


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def runner(session):
    return lambda scores: session.run(None, {session.get_inputs()[0].name: scores})[0]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "calibrator.onnx")


@pytest.fixture
def exported(path):
    def export(calibrator, **options):
        calibrator.to_onnx(path, **options)
        return runner(opened(path))

    return export


def tied_logits(rows=300, classes=4):
    """Overconfident logits on a coarse grid, each row of which comes several times."""
    random = np.random.default_rng(0)
    logits = (3 * random.standard_normal((rows // 5, classes))).round().repeat(5, 0)
    return logits, draw_labels(softmax(logits / 2, 1), random)


def assert_same(run, calibrator, scores, log=False):
    predict = calibrator.predict_log_proba if log else calibrator.predict_proba
    expected, found = predict(torch.from_numpy(scores)).numpy(), run(scores)
    assert found.dtype == expected.dtype
    # The tolerance is relative, so that a probability of 1e-300 must be right too.
    tolerance = 1e-9 if scores.dtype == np.float64 else 3e-7
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=1e-14 if log else 0)


@pytest.mark.parametrize("method", calibrators.names())
def test_logits_with_ties_masks_and_extremes(exported, method):
    logits, labels = tied_logits()
    logits[:20, 0] = np.where(labels[:20] == 0, 1, -np.inf)
    calibrator = calibrate(logits, labels, method, from_logits=True)
    run = exported(calibrator, dtype="float64")
    fresh = 3 * np.random.default_rng(1).standard_normal((50, 4))
    odd = [[0, 0, 0, 0], [-np.inf, 2, -np.inf, -np.inf], [1e4, 0, -1e4, -1e30], [900, 900, 1, 0]]
    assert_same(run, calibrator, np.concatenate([logits, fresh, 15 * fresh, fresh + 1e3, odd]))
    assert_same(run, calibrator, fresh[:1])
    assert run(fresh[:0]).shape == (0, 4)
    bad = np.array([[0, np.nan, 1, 2], [np.nan, 0, 1, 2], [np.inf, 0, 0, 0], [-np.inf] * 4, odd[0]])
    assert np.isnan(run(bad)).tolist() == [[True] * 4] * 4 + [[False] * 4]


@pytest.mark.slow
@pytest.mark.parametrize("method", calibrators.names())
def test_probabilities_of_one_class_with_ties_and_zeros(exported, method):
    random = np.random.default_rng(0)
    probs = (random.integers(0, 25, 300) / 30).astype(np.float32)  # on the edges of bins too
    calibrator = calibrate(probs, random.random(300) < 0.1 + probs**2, method)
    run = exported(calibrator, ndim=1)
    beside = [np.nextafter(probs, np.float32(end)) for end in (0, 1)]
    outside = np.float32([0, 1e-30, 1e-8, 0.9, 1 - 1e-7, 1])
    assert_same(run, calibrator, np.concatenate([probs, *beside, outside]))
    assert np.isnan(run(np.float32([np.nan, 3, -2]))).all()


def test_a_blend_with_an_isotonic_member_on_probabilities_with_zeros(exported):
    random = np.random.default_rng(0)
    probs = random.multinomial(10, [0.5, 0.3, 0.2], 3000) / 10
    labels = draw_labels(softmax(3.0 * (probs > 0.35), 1), random)
    calibrator = calibrate(probs, labels)
    assert len(calibrator.weights_) > 1
    assert any("isotonic" in name for name in calibrator.weights_)
    scores = np.concatenate([probs, np.eye(3), random.dirichlet([0.1] * 3, 100)])
    assert_same(exported(calibrator, dtype="float64", log=True), calibrator, scores, log=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_strict_pooled_map_keeps_the_predicted_class(exported, dtype):
    logits, labels = tied_logits()
    calibrator = calibrators.Isotonic(strict=True, pooled=True, from_logits=True)
    run = exported(calibrator.fit(logits, labels), dtype=dtype)
    scores = (logits + 1e-3 * np.random.default_rng(1).random(logits.shape)).astype(dtype)
    assert_same(run, calibrator, scores)
    assert (run(scores).argmax(1) == scores.argmax(1)).all()


def test_smoothing_too_small_for_float32_is_kept(exported):
    calibrator = calibrate([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1], "isotonic")
    found = exported(calibrator, dtype="float64")(np.array([[0.95, 0.05]]))
    np.testing.assert_allclose(found, [[1 - 5e-10, 5e-10]], rtol=1e-14)


@pytest.mark.parametrize(("from_logits", "log"), [(True, True), (False, False)])
def test_multilabel_images(exported, from_logits, log):
    random = np.random.default_rng(0)
    logits = (3 * random.standard_normal((20, 3, 4, 5))).round()
    labels = random.random(logits.shape) < expit(logits / 2)
    logits[0][~labels[0]] = -np.inf
    scores = logits if from_logits else expit(logits)
    calibrator = calibrate(
        scores, labels, "isotonic", multilabel=True, from_logits=from_logits, class_dim=1
    )
    run = exported(calibrator, dtype="float64", ndim=4, log=log)
    assert_same(run, calibrator, scores, log)
    far = 40 * logits[:1, :, :1, :3]
    assert_same(run, calibrator, far if from_logits else expit(far), log)


def test_every_axis_but_the_classes_is_free(path):
    logits, labels = tied_logits(classes=3)
    images = logits.reshape(10, 5, 6, 3).transpose(0, 3, 1, 2).astype(np.float32)
    calibrator = calibrate(
        images, labels.reshape(10, 5, 6), "vector", from_logits=True, class_dim=1
    )
    calibrator.to_onnx(path, ndim=4)
    session = opened(path)
    for end in (*session.get_inputs(), *session.get_outputs()):
        assert end.shape == ["batch", 3, "axis_2", "axis_3"]
    assert_same(runner(session), calibrator, images)
    assert_same(runner(session), calibrator, images[:1, :, :4, :1].copy())


@pytest.mark.slow
@pytest.mark.parametrize(
    "calibrator",
    [
        calibrators.FeatureClipping((-6 * np.eye(3, 9), None)),
        calibrators.TiltAndAverage((-6 * np.eye(3, 9), None), n_tilts=4, random_state=0),
        calibrators.ICALDHeadAdapter(max_epochs=2, random_state=0),
        calibrators.ICALDHeadAdapter(family="normal", feature_columns=3, max_epochs=2),
        calibrators.BrenierIsotonic(raw_scores=True, random_state=0),
    ],
    ids=lambda calibrator: type(calibrator).__name__,
)
def test_inputs_other_than_probabilities_and_logits(exported, calibrator):
    inputs = np.random.default_rng(0).standard_normal((40, 9)).repeat(3, 0)
    calibrator.fit(inputs, draw_labels(softmax(-inputs[:, :3], 1), np.random.default_rng(1)))
    assert_same(exported(calibrator, dtype="float64"), calibrator, np.vstack([inputs, 3 * inputs]))


def test_a_thousand_tables_are_stored_once_and_bisected(path):
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((300, 1000))
    calibrator = calibrate(logits, random.integers(0, 1000, 300), "isotonic", from_logits=True)
    calibrator.to_onnx(path, dtype="float64")
    tables = calibrator.knots_.nbytes + calibrator.values_.nbytes
    assert tables < onnx.load(path).ByteSize() < tables + 50_000
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert max(len(value.type.tensor_type.shape.dim) for value in graph.value_info) == 2
    run = runner(opened(path))
    assert_same(run, calibrator, 3 * random.standard_normal((20, 1000)))
    # These scores lie on knots, where one unit in the last place starts up a ramp from 0.
    np.testing.assert_allclose(run(logits), calibrator.predict_proba(logits), 1e-9, 1e-12)


WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = sys.modules["fastcal"] = sys.modules["onnx"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
facts = {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
[probs] = session.run(["probabilities"], {"scores": numpy.float32([[0.1, 0.9]])})
print(json.dumps([facts, probs.tolist()]))
"""


def test_runs_without_torch_and_names_its_classes(path):
    scores = pd.DataFrame([[0.1, 0.9]] * 4, columns=["p_no", "p_sí"])
    calibrate(scores, ["no", "sí", "sí", "sí"], "isotonic", classes=["no", "sí"]).to_onnx(path)
    facts, probs = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, path]))
    names = {"classes": ["no", "sí"], "columns": ["p_no", "p_sí"]}
    assert facts == {"method": "isotonic", "from_logits": False, **names}
    assert probs == [[0.25, 0.75]]


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (torch.expm1, [-math.inf, -800, -1, -1e-9, 0, 1e-300, 1e-15, 0.4, 700]),
        (torch.log1p, [-1, -0.5, -1e-15, 0, 1e-300, 1e-9, 3, 1e300, math.inf]),
        (torch.asinh, [-1e300, -2, -1e-12, 0, 1e-300, 1, 1e9, math.inf]),
        (torch.special.erfcx, [-5, -0.5, 0, 1e-9, 0.3, 2, 4, 30, 1e100, math.inf]),
        (torch.erfc, [-math.inf, -2, 0, 0.5, 3, 20, math.inf]),
        (torch.sigmoid, [-math.inf, -700, -40, 0, 40, math.inf]),
        (
            lambda x: x.float().view(torch.int32).double(),
            [0, 1e-45, 1e-39, 2**-126, 0.1, 1 - 2**-24, 1, 2**23, -1, -0.3, 3e38],
        ),
        *(
            (
                lambda x, n=n, right=right: torch.bucketize(
                    x, torch.arange(n).div(2).floor().double(), right=right
                ).double(),
                np.arange(-1, 5, 0.5).tolist(),
            )
            for n, right in [(0, False), (1, False), (6, False), (7, True), (8, False)]
        ),
    ],
)
def test_operators_that_are_rewritten(path, function, inputs):
    from fastcal.calibrators.base import Map
    from fastcal.calibrators.export import to_model

    onnx.save(to_model(Map(function), ("x", "y"), [None], torch.float64, {}), path)
    given = torch.tensor(inputs, dtype=torch.float64)
    np.testing.assert_allclose(runner(opened(path))(given.numpy()), function(given), rtol=1e-14)


def test_mistakes_are_named_and_leave_the_file(tmp_path, monkeypatch):
    path = tmp_path / "calibrator.onnx"
    path.write_text("old")
    calibrator = calibrate(*tied_logits(), "temperature", from_logits=True)
    with pytest.raises(NotFittedError):
        calibrators.Isotonic().to_onnx(path)
    with pytest.raises(ValueError, match="ndim must be at least 2 for 4 classes"):
        calibrator.to_onnx(path, ndim=1)
    with pytest.raises(ValueError, match="dtype must be"):
        calibrator.to_onnx(path, dtype="int8")
    with pytest.raises(FileNotFoundError, match="missing"):
        calibrator.to_onnx(tmp_path / "missing" / "calibrator.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "fastcal.calibrators.export")
    with pytest.raises(ImportError, match=r"needs onnx.*extra 'onnx'"):
        calibrator.to_onnx(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
