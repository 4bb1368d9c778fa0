"""How well features separate the classes."""

import math

import numpy as np
from scipy.sparse import csr_array

from fastcal._core import (
    IGNORE_INDEX,
    Data,
    as_floats,
    check_devices,
    check_finite_rows,
    check_integer,
    distinct,
    one_per_row,
    read_names,
    read_weights,
)
from fastcal.metrics._predictions import row_slices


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

    Example:
        >>> fastcal.metrics.fisher_ratio([0, 2, 4, 6], [0, 0, 1, 1])
        4.0
    """
    check_devices(features=features, labels=labels, sample_weight=sample_weight)
    check_integer("ignore_index", ignore_index)
    table = as_floats("features", features)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim == 0 or table.size == 0:
        raise ValueError(f"features must have shape [N, D] and some rows, got {table.shape}")
    shape, table = table.shape[:-1], table.reshape(-1, table.shape[-1])
    names, codes = distinct("labels", one_per_row("labels", read_names("labels", labels), shape))
    weights = read_weights(sample_weight, shape)
    weights = np.ones(len(table)) if weights is None else weights
    kept = np.array([name != ignore_index for name in names])[codes] & (weights > 0)
    check_finite_rows("features", table, kept)
    rows = np.flatnonzero(kept)
    if len(rows) == 0:
        raise ValueError("features has no rows but those that are ignored or weigh 0")

    parts = [rows[part] for part in row_slices(len(rows), table.shape[1])]
    origin = table[rows[0]].astype(np.float64)  # so that a large offset costs no digits
    sizes = np.bincount(codes[rows], weights[rows], len(names))
    means = np.zeros((len(names), table.shape[1]))
    for part in parts:
        members = (weights[part], (codes[part], np.arange(len(part))))
        means += csr_array(members, (len(names), len(part))) @ (table[part] - origin)
    means /= np.where(sizes > 0, sizes, 1)[:, None]
    between = sizes @ np.square(means - sizes @ means / sizes.sum()).sum(1)
    within = sum(
        weights[part] @ np.square(table[part] - origin - means[codes[part]]).sum(1)
        for part in parts
    )
    if within == 0:
        return math.inf if between > 0 else 0.0
    return float(between / within)
