"""The ways for inputs that are too large to widen, against the plain ways, on small ones."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from every_metric import assert_same, fit, inputs, measure
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from support import draw_labels
from torch.overrides import TorchFunctionMode

import fastcal
from fastcal import calibrators, metrics
from fastcal._core import _predictions
from fastcal.calibrators.base import dealt
from fastcal.calibrators.selection import _candidates, _rare_classes
from fastcal.calibrators.selection._cross_validation import Folds
from fastcal.calibrators.selection._stacking import Forecasts
from fastcal.calibrators.solvers import _passes
from fastcal.metrics import _kernel_problem, _noise_floor

pytestmark = pytest.mark.usefixtures("one_thread")


class Memory(TorchFunctionMode):
    """The most bytes that tensors held at once, plus the most that arrays did."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_function__(self, function, _, args=(), options=None):
        result = function(*args, **options or {})
        if isinstance(result, torch.Tensor) and (storage := result.untyped_storage()).resizable():
            self.sizes[storage] = storage.nbytes()
            self.peak = max(self.peak, sum(self.sizes.values()))
        return result

    @classmethod
    def of(cls, function):
        tracemalloc.start()
        try:
            with cls() as memory:
                return function(), memory.peak + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.fixture(params=[("float16", "C"), ("float32", "F")], ids=str)
def mapped(request, tmp_path, monkeypatch):
    """Read-only logits of many chunks, and labels of which some are ignored."""
    monkeypatch.setattr(_predictions, "_CPU_CHUNK", 2**14)
    dtype, order = request.param
    random = np.random.default_rng(0)
    logits = 4 * random.standard_normal((4000, 250))
    labels = draw_labels(softmax(logits / 2, 1), random)
    labels[::9] = -100
    np.save(tmp_path / "logits.npy", np.array(logits, dtype, order=order))
    return np.load(tmp_path / "logits.npy", mmap_mode="r"), labels


def test_a_whole_copy_is_seen(mapped):
    logits, _ = mapped
    for copy in (np.array, lambda x: fastcal._core.as_tensor(x).clone()):
        assert Memory.of(lambda copy=copy: copy(logits))[1] >= logits.nbytes


@pytest.mark.filterwarnings("error")
def test_metrics_read_a_memory_map_where_it_lies(mapped):
    logits, labels = mapped
    plain = np.array(logits[labels >= 0], np.float64, order="C"), labels[labels >= 0]

    def accumulated(logits, labels, from_logits):
        accumulator = metrics.Accumulator(from_logits=from_logits)
        accumulator.update(logits, labels)
        return accumulator.compute()

    functions = metrics.ece, metrics.classwise_ece, metrics.nll, metrics.brier, metrics.auc
    for function in (*functions, metrics.accuracy, metrics.reliability_bins, accumulated):
        found, peak = Memory.of(lambda f=function: f(logits, labels, from_logits=True))
        assert peak < logits.nbytes, function
        assert_same(found, function(*plain, from_logits=True), 1e-6)


@pytest.mark.filterwarnings("error")
def test_a_temperature_is_fitted_and_applied_on_a_memory_map(mapped):
    logits, labels = mapped
    scaling = calibrators.TemperatureScaling(from_logits=True)
    assert Memory.of(lambda: scaling.fit(logits, labels))[1] < logits.nbytes / 2
    wide, kept = np.array(logits, np.float64), np.flatnonzero(labels >= 0)
    best = minimize_scalar(lambda t: -log_softmax(wide / t, 1)[kept, labels[kept]].mean(), (1.9, 2))
    assert scaling.temperature_ == pytest.approx(best.x, rel=1e-5)
    probs, peak = Memory.of(lambda: scaling.predict_proba(logits))
    assert peak - probs.nbytes < logits.nbytes
    np.testing.assert_allclose(probs, softmax(wide / scaling.temperature_, 1), rtol=1e-12)
    winners, peak = Memory.of(lambda: scaling.predict(logits))
    assert peak < logits.nbytes
    np.testing.assert_array_equal(winners, wide.argmax(1))


@pytest.mark.parametrize("has_label_on_zero", [False, True])
@pytest.mark.parametrize(
    "method", ["temperature", "vector", "dirichlet", "structured_matrix", "quadratic", "beta"]
)
def test_a_fit_is_the_same_in_one_chunk_in_many_and_with_none_kept(
    method, has_label_on_zero, monkeypatch
):
    given = inputs(400, 4, "image")
    if has_label_on_zero:
        given["labels"][0, 0, 0], given["sample_weight"][0, 0, 0] = 0, 1
    whole = fit(given, method).predict_proba(given["probs"])
    monkeypatch.setattr(_predictions, "_CPU_CHUNK", 500)
    torch.testing.assert_close(fit(given, method).predict_proba(given["probs"]), whole)
    monkeypatch.setattr(_passes, "MOST_KEPT", 0)
    torch.testing.assert_close(fit(given, method).predict_proba(given["probs"]), whole)


@pytest.mark.parametrize("scoring", ["brier", "nll"])
@pytest.mark.parametrize("form", ["table", "image"])
def test_forecasts_from_row_passes_are_those_from_probabilities(form, scoring, monkeypatch):
    given = inputs(300, 30, form)
    options = {k: x for k, x in given.items() if k not in ("probs", "labels", "groups", "features")}
    rows = metrics.read(given["probs"], given["labels"], options, ["nll"])
    both = {"identity": calibrators.Identity(), "temperature": calibrators.TemperatureScaling()}
    folds = Folds(_candidates.Plan(both, scoring), *dealt(rows, 3, np.random.default_rng(0)))
    expected = Forecasts.of(folds.probs(), folds.rows, scoring)
    monkeypatch.setattr(_rare_classes, "_MAX_WIDENED_CLASSES", 10)
    monkeypatch.setattr(Forecasts, "of", None)
    found = folds.forecasts()
    np.testing.assert_allclose(found.chosen, expected.chosen, rtol=1e-12)
    for blend in np.array([[0, 1], [0.3, 0.7]]):
        assert found.score(blend) == pytest.approx(expected.score(blend), rel=1e-12)
        if scoring == "brier" or blend[0] == 0:  # the NLL of a true blend is only approximated
            np.testing.assert_allclose(
                found.implied_variance(blend), expected.implied_variance(blend), rtol=1e-5
            )


@pytest.mark.parametrize("form", ["table", "image"])
def test_auto_on_wide_rows_is_auto_over_a_temperature(form, monkeypatch):
    given = inputs(300, 30, form)
    expected = fit(given, calibrators.Auto(candidates=["temperature"]))
    monkeypatch.setattr(_rare_classes, "_MAX_WIDENED_CLASSES", 10)
    monkeypatch.setattr(_candidates, "_MAX_MATRIX_CLASSES", 10)
    found = fit(given, "auto")
    assert_same(found.cv_scores_["identity"], expected.cv_scores_["identity"])
    assert [*found.cv_scores_] == ["identity", "temperature"]
    assert_same(*(x.calibrators_["temperature"].temperature_ for x in (found, expected)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("skce", {"level": "marginal"}),
        ("kce", {"level": "marginal", "kernel": "laplacian"}),
        ("skce_interval", {"level": "marginal"}),
        ("calibration_test", {"level": "marginal"}),
        ("skce", {"level": "marginal", "estimator": "block", "block_size": 13}),
        ("skce", {"estimator": "block", "block_size": 13, "bandwidth": 0.5}),
        ("calibration_test", {"block_size": 13, "bandwidth": 0.5, "draws": None}),
    ],
    ids=str,
)
@pytest.mark.parametrize("most", [1, 300])
def test_kernel_sums_in_parts_are_those_of_the_whole(name, options, most, monkeypatch):
    given = inputs(120, 7, "image")
    expected = measure(name, given, **options)
    monkeypatch.setattr(_kernel_problem, "MOST_WIDENED", most)
    assert_same(measure(name, given, **options), expected, 1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_the_noise_floor_of_full_bins_is_that_of_plain_draws(norm, weighted, monkeypatch):
    monkeypatch.setattr(_noise_floor, "_NORMAL_VARIANCE", 20)
    random, draws = np.random.default_rng(0), 4000
    # The middle bins take the shortcut, and those of the rare events do not.
    probs = np.concatenate([random.uniform(0.25, 0.75, 900), random.uniform(0, 0.02, 100), [0.99]])
    weights = random.uniform(0.5, 1, len(probs)) if weighted else np.ones_like(probs)
    members = (probs[:, None] * 4).astype(int) == np.arange(4)
    sizes = weights @ members
    gaps = (
        np.abs(((random.random((draws, len(probs))) < probs) - probs) * weights @ members) / sizes
    )
    shares = sizes / sizes.sum()
    errors = {"l1": gaps @ shares, "l2": (gaps**2 @ shares) ** 0.5, "max": gaps.max(1)}[norm]
    options = {"bins": 4, "norm": norm, "draws": draws, "sample_weight": weights}
    found = metrics.ece_noise_floor(probs, probs > 0.5, random_state=1, **options)
    assert found == pytest.approx(errors.mean(), abs=4 * errors.std() * (2 / draws) ** 0.5)
