"""What the plots draw, against independent answers."""

import io
import runpy
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from engines import ROOT
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import fastcal
from fastcal import losses, plots

matplotlib = pytest.importorskip("matplotlib")
pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning"),
]
RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.standard_normal((600, 3))
PROBS = softmax(LOGITS, 1)
LABELS = RANDOM.multinomial(1, softmax(LOGITS / 2, 1)).argmax(1)
NAMES = ["_hidden", r"$\bad{ $5", "<b>\x1b\\$"]
SHOWN = ["_hidden", r"$\bad{ $5", r"<b>\x1b\$"]


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    return Figure().subplots()


def rendered_text(ax):
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    texts = ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")
    return [(text.text or "").replace("\u200b", "") for text in texts]


def assert_binned(curve, outcomes, forecasts):
    frequency, forecast = calibration_curve(outcomes, forecasts, n_bins=15)
    np.testing.assert_allclose(curve.line.get_xydata(), np.stack([forecast, frequency], 1))
    np.testing.assert_array_equal(curve.counts, np.histogram(forecasts, 15, (0, 1))[0])


def test_top_label_bins_with_intervals_and_counts(ax):
    drawn = plots.reliability_diagram(torch.tensor(PROBS), torch.tensor(LABELS), ax=ax)
    curve = drawn.curves[None]
    assert drawn.ax is ax
    assert_binned(curve, PROBS.argmax(1) == LABELS, PROBS.max(1))
    counts = curve.counts[curve.counts > 0]
    for bar, count, share in zip(
        curve.interval.get_segments(), counts, curve.frequency, strict=True
    ):
        exact = binomtest(round(share * count), int(count)).proportion_ci()
        np.testing.assert_allclose(bar[:, 1], exact, atol=1e-9)
    heights = drawn.histogram_ax.patches[0].get_data().values
    np.testing.assert_array_equal(heights.round(), curve.counts)
    assert curve.line.get_label() == f"ECE {fastcal.metrics.ece(PROBS, LABELS):.3f}"


def test_by_class_and_by_group_for_several_models(ax):
    flatter = softmax(LOGITS / 2, 1)
    models, flags = {"before": LOGITS, "after": flatter}, {"before": True}
    curves = plots.reliability_diagram(
        models, LABELS, ax=ax, from_logits=flags, level="marginal", only=[2, 0]
    ).curves
    assert list(curves) == [("before", 2), ("before", 0), ("after", 2), ("after", 0)]
    assert_binned(curves["before", 2], LABELS == 2, PROBS[:, 2])
    assert_binned(curves["after", 0], LABELS == 0, flatter[:, 0])
    assert len({(x.line.get_color(), x.line.get_linestyle()) for x in curves.values()}) == 4

    odd, outcomes = np.arange(600) % 2 == 1, np.where(np.arange(600) < 50, -100, LABELS == 1)
    again = plots.reliability_diagram(PROBS[:, 1], outcomes, ax=ax, groups=odd)
    assert_binned(again.curves[True], outcomes[51::2], PROBS[51::2, 1])
    assert ax.child_axes == [again.histogram_ax]
    assert len(ax.get_legend().get_texts()) == 6


def test_of_many_groups_the_worst_are_drawn_and_it_says_so(ax):
    groups = np.arange(1200) // 100
    labels = (np.arange(1200) % 2) | (groups == 7)
    curves = plots.reliability_diagram([0.5] * 1200, labels, ax=ax, groups=groups).curves
    assert (len(curves), next(iter(curves))) == (5, 7)
    assert ax.get_legend().get_title().get_text() == "Worst 5 of 12 groups"


def test_the_smooth_curve_is_a_weighted_mean(ax):
    forecasts, outcomes, weights = PROBS[:, 0], LABELS == 0, np.arange(600) % 3 + 1
    curve = plots.reliability_diagram(
        forecasts, outcomes, ax=ax, smooth=True, bandwidth=0.1, sample_weight=weights
    ).curves[None]
    windows = weights * np.exp(-0.5 * ((np.linspace(0, 1, 201)[:, None] - forecasts) / 0.1) ** 2)
    expected = windows @ np.stack([forecasts, outcomes], 1) / windows.sum(1, keepdims=True)
    np.testing.assert_allclose(curve.line.get_xydata(), expected, atol=3e-4)


def test_the_smooth_band_holds_the_diagonal_for_crowded_calibrated_forecasts(ax):
    random, shares = np.random.default_rng(0), []
    for _ in range(20):
        forecasts = random.beta(6, 0.6, 5000)
        options = {"ax": ax, "smooth": True, "histogram": False}
        curve = plots.reliability_diagram(forecasts, random.random(5000) < forecasts, **options)
        forecast, _, low, high = curve.curves[None][:4]
        shares.append(((low <= forecast) & (forecast <= high))[-60:].mean())
        assert (high - low)[-1] < 0.02
    assert np.mean(shares) > 0.85


def test_a_constant_forecast_is_a_visible_point(ax):
    options = {"smooth": True, "confidence": None, "histogram": False}
    drawn = plots.reliability_diagram([0.3] * 4, [0, 1] * 2, ax=ax, **options)
    curve = drawn.curves[None]
    np.testing.assert_allclose(curve.line.get_xydata() - [0.3, 0.5], 0, atol=1e-12)
    assert (curve.line.get_marker(), curve.interval, drawn.histogram_ax) == ("o", None, None)


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("smooth", [False, True])
def test_a_rare_event_fills_the_axes(ax, end, smooth):
    random = np.random.default_rng(0)
    risks = np.exp(random.normal(-8, 1, 100_000))
    forecasts, labels = abs(end - 3 * risks), (random.random(100_000) < risks) ^ end
    curve = plots.reliability_diagram(forecasts, labels, ax=ax, smooth=smooth).curves[None]
    across = (ax.transData + ax.transAxes.inverted()).transform(curve.line.get_xydata())[:, 0]
    assert 0.4 < np.ptp(across) < 1.1
    assert np.median(abs(end - curve.frequency) / abs(end - curve.forecast)) < 0.5
    assert "0.000" not in curve.line.get_label()[-5:]
    if not smooth:
        expected = calibration_curve(labels, forecasts, n_bins=len(across), strategy="quantile")
        np.testing.assert_allclose([curve.frequency, curve.forecast], expected, atol=2e-6)
    plots.reliability_diagram([0.5] * 2, [0, 1], ax=ax)
    assert ax.get_xlim()[0] < min(0.5, curve.forecast.min())
    assert ax.get_xlim()[1] > max(0.5, curve.forecast.max())


@pytest.mark.parametrize("smooth", [False, True])
def test_counts_add_observations_and_copies_do_not(ax, smooth):
    def curve(rows, **options):
        given = PROBS[rows, 0], LABELS[rows] == 0
        return plots.reliability_diagram(*given, ax=ax, smooth=smooth, **options).curves[None]

    options = {"bandwidth": 0.1} if smooth else {}
    once, copied = (curve(np.arange(600).repeat(times), **options) for times in (1, 4))
    counted = curve(np.arange(600), counts=[4] * 600, **options)
    width, copied_width, counted_width = (np.mean(x.high - x.low) for x in (once, copied, counted))
    assert copied_width == pytest.approx(width, rel=0.1)
    assert counted_width == pytest.approx(width / 2, rel=0.1)
    np.testing.assert_array_equal(counted.counts, 4 * once.counts)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_group_of_one_cluster_could_be_anywhere(ax, smooth):
    clusters = np.maximum(np.arange(600) // 2, 20)
    curves = plots.reliability_diagram(
        PROBS, LABELS, ax=ax, groups=clusters > 20, clusters=clusters, smooth=smooth
    ).curves
    assert (curves[False].high - curves[False].low == 1).all()
    assert (curves[True].high - curves[True].low).min() < 0.3


def test_names_stay_text(ax):
    labels, (left, middle, right) = np.array(NAMES)[LABELS], ax.figure.subplots(1, 3)
    plots.reliability_diagram(PROBS, labels, ax=ax, classes=NAMES, level="marginal")
    plots.calibration_map(lambda p: p, ax=left, classes=NAMES, contours=NAMES[1:2])
    plots.distortion_curve(losses.BrierLoss(), ax=middle, label=f"{NAMES[0]} {NAMES[1]}")
    plots.training_history([{NAMES[0]: 1.0, NAMES[1]: 2.0}], ax=right, label="$run$")
    texts = rendered_text(ax)
    for name in SHOWN:
        assert name in texts
        assert any(text.startswith(f"{name} (ECE") for text in texts)
    assert {f"Output for {SHOWN[1]}", f"{SHOWN[0]} {SHOWN[1]}", "$run$: _hidden"} <= set(texts)


@pytest.mark.parametrize("from_logits", [False, True])
def test_the_map_of_temperature_scaling(ax, from_logits):
    scores = LOGITS if from_logits else PROBS
    calibrator = fastcal.calibrate(scores, LABELS, "temperature", from_logits=from_logits)
    drawn = plots.calibration_map(calibrator, ax=ax, contours=[2])
    expected = softmax(np.log(drawn.probs) / calibrator.temperature_, 1)
    np.testing.assert_allclose(drawn.calibrated, expected)
    corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    ends = drawn.arrows.get_offsets() + np.stack([drawn.arrows.U, drawn.arrows.V], 1)
    np.testing.assert_allclose(ends, expected @ corners)
    assert list(drawn.contours) == [2]


def test_contours_are_where_the_output_has_that_value(ax):
    drawn = plots.calibration_map(lambda p: p[:, [2, 0, 1]], ax=ax, arrows=False, contours=[0])
    heights = drawn.contours[0].get_paths()[3].vertices[:, 1] / 0.75**0.5  # P(class 2)
    assert (heights.min(), heights.max()) == pytest.approx((0.3, 0.4), abs=1e-3)


def test_the_map_takes_any_calibrator(ax):
    labels = np.array(["a", "b", "c"])[LABELS]
    brenier = fastcal.calibrators.BrenierIsotonic(n_cells=4, random_state=0)
    for calibrator in (
        brenier.fit(PROBS, labels, classes=["a", "b", "c"]),
        LogisticRegression().fit(PROBS, labels),
    ):
        drawn = plots.calibration_map(calibrator, ax=ax, contours=["b"])
        np.testing.assert_allclose(drawn.calibrated, calibrator.predict_proba(drawn.probs))
    wrapper = fastcal.calibrators.CalibratedClassifier(LogisticRegression(), method="identity")
    drawn = plots.calibration_map(wrapper.fit(LOGITS[:, :2], labels), ax=ax)
    np.testing.assert_allclose(drawn.calibrated, drawn.probs)
    assert list(drawn.contours) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("loss", "minimiser"),
    [
        (losses.LogLoss(), lambda p: p),
        (losses.BrierLoss(), lambda p: p),
        (losses.GeneralizedCELoss(0.5), lambda p: p**2 / (p**2 + (1 - p) ** 2)),
        (losses.LocalLoss(lambda q: 1 / q), lambda p: p**0.5 / (p**0.5 + (1 - p) ** 0.5)),
        (losses.TaylorCELoss(2), lambda p: (3 * p - 1).clip(0, 1)),
        (losses.MAELoss(), lambda p: p > 0.5),
    ],
    ids=lambda item: type(item).__name__,
)
def test_distortion_has_its_closed_form(ax, loss, minimiser):
    drawn = plots.distortion_curve(loss, ax=ax)
    np.testing.assert_allclose(drawn.lines[0].get_ydata(), minimiser(drawn.true), atol=1e-6)


def test_psi_restores_only_a_calm_loss(ax):
    focal = plots.distortion_curve(losses.FocalLoss(), ax=ax)
    np.testing.assert_allclose(focal.lines[1].get_ydata(), focal.true, atol=1e-6)
    assert np.abs(focal.learnt - focal.true).max() > 0.15
    taylor = plots.distortion_curve(losses.TaylorCELoss(), ax=ax)
    np.testing.assert_allclose(taylor.corrected, taylor.true.clip(1 / 3, 2 / 3), atol=1e-6)
    assert taylor.lines[1].get_label().endswith("(not calm)")
    assert plots.distortion_curve(losses.FocalLoss(), ax=ax, psi=False).corrected is None


def test_history(ax):
    model = fastcal.nn.Classifier(torch.nn.Identity(), fastcal.nn.DistributionHead(3, 3))
    batches = [(torch.tensor(LOGITS).float(), torch.tensor(LABELS))]
    trainer = fastcal.Trainer(model, max_epochs=3).fit(batches, batches)
    drawn = plots.training_history(trainer, ax=ax)
    assert (list(drawn.lines), drawn.best_epoch) == (["train_loss", "val_nll"], trainer.best_epoch)
    expected = [[epoch["epoch"], epoch["val_nll"]] for epoch in trainer.history]
    assert drawn.lines["val_nll"].get_xydata().tolist() == expected
    bare = [{"val_nll": value, "val_ece": 0.1} for value in (np.nan, 0.5, 0.4, 0.6)]
    drawn = plots.training_history(bare, ax=ax, keys=["val_ece"])
    assert (drawn.best_epoch, drawn.lines["val_ece"].get_markevery()) == (3, [2])


def test_without_axes_a_figure_is_made_unless_the_input_is_bad():
    matplotlib.use("agg")
    from matplotlib import pyplot

    with pytest.raises(ValueError, match="from_logits"):
        plots.reliability_diagram(LOGITS, LABELS)
    assert not pyplot.get_fignums()
    assert plots.reliability_diagram(PROBS, LABELS).ax.figure is pyplot.gcf()
    pyplot.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probs": {}}, "at least one model"),
        ({"probs": {"a": PROBS, "b": LOGITS}}, "For 'b'.*from_logits"),
        ({"probs": {"a": PROBS}, "from_logits": {"A": True}}, "from_logits must be among"),
        ({"level": "marginal", "only": [3]}, r"only must be among \[0, 1, 2\], got 3"),
        ({"only": [1]}, "only needs groups"),
        ({"level": "marginal", "groups": LABELS}, "groups needs level"),
        ({"bandwidth": 0.1}, "needs smooth=True"),
        ({"confidence": 95}, "confidence"),
        ({"ax": [1, 2]}, "one matplotlib Axes"),
    ],
)
def test_bad_diagrams(ax, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plots.reliability_diagram(**{"probs": PROBS, "labels": LABELS, "ax": ax} | options)


@pytest.mark.parametrize(
    ("plot", "subject", "message"),
    [
        (plots.calibration_map, fastcal.calibrators.Isotonic(), "not fitted"),
        (plots.calibration_map, fastcal.calibrate([0.5], [1], "identity"), "3 classes, got 2"),
        (plots.calibration_map, np.log, "output must be probabilities"),
        (plots.calibration_map, "brenier", "must have predict_proba"),
        (plots.distortion_curve, losses.CWLSLoss(), "must be a local loss"),
        (plots.training_history, [], "no epochs"),
        (plots.training_history, fastcal.TabularClassifier(), "must be a fitted"),
    ],
)
def test_bad_subjects(ax, plot, subject, message):
    with pytest.raises((ValueError, TypeError, NotFittedError), match=message):
        plot(subject, ax=ax)


@pytest.mark.slow
def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "figure.png")])
    runpy.run_path(str(ROOT / "examples" / "before_and_after.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "Naive Bayes, before: Overconfident" in output
    assert "Random forest, before: Underconfident" in output
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
