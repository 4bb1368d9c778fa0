"""A user's file in memory, with its cells as they were written."""

import dataclasses
import fnmatch
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows, objects


@dataclasses.dataclass(frozen=True)
class TextStyle:
    """How a text file was written, so that its copy can be written the same way."""

    encoding: str = "utf-8"
    line_end: str = "\n"
    delimiter: str | None = None
    decimal_comma: bool = False


@dataclasses.dataclass
class Table:
    format: str
    columns: list[Column]
    rows: Rows
    notes: list[str] = dataclasses.field(default_factory=list)
    style: TextStyle = TextStyle()
    has_header: bool = True
    classes: list[str] | None = None  # from an array of class names
    not_columns: list[str] = dataclasses.field(default_factory=list)  # other arrays in the file
    original: Any = None  # what the format's writer needs to leave the file's content as it is

    def __len__(self) -> int:
        return len(self.rows.numbers)

    @functools.cached_property
    def fields(self) -> list[Column]:
        """The columns, with a column of objects opened up as "column.key"."""
        return [field for column in self.columns for field in _opened(column)]

    def named(self, name: str) -> list[Column]:
        exact = [c for c in self.fields if _names.spelling(c.name) == _names.spelling(name)]
        return exact or [c for c in self.fields if _names.key(c.name) == _names.key(name)]

    def column(self, name: str, flag: str) -> Column:
        found = self.named(name)
        if not found:
            raise ValueError(
                f"there is no column {name!r} for {flag}. The columns are {self.listing()}"
            )
        self.check_unique(found)
        if len(found) > 1:
            raise ValueError(f"{flag} {name} could be {_names.listing([c.name for c in found])}")
        return found[0]

    def select(self, patterns: list[str], flag: str) -> list[Column]:
        """By name, or by a pattern with *."""
        chosen = []
        for pattern in patterns:
            glob = pattern.replace("[", "[[]").casefold()
            is_glob = "*" in pattern and not self.named(pattern)
            matches = [
                c for c in self.fields if is_glob and fnmatch.fnmatchcase(c.name.casefold(), glob)
            ]
            chosen += matches or [self.column(pattern, flag)]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"{flag} names a column twice")
        return chosen

    def check_unique(self, columns: Sequence[Column]) -> None:
        counts = Counter(_names.spelling(column.name) for column in self.fields)
        for column in columns:
            if (count := counts[_names.spelling(column.name)]) > 1:
                raise ValueError(f"{count} columns are named {column.name!r}. Rename all but one")

    def listing(self) -> str:
        return _names.listing([column.name for column in self.fields], most=15)


def _opened(column: Column) -> list[Column]:
    cells = column.cells
    if cells.dtype != object or not any(type(c) is dict for c in cells[column.rows.sampled]):
        return [column]
    records = [cell if type(cell) is dict else {} for cell in cells]
    parts = columns_of(records, column.rows, f"{column.name}.")
    return [field for part in parts for field in _opened(part)]


def columns_of(records: list[dict[str, Any]], rows: Rows, prefix: str = "") -> list[Column]:
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > max(100 * sum(map(len, records)), 10**7):
        raise ValueError(f"the records have {len(names):,} different keys; they must share theirs")
    return [
        Column(f"{prefix}{name}", objects([record.get(name) for record in records]), rows)
        for name in names
    ]
