"""The scikit-learn classifier, on made-up and on real data."""

import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from engines import ROOT
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastcal
from fastcal import TabularClassifier
from fastcal.losses import FocalLoss, LocalLoss
from fastcal.objectives import ICALD, MMD, NLL

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.usefixtures("one_thread"),
]
X, Y = load_iris(return_X_y=True)


def brief(**options):
    return TabularClassifier(**{"max_epochs": 5, "random_state": 0, **options})


@parametrize_with_checks(
    [
        brief(objective=objective, max_epochs=12, learning_rate=0.01)
        for objective in ("icald", FocalLoss())
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("objective", ["nll", "mmd", "icald"])
@pytest.mark.parametrize("family", ["softmax", "ald"])
def test_data_frame_with_text_labels(family, objective, device):
    frame = pd.DataFrame(X * [1e6, 1, 1e-6, 1] + 1000, columns=list("abcd")).assign(constant=True)
    names = pd.Series(np.array(["setosa", "versicolor", "virginica"])[Y], dtype="category")
    model = brief(family=family, objective=objective, max_epochs=100, device=device)
    assert model.fit(frame[::2], names[::2]).score(frame[1::2], names[1::2]) > 0.85
    probs = model.predict_proba(frame)
    np.testing.assert_allclose(probs.sum(1), 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), probs)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["nll", "mmd", "icald"])
@pytest.mark.parametrize(
    "family", ["gumbel", "normal", "logistic", "exponential", "lognormal", "weibull"]
)
def test_every_family_learns_under_every_objective(family, objective):
    model = brief(family=family, objective=objective, max_epochs=100).fit(X[::2], Y[::2])
    assert model.score(X[1::2], Y[1::2]) > 0.85


def test_the_default_head_is_softmax():
    assert brief().fit(X, Y).model_.head.family == "softmax"


def test_ald_head_is_never_certain_and_wrong_on_breast_cancer():
    inputs, labels = load_breast_cancer(return_X_y=True)
    model = brief(family="ald", max_epochs=60).fit(inputs[::2], labels[::2])
    features = model.model_.backbone(torch.from_numpy(model.scaler_.transform(inputs[1::2])))
    exact = model.model_.head(features).detach().numpy()  # This has no floor.
    assert exact.min() > -20
    assert fastcal.metrics.nll(exact, labels[1::2], from_logits=True) < 0.2


def test_psi_is_applied_at_prediction():
    model = brief(objective="focal").fit(X, Y)
    features = model.model_.backbone(torch.from_numpy(model.scaler_.transform(X)))
    expected = FocalLoss().psi(model.model_.head(features).exp()).detach()
    np.testing.assert_allclose(model.predict_proba(X), expected)


def test_grid_search_over_a_pipeline_with_text_and_missing_values():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.array(["a", "b", "c"], object)[Y]})
    frame.iloc[::15] = np.nan
    prepare = make_column_transformer(
        (SimpleImputer(add_indicator=True), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    grid = {"tabularclassifier__objective": [FocalLoss(1.0), ICALD(beta=0.2)]}
    pipeline = make_pipeline(prepare, brief(max_epochs=30))
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert search.fit(frame, Y).score(frame, Y) > -0.6


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gumbel", "separate_hidden": True, "random_state": np.random.RandomState(1)},
        {
            "family": "ald",
            "objective": ICALD(anchors=[0.2]),
            "t0": 1.0,
            "device": torch.device("cpu"),
        },
        {"objective": "icald", "anchor": "mean", "width": np.int64(9)},
        {"objective": MMD(level="top_label"), "family": "weibull"},
        {"objective": FocalLoss(3.0)},
        {"objective": "cwls"},
        {"objective": "evidential", "family": "softmax"},
        {"objective": "natural_posterior", "family": "softmax"},
    ],
)
def test_saved_classifier_predicts_the_same_bits(tmp_path, options):
    frame, names = pd.DataFrame(X, columns=list("abcd")), np.array(["x", "é", "z"], object)[Y]
    model = brief(**options).fit(frame, names).set_params(family="normal")
    model.save(tmp_path / "model.fastcal")
    state = torch.get_rng_state()
    loaded = fastcal.load(tmp_path / "model.fastcal")
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert (loaded.history_, loaded.family) == (model.history_, "normal")
    assert repr(loaded.objective) == repr(model.objective)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("bacd")])


def test_a_file_of_format_1_still_opens():
    loaded = fastcal.load(ROOT / "tests" / "cases" / "tabular_format_1.fastcal")
    when_saved = [0.12915596408759603, 0.20828938996946475, 0.6625546459429392]
    np.testing.assert_allclose(loaded.predict_proba(X[75:76])[0], when_saved, rtol=1e-9)


def test_a_loss_that_is_code_cannot_be_saved(tmp_path):
    model = brief(objective=LocalLoss(lambda q: -q.log())).fit(X, Y)
    with pytest.raises(TypeError, match="built-in"):
        model.save(tmp_path / "model.fastcal")
    assert not list(tmp_path.iterdir())


def test_seed_decides_the_fit_even_among_threads():
    def fit(seed):
        return brief(objective="icald", random_state=seed).fit(X, Y).predict_proba(X)

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, second, other = pool.map(fit, [0, 0, 1])
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_scaler_does_not_see_validation_rows():
    assert brief(validation_fraction=0.2).fit(X, Y).scaler_[0].n_samples_seen_ == 120


def test_outliers_are_compressed_but_keep_their_order():
    rows = np.tile(X[0], (3, 1))
    rows[:, 0] = [1e2, 1e3, 1e6]
    scaled = brief().fit(X, Y).scaler_.transform(rows)[:, 0]
    assert 3 < scaled[0] < scaled[1] < scaled[2] < 20


def test_class_with_one_row_and_ignored_rows():
    labels = Y.copy()
    labels[0], labels[1:4] = 7, -100
    assert brief().fit(X, labels).classes_.tolist() == [0, 1, 2, 7]
    assert brief(objective=NLL(ignore_index=0)).fit(X, Y).classes_.tolist() == [1, 2]


@pytest.mark.parametrize("anchor", ["mean", 0.33])
def test_given_anchor_is_kept(anchor):
    assert brief(objective="icald", anchor=anchor).fit(X, Y).model_.head.anchor == anchor


def test_warns_when_stopped_short():
    with pytest.warns(ConvergenceWarning, match="max_epochs=5"):
        brief().fit(X, Y)


@pytest.mark.parametrize(
    ("message", "inputs", "labels"),
    [
        ("nan in row 3, column 1", np.where(np.arange(600).reshape(-1, 4) == 13, np.nan, X), Y),
        ("column 'colour'", pd.DataFrame({"size": X[:, 0], "colour": "red"}), Y),
        ("row 149", X, [*["a", "b"] * 74, "a", None]),
        ("at least 2 classes", X[:, :2], np.zeros(150)),
        ("inconsistent numbers", X, Y[:9]),
    ],
)
def test_bad_data_is_named_and_leaves_an_earlier_fit_alone(message, inputs, labels):
    model = brief().fit(X, Y)
    probs = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.fit(inputs, labels)
    np.testing.assert_array_equal(model.predict_proba(X), probs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_icald_is_accurate_and_calibrated_on_dry_beans(data_folder, seed):
    held_out_scores = runpy.run_path(str(ROOT / "benchmarks" / "dry_beans.py"))["held_out_scores"]
    with fastcal.backend("native"):
        accuracy, _, ece = held_out_scores(
            data_folder / "uci" / "dry_bean_dataset.csv", seed, family="ald", objective="icald"
        )
    assert accuracy >= 0.89
    assert ece <= 0.04
