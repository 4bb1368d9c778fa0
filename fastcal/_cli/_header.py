"""Finds where a table of predictions starts: its header is the text above its numbers."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from fastcal._cli import _names
from fastcal._cli._column import number, number_list
from fastcal._cli._messages import listing


def _is_numeric(cell: str) -> bool:
    return not all(map(math.isnan, [number(cell), *number_list(cell)]))


class Head:
    """The first rows of a file, as one delimiter splits them."""

    def __init__(self, rows: Sequence[Sequence[str]]) -> None:
        self.rows = [[cell.strip().lstrip("\ufeff") for cell in row] for row in rows]
        filled = [row for row in self.rows if any(row)]
        # Cells are counted, and not rows, so that a long preamble does not outvote a short table.
        widths = Counter(len(row) for row in filled[1:] or filled for _ in row)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.body = [row for row in filled if len(row) == self.width]
        columns = list(zip(*self.body[len(self.body) // 2 :][-10:], strict=True))
        self.numeric = [i for i, c in enumerate(columns) if 2 * sum(map(_is_numeric, c)) > len(c)]
        marks = re.findall(r"(?m)^-?0([.,])\d+ ?%?$", "\n".join(map("\n".join, self.body)))
        self.decimal = "," if set(marks) == {","} else "."
        self.start, self.has_header = self._find_start(sum(map(any, columns)))

    def _is_data(self, row: list[str]) -> bool:
        if len(row) != self.width:
            return False
        texts = {i for i, cell in enumerate(row) if not _is_numeric(cell)}
        texts = {i for i in texts if row[i].lower() not in _names.MISSING}
        names_numbers = not texts.isdisjoint(self.numeric)
        if any(_is_numeric(row[i]) and not number(row[i]).is_integer() for i in self.numeric):
            return not (names_numbers and _known_names(row) > 1)
        # In a header such as "pet,0,1", the text is not one of its column's values.
        recurs = all(sum(other[i] == row[i] for other in self.body) > 1 for i in texts)
        return recurs and not names_numbers

    def _find_start(self, columns: int) -> tuple[int, bool]:
        """Of the rows of text above the data, the header has the most different names."""
        headers, data = list[tuple[int, int, int]](), []
        for index, row in enumerate(self.rows[:50]):
            if sum(map(bool, row)) < max(columns - 1, min(columns, 2), 1):
                continue
            # Above an empty line, "Version,1.2" only looked like a row of two columns.
            starts_anew = not any(self.rows[index - 1]) and _known_names(row)
            if self._is_data(row):
                data.append(index)
            elif starts_anew or not (data or (headers and not self.numeric)):
                headers.append((min(len(set(row) - {""}), self.width), _known_names(row), -index))
        return (-max(headers)[2], True) if headers else (min(data, default=0), False)

    def merit(self, is_split_at_spaces: bool) -> tuple[bool, ...]:
        """Return a rank that is highest for the split that looks most like a table."""
        is_table = bool(self.numeric) and 2 * len(self.body) >= sum(map(any, self.rows))
        is_split = self.width > 1 and (is_table or not is_split_at_spaces)
        return is_table and self.has_header, is_table, is_split

    def names(self, notes: list[str]) -> list[str]:
        """Return the columns' names, and note what was skipped to reach them."""
        if titles := [" ".join(row).strip() for row in self.rows[: self.start] if any(row)]:
            notes.append(f"Skipped {listing(titles, 3)} above the table")
        if not self.has_header:
            notes.append("There is no header, so the columns are called column1, column2, ...")
            return [f"column{index + 1}" for index in range(self.width)]
        first, *others = self.rows[self.start]
        if first == "#" and len(others) == self.width:  # numpy.savetxt starts its header so.
            return others
        # R's write.table puts no name above its row numbers.
        numbers = [row[0] for row in self.body[:3] if len(row) == len(others) + 2 and row[-1]]
        return [""] * (numbers == ["1", "2", "3"]) + [first.removeprefix("# "), *others]


def _known_names(row: list[str]) -> int:
    return sum(len(cell) < 40 and bool(_names.words(cell) & _names.KNOWN) for cell in row)
