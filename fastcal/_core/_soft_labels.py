"""Labels with a share for each class: one-hot, smoothed, mixed, or the votes of several raters.

A soft row becomes one weighted row for each class that has a share. Whatever is a weighted mean or
a weighted fit then needs no code of its own.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal._core._arrays import as_array, as_number_tensor
from fastcal._core._predictions import Predictions

_SUM_SLACK = 0.02  # That is enough for bfloat16, and for thirds printed as 0.33.
_MOST_SHARES, _MOST_WORK = 2**26, 2**35


class Shares(NamedTuple):
    labels: Tensor  # [N]: the class with the largest share, or -1 in an ignored row
    table: Tensor | None  # [..., C], unless every row is one-hot


def has_shares(labels: object, rows: Predictions) -> bool:
    """Whether the labels have an axis of classes where the scores do."""
    shape = list(rows.shape)
    shape.insert(rows.class_dim % (len(shape) + 1), rows.classes)
    if isinstance(labels, (list, tuple)) and labels and np.ndim(labels[0]):
        labels = as_array("labels", labels)
    return tuple(getattr(labels, "shape", ())) == tuple(shape)


def read_shares(labels: object, rows: Predictions, ignore_index: int) -> Shares:
    """Checks all the rows. One whose every entry is ``ignore_index`` is ignored."""
    table = as_number_tensor("labels", labels).movedim(rows.class_dim, -1).to(rows.scores.device)
    found, entries, is_soft = [rows.labels[:0]], 0, False
    for chunk in rows.replace(scores=table).chunks():
        shares = chunk.gather().double()
        is_ignored, sums = (shares == ignore_index).all(1), shares.sum(1)
        is_good = is_ignored | (((sums - 1).abs() <= _SUM_SLACK) & (shares.amin(1) >= 0))
        if not is_good.all():
            row = int(is_good.byte().argmin())
            raise ValueError(
                f"labels with an axis of classes must be shares that add up to 1, but row "
                f"{chunk.rows[row]} has the least value {shares[row].min():.6g} and the sum "
                f"{sums[row]:.6g}. Divide votes by their sum. If a row can have several classes "
                "or none, pass multilabel=True to a metric, calibrate or report; elsewhere pass "
                "one class at a time."
                + " If the classes are on another axis, pass class_dim."
                * (table.ndim > 2)
            )
        counts = (shares > 0).sum(1).masked_fill(is_ignored, 0)
        entries, is_soft = entries + int(counts.sum()), is_soft or bool((counts > 1).any())
        found.append(shares.argmax(1).masked_fill(is_ignored, -1))
    if is_soft and entries > (most := min(_MOST_SHARES, _MOST_WORK // rows.classes)):
        raise ValueError(
            f"soft labels of {rows.classes:,} classes may have {most:,} shares above 0, got "
            f"{entries:,}. Pass fewer rows at a time to an Accumulator or to partial_fit, or keep "
            "each row's largest shares."
        )
    return Shares(torch.cat(found), table if is_soft else None)


def spread(rows: Predictions, table: Tensor) -> Predictions:
    """Returns a row for each share above 0, weighted by it."""
    parts = []
    for part in rows.slices():
        shares = rows.take(part).replace(scores=table).gather().double()
        places, labels = shares.nonzero().T
        parts.append((places + part.start, labels, shares[places, labels] / shares.sum(1)[places]))
    places, labels, shares = map(torch.cat, zip(*parts, strict=True))
    taken = rows.take(places)
    weights = taken.row_weights * shares
    return taken.replace(labels=labels, weights=weights, counts=None, soft_rows=rows.observations)
