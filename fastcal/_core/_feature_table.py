"""Reads a table of features whose columns may hold numbers, booleans, dates or text."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from fastcal._core._arrays import Array, Data, as_array, one_per_row
from fastcal._text import listing

Features: TypeAlias = Data | Mapping[Any, Data]

# The keys are those of pandas' `infer_dtype`. Any other column is read as categories.
_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    "boolean": "boolean",
}


class Column(NamedTuple):
    """One feature. Dates and durations are held as seconds, and categories as their indices."""

    name: str
    kind: str  # "number", "boolean", "date", "duration" or "category"
    values: Array  # [N] in float64, with NaN where a value is missing
    categories: list[str]


def _as_text(value: object) -> str:
    """Write 1 and 1.0 alike, since one missing value turns a column of integers into floats."""
    if isinstance(value, bytes):  # HDF5 files hold their text so.
        return value.decode(errors="backslashreplace")
    is_whole = isinstance(value, (float, np.floating)) and float(value).is_integer()
    return str(int(value) if is_whole else value)  # type: ignore[call-overload]


def raw_columns(features: Any, shape: tuple[int, ...] | None) -> dict[str, Any]:
    """Return the columns by name, as they were given. ``shape`` is that of the rows, if known."""
    if hasattr(features, "name") and getattr(features, "ndim", 0) == 1:  # a pandas Series
        features = {features.name or 0: features}
    fields = getattr(getattr(features, "dtype", None), "names", None)
    # An Arrow table has its data under `columns`, and pandas shows each column as an attribute.
    is_arrow = hasattr(type(features), "column_names")
    keys = features.column_names if is_arrow else getattr(features, "columns", fields)
    if isinstance(features, Mapping) or keys is not None:
        pairs = [(key, features[key]) for key in (features if keys is None else keys)]
    else:
        table = as_array("features", features)
        if isinstance(features, (list, tuple)) and table.dtype.kind in "US":
            table = np.array(features, dtype=object)  # NumPy would turn its numbers into text
        shape = table.shape[:1] if shape is None else shape
        table = table[..., None] if table.shape == shape else table
        if table.shape[:-1] != shape:
            raise ValueError(
                f"features must have shape [{', '.join(map(str, shape))}, D], with a row for each "
                f"row of the scores, got {table.shape}"
            )
        pairs = list(enumerate(np.moveaxis(table, -1, 0)))
    names = [f"column {k}" if isinstance(k, (int, np.integer)) else str(k) for k, _ in pairs]
    if not names:
        raise ValueError("features must have at least one column, got none")
    if len(set(names)) < len(names):
        raise ValueError(f"features must have columns of different names, got {listing(names)}")
    return {name: values for name, (_, values) in zip(names, pairs, strict=True)}


def read_column(name: str, values: Any, shape: tuple[int, ...], kind: str | None = None) -> Column:
    """Read one column as the given ``kind``, or by default as the kind that its values suggest."""
    import pandas as pd  # Importing it takes long, and nothing else on this path needs it.

    argument = f"features[{name!r}]"
    if isinstance(values, (list, tuple)) and not any(isinstance(x, Tensor) for x in values[:1]):
        values = np.array(values, dtype=object)
    if isinstance(values, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
        one_per_row(argument, np.empty(len(values), bool), shape)
    else:
        values = one_per_row(argument, as_array(argument, values), shape)
    series = pd.Series(values).reset_index(drop=True)
    if kind not in (None, "category") and isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    is_given = series.notna().to_numpy()
    given, numbers = series[is_given], np.full(len(series), np.nan)
    found = _KINDS.get(pd.api.types.infer_dtype(given), "category")
    kind = kind or found
    categories: list[str] = []
    if not len(given):
        return Column(name, kind, numbers, categories)
    if kind == "category":
        try:
            codes, uniques = pd.factorize(given)
        except TypeError as error:
            raise TypeError(f"{argument} must hold one value in each row: {error}") from None
        texts = np.array([_as_text(value) for value in uniques], dtype=object)
        ordered, places = np.unique(texts, return_inverse=True)
        numbers[is_given], categories = places[codes], ordered.tolist()
    elif found != kind and {found, kind} != {"number", "boolean"}:
        raise TypeError(f"{argument} must hold {kind}s, as in the fit, got {given.iloc[0]!r}")
    elif kind == "date":
        since = pd.to_datetime(given, utc=True).dt.tz_localize(None).to_numpy() - np.datetime64(
            0, "s"
        )
        numbers[is_given] = since / np.timedelta64(1, "s")
    elif kind == "duration":
        numbers[is_given] = pd.to_timedelta(given).to_numpy() / np.timedelta64(1, "s")
    else:
        numbers[is_given] = given.to_numpy(np.float64)
    return Column(name, kind, numbers, categories)


def read_features(features: Features, shape: tuple[int, ...]) -> list[Column]:
    """Read a frame, a mapping of columns or an array [..., D], for rows of the given shape."""
    return [read_column(name, x, shape) for name, x in raw_columns(features, shape).items()]
