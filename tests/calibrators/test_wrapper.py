import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    RidgeClassifier,
    RidgeClassifierCV,
)
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastcal.calibrators import Auto, CalibratedClassifier, HistogramBinning, Isotonic

pytestmark = pytest.mark.usefixtures("one_thread")


def table(classes=3, rows=150):
    return make_classification(rows, 6, n_informative=4, n_classes=classes, random_state=0)


def wrap(estimator, **options):
    return CalibratedClassifier(estimator, **{"method": "isotonic"} | options)


@parametrize_with_checks([wrap(LogisticRegression(solver="newton-cholesky", tol=1e-10), cv=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
def test_matches_scikit_learns_wrapper(classes):
    (X, y), weights = table(classes), np.random.default_rng(0).uniform(1, 3, 150)
    theirs = CalibratedClassifierCV(GaussianNB(), method="isotonic", cv=KFold(3), ensemble=False)
    ours = wrap(GaussianNB(), cv=KFold(3))
    probs = (model.fit(X, y, sample_weight=weights).predict_proba(X) for model in (ours, theirs))
    np.testing.assert_allclose(*probs, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_margins_are_logits_and_an_instance_lends_its_options(classes):
    (X, y), method = table(classes), HistogramBinning(bins=4)
    with joblib.parallel_backend("threading"):
        model = wrap(RidgeClassifier(), method=method, cv=KFold(3), n_jobs=2).fit(X, y)
    margins = cross_val_predict(RidgeClassifier(), X, y, cv=KFold(3), method="decision_function")
    expected = HistogramBinning(bins=4, from_logits=True).fit(margins, y)
    final = RidgeClassifier().fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(final))
    assert vars(method) == vars(HistogramBinning(bins=4))


def test_frames_pipelines_text_labels_and_weights():
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcdef"), index=range(150, 0, -1)).assign(
        town=list("xy") * 75
    )
    labels = pd.Series(np.array(["owl", "cat", "emu"])[y], frame.index, "category")
    weights = np.random.default_rng(0).uniform(1, 3, 150)
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    inner = LogisticRegression(class_weight={"owl": 2, "cat": 1, "emu": 1})
    model = wrap(make_pipeline(columns, inner), cv=3).fit(frame, labels, sample_weight=weights)
    plain = columns.fit_transform(frame)
    expected = wrap(inner, cv=3).fit(plain, labels.tolist(), sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(plain))
    assert model.classes_.tolist() == model.calibrator_.classes_.tolist() == ["cat", "emu", "owl"]
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.score(frame, labels) > 0.5


def test_weights_reach_what_a_search_holds_and_no_model_that_refuses_them():
    (X, y), weights = table(), np.random.default_rng(0).uniform(1, 3, 150)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1]}, cv=2)
    first, second = (wrap(m, cv=2).fit(X, y, sample_weight=weights) for m in (pipeline, search))
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X))
    with pytest.warns(UserWarning, match="only the calibrator uses it"):
        wrap(OneVsRestClassifier(LogisticRegression()), cv=2).fit(X, y, sample_weight=weights)


def test_documents_sparse_rows_and_kernels():
    texts, labels = ["good film", "bad film", "good plot", "bad plot"] * 3, [True, False] * 6
    model = wrap(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, labels)
    assert model.predict(["good", "bad"]).tolist() == [True, False]
    X, y = table()
    expected = wrap(SVC(kernel="linear")).fit(X, y).predict_proba(X)
    for kernel, given in ("linear", sparse.coo_matrix(X)), ("precomputed", X @ X.T):
        probs = wrap(SVC(kernel=kernel)).fit(given, y).predict_proba(given)
        np.testing.assert_allclose(probs, expected, atol=1e-5)


def test_groups_stay_whole():
    random = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    X, y = random.standard_normal((100, 3))[groups], random.integers(0, 2, 100)[groups]
    model = wrap(KNeighborsClassifier(1))
    assert model.fit(X, y).predict_proba(X).max(1).min() > 0.95  # fooled by the copies
    assert model.fit(X, y, groups=groups).predict_proba(X).max() < 0.75


def test_splitter_that_holds_out_only_some_rows():
    (X, y), cv = table(), TimeSeriesSplit(2)
    scores = [GaussianNB().fit(X[a], y[a]).predict_proba(X[b]) for a, b in cv.split(X)]
    expected = Isotonic().fit(np.concatenate(scores), y[50:])
    for given in cv, list(cv.split(X)):
        fit = wrap(GaussianNB(), cv=given).fit(X, y).calibrator_
        np.testing.assert_array_equal(fit.knots_, expected.knots_)


@pytest.mark.filterwarnings("ignore:.*`disp` and `iprint`")  # scikit-learn 1.6 on a later SciPy
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()], ids=type)
@pytest.mark.parametrize("counts", [(1, 20, 20), (20, 1), (2, 2, 1), (1, 1)], ids=str)
def test_rare_classes(estimator, counts):
    y = np.repeat(range(len(counts)), counts)
    X = np.random.default_rng(0).standard_normal((len(y), 2)) + 3 * y[:, None]
    probs = wrap(estimator).fit(X, y).predict_proba(X)
    assert probs.shape == (len(y), len(counts))
    assert probs.min() > 0
    np.testing.assert_allclose(probs.sum(1), 1)


def test_class_missing_from_a_fold_keeps_its_column_and_is_no_mask():
    y = np.tile([1, 2, 0], 20)
    X = 4 * np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    common = np.flatnonzero(y > 0)
    model = wrap(
        RidgeClassifier(), method=HistogramBinning(bins=2), cv=[(common[:20], common[20:])]
    )
    frequencies = model.fit(X, y).calibrator_.frequencies_
    np.testing.assert_array_equal(frequencies, [[0, np.nan], [0, 1], [0, 1]])


def test_frozen_model_is_not_refitted_and_keeps_its_classes():
    X, y = table(rows=300)
    names = np.array(["a", "b", "c"])[y]
    fitted = RidgeClassifier().fit(X[:150], names[:150])
    margins, rows = fitted.decision_function(X), 150 + np.flatnonzero(y[150:] != 1)
    expected = Isotonic().fit(softmax(margins[rows], 1), y[rows]).predict_proba(softmax(margins, 1))
    model = wrap(FrozenEstimator(fitted)).fit(X[rows], names[rows])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    with pytest.raises(ValueError, match="among classes, got 'd'"):
        model.fit(X[:2], ["a", "d"])


def test_options_can_be_searched():
    search = GridSearchCV(
        wrap(GaussianNB(), method=HistogramBinning(), cv=2),
        {"method__bins": [1, 5]},
        scoring="neg_brier_score",
        cv=2,
    )
    assert search.fit(*table(2)).best_params_ == {"method__bins": 5}


@pytest.mark.parametrize("classes", [3, 4])
def test_one_vs_one_is_refused(classes):
    X, y = table(classes)
    pairs = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    for estimator in pairs, FrozenEstimator(pairs.fit(X, y)):
        with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
            wrap(estimator).fit(X, y)


def test_bad_arguments_are_named():
    X, y = table()
    for model, message in [
        (wrap(LinearRegression()), "predict_proba or decision_function"),
        (wrap(GaussianNB(), method="sigmoid"), "method must be one of"),
        (wrap(GaussianNB(), cv=1), "cv must be at least 2"),
        (wrap(GaussianNB(), cv=[]), "cv must hold out"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.fit(X, y)
    with pytest.warns(UserWarning, match="only the calibrator"):
        wrap(KNeighborsClassifier()).fit(X, y, sample_weight=np.ones(150))


def test_weights_that_balance_the_classes_reach_only_the_classifier():
    X, y = make_classification(3000, 6, weights=[0.98], flip_y=0, class_sep=0.5, random_state=0)
    weights, model = 1 / np.bincount(y)[y] * 1500, wrap(LogisticRegression())
    with pytest.warns(UserWarning, match="pass them as estimator_weight"):
        model.fit(X, y, sample_weight=weights)
    model.fit(X, y, estimator_weight=weights)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.02, rel=0.1)
    balanced = LogisticRegression(class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(model.estimator_.coef_, balanced.coef_, atol=1e-6)
    with pytest.raises(TypeError, match="cannot use estimator_weight"):
        wrap(KNeighborsClassifier()).fit(X, y, estimator_weight=weights)


@pytest.mark.parametrize("counts", [(50, 50, 50), (140, 10)], ids=str)
def test_folds_that_hold_out_a_whole_class_are_refused(counts):
    y = np.repeat(range(len(counts)), counts)
    with pytest.raises(ValueError, match="sorted by class"):
        wrap(GaussianNB(), cv=KFold(3)).fit(table()[0], y)


@pytest.mark.filterwarnings("error")
def test_groups_reach_an_inner_search_and_the_calibrators_folds():
    (X, y), groups = table(), np.arange(150) // 5
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1]}, cv=GroupKFold(2))
    expected = clone(search).fit(X, y, groups=groups).best_score_
    assert wrap(search, cv=2).fit(X, y, groups=groups).estimator_.best_score_ == expected
    model = wrap(make_pipeline("passthrough", search), cv=2, method=Auto(cv=GroupKFold(3)))
    assert model.fit(X, y, groups=groups).estimator_[-1].best_score_ == expected
    assert "3 folds" in model.calibrator_.summary()


def test_groups_reach_no_classifier_that_cannot_take_them():
    class OwnFolds(KFold):
        def split(self, X, y=None, groups=None):
            return super().split(X)

    model = wrap(RidgeClassifierCV(cv=OwnFolds(2)), cv=2).fit(*table(), groups=np.arange(150) // 5)
    assert model.score(*table()) > 0.5
