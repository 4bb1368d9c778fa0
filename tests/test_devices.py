"""On a GPU everything gives the CPU's answer, and only O(N) values and totals go to the host."""

import numpy as np
import pytest
import torch
from every_metric import METRICS, NO_LABELS, assert_same, call, fit, inputs, measure
from simulated_gpu import Traffic, simulated_gpu

import fastcal
from fastcal import calibrators, metrics

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of convergence, on so few rows
]

ROWS, CLASSES = 120, 20
MOST_PER_ROW = 16  # values that may go to the host, however many classes a row has
SCALINGS = ["identity", "temperature", "vector", "structured_vector", "platt", "quadratic", "beta"]
SCALINGS += ["matrix", "dirichlet", "structured_matrix"]
VARIANTS = [
    ("ece", {"binning": "mass", "norm": "l2", "debiased": True}),
    ("classwise_ece", {"binning": "mass"}),
    ("ece_noise_floor", {"level": "marginal", "binning": "mass"}),
    ("ece_interval", {"level": "marginal"}),
    ("ece_by_group", {"level": "marginal"}),
    ("group_x_ece", {"level": "marginal"}),
    ("smooth_ece", {"level": "marginal"}),
    ("skce", {"level": "top_label", "kernel": "laplacian"}),
    ("skce", {"estimator": "block", "block_size": 20, "kernel": "laplacian_tv"}),
    ("skce_interval", {"level": "top_label"}),
    ("calibration_test", {"method": "block", "draws": None}),
    ("brier_decomposition", {"level": "top_label"}),
    ("multicalibration_test", {"level": "top_label"}),
    ("skce", {"level": "marginal"}),
    ("skce_interval", {"level": "marginal"}),
]
# These sort or scan each class's column, which the host does.
SEQUENTIAL = [
    ("brier_decomposition", {}),
    ("multicalibration_test", {}),
    ("calibration_test", {"level": "marginal"}),  # of weighted rows
]
CASES = [(name, {}) for name in METRICS if (name, {}) not in SEQUENTIAL] + VARIANTS


@pytest.fixture(params=["simulated", "cuda"])
def gpu(request):
    """A context in which "cuda" is a device, and which counts the values that leave it."""
    if request.param == "simulated":
        return simulated_gpu
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return Traffic


def moved(given, device="cuda"):
    return {key: x.to(device) if isinstance(x, torch.Tensor) else x for key, x in given.items()}


def traffic_and_check(gpu, function, given, tolerance=1e-9):
    """The count of values that left the GPU, where the function gave the CPU's answer."""
    with gpu() as traffic:
        result = function(moved(given))
        left = traffic.left
        if isinstance(result, torch.Tensor):
            assert result.is_cuda
    assert_same(result, function(given), tolerance)
    return left


def assert_stays(gpu, function, form, classes=CLASSES, most=MOST_PER_ROW, tolerance=1e-9):
    """Totals do not grow with the rows, so they drop out of the difference between two sizes."""
    few, many = (
        traffic_and_check(gpu, function, inputs(rows, classes, form), tolerance)
        for rows in (ROWS, 2 * ROWS)
    )
    assert (many - few) / ROWS <= most, f"{(many - few) / ROWS} values of each row left the GPU"


@pytest.mark.parametrize(
    ("name", "options", "form"),
    [(*case, "image") for case in CASES] + [(*case, "table") for case in CASES if not case[1]],
    ids=str,
)
def test_a_metric_keeps_the_scores_on_their_device(gpu, name, options, form):
    assert_stays(gpu, lambda given: measure(name, given, **options), form)


@pytest.mark.parametrize("form", ["vector", "image"])
@pytest.mark.parametrize(("name", "options"), [x for x in CASES if x[0] not in NO_LABELS], ids=str)
def test_a_metric_of_two_classes(gpu, name, options, form):
    traffic_and_check(gpu, lambda given: measure(name, given, **options), inputs(ROWS, 2, form))


@pytest.mark.parametrize("level", ["canonical", "top_label", "marginal"])
def test_labels_are_redrawn_on_the_device(gpu, level):
    def values_sent(draws):
        with gpu() as traffic:
            measure("calibration_test", moved(given), level=level, draws=draws)
        return getattr(traffic, "values_sent", 0)

    given = inputs(ROWS, 4, "table")
    assert values_sent(20) == values_sent(40)
    assert_stays(gpu, lambda x: measure("calibration_test", x, level=level), "table", 4, most=3)


@pytest.mark.parametrize(("name", "options"), SEQUENTIAL, ids=str)
def test_a_sequential_metric(gpu, name, options):
    traffic_and_check(gpu, lambda x: measure(name, x, **options), inputs(ROWS, 4, "image"))


@pytest.mark.parametrize(
    "copy",
    [
        lambda probs: probs.cpu(),
        lambda probs: probs.to("cpu", torch.float64),
        lambda probs: probs.numpy(force=True),
        lambda probs: probs.tolist(),
        lambda probs: torch.empty(probs.shape, dtype=probs.dtype).copy_(probs),
        lambda probs: torch.stack([column.cpu() for column in probs.T], 1),
    ],
)
def test_a_whole_copy_is_caught(gpu, copy):
    with pytest.raises(AssertionError, match=f"{CLASSES + 1}.0 values of each row left the GPU"):
        assert_stays(gpu, lambda x: metrics.ece(copy(x["probs"]), x["labels"].tolist()), "table")


@pytest.mark.parametrize(
    "mix",
    [
        lambda near, far: far + near,
        lambda near, far: near[far.long()],
        lambda near, far: torch.stack([far.sum(), near.sum()]),
        lambda near, far: far.gather(0, near.long()),
        lambda near, far: near.sum().add_(far.sum()),
        lambda near, far: np.asarray(far),
    ],
)
def test_mixed_devices_are_caught(gpu, mix):
    with gpu(), pytest.raises((RuntimeError, TypeError), match="device"):
        mix(torch.zeros(3), torch.zeros(3, device="cuda"))


def test_a_kernel_is_given_no_address_on_the_other_device():
    with simulated_gpu():
        rows = metrics.read(torch.full((4, 4), 0.25, device="cuda"), [0, 1, 2, 3], {})
        with pytest.raises(RuntimeError, match="memory of another device"):
            fastcal.ops.row_pass(rows.replace(labels=rows.labels.cpu()), ["nll"])


@pytest.mark.parametrize("on_gpu", [["probs"], ["labels"], ["sample_weight"]], ids=str)
def test_arrays_go_with_tensors_on_a_gpu(gpu, on_gpu):
    def with_arrays(given):
        tensors = {key for key, x in given.items() if isinstance(x, torch.Tensor)} - {*on_gpu}
        given = given | {key: given[key].numpy(force=True) for key in tensors}
        accumulator = call(metrics.Accumulator, given)
        call(accumulator.update, given)
        fit = call(
            fastcal.calibrate, given, features=None, scores=given["probs"], method="temperature"
        )
        return call(metrics.evaluate, given), accumulator.compute(), fit.temperature_

    traffic_and_check(gpu, with_arrays, inputs(ROWS, 4, "image"))


@pytest.mark.parametrize("level", [None, "marginal"])
@pytest.mark.parametrize(("classes", "form"), [(2, "vector"), (2, "image"), (CLASSES, "image")])
def test_an_accumulator_moves_nothing_until_compute(gpu, classes, form, level):
    given = inputs(ROWS, classes, form)
    expected = call(metrics.evaluate, given, level=level)
    with gpu() as traffic:
        first, second = (call(metrics.Accumulator, given, level=level) for _ in range(2))
        for accumulator, half in ((first, 0), (second, 1)):
            batch = {k: x.chunk(2)[half] for k, x in given.items() if isinstance(x, torch.Tensor)}
            call(accumulator.update, moved(batch))
        first.merge(second)
        assert traffic.left == 0
        found = first.compute()
    del found["group_y_ece"]
    assert found == pytest.approx({name: expected[name] for name in found}, abs=1e-12)


@pytest.mark.parametrize("method", SCALINGS)
def test_a_scaling_is_fitted_on_the_device(gpu, method):
    def predictions(given):
        return fit(given, method).predict_proba(given["probs"])

    # Only the solver's own figures leave, which are not even one for each row.
    assert traffic_and_check(gpu, predictions, inputs(1200, 4, "image"), 1e-5) < 1200


@pytest.mark.parametrize("scoring", ["brier", "nll"])
def test_auto_keeps_wide_rows_on_the_device(gpu, scoring):
    def choice(given):
        auto = fit(given, calibrators.Auto(scoring=scoring))
        return auto.weights_, auto.cv_scores_

    assert_stays(gpu, choice, "image", classes=5001, most=50, tolerance=1e-6)


@pytest.mark.parametrize("option", ["counts", "clusters"])
@pytest.mark.parametrize(("classes", "form"), [(2, "vector"), (4, "table")])
def test_auto_repairs_a_rare_class_on_the_device(gpu, classes, form, option):
    given = inputs(ROWS, classes, form)
    numbers = torch.arange(len(given["labels"]))
    given["labels"] = given["labels"].where((given["labels"] != 0) | (numbers % 20 == 0), 1)
    given[option] = 1 + numbers % 30

    def predictions(given):
        auto = fit(given, calibrators.Auto(cv=2))
        assert auto.rare_classes_ or "shrunk_platt" in auto.weights_
        return auto.predict_proba(given["probs"])

    traffic_and_check(gpu, predictions, given, 1e-5)


@pytest.mark.parametrize(("classes", "form"), [(2, "vector"), (4, "image")])
@pytest.mark.parametrize("method", calibrators.names())
def test_every_calibrator_predicts_on_the_device(gpu, method, classes, form):
    given = inputs(ROWS, classes, form)
    if method == "auto":  # one member that is fitted on the device, and one on the host
        method = calibrators.Auto(candidates=["temperature", "isotonic"], cv=2)
    expected = fit(given, method)
    with gpu() as traffic:
        there = moved(given)
        scores, calibrator = there["probs"], fit(there, method)
        traffic.left = 0
        answers = [calibrator.predict_proba(scores), calibrator.predict_log_proba(scores).exp()]
        answers.append(calibrator.to_module().to(scores.device)(scores))
        assert traffic.left < 10
        winners = calibrator.predict(scores)
        assert all(x.is_cuda for x in (*answers, winners))
        accuracy = calibrator.score(scores, there["labels"])
    for probs in answers:
        torch.testing.assert_close(probs.cpu(), expected.predict_proba(given["probs"]))
    assert torch.equal(winners.cpu(), expected.predict(given["probs"]))
    assert accuracy == expected.score(given["probs"], given["labels"])


@pytest.mark.parametrize("name", ["FeatureClipping", "TiltAndAverage", "ICALDHeadAdapter"])
def test_a_calibrator_of_features_predicts_on_the_device(gpu, name):
    given = inputs(ROWS, 3, "table") | {"weight": torch.randn(3, 3)}

    def predictions(given):
        layer = {"layer": (given["weight"], None), "family": "softmax", "max_epochs": 2}
        calibrator = call(getattr(calibrators, name), layer)
        return calibrator.fit(given["features"], given["labels"]).predict_proba(given["features"])

    traffic_and_check(gpu, predictions, given)


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "form"), [(2, "vector"), (4, "image")])
def test_report(gpu, classes, form):
    given = inputs(ROWS, classes, form)
    traffic_and_check(gpu, lambda x: call(fastcal.report, x).to_dict(), given, tolerance=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"smooth": True}, {"level": "marginal", "groups": None}, {"groups": None}]
)
def test_reliability_diagram(gpu, options):
    figure = pytest.importorskip("matplotlib.figure")

    def curves(given):
        ax = figure.Figure().subplots()
        drawn = call(fastcal.plots.reliability_diagram, given, ax=ax, **options)
        return [(name, curve[:5]) for name, curve in drawn.curves.items()]

    assert_stays(gpu, curves, "image")
