"""Turns a table of features into the matrix that trees read, alike when fitting and predicting."""

from typing import Any

import numpy as np

from fastcal._core import Array, Column, Features, listing, raw_columns, read_column, warn_caller

# A file holds one of these for each column: its "name", "kind" and "categories", whether it had
# missing values ("has_missing"), and whether some of its categories were too rare ("has_rare").
Layout = dict[str, Any]

_MOST_CATEGORIES, _LEAST_ROWS = 250, 5


def layout_of(column: Column, counts: Array) -> Layout:
    """``counts`` holds each row's observations, and is 0 where the fit leaves the row out."""
    is_missing = np.isnan(column.values)
    sizes: Array = np.zeros(0)
    if column.kind == "category":
        sizes = np.bincount(column.values[~is_missing].astype(np.int64), counts[~is_missing])
    common = np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES]
    common = common[sizes[common] >= _LEAST_ROWS]
    return {
        "name": column.name,
        # A column without a value shows no kind, and as a category it will accept any.
        "kind": "category" if is_missing.all() else column.kind,
        "categories": [column.categories[code] for code in common],
        "has_missing": bool(counts[is_missing].any()),
        "has_rare": bool(len(common) < np.count_nonzero(sizes)),
    }


def encoded(column: Column, layout: Layout) -> Array:
    """A missing category has a code of its own, while rare and new ones become NaN."""
    if layout["kind"] != "category":
        return column.values
    known = {name: code for code, name in enumerate(layout["categories"])}
    missing = len(known) if layout["has_missing"] else np.nan
    codes = np.array([*(known.get(name, np.nan) for name in column.categories), missing], float)
    return codes[np.nan_to_num(column.values, nan=-1).astype(np.int64)]


def encode_like(
    features: Features, shape: tuple[int, ...] | None, layouts: list[Layout], used: list[int]
) -> Array:
    """Return [N, D] in the order of the fit. New categories in ``used`` columns are warned of."""
    given = raw_columns(features, shape)
    shape = (len(next(iter(given.values()))),) if shape is None else shape
    if lacking := [x["name"] for x in layouts if x["name"] not in given]:
        raise ValueError(
            f"features must have the columns of the fit, but lacks {listing(lacking)}. "
            f"It has {listing([*given])}."
        )
    if len(given) > len(layouts) and [*given] == [f"column {k}" for k in range(len(given))]:
        raise ValueError(
            f"features must have the {len(layouts)} columns of the fit, got {len(given)} without "
            "names"
        )
    columns = []
    for place, layout in enumerate(layouts):
        column = read_column(layout["name"], given[layout["name"]], shape, layout["kind"])
        new = sorted({*column.categories} - {*layout["categories"]})
        if new and place in used and not layout["has_rare"]:
            warn_caller(
                f"features[{column.name!r}] has categories that the fit did not see: "
                f"{listing(new)}. Their rows get the average correction of the others."
            )
        columns.append(encoded(column, layout))
    return np.stack(columns, 1)
