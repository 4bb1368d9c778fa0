"""A column of a user's file, read as numbers or as names when it is asked for."""

import dataclasses
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastcal._cli import _names
from fastcal._cli._messages import listing, option

Array = np.ndarray[Any, Any]
BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # NumPy has no such type, so this holds its bits.
LEFT_OUT = -100  # This is the library's ignore_index.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2_000_000


def objects(cells: Iterable[Any]) -> Array:
    """Return an array with one item for each cell, even if the cells are lists."""
    return np.fromiter(cells, object)


def widened(cells: Array) -> Array:
    """Turn bfloat16 into the float32 of the same value, and leave any other array as it is."""
    is_narrow = cells.dtype == BFLOAT16
    return (cells.view("<u2").astype(np.uint32) << 16).view(np.float32) if is_narrow else cells


def text(cell: Any) -> str:
    cell = cell[0] if isinstance(cell, list | np.ndarray) and len(cell) == 1 else cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


def number(cell: Any) -> float:
    """Return NaN for what is not a number. A comma is a decimal mark, and 5% is 0.05."""
    try:
        if not isinstance(cell, str):
            return float(cell)
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        # Weka stars the largest score. Python would skip an underscore, so that is spoiled.
        cell = cell.strip().removeprefix("*").replace(",", ".").replace("_", "?")
        if not cell.endswith("%"):
            return float(cell)
        digits, _, exponent = cell[:-1].rstrip().lower().partition("e")
        return float(f"{digits}e{int(exponent or 0) - 2}")  # Dividing would round twice.
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number_list(cell: Any) -> list[float]:
    """Read a list, or one as JSON, Python, NumPy or torch print it. Anything else gives []."""
    if isinstance(cell, list):
        is_batch_of_one = len(cell) == 1 and isinstance(cell[0], list)
        return [number(item) for item in (cell[0] if is_batch_of_one else cell)]
    items = re.sub(r"(?:np\.float\d+|tensor)\(([^(),]*)\)", r"\1", text(cell).strip())
    if match := re.fullmatch(r"(?:\w+\()?[\[({]+([^\[\]]*)[\])}]\]?(?:,[^\[\]]*\)|\))?", items):
        items = match[1].strip().replace("True", "1").replace("False", "0")
    elif not re.fullmatch(r"-?\d*\.\d[-+\deE]*([\s,;|]+-?\d*\.\d[-+\deE]*)+", items):
        return []
    has_decimal_commas = "." not in items and re.search(r";|,\s", items)
    parts = re.split(r",?[\s;]+" if has_decimal_commas else r"[\s,;|]+", items)
    # An accountant's (0.5) is a negative number, and no list.
    return [] if len(parts) == 1 and "[" not in text(cell) else [number(part) for part in parts]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    unit: str  # This is what the file counts in, such as "line".
    numbers: Array
    kept: Array  # This is False where a row's label says to leave it out.

    @staticmethod
    def at(unit: str, numbers: Sequence[int] | Array) -> "Rows":
        return Rows(unit, np.asarray(numbers), np.ones(len(numbers), bool))

    @cached_property
    def sampled(self) -> Array:
        """Rows drawn at random, since evenly spaced ones can fall in step with a file's order."""
        return np.random.default_rng(0).permutation(np.flatnonzero(self.kept))[:_SAMPLE_ROWS]

    def first_of(self, flagged: Array) -> str:
        more = f" (the first of {flagged.sum():,} rows)" if flagged.sum() > 1 else ""
        return f"{self.unit} {self.numbers[flagged.argmax()]}{more}"


def _parsed(cells: Array) -> Array:
    """Return [N] or [N, K] numbers, with NaN in each row that is unlike most."""
    if cells.dtype.kind not in "OU" or cells.ndim > 1:
        return cells
    items = cells.tolist()
    if set(map(type, items)) == {str} and not re.search("[^-+.0-9eE]", "".join(items)):
        try:  # Plain digits are the usual case, and this is several times quicker.
            return np.fromiter(map(float, items), np.float64)
        except ValueError:
            pass
    values = np.fromiter(map(number, items), np.float64)
    lists = list(map(number_list, items)) if np.isnan(values).mean() > 0.5 else []
    if not any(lists):
        return values
    width = Counter(len(row) for row in lists if row).most_common(1)[0][0]
    return np.array([row if len(row) == width else [math.nan] * width for row in lists])


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Array  # It is [N] of anything, or [N, K] of numbers.
    rows: Rows
    decimal: str = "."

    @property
    def words(self) -> frozenset[str]:
        return _names.words(self.name)

    @cached_property
    def sample(self) -> Array:
        """The sampled rows as [n] or [n, K] numbers, with NaN for cells that are not numbers."""
        rows = self.rows.sampled[: 1 + _SAMPLE_CELLS // max(math.prod(self.cells.shape[1:]), 1)]
        values = _parsed(widened(np.asarray(self.cells[rows])))
        if values.dtype.kind not in "biuf" or values.ndim > 2 or not values.size:
            return np.full(len(rows), math.nan)
        return (values[:, 0] if values.shape[1:] == (1,) else values).astype(np.float64)

    @property
    def is_numeric(self) -> bool:
        return bool(np.isnan(self.sample).mean() <= 0.5)

    @property
    def is_list(self) -> bool:
        return self.sample.ndim == 2

    @cached_property
    def has_fractions(self) -> bool:
        """Whether it holds measurements. An odd 0.5 among outcomes is only a draw."""
        fractions = np.nan_to_num(self.sample) % 1
        is_mostly_halves = (fractions > 0).mean() > 0.5
        return self.is_numeric and bool((fractions % 0.5).any() or is_mostly_halves)

    @cached_property
    def _distinct(self) -> tuple[list[str], Array]:
        cells, seen = widened(np.asarray(self.cells[self.rows.kept])), dict[str, int]()
        codes = np.full(len(self.cells), -1)
        codes[self.rows.kept] = [seen.setdefault(text(c), len(seen)) for c in cells.tolist()]
        return [_names.spelling(name) for name in seen], codes

    @property
    def spellings(self) -> list[str]:
        """The different cells as text, in the order that they first come. A missing one is ""."""
        return self._distinct[0]

    @cached_property
    def sampled_keys(self) -> list[object]:
        return [_names.key(self.spellings[code]) for code in self._distinct[1][self.rows.sampled]]

    def within(self, rows: Rows) -> "Column":
        return self if rows.kept.all() else dataclasses.replace(self, rows=rows)

    def tidy(self) -> Array:
        """Return each row's value under its commonest spelling."""
        (self.name + "".join(self.spellings)).encode()  # This refuses bytes that were not decoded.
        names = {_names.key(name): name for name in self.counts}
        return self.per_row([names.get(_names.key(n), "(none)") for n in self.spellings], "")

    def per_row(self, per_spelling: Sequence[Any], left_out: Any = False) -> Array:
        return np.array([*per_spelling, left_out])[self._distinct[1]]

    @cached_property
    def counts(self) -> dict[str, int]:
        """The rows of each value, under its commonest spelling, with the commonest value first."""
        rows = np.bincount(self._distinct[1] + 1)[1:]
        commonest: dict[object, str] = {}
        counts: Counter[str] = Counter()
        for index in np.argsort(-rows, kind="stable"):
            name = self.spellings[index]
            counts[commonest.setdefault(_names.key(name), name)] += int(rows[index])
        return {name: count for name, count in counts.most_common() if name}

    def share_among(self, classes: Sequence[str]) -> float:
        """Return the share of the filled rows whose value is one of the classes."""
        found = zip(self.counts.values(), _names.indices([*self.counts], classes), strict=True)
        return sum(n for n, index in found if index is not None) / max(sum(self.counts.values()), 1)

    def indices(self, classes: Sequence[str]) -> Array:
        """Return each row's index among the classes, and refuse a value that is none of them."""
        found = _names.indices(self.spellings, classes)
        if None in found:
            name = self.spellings[found.index(None)]
            draw = "a draw, " if _names.key(name) == 0.5 else ""
            advice = f"To leave such rows out, pass {option('--skip-label', name)}"
            flagged = self.per_row([_names.key(s) == _names.key(name) for s in self.spellings])
            self.refuse(flagged, f"{draw}not one of {listing(classes)}. {advice}")
        return self.per_row(found, LEFT_OUT)

    def marks(self) -> Array:
        """Return a column of one-hot labels as numbers, with yes as 1."""
        sides = [(name, _names.polarity(name)) for name in self.spellings]
        values = [number(name) if side is None else side for name, side in sides]
        return widened(self.numbers()) if self.is_list else self.per_row(values).astype(float)

    def refuse(self, flagged: Array, problem: str) -> None:
        """Raise an error that names the first flagged row, if there is one."""
        if (flagged := flagged & self.rows.kept).any():
            cell = text(widened(self.cells[[flagged.argmax()]])[0]).strip()
            found = f"holds {listing([cell])}" if cell else "has no value"
            problem = "so the header is repeated. Remove it" if cell == self.name else problem
            raise ValueError(f"{self.rows.first_of(flagged)}: {self.name!r} {found}, {problem}")

    def numbers(self) -> Array:
        """Return every row as [N] or [N, K] numbers. An array of numbers is not copied or read."""
        values = _parsed(self.cells)
        if values.dtype.kind not in "biufV" or values.ndim > 2:
            found = f"{values.dtype} of shape {values.shape}"
            raise ValueError(f"{self.name!r} must hold [N, C] or [N] numbers, got {found}")
        if values is not self.cells:
            wanted = "a number" if values.ndim == 1 else f"a list of {values.shape[1]} numbers"
            self.refuse(np.isnan(values.reshape(len(values), -1)).any(1), f"not {wanted}")
            grouped = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}[^\d{self.decimal}eE]\d\d\d\s*")
            doubtful = (np.abs(values.reshape(len(values), -1)[:, 0]) >= 1) & (values.ndim == 1)
            doubtful[doubtful] = [bool(grouped.fullmatch(text(c))) for c in self.cells[doubtful]]
            self.refuse(doubtful, "which may have a thousands separator. Write it without one")
        return values[:, 0] if values.shape[1:] == (1,) else values
