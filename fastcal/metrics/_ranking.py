"""AUC and average precision, from how many rows of other classes rank above each row."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from fastcal._core import Data, Predictions, sorted_values, to_host, warn_caller
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read

# Columns are read from this many chunks of rows at a time, which a memory map can keep in memory.
_CHUNKS_AT_ONCE = 1024


def _weight_above(scores: Tensor, weights: Tensor | None, thresholds: Tensor) -> Tensor:
    """The weight of the scores above each threshold, and at or above it: [2, thresholds]."""
    ordered, order = (sorted_values(scores), None) if weights is None else scores.sort()
    below = torch.stack([torch.searchsorted(ordered, thresholds, right=x) for x in (True, False)])
    if weights is None:
        return len(ordered) - below.double()
    return torch.cat([weights[order].flip(0).cumsum(0).flip(0), weights.new_zeros(1)])[below]


def _ranked(rows: Predictions, classes: list[int]) -> Iterator[Tensor]:
    """Finite numbers that rank the rows for each of the classes."""
    if rows.classes == 2 and rows.from_logits:  # Margins do not saturate at 1, as probabilities do.
        return iter([rows.gather().double().diff()[:, 0].nan_to_num_()])
    return rows.columns(classes)


def _own_scores(rows: Predictions) -> Tensor:
    """Returns each row's score for its own label, or with two classes that of class 1."""
    if rows.classes == 2:
        return next(_ranked(rows, [1]))
    return rows.as_probs(rows.label_scores())


def auc_and_average_precision(rows: Predictions) -> tuple[float, float]:
    """Returns the mean of each over the classes, or NaN if all rows have one label."""
    labels, weights = to_host(rows.labels), to_host(rows.row_weights)
    sizes = np.bincount(labels)
    if sizes.max() == len(rows):
        return math.nan, math.nan
    classes = [1] if rows.classes == 2 else np.flatnonzero(sizes).tolist()
    order = labels.astype(np.min_scalar_type(rows.classes)).argsort(kind="stable")
    members, own = np.split(order, sizes.cumsum()), _own_scores(rows)
    # Each class's rows go in rising order, in which searches for them are the quickest.
    scores = to_host(own)
    members = [members[c][scores[members[c]].argsort()] for c in classes]
    thresholds = [own[torch.from_numpy(indices).to(own.device)] for indices in members]
    negatives = [own.new_zeros(2, len(indices)) for indices in members]
    for chunk in rows.chunks(rows.classes / _CHUNKS_AT_ONCE):
        for place, column in enumerate(_ranked(chunk, classes)):
            # Sinking the class's own rows below every score is quicker than taking them out.
            others = column.masked_fill(chunk.labels == classes[place], -math.inf)
            negatives[place] += _weight_above(others, chunk.weights, thresholds[place])
    found, totals = [], np.bincount(labels, weights)
    for label, indices, counts in zip(classes, members, negatives, strict=True):
        # Subtracting from the total could cancel.
        rest = totals[:label].sum() + totals[label + 1 :].sum()
        (above, reaching), values, shares = to_host(counts), scores[indices], weights[indices]
        hits = shares[::-1].cumsum()[::-1][values.searchsorted(values)]
        area = 1 - shares @ (above + reaching) / (2 * rest * hits[0])
        found.append((area, shares @ (hits / (hits + reaching)) / hits[0]))
    area, precision = np.mean(found, 0).tolist()
    return area, precision


def checked_ranking(rows: Predictions) -> tuple[float, float]:
    """Does as ``auc_and_average_precision``, and warns if they are NaN."""
    found = auc_and_average_precision(rows)
    if math.isnan(found[0]):
        message = "AUC and average precision are NaN, since all rows have the same label."
        warn_caller(message, RuntimeWarning)
    return found


@metric
def auc(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The area under the ROC curve: of class 1, or the mean of each class against the rest.

    Classes that are not among the labels are left out of the mean.

    Returns:
        A number from 0 to 1 (perfect), or NaN with a warning if all rows have one label.

    Example:
        >>> fastcal.metrics.auc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        0.75
    """
    return checked_ranking(read(probs, labels, options, soft=True))[0]


@metric
def average_precision(probs: Data, labels: Data, **options: Unpack[Options]) -> float:
    """The mean precision at the rows of a class, over classes as in :func:`auc`.

    Returns:
        A number from 0 to 1 (perfect), or NaN with a warning if all rows have one label.

    Example:
        >>> round(fastcal.metrics.average_precision([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]), 3)
        0.833
    """
    return checked_ranking(read(probs, labels, options, soft=True))[1]
