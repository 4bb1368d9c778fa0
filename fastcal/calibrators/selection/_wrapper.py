"""Any scikit-learn classifier, calibrated on its out-of-fold scores."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import assert_all_finite, column_or_1d, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from typing_extensions import Self

from fastcal._core import (
    Array,
    LateProgress,
    Seed,
    are_class_weights,
    read_weights,
    to_host,
    warn_caller,
)
from fastcal.calibrators.base import Calibrator
from fastcal.calibrators.selection._by_name import make
from fastcal.calibrators.selection._classifier_scores import (
    check_classes_are_seen,
    fold_scores,
    groups_name,
    make_splits,
    model_scores,
    unmasked,
    weight_name,
)


def _weights(given: Any, y: Array) -> Array | None:
    weights = read_weights(None if given is None else np.asarray(given), y.shape)
    return None if weights is None else to_host(weights)


def _warn_if_by_class(weights: Array, y: Array) -> None:
    if are_class_weights(weights, y):
        warn_caller(
            "sample_weight depends on the class alone, so the probabilities are for a population "
            "with the weighted class shares. If the weights only balance the classes for training, "
            "pass them as estimator_weight. If they undo a resampling, pass them as both.",
            UserWarning,
        )


def _routed(model: Any, weights: Any, own_weights: Any, groups: Any) -> dict[str, Any]:
    """Return the classifier's weights and groups, under the names that its ``fit`` has for them."""
    params = {}
    if groups is not None and (name := groups_name(model)):
        params[name] = np.asarray(groups)
    if weights is None and own_weights is None:
        return params
    if name := weight_name(model):
        return params | {name: weights if own_weights is None else own_weights}
    if own_weights is not None:
        raise TypeError("estimator.fit takes no sample_weight, so it cannot use estimator_weight")
    warn_caller("estimator.fit takes no sample_weight, so only the calibrator uses it", UserWarning)
    return params


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Any scikit-learn classifier, calibrated without setting rows aside.

    The calibrator is fitted on out-of-fold scores, and the classifier once more on all rows. The
    scores are those of ``predict_proba``, or else of ``decision_function``, read as logits. A
    class that a fold was not trained on has probability 0 there, which the calibrator may raise.

    To calibrate a model that is already fitted, wrap it in scikit-learn's ``FrozenEstimator`` and
    fit on rows that it has not seen. To store the whole, use pickle; ``calibrator_.save`` writes
    the calibrator alone.

    Args:
        estimator: The classifier or pipeline. It is cloned.
        method: One of :func:`fastcal.calibrators.names`, or a calibrator, which lends its options.
        cv: A number of shuffled and stratified folds, which keep any ``groups`` whole; or a
            splitter, or pairs of row indices. A row counts as often as it is held out.
        n_jobs: How many folds to fit at once.
        random_state: For the folds, and for a calibrator that has no seed of its own.

    Attributes:
        estimator_: The classifier, fitted on all rows.
        calibrator_: The fitted calibrator.
        classes_: The label of each column of ``predict_proba``.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.svm import LinearSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> model = fastcal.calibrators.CalibratedClassifier(LinearSVC(), method="isotonic")
        >>> model.fit(X, y).predict_proba(X[:1]).round(1)
        array([[1., 0., 0.]])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        method: str | Calibrator = "auto",
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.non_deterministic = inner.input_tags, inner.non_deterministic
        if inner.classifier_tags is not None:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
            tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.estimator_.feature_names_in_

    def _out_of_fold(self, X: Any, y: Array, groups: Any, *options: Any) -> tuple[Array, Array]:
        """Return the rows that were held out, and their scores."""
        splits = make_splits(self.cv, X, y, groups, self.random_state)
        splits = [(train, test) for train, test in splits if len(test)]
        if not splits:
            raise ValueError("cv must hold out some rows, got none. Is it a used-up iterator?")
        check_classes_are_seen(splits, y)
        jobs = (delayed(fold_scores)(self.estimator, X, y, split, *options) for split in splits)
        scores = []
        with LateProgress("Folds") as progress:
            for part in Parallel(self.n_jobs, return_as="generator")(jobs):
                scores.append(part)
                progress(len(scores) / len(splits))
        rows = np.arange(len(y))
        return np.concatenate([rows[test] for _, test in splits]), np.concatenate(scores)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        estimator_weight: Any = None,
        groups: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the classifier and its calibrator.

        Args:
            X: Whatever the classifier takes.
            y: [N] labels of any type.
            sample_weight: How much each row counts in the population that the probabilities are
                for. The classifier gets them too; in a pipeline, its last step.
            estimator_weight: For the classifier alone, in place of those. Weights that balance the
                classes belong here.
            groups: Rows of one group are not independent. They are for the splitter, for that of
                a search inside the classifier, and for the calibrator's folds.
            fit_params: For the classifier's ``fit``. Those with an entry for each row are split.

        Returns:
            The fitted wrapper.
        """
        if y is None:
            raise ValueError(
                "CalibratedClassifier requires y to be passed, but the target y is None"
            )
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        weights, own_weights = (_weights(x, y) for x in (sample_weight, estimator_weight))
        rows, groups, _ = indexable(X, groups, y)
        calibrator = make(self.method, False, self.random_state)
        model, is_frozen = clone(self.estimator), isinstance(self.estimator, FrozenEstimator)
        if weights is not None and own_weights is None:
            _warn_if_by_class(weights, y)
        if not is_frozen:
            fit_params = _routed(model, weights, own_weights, groups) | fit_params
        model.fit(X, y, **fit_params)  # Only a fitted search knows which methods it has.
        from_logits = not hasattr(model, "predict_proba")
        if from_logits and not hasattr(model, "decision_function"):
            raise TypeError(
                "estimator must be a classifier with predict_proba or decision_function, "
                f"got {type(model).__name__}"
            )
        classes = np.asarray(model.classes_) if is_frozen else np.unique(y)
        if len(classes) < 2:
            raise ValueError("y must have at least two classes, got only one class")

        if is_frozen:
            held_out, scores = np.arange(len(y)), model_scores(model, X, classes, from_logits)
        else:
            held_out, scores = self._out_of_fold(rows, y, groups, fit_params, classes, from_logits)
            scores = unmasked(scores) if from_logits else scores
        weights = None if weights is None else weights[held_out]
        calibrator.from_logits = from_logits
        clusters = None if groups is None else np.asarray(groups)[held_out]
        if clusters is None and np.bincount(held_out).max() > 1:
            clusters = held_out
        calibrator.fit(
            scores, y[held_out], sample_weight=weights, clusters=clusters, classes=classes
        )
        self.estimator_, self.calibrator_, self.classes_ = model, calibrator, classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Predict calibrated probabilities.

        Args:
            X: Whatever the classifier takes.

        Returns:
            An array [N, C], with a column for each of ``classes_``.
        """
        check_is_fitted(self)
        scores = model_scores(self.estimator_, X, self.classes_, self.calibrator_._from_logits_)
        return self.calibrator_.predict_proba(scores)

    def predict_log_proba(self, X: Any) -> Array:
        """Predict calibrated log-probabilities.

        Args:
            X: Whatever the classifier takes.

        Returns:
            The logarithm of :meth:`predict_proba`.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """Predict the class that is likeliest after calibration.

        Args:
            X: Whatever the classifier takes.

        Returns:
            One of ``classes_`` for each row.
        """
        winners = self.predict_proba(X).argmax(1)
        return self.classes_[winners]
