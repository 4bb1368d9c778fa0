"""A column of a user's file, read as numbers or as names when it is asked for."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastcal._cli import _names
from fastcal._cli._messages import listing, option

Array = np.ndarray[Any, Any]
# Weka stars the largest score. Python would skip an underscore, so that is spoiled.
_SIGNS = str.maketrans(",\N{FULLWIDTH FULL STOP}\N{MINUS SIGN}*_", "..- ?")


def objects(cells: Iterable[Any]) -> Array:
    """Return an array with one item for each cell, even if the cells are lists."""
    return np.fromiter(cells, object)


def text(cell: Any) -> str:
    cell = cell[0] if isinstance(cell, list | np.ndarray) and len(cell) == 1 else cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


def number(cell: Any) -> float:
    """Return NaN for what is not a number. A comma is a decimal mark, and 5% is 0.05."""
    try:
        if isinstance(cell, str) and (cell := cell.translate(_SIGNS).strip()).endswith("%"):
            return float(Decimal(cell[:-1]) / 100)
        return float(cell)
    except (TypeError, ValueError, ArithmeticError):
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
    parts = re.split(r"[\s,;|]+" if "." in items or ";" not in items else r"[\s;]+", items)
    # An accountant's (0.5) is a negative number, and no list.
    return [] if len(parts) == 1 and "[" not in text(cell) else [number(part) for part in parts]


def _parsed(cells: Array) -> Array:
    """Return [N] or [N, K] numbers, with NaN in each row that is unlike most."""
    if cells.dtype.kind in "biuf" and 0 < cells.ndim < 3 and cells.size:
        return cells[:, 0] if cells.shape[1:] == (1,) else cells
    values = np.fromiter(map(number, cells.tolist()), np.float64)
    lists = list(map(number_list, cells.tolist())) if np.isnan(values).mean() > 0.5 else []
    if not any(row and not math.isnan(row[0]) for row in lists):
        return values
    width = Counter(len(row) for row in lists if row).most_common(1)[0][0]
    return _parsed(np.array([row if len(row) == width else [math.nan] * width for row in lists]))


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Array  # It is [N] of anything, or [N, K] of numbers.
    rows: pd.Index  # It says where each row is in the file, and its name says in what unit.
    decimal: str = "."

    def take(self, rows: Any) -> "Column":
        return Column(self.name, self.cells[rows], self.rows[rows], self.decimal)

    @cached_property
    def words(self) -> frozenset[str]:
        return _names.words(self.name)

    @cached_property
    def sampled(self) -> Array:
        """Rows drawn at random, since evenly spaced ones can fall in step with a file's order."""
        rows = np.random.default_rng(0).choice(len(self.rows), min(len(self.rows), 1000), False)
        return rows[: 1 + 2_000_000 // max(self.cells[:1].size, 1)]

    @cached_property
    def sample(self) -> Array:
        """The sampled rows as [n] or [n, K] numbers, with NaN for cells that are not numbers."""
        return np.array(_parsed(self.cells[self.sampled]), np.float64)

    @property
    def is_numeric(self) -> bool:
        return bool(np.isnan(self.sample).mean() <= 0.5)

    @property
    def is_list(self) -> bool:
        return self.sample.ndim == 2

    @property
    def is_plain_label(self) -> bool:
        """Whether its name says that it holds the labels, and says nothing else."""
        return bool(self.words & _names.OUTCOME) and self.words <= _names.LABEL | _names.NEUTRAL

    @property
    def is_worded(self) -> bool:
        """Whether it holds several names, which are neither numbers nor yes and no."""
        return len(self.counts) > 1 and not (self.is_numeric or self.share_among("01"))

    @cached_property
    def has_fractions(self) -> bool:
        """Whether it holds measurements. An odd 0.5 among outcomes is only a draw."""
        fractions = np.nan_to_num(self.sample) % 1
        return self.is_numeric and bool((fractions % 0.5).any() or (fractions > 0).mean() > 0.5)

    @cached_property
    def texts(self) -> Array:
        """Each row's value as text, which is "" if it is missing."""
        return objects(_names.spelling(text(cell)) for cell in self.cells.tolist())

    @cached_property
    def keys(self) -> Array:
        return objects(map(_names.key, self.texts))

    @cached_property
    def counts(self) -> dict[str, int]:
        """The rows of each value, under its commonest spelling, with the commonest value first."""
        commonest: dict[object, str] = {}
        counts: Counter[str] = Counter()
        for name, rows in Counter(self.texts).most_common():
            counts[commonest.setdefault(_names.key(name), name)] += rows
        return {name: count for name, count in counts.most_common() if name}

    def tidy(self) -> Array:
        """Return each row's value under its commonest spelling."""
        "".join([self.name, *self.counts]).encode()  # This refuses bytes that were not decoded.
        names = {_names.key(name): name for name in self.counts}
        return objects(names.get(key, "(none)") for key in self.keys)

    def share_among(self, classes: Sequence[str]) -> float:
        """Return the share of the filled rows whose value is one of the classes."""
        found = zip(self.counts.values(), _names.indices([*self.counts], classes), strict=True)
        return sum(n for n, index in found if index is not None) / max(sum(self.counts.values()), 1)

    def indices(self, classes: Sequence[str]) -> Array:
        """Return each row's index among the classes, and refuse a value that is none of them."""
        found = _names.indices(self.texts.tolist(), classes)
        if None in found:
            name = self.texts[found.index(None)]
            draw = "a draw, " if _names.key(name) == 0.5 else ""
            advice = f"To leave such rows out, pass {option('--skip-label', name)}"
            self.refuse(self.texts == name, f"{draw}not one of {listing(classes)}. {advice}")
        return np.array(found)

    def first_of(self, flagged: Array) -> str:
        more = f" (the first of {flagged.sum():,} rows)" if flagged.sum() > 1 else ""
        return f"{self.rows.name} {self.rows[flagged.argmax()]}{more}"

    def refuse(self, flagged: Array, problem: str) -> None:
        """Raise an error that names the first flagged row, if there is one."""
        if flagged.any():
            cell = text(self.cells[flagged.argmax()]).strip()
            found = f"holds {listing([cell])}" if cell else "has no value"
            problem = "so the header is repeated. Remove it" if cell == self.name else problem
            raise ValueError(f"{self.first_of(flagged)}: {self.name!r} {found}, {problem}")

    def numbers(self) -> Array:
        """Return every row as [N] or [N, K] numbers. An array of numbers is not copied or read."""
        if self.cells.ndim > 2:
            raise ValueError(f"{self.name!r} must have shape [N, C] or [N], got {self.cells.shape}")
        values = _parsed(self.cells)
        if self.cells.dtype.kind not in "biuf":
            wanted = "a number" if values.ndim == 1 else f"a list of {values.shape[1]} numbers"
            self.refuse(np.isnan(values.reshape(len(values), -1)).any(1), f"not {wanted}")
            grouped = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}[^\d{self.decimal}eE]\d\d\d\s*")
            doubtful = [type(cell) is str and bool(grouped.fullmatch(cell)) for cell in self.cells]
            self.refuse(np.array(doubtful), "which may have a thousands separator. Remove that")
        return values
