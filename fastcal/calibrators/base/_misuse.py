"""Refuses calls that would otherwise succeed, and give a plausible wrong number."""

import inspect

import numpy as np
from torch import Tensor

from fastcal._core import Array, Predictions
from fastcal.ops import row_pass

_LOOKED_AT = 64
# A table is refused from 5 rows and a vector from 20, since logits land on the simplex far more
# rarely than within [0, 1].
_MANY_ROWS, _MANY_SCORES = 5, 20


def _could_be_probs(rows: Predictions, is_vector: bool) -> Tensor:
    if not is_vector:
        return ~row_pass(rows.replace(from_logits=False), ["confidence"])[0].isnan()
    logits = rows.gather().diff()[:, 0]
    return (logits >= 0) & (logits <= 1)


def _spread(rows: Predictions) -> Predictions:
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), _LOOKED_AT)).astype(np.int64))


def are_unlike_probs(rows: Predictions, is_vector: bool) -> bool:
    """Whether most logits could not be probabilities. Similarities, for one, all could."""
    return bool(_could_be_probs(_spread(rows), is_vector).double().mean() <= 0.5)


def refuse_probs_as_logits(rows: Predictions, is_vector: bool) -> None:
    if len(rows) < (_MANY_SCORES if is_vector else _MANY_ROWS):
        return
    some = _spread(rows)
    if not _could_be_probs(some, is_vector).all() or (some.gather() == some.gather()[0]).all():
        return
    if all(_could_be_probs(chunk, is_vector).all() for chunk in rows.chunks()):
        cure = "give them as two columns, 0 and the logit" if is_vector else "subtract 1 from all"
        raise ValueError(
            f"scores must be logits, as in the fit, but all {len(rows):,} rows are probabilities. "
            f"Pass {'ln(p / (1 - p))' if is_vector else 'their logarithms'}. If they really are "
            f"logits, {cure}."
        )


def refuse_scorer_of_sorted_classes(classes: Array) -> None:
    """Raises inside a scikit-learn scorer, which would take unsorted columns for sorted ones."""
    frame, is_scored = inspect.currentframe(), False
    while frame and (name := frame.f_globals.get("__name__", "")).startswith(
        ("fastcal", "sklearn")
    ):
        if name.startswith("sklearn.metrics"):
            metric, is_scored = getattr(frame.f_locals.get("self"), "_score_func", None), True
            if metric and not str(getattr(metric, "__module__", "")).startswith("sklearn"):
                return  # The caller's own metric may know the order.
        frame = frame.f_back
    if is_scored and classes.tolist() != sorted(classes.tolist()):
        raise ValueError(
            f"classes must be sorted for scikit-learn's metrics, got {classes.tolist()}. Sort them "
            "and the scores' columns alike before the fit, or score with fastcal.metrics."
        )
