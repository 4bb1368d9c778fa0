"""How well features separate the classes."""

import math

import numpy as np

from fastcal._core import (
    IGNORE_INDEX,
    Data,
    as_float_tensor,
    check_devices,
    check_finite_rows,
    check_integer,
    distinct,
    one_per_row,
    read_names,
    read_scores,
    with_labels,
)
from fastcal.metrics._metric import metric


@metric
def fisher_ratio(
    features: Data,
    labels: Data,
    *,
    sample_weight: Data | None = None,
    ignore_index: int = IGNORE_INDEX,
) -> float:
    """The trace of the scatter between classes over that of the scatter within them.

    It is infinite if the classes are distinct single points.

    Args:
        features: [N, D] or [N].
        labels: A name or number for each row.
        sample_weight: How much each row counts.
        ignore_index: Rows with this label are left out.

    Returns:
        A number from 0 (the classes have one mean) up.

    Example:
        >>> fastcal.metrics.fisher_ratio([0, 2, 4, 6], [0, 0, 1, 1])
        4.0
    """
    check_devices(features=features, labels=labels, sample_weight=sample_weight)
    check_integer("ignore_index", ignore_index)
    table = as_float_tensor("features", features)
    if table.numel() == 0:
        raise ValueError(f"features must have shape [N, D] and some rows, got {tuple(table.shape)}")
    rows = read_scores("features", table, False)
    given = one_per_row("labels", read_names("labels", labels), rows.shape)
    names, codes = distinct("labels", given)
    codes[np.array([name == ignore_index for name in names])[codes]] = IGNORE_INDEX
    rows = with_labels(rows.replace(classes=len(names)), None, codes, sample_weight=sample_weight)
    if len(rows) == 0:
        raise ValueError("features has no rows but those that are ignored or weigh 0")

    # Subtracting the first row keeps a large offset from costing digits.
    origin = rows.take(slice(1)).gather().double()
    width = origin.shape[1]
    sizes, means = origin.new_zeros(len(names)), origin.new_zeros(len(names), width)
    for chunk in rows.chunks(width):
        check_finite_rows("features", values := chunk.gather(), chunk.rows)
        sizes.index_put_((chunk.labels,), chunk.row_weights, accumulate=True)
        means.index_put_(
            (chunk.labels,), chunk.row_weights[:, None] * (values - origin), accumulate=True
        )
    means /= sizes.where(sizes > 0, 1)[:, None]
    between = sizes @ (means - sizes @ means / sizes.sum()).square().sum(1)
    within = sum(
        chunk.row_weights @ (chunk.gather() - origin - means[chunk.labels]).square().sum(1)
        for chunk in rows.chunks(width)
    )
    if within == 0:
        return math.inf if between > 0 else 0.0
    return float(between / within)
