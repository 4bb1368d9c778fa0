"""The rows of a user's file, or a block of them, with the cells as they were written."""

import dataclasses
import fnmatch
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows
from fastcal._cli._messages import listing
from fastcal._cli._nested import opened


def in_class_order(columns: list[Column]) -> list[Column]:
    """Sort numbered columns by their numbers, since p10 is often saved before p2."""
    for numbers in map(_names.whole_numbers, _names.namings([c.name for c in columns])):
        if numbers and max(numbers) - min(numbers) == len(numbers) - 1:
            return [columns[numbers.index(number)] for number in sorted(numbers)]
    return columns


@dataclasses.dataclass
class Table:
    columns: list[Column]
    rows: Rows
    header: str | None = ""  # This is its line if that can be copied, and None if there is none.
    delimiter: str = ","
    decimal: str = "."
    classes: list[str] | None = None  # These come from an array of class names.
    other_arrays: list[str] = dataclasses.field(default_factory=list)
    original: Any = None  # A writer of the same format copies this, and not the cells.

    @cached_property
    def fields(self) -> list[Column]:
        """The columns with tidy names, and with objects opened up as "column.key"."""
        tidy = [
            dataclasses.replace(column, name=_names.spelling(column.name) or f"column{number}")
            for number, column in enumerate(self.columns, 1)
        ]
        return opened(tidy)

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

    def select(self, names: Sequence[str]) -> list[Column]:
        """Return the fields with these names, in which * is a wildcard."""
        chosen: list[Column] = []
        for name in names:
            pattern = name.replace("[", "[[]").casefold()
            found = self.named(name) or [
                field for field in self.fields if fnmatch.fnmatch(field.name.casefold(), pattern)
            ]
            if not found:
                columns = listing([field.name for field in self.fields], 15)
                raise ValueError(f"there is no column {name!r}. The columns are {columns}")
            if len({field.name for field in found}) < len(found):
                raise ValueError(f"{len(found)} columns are named {name!r}. Rename all but one")
            chosen += in_class_order(found)
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"{listing(names)} names a column twice")
        return chosen

    def column(self, name: str) -> Column:
        if len(found := self.select([name])) > 1:
            raise ValueError(f"{name!r} could be {listing([column.name for column in found])}")
        return found[0]
