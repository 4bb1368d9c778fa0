"""Finds the delimiter of a text table, and the line that it starts on."""

import csv
import dataclasses
import io
import itertools
import re
from collections import Counter

from fastcal._cli import _names
from fastcal._cli._numbers import is_numeric, number

Record = tuple[int, list[str]]  # the line that it starts on, and its cells

_DELIMITERS = "\t;|, "  # in a tie the comma loses, since it may be a decimal mark
NO_DELIMITER = "\x1f"
_HEAD_RECORDS, _HEAD_CHARACTERS = 100, 1 << 21


def _is_text(cell: str) -> bool:
    return cell.strip().casefold() not in _names.MISSING and not is_numeric(cell)


def is_blank(cells: list[str]) -> bool:
    return not cells or not (cells[0].strip() or "".join(cells).strip())


@dataclasses.dataclass
class Head:
    """The first rows, as one delimiter splits them."""

    delimiter: str
    records: list[Record]

    @staticmethod
    def read(text: str, delimiter: str) -> "Head":
        lines = io.StringIO(text[:_HEAD_CHARACTERS], newline="")
        reader = csv.reader(
            map(str.strip, lines) if delimiter == " " else lines,
            delimiter=delimiter,
            skipinitialspace=True,
        )
        records, end = [], 0
        for cells in reader:
            if not is_blank(cells):
                records.append((end + 1, cells))
            end = reader.line_num
            if len(records) == _HEAD_RECORDS:
                break
        return Head(delimiter, records)

    def __post_init__(self) -> None:
        rows = [cells for _, cells in self.records]
        # By cells, so that a long preamble does not outvote a short table.
        widths = Counter(len(cells) for cells in rows[1:] or rows)
        self.width = max(widths, key=lambda width: (widths[width] * width, width), default=0)
        full = [cells for cells in rows if len(cells) == self.width]
        self.body = full[len(full) // 2 :][-10:]
        columns = list(zip(*self.body, strict=True))
        self.filled = sum(any(map(str.strip, cells)) for cells in columns)
        self.numeric = [
            place
            for place, cells in enumerate(columns)
            if 2 * sum(map(is_numeric, cells)) > len(cells)
        ]
        self.regularity = len(full) / max(len(rows), 1)

    def _has_text_for_numbers(self, cells: list[str]) -> bool:
        found = [cells[place] for place in self.numeric if place < len(cells)]
        return any(map(_is_text, found))

    def _is_data(self, cells: list[str]) -> bool:
        if len(cells) != self.width:
            return False
        is_fraction = (
            is_numeric(cells[place]) and not number(cells[place]).is_integer()
            for place in self.numeric
        )
        if any(is_fraction):
            return not (self._has_text_for_numbers(cells) and _known_words(cells) > 1)
        if self._has_text_for_numbers(cells):
            return False
        texts = [(p, cell) for p, cell in enumerate(cells) if _is_text(cell)]
        others = [row for _, row in self.records if row is not cells and len(row) == self.width]
        return bool(self.numeric) and all(any(row[p] == t for row in others) for p, t in texts)

    def start(self) -> tuple[int, bool] | None:
        """The line where the table starts, and whether that is a header."""
        headers: list[tuple[tuple[int, int, int], list[str]]] = []
        for line, cells in self.records:
            names = {cell.strip() for cell in cells} - {""}
            if sum(map(bool, map(str.strip, cells))) < max(self.filled - 1, min(self.filled, 2)):
                if headers and any(map(is_numeric, cells)) and _known_words(headers[-1][1]):
                    break
                continue
            if self._is_data(cells):
                if not headers:
                    return line, False
                break
            if not headers or _known_words(cells) or not any(map(is_numeric, cells)):
                headers.append(((min(len(names), self.width), _known_words(cells), -line), cells))
        if not headers:
            return None
        _, known, negated_line = max(headers)[0]
        return self._better_header(known) or -negated_line, True

    def _better_header(self, known: int) -> int | None:
        """Above an empty line, "Version,1.2" looks like a row of a table of two columns."""
        for (previous, _), (line, cells) in itertools.pairwise(self.records[:20]):
            is_named = len(cells) == self.width and _known_words(cells) > known
            if line > previous + 1 and is_named and all(map(_is_text, cells)) and self.numeric:
                return line
        return None

    def merit(self) -> tuple[bool, ...]:
        start = self.start()
        is_table = self.width > 1 and self.regularity >= 0.5 and bool(self.numeric)
        header = dict(self.records)[start[0]] if start and start[1] else []
        return is_table and bool(header), is_table, self.width > 1 and self.delimiter != " "


def _known_words(cells: list[str]) -> int:
    return sum(len(cell) < 40 and not _names.words(cell).isdisjoint(_names.KNOWN) for cell in cells)


def best_head(text: str) -> Head:
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's hint
        return Head.read(text, declared[1])
    heads = [Head.read(text, d) for d in _DELIMITERS if d == "," or d in text[:_HEAD_CHARACTERS]]
    best = max(heads, key=Head.merit)
    # A lone column: its spaces and decimal commas separate nothing.
    lone = Head.read(text, NO_DELIMITER)
    start = lone.start()
    is_lone = not best.merit()[0] and lone.numeric and start and start[1]
    return lone if is_lone else best
