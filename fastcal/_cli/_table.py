"""The rows of a user's file, or a block of them, with the cells as they were written."""

import copy
import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Array, Column
from fastcal._cli._messages import listing
from fastcal._cli._nested import opened


def in_class_order(columns: list[Column]) -> list[Column]:
    """Sort numbered columns by their numbers, since p10 is often saved before p2."""
    for numbers in map(_names.whole_numbers, _names.namings([c.name for c in columns])):
        if numbers and max(numbers) - min(numbers) == len(numbers) - 1:
            return [columns[numbers.index(number)] for number in sorted(numbers)]
    return columns


class Table:
    """A writer of the same format copies ``original``, and not the cells."""

    classes: list[str] | None = None
    other_arrays: Sequence[str] = ()

    def __init__(
        self,
        cells: Iterable[tuple[str, Array]],
        rows: Any,
        original: Any = None,
        delimiter: str = ",",
        decimal: str = ".",
    ) -> None:
        self.columns = [Column(name, values, rows, decimal) for name, values in cells]
        self.rows, self.original, self.delimiter, self.decimal = rows, original, delimiter, decimal

    def take(self, rows: slice) -> "Table":
        block = copy.copy(self)
        block.columns, block.rows = [column.take(rows) for column in self.columns], self.rows[rows]
        return block

    @cached_property
    def fields(self) -> list[Column]:
        """The columns with tidy names, and with objects opened up."""
        names = [_names.spelling(c.name) or f"column{n}" for n, c in enumerate(self.columns, 1)]
        named = zip(names, self.columns, strict=True)
        return opened([Column(n, c.cells, c.rows, c.decimal) for n, c in named], self.classes or [])

    @cached_property
    def _by_key(self) -> dict[object, list[Column]]:
        fields = defaultdict(list)
        for field in self.fields:
            fields[_names.key(field.name)].append(field)
        return fields

    def named(self, name: str) -> list[Column]:
        """Return the fields of that name, or else those that a column of that name opened into."""
        alike = self._by_key.get(_names.key(name), [])
        exact = [field for field in alike if field.name == _names.spelling(name)]
        return exact or alike or [f for f in self.fields if f.name.startswith(f"{name}.")]

    def select(self, names: Sequence[str] | None) -> list[Column]:
        """Return the fields with these names, in which * is a wildcard."""
        chosen: list[Column] = []
        for name in names or ():
            pattern = name.replace("[", "[[]").casefold()
            matches = (f for f in self.fields if fnmatch.fnmatch(f.name.casefold(), pattern))
            if not (found := self.named(name) or list(matches)):
                columns = listing([field.name for field in self.fields], 15)
                raise ValueError(f"there is no column {name!r}. The columns are {columns}")
            if len({field.name for field in found}) < len(found):
                raise ValueError(f"{len(found)} columns are named {name!r}. Rename all but one")
            chosen += in_class_order(found)
        return chosen
