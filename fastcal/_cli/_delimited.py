"""CSV and its kin.

The csv module splits the rows. pandas pads a short one, and keeps no line's text or number.
"""

import csv
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcal._cli._column import Column, Rows, number, objects
from fastcal._cli._header import Head
from fastcal._cli._messages import counted, listing
from fastcal._cli._source import Source
from fastcal._cli._table import Table

# In a tie the first wins. The first stands for none, and a comma may be a decimal mark.
_DELIMITERS = "\x1f\t;|, "


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether two stray quotes made one cell of the whole rows between them."""
    rows = [line.split(delimiter) for line in delimiter.join(cells).splitlines()]
    return all(len(row) == len(cells) and np.isfinite([*map(number, row)]).any() for row in rows)


def _records(source: Source, line: int, **dialect: Any) -> Iterator[tuple[int, list[str], str]]:
    """Yield the line, the cells and the text of each row, from that line on."""
    with source.open_text() as file:
        lines, copies = itertools.tee(itertools.islice(file, line - 1, None))
        delimiter, is_strict = dialect["delimiter"], dialect.get("strict")
        spaced = (text.strip() + "\n" for text in lines) if delimiter == " " else lines
        reader, first = csv.reader(spaced, **dialect), line
        try:
            for cells in reader:
                span = first + reader.line_num - line
                if span > 1 and is_strict and _swallows_rows(cells, delimiter):
                    raise csv.Error("whole rows are inside one cell")
                yield line, cells, "".join(itertools.islice(copies, span)).rstrip("\r\n")
                line += span
        except csv.Error as error:
            raise ValueError(f"line {line} has a stray quote ({error})") from None


def _head(source: Source, delimiter: str) -> tuple[Head, str, list[Any]]:
    records = _records(source, 1, delimiter=delimiter, skipinitialspace=True)
    first = list(itertools.islice(records, 100))
    return Head([cells for _, cells, _ in first]), delimiter, first


def read_delimited(source: Source, block_size: float) -> Iterator[Table]:
    if sum(character < "\t" for character in source.start[:2000]) > 10:
        raise ValueError("it is not CSV, nor another format that --help lists")
    csv.field_size_limit(1 << 28)
    heads = [_head(source, mark) for mark in _DELIMITERS if mark in source.start + "\x1f"]
    head, delimiter, first = max(heads, key=lambda found: found[0].merit(found[1] == " "))
    names, (line, _, header) = head.names(source.notes), first[head.start]
    is_spaced = delimiter == " " or header.count(delimiter + " ") == header.count(delimiter) > 0
    dialect = {"delimiter": delimiter, "skipinitialspace": is_spaced, "strict": True}
    if delimiter == "\t":  # Many programs write TSV with no quoting.
        try:
            max(line for line, _, _ in _records(source, line, **dialect))
        except ValueError:
            dialect["quoting"] = csv.QUOTE_NONE
    if delimiter == "\x1f":
        delimiter = ";" if head.decimal == "," else ","
    is_copied = names == head.rows[head.start] and delimiter == dialect["delimiter"]
    header = header.lstrip("\ufeff") * is_copied if head.has_header else None
    records = itertools.islice(_records(source, line, **dialect), head.has_header, None)
    width, empty = len(names), 0
    while True:
        cells, lines, texts, size = [], [], [], 0
        for line, row, text in records:
            if not "".join(row).strip():
                empty += 1
                continue
            if len(row) != width:  # A row may differ only by empty cells that have no name.
                if "".join(names[len(row) :] + row[width:]).strip():
                    raise ValueError(
                        f"line {line} has {counted(len(row), 'field')}, not {width}: "
                        f"{listing([text])}. A delimiter in text, or a decimal comma, needs quotes"
                    )
                row, text = (row + [""] * width)[:width], ""
            cells += row
            lines.append(line)
            texts.append(text)
            if (size := size + len(text) + 10 * width) > block_size:
                break
        if not lines:
            break
        grid, rows = objects(cells).reshape(-1, width), Rows.at("line", lines)
        columns = [Column(name, grid[:, i], rows, head.decimal) for i, name in enumerate(names)]
        yield Table(columns, rows, header, delimiter, head.decimal, original=texts)
    source.notes += [f"Skipped {counted(empty, 'empty row')}"] if empty else []
