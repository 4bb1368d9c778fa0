"""An input file, whose format is told by its content, and its rows if it is delimited text.

The csv module splits rows, since pandas pads short ones and keeps no line's text.
"""

import contextlib
import csv
import gzip
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from safetensors import SafetensorError

from fastcal._cli import _names
from fastcal._cli._names import counted, listing
from fastcal._cli._table import Table, number, number_list, objects

_SIGNATURES = {
    "safetensors": rb'(?s)..[^\0]?\0{5,6}\{"',
    "npz": rb"PK\x03\x04|PK\x05\x06",
    "parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
}
_REFUSED = {
    rb"(?s)\x80[\x02-\x05][^\0]|PK.{28,200}\.pkl": "fastcal never unpickles. Save it as .npz",
    rb"(?s)\xd0\xcf\x11\xe0|PK.{28}mimetype": "save this workbook as .xlsx or as CSV",
    rb"(?i)(%.*\n|\s)*@relation": "this is ARFF. Open it in Weka's viewer and save it as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "of compressed files only .gz is read. Unpack it first",
}


class Source:
    def __init__(self, name: str, path: str, options: Namespace) -> None:
        self.name, self.path, self.options = name, path, options
        with open(path, "rb") as file:
            self.open: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with self.open(path, "rb") as file:
            head = file.read(1 << 16)
        # This is UTF-8, -16 or -32. Bytes of any other encoding pass through as they are.
        self.encoding = options.encoding or json.detect_encoding(head)
        self.start = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        if not self.start.strip():
            raise ValueError("it is empty")
        for signature, message in _REFUSED.items():
            if re.match(signature, head):
                raise ValueError(message)
        is_json = re.match(r'\s*(\[\s*)?\{\s*"', self.start) or re.search(r"\.(nd)?jsonl?$", name)
        formats = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
        self.format = next(formats, "jsonl" if is_json and "{" in self.start else "csv")
        if self.format == "npz":
            with self.open(path, "rb") as file, zipfile.ZipFile(file) as archive:
                self.check_size(sum(member.file_size for member in archive.infolist()))
                self.format = "xlsx" if "xl/workbook.xml" in archive.namelist() else "npz"

    def open_text(self) -> Any:
        errors = "strict" if self.options.encoding else "surrogateescape"
        return self.open(self.path, "rt", encoding=self.encoding, errors=errors, newline="")

    def check_size(self, size: int = 0) -> None:
        """Refuse the file if it, or the size that it will take in memory, is past the limit."""
        limit = int(self.options.max_size * 1e6)
        with self.open(self.path, "rb") as file:
            if max(size, file.seek(limit) + len(file.read(1))) > limit:
                advice = "Take a sample of its rows, or raise --max-size"
                raise ValueError(f"it is past the limit of {limit / 1e6:,g} MB unpacked. {advice}")


@contextlib.contextmanager
def open_source(name: str, options: Namespace) -> Iterator[Source]:
    """Open a file or a pipe, and make the errors inside say which they are about."""
    shown = "standard input" if name == "-" else name
    try:
        if name != "-" and os.path.isfile(name):
            yield Source(name, name, options)
            return
        with tempfile.NamedTemporaryFile() as copy:  # A pipe can be read only once.
            with sys.stdin.buffer if name == "-" else open(name, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Source(name, copy.name, options)
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, SafetensorError) as error:
        raise ValueError(f"{shown} is damaged: {error}") from error
    except ValueError as error:
        error.args = (f"{shown}: {error}",)
        raise


# In a tie the first wins. The first stands for none, and a comma may be a decimal mark.
_DELIMITERS = "\x1f\t;|, "


def _is_numeric(cell: str) -> bool:
    return pd.notna(number(cell)) or bool(number_list(cell))


class Head:
    """Where a table starts among a file's first rows: its header is the text above its numbers."""

    def __init__(self, rows: Sequence[Sequence[str]]) -> None:
        self.rows = [[cell.strip().lstrip("\ufeff") for cell in row] for row in rows]
        filled = [row for row in self.rows if any(row)]
        # Cells are counted, and not rows, so that a long preamble does not outvote a short table.
        widths = Counter(len(row) for row in filled[1:] or filled for _ in row)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.body = [row for row in filled if len(row) == self.width]
        columns = list(zip(*self.body[len(self.body) // 2 :][-10:], strict=True))
        self.numeric = {i for i, c in enumerate(columns) if 2 * sum(map(_is_numeric, c)) > len(c)}
        self.is_table = bool(self.numeric) and 2 * len(self.body) >= len(filled)
        marks = re.findall(r"(?m)^-?0([.,])\d+ ?%?$", "\n".join(map("\n".join, self.body)))
        self.decimal = "," if set(marks) == {","} else "."
        used, headers, data = sum(map(any, columns)), list[tuple[int, int, int]](), []
        for index, row in enumerate(self.rows[:50]):
            if sum(map(bool, row)) < max(used - 1, min(used, 2), 1):
                continue
            known = sum(len(cell) < 40 and bool(_names.words(cell) & _names.KNOWN) for cell in row)
            if len(row) == self.width and self._is_data(row):
                data.append(index)
            # Above an empty line, "Version,1.2" only looks like a row of two columns.
            elif not data or (known and not any(self.rows[index - 1])):
                headers.append((min(len(set(row) - {""}), self.width), known, -index))
        self.has_header = bool(headers)
        self.start = -max(headers)[2] if headers else min(data, default=0)

    def _is_data(self, row: list[str]) -> bool:
        filled = {i for i, cell in enumerate(row) if cell.lower() not in _names.MISSING}
        texts = {i for i in filled if not _is_numeric(row[i])}
        if any(number(row[i]) % 1 > 0 or number_list(row[i]) for i in self.numeric):
            return True
        # In a header such as "pet,0,1", the text is not one of its column's values.
        recurs = all(sum(other[i] == row[i] for other in self.body) > 1 for i in texts)
        return recurs and texts.isdisjoint(self.numeric)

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


def _records(source: Source, line: int, mark: str, **dialect: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the line, the cells and the text of each row, from that line on."""
    with source.open_text() as file:
        lines, copies = itertools.tee(itertools.islice(file, line - 1, None))
        spaced = (text.strip() + "\n" for text in lines) if mark == " " else lines
        reader, first = csv.reader(spaced, delimiter=mark, **dialect), line
        try:
            for cells in reader:
                texts = list(itertools.islice(copies, first + reader.line_num - line))
                rows = [text.split(mark) for text in texts if texts[1:] and "strict" in dialect]
                if rows and all(len(r) == len(cells) and any(map(_is_numeric, r)) for r in rows):
                    raise csv.Error("whole rows are inside one cell")
                yield line, cells, "".join(texts).rstrip("\r\n")
                line += len(texts)
        except csv.Error as error:
            raise ValueError(f"line {line} has a stray quote ({error})") from None


def read_delimited(source: Source, block_size: float) -> Iterator[Table]:
    if sum(character < "\t" for character in source.start[:2000]) > 10:
        raise ValueError("it is not CSV, nor another format that --help lists")
    csv.field_size_limit(1 << 26)
    splits = []
    for mark in (mark for mark in _DELIMITERS if mark in source.start + "\x1f"):
        first = list(itertools.islice(_records(source, 1, mark, skipinitialspace=True), 100))
        head = Head([cells for _, cells, _ in first])
        is_split = head.width > 1 and (head.is_table or mark != " ")
        merit = head.is_table and head.has_header, head.is_table, is_split
        splits.append((merit, mark, head, first))
    _, mark, head, first = max(splits, key=lambda split: split[0])
    names, (line, _, header) = head.names(source.options.notes), first[head.start]
    is_spaced = mark == " " or header.count(mark + " ") == header.count(mark) > 0
    dialect: dict[str, Any] = {"skipinitialspace": is_spaced, "strict": True}
    try:  # Many programs write TSV with no quoting.
        all(_records(source, line, mark, **dialect) if mark == "\t" else ())
    except ValueError:
        dialect["quoting"] = csv.QUOTE_NONE
    records = itertools.islice(_records(source, line, mark, **dialect), head.has_header, None)
    header = header.lstrip("\ufeff") if names == head.rows[head.start] else ""
    mark = mark.replace("\x1f", ";" if head.decimal == "," else ",")
    width, empty = len(names), 0
    while True:
        cells, texts, size = [], {}, 0
        for line, row, text in records:
            if not "".join(row).strip():
                empty += 1
                continue
            if len(row) != width:  # A row may differ only by empty cells that have no name.
                if "".join(names[len(row) :] + row[width:]).strip():
                    found = f"line {line} has {counted(len(row), 'field')}, not {width}"
                    raise ValueError(f"{found}. Quote text with a delimiter, or a decimal comma")
                row, text = (row + [""] * width)[:width], ""
            cells += row
            texts[line] = text
            if (size := size + len(text) + 10 * width) > block_size:
                break
        if not texts:
            break
        columns = zip(names, objects(cells).reshape(-1, width).T, strict=True)
        rows = pd.Index(list(texts), name="line")
        yield Table(columns, rows, [header, *texts.values()], mark, head.decimal)
    source.options.notes += [f"Skipped {counted(empty, 'empty row')}"] if empty else []
