"""CSV and its kin: every line is accounted for.

The csv module splits the lines, since pandas pads a short row and gives no line numbers.
"""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows, objects
from fastcal._cli._header import NO_DELIMITER, Head, Record, best_head, is_blank
from fastcal._cli._numbers import DECIMAL_COMMA, is_numeric, number
from fastcal._cli._table import Table, TextStyle
from fastcal._core import counted


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _records(text: str, delimiter: str, first_line: int, **dialect: Any) -> Iterator[Record]:
    lines = itertools.islice(_lines(text), first_line - 1, None)  # a title may hold a stray quote
    reader = csv.reader(
        map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, **dialect
    )
    end = first_line - 1
    try:
        for cells in reader:
            start, end = end + 1, first_line - 1 + reader.line_num
            if end > start and _swallows_rows(cells, delimiter):
                end = start - 1
                raise csv.Error("whole rows are inside one cell")
            yield start, cells
    except csv.Error as error:
        raise csv.Error(f"line {end + 1} has a stray quote ({error})") from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Two stray quotes make one cell of all that is between them."""
    lines = re.split("\r\n?|\n", delimiter.join(cells))
    if len(lines) < 2 or any(line.count(delimiter) != len(cells) - 1 for line in lines):
        return False
    return all(any(map(is_numeric, line.split(delimiter))) for line in lines)


@dataclasses.dataclass
class _Body:
    names: list[str]
    cells: list[str] = dataclasses.field(default_factory=list)  # row after row, to save memory
    lines: list[int] = dataclasses.field(default_factory=list)
    empty_rows: int = 0

    def fitted(self, line: int, cells: list[str], delimiter: str) -> list[str]:
        """A row may differ from the header only by empty cells that have no name."""
        width = len(self.names)
        if not "".join(self.names[len(cells) :] + cells[width:]).strip():
            return (cells + [""] * width)[:width]
        advice = ". A decimal comma, or a comma in text, needs quotes"
        raise ValueError(
            f"line {line} has {counted(len(cells), 'field')} where the table has "
            f"{width} columns: {_names.listing([delimiter.join(cells)])}"
            + (advice if delimiter == "," and len(cells) > width else "")
        )


def _has_row_names(width: int, rows: list[list[str]]) -> bool:
    """R's write.table puts no name above its row numbers."""
    return len(rows) > 2 and all(
        len(cells) == width + 1 and cells[0] == str(row) and cells[-1].strip()
        for row, cells in enumerate(rows, 1)
    )


def _collect(records: Iterator[Record], head: Head, has_header: bool) -> _Body:
    names = [f"column{place + 1}" for place in range(head.width)]
    if has_header:
        first_line, names = next(records)
        if names[0] == "#" and len(names) == head.width + 1:  # from numpy.savetxt
            del names[0]
        if _has_row_names(len(names), [cells for line, cells in head.records if line > first_line]):
            names.insert(0, "")
    body = _Body(names)
    for line, cells in records:
        if is_blank(cells):
            body.empty_rows += 1
            continue
        body.cells += (
            cells if len(cells) == len(names) else body.fitted(line, cells, head.delimiter)
        )
        body.lines.append(line)
    return body


def _read_body(text: str, head: Head, first_line: int, has_header: bool) -> _Body:
    header = next(itertools.islice(_lines(text), first_line - 1, None)).rstrip()
    is_spaced = header.count(head.delimiter + " ") == header.count(head.delimiter) > 0
    dialect = {"strict": True, "skipinitialspace": is_spaced or head.delimiter == " "}
    try:
        return _collect(_records(text, head.delimiter, first_line, **dialect), head, has_header)
    except csv.Error as error:
        if head.delimiter != "\t":
            raise ValueError(str(error)) from None
    # Many programs write TSV with no quoting.
    return _collect(_records(text, "\t", first_line, quoting=csv.QUOTE_NONE), head, has_header)


def read_delimited(text: str, style: TextStyle) -> Table:
    csv.field_size_limit(2**31 - 1)
    head = best_head(text)
    if (start := head.start()) is None:
        raise ValueError("the file holds no table")
    first_line, has_header = start
    body = _read_body(text, head, first_line, has_header)
    if not body.lines:
        raise ValueError("the file has a header but no rows")
    names, notes = body.names, []
    if above := [cells for line, cells in head.records if line < first_line]:
        title = _names.listing([" ".join(above[0]).strip()])
        notes.append(f"Skipped {counted(len(above), 'line')} above the table, from {title}")
    if body.empty_rows:
        notes.append(f"Skipped {counted(body.empty_rows, 'empty row')}")
    if not has_header:
        notes.append(f"There is no header, so the columns are called {_names.listing(names, 3)}")

    cells, rows = objects(body.cells).reshape(-1, len(names)), Rows.at("line", body.lines)
    some = cells[rows.sampled[:50]].ravel()
    has_points = any("." in cell and number(cell) < 1 for cell in some)
    commas = not has_points and any(map(DECIMAL_COMMA.fullmatch, some))
    delimiter = {NO_DELIMITER: ";" if commas else None}.get(head.delimiter, head.delimiter)
    style = dataclasses.replace(style, delimiter=delimiter, decimal_comma=commas)
    columns = [Column(name, cells[:, place], rows, commas) for place, name in enumerate(names)]
    return Table("csv", columns, rows, notes, style, has_header)
