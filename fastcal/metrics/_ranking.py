"""AUC and average precision. One sort of a column's values serves both, and needs no indices."""

import math
import warnings
from collections.abc import Callable

import numpy as np
from typing_extensions import Unpack

from fastcal._core import Array, Data
from fastcal.metrics._predictions import Pairs, Predictions
from fastcal.metrics._reading import Options, read


def _weight_above(scores: Array, weights: Array | None) -> Callable[[Array], tuple[Array, Array]]:
    """A function from thresholds to the weight above each, and the weight at or above it."""
    if weights is None:
        ordered, tails = np.sort(scores), None
    else:
        order = np.argsort(scores)
        ordered, tails = scores[order], np.append(np.cumsum(weights[order[::-1]])[::-1], 0)

    def look_up(thresholds: Array) -> tuple[Array, Array]:
        after, before = ordered.searchsorted(thresholds, "right"), ordered.searchsorted(thresholds)
        if tails is None:
            return len(ordered) - after, len(ordered) - before
        return tails[after], tails[before]

    return look_up


def _rank(pairs: Pairs, weights: Array | None) -> tuple[float, float]:
    scores, is_positive = pairs
    order = np.argsort(scores[is_positive])
    positives, negatives = scores[is_positive][order], scores[~is_positive]
    own, others = (
        (None, None) if weights is None else (weights[is_positive][order], weights[~is_positive])
    )
    above, reaching = _weight_above(negatives, others)(positives)
    found = _weight_above(positives, own)(positives)[1]
    total = len(negatives) if others is None else others.sum()
    area = 1 - np.average(above + reaching, weights=own) / (2 * total)
    return area, np.average(found / (found + reaching), weights=own)


def auc_and_average_precision(predictions: Predictions) -> tuple[float, float]:
    sets = predictions.pairs("positive" if predictions.classes == 2 else "marginal")
    if predictions.classes == 2 and predictions.from_logits:  # margins do not saturate at 1
        margins = predictions.scores[:, 1].astype(np.float64) - predictions.scores[:, 0]
        sets = iter([Pairs(margins, predictions.labels == 1)])
    found = [_rank(p, predictions.weights) for p in sets if 0 < p.outcomes.sum() < len(p.outcomes)]
    if not found:
        message = "AUC and average precision are NaN, since all rows have the same label."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return math.nan, math.nan
    area, precision = np.mean(found, 0).tolist()
    return area, precision


def auc(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The area under the ROC curve: of class 1, or the mean of each class against the rest.

    Classes that are not among the labels are left out of the mean.

    Example:
        >>> fastcal.metrics.auc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        0.75
    """
    return auc_and_average_precision(read(probs, labels, options))[0]


def average_precision(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The mean precision at the rows of a class, over classes as in :func:`auc`."""
    return auc_and_average_precision(read(probs, labels, options))[1]
