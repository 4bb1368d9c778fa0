"""`CalibratedClassifier` works inside MAPIE and inside scikit-learn's threshold classifiers."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB

from fastcal.calibrators import CalibratedClassifier

pytestmark = pytest.mark.usefixtures("one_thread")


def table(classes):
    """Rows to fit on and rows to test on. Redundant features make naive Bayes overconfident."""
    shape = {"n_informative": 4, "n_redundant": 16, "n_classes": classes, "class_sep": 0.7}
    X, y = make_classification(6000, random_state=0, **shape)
    y = np.array(["ash", "elm", "oak"])[y]
    return (X[:2000], y[:2000]), (X[2000:], y[2000:])


def calibrated():
    return CalibratedClassifier(GaussianNB(), method="structured_vector", cv=3)


@pytest.mark.parametrize("way", ["split", "cross"])
def test_prediction_sets_cover(way):
    mapie = pytest.importorskip("mapie.classification")
    (X, y), (new, truth) = table(3)
    if way == "split":
        model = calibrated().fit(X[:1000], y[:1000])
        conformal = mapie.SplitConformalClassifier(model, confidence_level=0.9)
        conformal.conformalize(X[1000:], y[1000:])
    else:
        conformal = mapie.CrossConformalClassifier(calibrated(), confidence_level=0.9, cv=3)
        conformal.fit_conformalize(X, y)
    sets = conformal.predict_set(new)[1][:, :, 0]
    assert sets[truth[:, None] == np.unique(y)].mean() == pytest.approx(0.9, abs=0.03)
    assert sets.sum(1).mean() < 2.5


def cost(truth, decisions):
    """A missed elm costs four times what a false alarm does, so the best threshold is 0.2."""
    return np.mean((truth != decisions) * np.where(truth == "elm", 4, 1))


@pytest.mark.slow
def test_the_threshold_that_costs_imply_is_right_once_calibrated():
    (X, y), (new, truth) = table(2)

    def cost_of(model):
        return cost(truth, model.fit(X, y).predict(new))

    fixed = cost_of(FixedThresholdClassifier(calibrated(), threshold=0.2))
    assert fixed < 0.95 * cost_of(FixedThresholdClassifier(GaussianNB(), threshold=0.2))
    scorer = make_scorer(cost, greater_is_better=False)
    tuned = TunedThresholdClassifierCV(calibrated(), scoring=scorer, cv=3)
    assert cost_of(tuned) == pytest.approx(fixed, rel=0.05)
    assert tuned.best_threshold_ == pytest.approx(0.2, abs=0.1)
