"""A column of a user's file, read as numbers or as names when it is asked for."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastcal._cli import _names
from fastcal._cli._numbers import DECIMAL_COMMA, THOUSANDS, number, number_list
from fastcal._core import Array, as_floats

_SAMPLE_ROWS = 500  # to tell what a column is; the chosen ones are then read in full


def objects(cells: Sequence[Any]) -> Array:
    """One item for each cell, even if the cells are lists."""
    return np.fromiter(cells, object, len(cells))


def sample_rows(rows: int) -> Array:
    """Drawn at random, since evenly spaced rows can fall in step with a file's order."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _SAMPLE_ROWS), replace=False))


def _text(cell: object) -> str:
    if isinstance(cell, (list, np.ndarray)) and len(cell) == 1:
        cell = cell[0]
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Where each row is in the file, for messages."""

    unit: str
    numbers: Array
    sampled: Array

    @staticmethod
    def at(unit: str, numbers: Sequence[int] | Array) -> "Rows":
        return Rows(unit, np.asarray(numbers), sample_rows(len(numbers)))

    def place(self, row: Any) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def first_of(self, flagged: Array) -> str:
        others = int(flagged.sum()) - 1
        more = f" (and {others:,} more: {others + 1:,} rows in all)" if others else ""
        return self.place(flagged.argmax()) + more


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Array  # [N] of anything, or [N, K] numbers
    rows: Rows
    decimal_comma: bool = False  # whether its file shows that it has them

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return _names.words(self.name)

    @functools.cached_property
    def sample(self) -> Array | None:
        """Some rows as [n] or [n, K] numbers, NaN where bad; None if most are not numbers."""
        cells = self.cells[self.rows.sampled]
        if cells.dtype.kind in "biuf":
            values = cells.astype(np.float64)
        elif cells.dtype.kind in "OUT" and cells.ndim == 1:
            values = np.array([number(cell) for cell in cells.tolist()])
            if np.isnan(values).mean() > 0.5:
                values = _stacked([number_list(cell) for cell in cells.tolist()])
        else:
            return None
        if values.ndim > 2 or not values.size or np.isnan(values).mean() > 0.5:
            return None
        return values[:, 0] if values.shape[1:] == (1,) else values

    @property
    def is_list(self) -> bool:
        return self.sample is not None and self.sample.ndim == 2

    @functools.cached_property
    def fractional_share(self) -> float:
        return 0.0 if self.sample is None else float((np.nan_to_num(self.sample) % 1 > 0).mean())

    @functools.cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The different cells as text, "" for a missing one, and each row's place among them."""
        if self.cells.dtype.kind in "biuf" and self.cells.size == len(self.cells):
            codes, found = pd.factorize(self.cells.ravel(), use_na_sentinel=False)
            return [_text(cell) for cell in found.tolist()], codes
        places: dict[str, int] = {}
        cells = (cell if type(cell) is str else _text(cell) for cell in self.cells.tolist())
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells])
        return [_names.spelling(cell) for cell in places], codes

    def share(self, chosen: Sequence[bool]) -> float:
        """Of the rows, given a flag for each distinct cell."""
        return float(np.array(chosen)[self.distinct[1]].mean())

    def commonest(self) -> list[tuple[str, float]]:
        """Each value's commonest spelling and its share of the rows, the largest first."""
        names, codes = self.distinct
        counts = np.bincount(codes)
        spellings: dict[object, str] = {}
        shares: Counter[object] = Counter()
        for place in np.argsort(-counts, kind="stable"):
            spellings.setdefault(_names.key(names[place]), names[place])
            shares[_names.key(names[place])] += int(counts[place])
        return [(spellings[key], count / len(codes)) for key, count in shares.most_common()]

    def take(self, rows: Rows, kept: Array) -> "Column":
        return Column(self.name, self.cells[kept], rows, self.decimal_comma)

    def complaint(self, flagged: Array, problem: str) -> ValueError:
        cell = _text(self.cells[flagged.argmax()])
        found = f"holds {_names.listing([cell])}" if cell.strip() else "has no value"
        return ValueError(f"{self.rows.first_of(flagged)}: {self.name!r} {found}, {problem}")

    def numbers(self) -> Array:
        """Every row, as [N] or [N, K] floats. A cell that is anything else is an error."""
        if self.cells.dtype.kind in "biuf":
            values = as_floats(self.name, self.cells)
        elif self.cells.ndim > 1:
            raise ValueError(f"{self.name!r} must hold numbers, got {self.cells.dtype}")
        elif self.is_list or (self.sample is not None and number_list(self.cells[0])):
            values = _stacked([number_list(cell) for cell in self.cells.tolist()])
        else:
            values = self._parsed()
        if values.ndim > 2:
            raise ValueError(f"{self.name!r} must have shape [N, C] or [N], got {values.shape}")
        bad = np.isnan(values if values.ndim == 1 else values.max(1))
        if bad.any():
            if _text(self.cells[bad.argmax()]).strip() == self.name.strip() != "":
                raise self.complaint(bad, "so the header is repeated. Remove that line")
            wanted = "a number" if values.ndim == 1 else f"a list of {values.shape[1]} numbers"
            raise self.complaint(bad, f"where {wanted} is needed")
        return values[:, 0] if values.shape[1:] == (1,) else values

    def _parsed(self) -> Array:
        cells = self.cells.tolist()
        text = "".join(cell for cell in cells if type(cell) is str)
        if self.decimal_comma or "," in text:
            self._check_separators(cells)
        elif "_" not in text:
            try:
                return np.fromiter(map(float, cells), np.float64, len(cells))
            except (TypeError, ValueError, OverflowError):
                pass
        return np.array([number(cell) for cell in cells])

    def _check_separators(self, cells: list[Any]) -> None:
        """1,234 and 1.234 may each be a little over one, or over a thousand."""
        texts = [cell if type(cell) is str else "" for cell in cells]
        marks = {"."} if any("." in t and not THOUSANDS.fullmatch(t) for t in texts) else set()
        if any(map(DECIMAL_COMMA.fullmatch, texts)) or (self.decimal_comma and not marks):
            marks.add(",")
        doubtful = np.array([bool(THOUSANDS.fullmatch(text)) for text in texts])
        for row in np.flatnonzero(doubtful):
            doubtful[row] = marks != {"," if "," in texts[row] else "."}
        if doubtful.any():
            raise self.complaint(
                doubtful,
                "which may have a decimal mark or a thousands separator. Write numbers with "
                "decimal points and no separators",
            )


def _stacked(lists: list[list[float] | None]) -> Array:
    """NaN in each row that does not have the usual length."""
    lengths = Counter(len(row) for row in lists if row)
    width = lengths.most_common(1)[0][0] if lengths else 1
    return np.array([row if row and len(row) == width else [math.nan] * width for row in lists])
