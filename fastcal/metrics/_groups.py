"""The ECE within groups that are given: by the user, or by the true label."""

from typing import Any

import numpy as np
from typing_extensions import Unpack

from fastcal._core import Array, Data, check_devices, distinct, one_per_row, read_names
from fastcal.metrics._bins import group_totals
from fastcal.metrics._predictions import Predictions
from fastcal.metrics._reading import Options, read

_MOST_GROUPS = 10_000


def read_grouping(argument: str, values: object, rows: Predictions) -> tuple[list[Any], Array]:
    given = one_per_row(argument, read_names(argument, values), rows.shape)
    names, codes = distinct(argument, given, rows.kept)
    if len(names) > _MOST_GROUPS:
        raise ValueError(
            f"{argument} must have at most {_MOST_GROUPS:,} different values, got {len(names):,}. "
            "Cut a number into ranges first."
        )
    return names, codes


def _errors(predictions: Predictions, codes: Array, level: str | None, bins: int) -> Array:
    groups = int(codes.max()) + 1
    total, sets = np.zeros(groups), 0
    for pairs in predictions.pairs(predictions.level(level)):
        total += group_totals(pairs, predictions.weights, codes, groups, bins).errors("l1")
        sets += 1
    return total / sets


def errors_by_group(
    predictions: Predictions, groups: Data, level: str | None, bins: int
) -> dict[Any, float]:
    given = one_per_row("groups", read_names("groups", groups), predictions.shape)
    names, codes = distinct("groups", given, predictions.kept)
    errors = zip(names, _errors(predictions, codes, level, bins).tolist(), strict=True)
    return dict(sorted(errors, key=lambda item: -item[1]))


def ece_by_group(
    probs: Data,
    labels: Data,
    groups: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> dict[Any, float]:
    """The :func:`ece` within each group, worst first. Small groups score high from noise alone.

    Args:
        groups: A name or number for each row.

    Example:
        >>> fastcal.metrics.ece_by_group([0.5] * 4, [0, 1, 1, 1], ["a", "a", "b", "b"])
        {'b': 0.5, 'a': 0.0}
    """
    check_devices(probs=probs, groups=groups)
    return errors_by_group(read(probs, labels, options), groups, level, bins)


def group_ece(
    probs: Data,
    labels: Data,
    groups: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> float:
    """The largest of :func:`ece_by_group`."""
    return max(ece_by_group(probs, labels, groups, bins=bins, level=level, **options).values())


def group_y_ece(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    **options: Unpack[Options],
) -> float:
    """GroupY_ECE: the largest :func:`ece` among the rows of one true label.

    **This is not a calibration error.** Grouping by the outcome makes it large for a calibrated
    model too. It is here for comparison with the tables of Sheng and Henao; to find a bad class,
    use :func:`ece_by_class`.
    """
    predictions = read(probs, labels, options)
    return float(_errors(predictions, predictions.labels, level, bins).max())
