"""Files that an earlier fastcal saved still open, and predict what they did then.

As a script, it writes the file and the answers of each method that has none.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from scipy.special import softmax

import fastcal
from fastcal._core import _storage
from fastcal.calibrators.base._estimator import ESTIMATORS

FOLDER = Path(__file__).parents[1] / "cases" / "calibrators_format_1"
METHODS = sorted(name for name, kind in ESTIMATORS.items() if kind.__module__.startswith("fastcal"))


def predict(estimator, inputs):
    return getattr(estimator, "predict_proba", estimator.predict)(inputs)


@pytest.mark.parametrize("method", METHODS)
def test_opens_and_predicts_as_it_did(method):
    cases = json.loads((FOLDER / "answers.json").read_text())
    names = [name for name in cases if name.split("-")[0] == method]
    assert names
    for name in names:
        loaded = fastcal.load(FOLDER / f"{name}.fastcal")
        assert type(loaded) is ESTIMATORS[method]
        inputs, answers = cases[name]
        np.testing.assert_allclose(predict(loaded, inputs), answers, rtol=1e-9, atol=1e-12)


def test_the_format_is_as_documented():
    with safe_open(FOLDER / "matrix-3.fastcal", "np") as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    assert (metadata["fastcal_format"], metadata["kind"]) == ("1", "calibrator")
    digest = hashlib.sha256((metadata["kind"] + metadata["tree"]).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} torch.{array.dtype} {list(array.shape)}".encode() + array.tobytes())
    assert metadata["sha256"] == digest.hexdigest()
    content = dict(json.loads(metadata["tree"])[1])
    tag, (dtype, shape, (_, name)) = dict(content["fitted"][1])["weight_"]
    assert (content["@"], tag, dtype, shape) == ("matrix", "array", "<f8", [3, 3])
    np.testing.assert_array_equal(arrays[name], fastcal.load(FOLDER / "matrix-3.fastcal").weight_)


@pytest.mark.parametrize("change", [{"@": "unheard_of"}, {"params": {"unheard_of": 1}}])
def test_a_later_method_or_option_is_refused(tmp_path, change):
    kind, content = _storage.load_content(FOLDER / "matrix-3.fastcal", "calibrator")
    _storage.save_content(tmp_path / "later", kind, content | change)
    with pytest.raises(ValueError, match=r"newer fastcal.*unheard_of"):
        fastcal.load(tmp_path / "later")


def fit_example(method, classes):
    random = np.random.default_rng(0)
    truth = 1.5 * random.standard_normal((1000, classes))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(1)
    inputs, kind = 3 * truth + np.arange(classes), ESTIMATORS[method]
    if method == "brenier_regression":
        return kind(random_state=0).fit(inputs, truth), inputs
    if method in ("feature_clipping", "tilt_and_average"):
        torch.manual_seed(0)
        layer = torch.nn.Linear(8, classes).double()
        weight = layer.weight.detach().numpy()
        inputs = inputs @ np.linalg.pinv(weight).T
        return kind(layer, criterion="nll").fit(inputs, labels), inputs
    if method == "icald_head":
        inputs = np.hstack([-inputs, np.zeros((1000, 2 * classes))])
        return kind(random_state=0).fit(inputs, labels), inputs
    if method == "order_invariant":  # small, and with something to learn
        network = kind(hidden_features=(8,), learning_rate=0.05, from_logits=True, random_state=0)
        return network.fit(truth**3, labels), truth**3
    inputs = inputs if classes == 2 else softmax(inputs, 1)
    return fastcal.calibrate(inputs, labels, method, from_logits=classes == 2), inputs


def write_missing():
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / "answers.json"
    cases = json.loads(path.read_text()) if path.exists() else {}
    for method in METHODS:
        for classes in (2, 3):
            if (name := f"{method}-{classes}") not in cases:
                estimator, inputs = fit_example(method, classes)
                estimator.save(FOLDER / f"{name}.fastcal")
                inputs = (inputs[:4] + inputs[4:8]) / 2
                cases[name] = [inputs.tolist(), predict(estimator, inputs).tolist()]
    lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in sorted(cases.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_missing()
