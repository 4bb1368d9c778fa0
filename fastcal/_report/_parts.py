"""Finds where the model is off, and lists its classes, groups and segments, worst first."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fastcal._core import Features, Pairs, Predictions, visible
from fastcal._report._rows import measure
from fastcal._report._words import json_name
from fastcal.metrics import (
    Totals,
    bin_totals,
    group_totals,
    multicalibration_test,
    noise_floors,
    pvalues,
    read_grouping,
)

# Every check but the kernel test has this level, so that together they add few false alarms.
STRICT_LEVEL = 0.01


class Grouping(NamedTuple):
    column: object  # It is None if the groups came as one array.
    names: list[Any]
    codes: Tensor


def read_groups(groups: Any, rows: Predictions) -> list[Grouping]:
    if groups is None:
        return []
    if not isinstance(groups, Mapping) and not hasattr(groups, "columns"):
        return [Grouping(None, *read_grouping("groups", groups, rows))]
    columns = list(groups if isinstance(groups, Mapping) else groups.columns)
    return [
        Grouping(column, *read_grouping(f"groups['{visible(column)}']", groups[column], rows))
        for column in columns
    ]


def _means(totals: Totals) -> tuple[list[Any], list[Any]]:
    """Return each set's mean forecast and frequency, which are NaN for a set without rows."""
    with np.errstate(invalid="ignore"):
        weight = totals.weight.sum(1)
        return (totals.forecast.sum(1) / weight).tolist(), (totals.outcome.sum(1) / weight).tolist()


def entries_of(names: list[Any], totals: Totals, **more: list[Any]) -> list[dict[str, Any]]:
    forecast, frequency = _means(totals)
    columns = {
        "name": [json_name(name) for name in names],
        "rows": totals.rows.sum(1).astype(np.int64).tolist(),
        "ece": totals.errors("l1").tolist(),
        "noise_floor": noise_floors(totals).tolist(),
        "forecast": forecast,
        "frequency": frequency,
        "pvalue": pvalues(totals).tolist(),
    } | more
    return [dict(zip(columns, entry, strict=True)) for entry in zip(*columns.values(), strict=True)]


def worst_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort the entries, and correct their p-values for their number.

    Entries that are clearly off come first, by the size of their error. The rest follow by p-value,
    since the smallest groups have the largest errors by chance.
    """

    def rank(entry: dict[str, Any]) -> tuple[float, float]:
        is_off = entry["pvalue"] * len(entries) <= STRICT_LEVEL
        return 0 if is_off else entry["pvalue"], entry["noise_floor"] - entry["ece"]

    ranked = sorted(entries, key=rank)
    for entry in ranked:
        entry["pvalue"] = min(entry["pvalue"] * len(entries), 1.0)  # Bonferroni's correction
        entry["miscalibrated"] = entry["pvalue"] <= STRICT_LEVEL
    return ranked


def by_class(rows: Predictions, top: Pairs, names: list[Any], bins: int) -> list[dict[str, Any]]:
    confidence, precision = _means(group_totals(top, rows.predicted, len(names), 1))
    entries = entries_of(
        names,
        bin_totals(rows, "marginal", bins),
        rows=rows.labels.bincount(rows.counts, len(names)).long().tolist(),
        confidence=confidence,
        precision=precision,
    )
    return worst_first(entries)


def by_predicted_class(top: Pairs, predicted: Grouping, bins: int) -> list[dict[str, Any]]:
    totals = group_totals(top, predicted.codes, len(predicted.names), bins)
    confidence, precision = _means(totals)
    entries = entries_of(predicted.names, totals, confidence=confidence, precision=precision)
    return worst_first(entries)


def by_group(pairs: Pairs, groupings: list[Grouping], bins: int) -> list[dict[str, Any]]:
    entries = []
    for column, names, codes in groupings:
        totals = group_totals(pairs, codes, len(names), bins)
        columns = [None if column is None else json_name(column)] * len(names)
        entries += entries_of(names, totals, column=columns)
    return worst_first(entries)


def by_segment(
    rows: Predictions, names: list[Any] | None, features: Features, seed: int
) -> dict[str, Any]:
    """Search the features. Without class ``names``, the rows hold the top label's confidence."""
    named = rows.replace(names=[json_name(name) for name in names or (0, 1)])
    test = dataclasses.asdict(
        measure(multicalibration_test, named, features=features, random_state=seed)
    )
    test["worst"] = test.pop("segments")
    for entry in test["worst"]:
        entry["label"] = entry["label"] if names else None
        entry["miscalibrated"] = entry["pvalue"] <= STRICT_LEVEL
    return test
