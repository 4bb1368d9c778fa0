"""Scores from a scikit-learn classifier, with one column for each class, fold by fold."""

import inspect
import math
import numbers
from typing import Any

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from fastcal._core import Array, Seed, check_integer, generator
from fastcal.calibrators.base import takes_groups

_FEW_ROWS = 5


def make_splits(cv: Any, X: Any, y: Array, groups: Any, random_state: Seed) -> list[Any]:
    if cv is not None and not isinstance(cv, numbers.Number):
        return list(model_selection.check_cv(cv, y, classifier=True).split(X, y, groups))
    units = len(y) if groups is None else len(np.unique(groups))
    folds = min(check_integer("cv", 5 if cv is None else cv, 2), max(units, 2))
    _, strata, sizes = np.unique(y, return_inverse=True, return_counts=True)
    random = generator(random_state)
    if groups is None:  # Dealing sorted rows also spreads a class with fewer rows than folds.
        fold_of = np.lexsort([random.random(len(y)), strata]).argsort() % folds
        return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(folds)]
    kind = (
        model_selection.StratifiedGroupKFold if sizes.max() >= folds else model_selection.GroupKFold
    )
    strata[sizes[strata] < folds] = sizes.argmax()  # scikit-learn would warn of tiny classes.
    return list(
        kind(folds, shuffle=True, random_state=int(random.integers(2**31))).split(X, strata, groups)
    )


def weight_name(estimator: Any) -> str | None:
    """Return what ``estimator.fit`` calls the weights, if it takes any."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        step, last = estimator.steps[-1]
        name = weight_name(last)
        return name and f"{step}__{name}"
    parameters = inspect.signature(estimator.fit).parameters.values()
    takes_them = any(p.name == "sample_weight" for p in parameters)
    if not takes_them and any(p.kind is p.VAR_KEYWORD for p in parameters):
        if get_config()["enable_metadata_routing"]:
            return "sample_weight"
        if hasattr(estimator, "refit"):  # A search hands them to what it searches over.
            return weight_name(estimator.estimator)
    return "sample_weight" if takes_them else None


def groups_name(estimator: Any) -> str | None:
    """Return what ``estimator.fit`` calls the groups, if it is a search that splits by them."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = groups_name(last)
        return name and (name if get_config()["enable_metadata_routing"] else f"{step}__{name}")
    is_search = hasattr(estimator, "estimator") and hasattr(estimator, "scoring")
    can_take = is_search or get_config()["enable_metadata_routing"]
    return "groups" if can_take and takes_groups(getattr(estimator, "cv", None)) else None


def check_classes_are_seen(splits: list[Any], y: Array) -> None:
    """Refuse folds that hold out whole classes. A few rows of an unseen class are allowed."""
    names, codes = np.unique(y, return_inverse=True)
    held, unseen = np.zeros((2, len(names)))
    for train, test in splits:
        sizes = np.bincount(codes[test], minlength=len(names))
        held += sizes
        unseen += sizes * (np.bincount(codes[train], minlength=len(names)) == 0)
    is_lost = (2 * unseen > held) & (np.bincount(codes) >= _FEW_ROWS)
    if is_lost.mean() >= 0.1:
        raise ValueError(
            f"cv holds out most rows of class {names[is_lost].tolist()[0]!r} from a classifier "
            "that never saw it, so their scores say nothing of the final one. If the rows are "
            "sorted by class, pass a number as cv, or a splitter that shuffles or stratifies. If "
            "the class lies in one group, no folds by group can calibrate it."
        )


def _is_one_vs_one(model: Any) -> bool:
    """Whether the scores are by pair. With three classes their shape cannot tell."""
    if isinstance(model, FrozenEstimator):
        return _is_one_vs_one(model.estimator)
    if isinstance(model, Pipeline):
        return _is_one_vs_one(model.steps[-1][1])
    if hasattr(model, "best_estimator_"):
        return _is_one_vs_one(model.best_estimator_)
    return getattr(model, "decision_function_shape", None) == "ovo"


def _in_columns(scores: Array, known: Array, classes: Array, from_logits: bool) -> Array:
    """Return a column for each of ``classes``. One that is not ``known`` has probability 0."""
    places = {name: place for place, name in enumerate(classes.tolist())}
    full = np.full((len(scores), len(classes)), -np.inf if from_logits else 0.0)
    full[:, [places[name] for name in known.tolist()]] = scores
    return full


def model_scores(model: Any, X: Any, classes: Array, from_logits: bool) -> Array:
    method = "decision_function" if from_logits else "predict_proba"
    scores, known = np.asarray(getattr(model, method)(X), np.float64), np.asarray(model.classes_)
    if from_logits and len(known) == 2 and scores.shape[1:] in ((), (1,)):
        scores = np.column_stack([np.zeros(len(scores)), scores])
    is_by_pair = from_logits and len(known) > 2 and _is_one_vs_one(model)
    if is_by_pair or scores.shape[1:] != known.shape:
        raise ValueError(
            f"estimator.{method} must give one score for each of its {len(known)} classes, got "
            + ("one for each pair" if is_by_pair else f"shape {scores.shape}")
            + ". One-vs-one scores cannot be calibrated: set decision_function_shape='ovr'."
        )
    return _in_columns(scores, known, classes, from_logits)


def unmasked(logits: Array) -> Array:
    """Make a class that a fold never saw less likely than any other, but not impossible."""
    is_unseen = logits == -np.inf
    logits = logits - logits.max(1, keepdims=True)
    return np.where(is_unseen, logits[~is_unseen].min() - math.log(2), logits)


def fold_scores(
    estimator: Any,
    X: Any,
    y: Array,
    split: tuple[Array, Array],
    fit_params: dict[str, Any],
    classes: Array,
    from_logits: bool,
) -> Array:
    train, test = split
    seen = np.unique(y[train])
    if len(seen) == 1:  # Most classifiers refuse a single class.
        return _in_columns(np.ones((len(y[test]), 1)), seen, classes, from_logits)
    fitted_on, held_out = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:
        fitted_on, held_out = (_safe_indexing(x, train, axis=1) for x in (fitted_on, held_out))
    options = {
        name: _safe_indexing(value, train) if _is_by_row(value, len(y)) else value
        for name, value in fit_params.items()
    }
    model = clone(estimator)
    model.fit(fitted_on, y[train], **options)
    return model_scores(model, held_out, classes, from_logits)


def _is_by_row(value: Any, rows: int) -> bool:
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return tuple(shape[:1]) == (rows,)
