"""Files that an earlier fastcal saved still open, and predict what they did then.

As a script, it writes the file and the answers of each method that has none.
"""

import hashlib
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from scipy.special import softmax
from sklearn.base import clone

import fastcal
from fastcal._core import _storage
from fastcal.calibrators.base._estimator import ESTIMATORS

CASES = Path(__file__).parents[1] / "cases"
FOLDER = CASES / f"calibrators_format_{_storage.FORMAT_VERSION}"
OURS = {name for name, kind in ESTIMATORS.items() if kind.__module__.startswith("fastcal")}
# Those two are parts of these.
METHODS = sorted(OURS - {"shrunk_platt", "rare_lines"} | {"auto-rare", "auto-lines"})


def features_of(inputs):
    return {"x": np.asarray(inputs)[:, 0], "side": np.where(np.diff(inputs)[:, 0] > 0, "a", "b")}


def predict(estimator, inputs):
    if isinstance(estimator, fastcal.calibrators.Multicalibration):
        return estimator.predict_proba(inputs, features=features_of(inputs))
    return getattr(estimator, "predict_proba", estimator.predict)(inputs)


def answers_of(version):
    return json.loads((CASES / f"calibrators_format_{version}" / "answers.json").read_text())


def assert_as_then(found, answers):
    np.testing.assert_allclose(found, answers, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("version", range(1, _storage.FORMAT_VERSION + 1))
def test_opens_and_predicts_as_it_did(version, tmp_path):
    for name, (inputs, answers) in answers_of(version).items():
        loaded = fastcal.load(CASES / f"calibrators_format_{version}" / f"{name}.fastcal")
        assert type(loaded) is ESTIMATORS[name.split("-")[0]]
        assert_as_then(predict(loaded, inputs), answers)
        loaded.save(tmp_path / name)
        assert_as_then(predict(fastcal.load(tmp_path / name), inputs), answers)


@pytest.mark.parametrize("method", METHODS)
def test_the_named_state_is_all_that_a_fit_learns(method):
    assert f"{method}-2" in answers_of(_storage.FORMAT_VERSION)
    for classes in (2, 3):
        estimator, _ = fit_example(method, classes, rows=100)
        assert estimator._fitted().keys() <= set(estimator._state_attributes().values())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_the_first_release():
    pickled = pickle.loads(lzma.decompress((CASES / "pickles_0_1.pickle.xz").read_bytes()))
    for name, (estimator, module) in pickled["calibrators"].items():
        inputs, answers = answers_of(1)[name]
        assert_as_then(predict(estimator, inputs), answers)
        assert type(clone(estimator)) is type(estimator)
        if module is not None:
            assert_as_then(module(torch.tensor(inputs, dtype=torch.float64)), answers)
            estimator.to_module().load_state_dict(module.state_dict())
    wrapper, inputs, answers = pickled["wrapper"]
    assert_as_then(wrapper.predict_proba(inputs), answers)
    for accumulator, probs, labels, results in pickled["accumulators"].values():
        accumulator.update(probs, labels)
        assert accumulator.compute() == pytest.approx(results, rel=1e-12)
    report, verdict = pickled["report"]
    assert verdict in str(report)


def test_the_format_is_as_documented():
    with safe_open(FOLDER / "matrix-3.fastcal", "np") as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    assert (metadata["fastcal_format"], metadata["kind"]) == ("2", "calibrator")
    digest = hashlib.sha256((metadata["kind"] + metadata["tree"]).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} torch.{array.dtype} {list(array.shape)}".encode() + array.tobytes())
    assert metadata["sha256"] == digest.hexdigest()
    content = dict(json.loads(metadata["tree"])[1])
    tag, (dtype, shape, (_, name)) = dict(content["state"][1])["weight"]
    assert (content["@"], tag, dtype, shape) == ("matrix", "array", "<f8", [3, 3])
    np.testing.assert_array_equal(arrays[name], fastcal.load(FOLDER / "matrix-3.fastcal").weight_)


@pytest.mark.parametrize(
    "change", [{"@": "unheard_of"}, {"options": {"unheard_of": 1}}, {"state": {"unheard_of": 1}}]
)
def test_a_later_method_option_or_state_is_refused(tmp_path, change):
    kind, content = _storage.load_content(FOLDER / "matrix-3.fastcal", "calibrator")
    _storage.save_content(tmp_path / "later", kind, content | change)
    with pytest.raises(ValueError, match=r"newer fastcal.*unheard_of"):
        fastcal.load(tmp_path / "later")


def fit_example(method, classes, rows=1000):
    random = np.random.default_rng(0)
    truth = 1.5 * random.standard_normal((rows, classes))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(1)
    if method in ("auto-rare", "auto-lines"):
        labels = (truth - 5 * np.eye(classes)[0] + random.gumbel(size=truth.shape)).argmax(1)
        return fastcal.calibrate(softmax(truth, 1), labels), softmax(truth, 1)
    inputs, kind = 3 * truth + np.arange(classes), ESTIMATORS[method]
    if method == "brenier_regression":
        return kind(random_state=0).fit(inputs, truth), inputs
    if method in ("feature_clipping", "tilt_and_average"):
        torch.manual_seed(0)
        layer = torch.nn.Linear(8, classes).double()
        weight = layer.weight.detach().numpy()
        inputs = inputs @ np.linalg.pinv(weight).T
        return kind(layer, criterion="nll").fit(inputs, labels), inputs
    if method == "multilabel":
        present = truth + random.logistic(size=truth.shape) > 0
        return kind("beta", from_logits=True).fit(inputs, present), inputs
    if method == "multicalibration":
        features = features_of(inputs)
        labels[(features["side"] == "a") & (features["x"] > -2)] = 0
        fitted = kind("temperature", max_rounds=2, from_logits=True, random_state=0)
        return fitted.fit(inputs, labels, features=features), inputs
    if method == "icald_head":
        inputs = np.hstack([-inputs, np.zeros((rows, 2 * classes))])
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
