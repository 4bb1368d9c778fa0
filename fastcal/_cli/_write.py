"""Writes a file's blocks with more columns, and leaves its other cells as they are."""

import codecs
import contextlib
import csv
import gzip
import io
import json
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastcal._cli._read import Source, import_parquet
from fastcal._cli._table import Array, Table, number, text

Blocks = Iterator[tuple[Table, dict[str, Array]]]
_FORMATS = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet", "safetensors": "npz", "xlsx": "csv"}
_FORMATS |= {name: name for name in ("csv", "jsonl", "json", "parquet", "npz", "npy")}
_SIGN, _EQUALS = r"[-+@\uff0d\uff0b\uff20]", r"[=\uff1d]"
_NUMBER = r"[-+]?(\d*[.,]?\d*|\d{1,3}([.,\s]\d{3})+([.,]\d*)?|inf)(e[-+]?\d+)?\s*%?"
# A copied cell was already open to a spreadsheet, so only a formula, a call or a link is escaped.
_RUNS = re.compile(rf"(?s)\s*({_EQUALS}|{_SIGN}.*([^\W\d]\d*\s*\(|![$\w']|\|.*!|://))")
_MAY_RUN = re.compile(rf"(?i)(?! *(?!\+\d+\s\d){_NUMBER}\Z)(\s*({_SIGN}|{_EQUALS})|[\t\r])")
_to_json = json.JSONEncoder(ensure_ascii=False, default=text).encode
_NOT_JSON = re.compile(r'("(?:\\.|[^"\\])*")|-?Infinity|NaN')  # The group passes over text.


def _items(cells: Array) -> list[Any]:
    # NumPy prints dates, and prints a float32 with no more digits than it has.
    cells = cells.astype(str).astype(float) if cells.dtype == np.float32 else cells
    return (cells.astype(str) if cells.dtype.kind in "mM" else cells).tolist()


def _texts(cells: Array, decimal: str = ".") -> list[str]:
    if cells.dtype.kind == "f" and cells.ndim == 1:
        return [repr(value).replace(".", decimal) for value in _items(cells)]
    return [_to_json(c) if isinstance(c, list | dict) else text(c) for c in _items(cells)]


def _lines(columns: Iterable[tuple[str, Array]], mark: str, decimal: str) -> list[str]:
    # With this line end, the writer quotes a cell that holds either half of it.
    writer = csv.writer(SimpleNamespace(write=str), delimiter=mark, lineterminator="\r\n")
    rows = zip(*([name, *_texts(cells, decimal)] for name, cells in columns), strict=True)
    return [writer.writerow(row)[:-2] for row in rows]


def _type(cell: str) -> type:
    """Return the type of number that prints a cell of CSV as it was written, or else str."""
    is_float = repr(number(cell)) == cell and cell[-1].isdigit()
    return int if re.fullmatch("0|-?[1-9][0-9]{0,14}", cell) else float if is_float else str


def _without_objects(cells: Array) -> Array:
    """Return an array that needs no pickle: of numbers if that loses nothing, or else of text."""
    with contextlib.suppress(ValueError):  # Lists of several lengths make no array.
        if (array := np.array(cells.tolist())).dtype != object and array.tolist() == cells.tolist():
            return array
    return np.array(_texts(cells))


class Writer:
    def __init__(self, source: Source, path: str) -> None:
        self.source, self.path, self.escaped = source, path.lower(), 0
        self.extension = Path(self.path.removesuffix(".gz")).suffix[1:]
        self.format = _FORMATS.get(self.extension, _FORMATS[source.format])
        self.is_copy = self.format.removesuffix("l") == source.format.removesuffix("l")
        self.end = (re.findall("\r\n?|\n", source.start * self.is_copy) or ["\n"])[0]
        # Any JSON record may bring a new key or type, which a table must know from its start.
        self.streams = (source.format != "jsonl" or self.is_copy) and "np" not in self.format
        self.types: dict[str, set[type]] = {}

    def write(self, blocks: Blocks, scores: list[str], path: Path | None = None) -> None:
        """Write each table with the columns that were added to it, by default to stdout."""
        if self.source.format == "csv" and not self.is_copy:
            for table in self.source.tables(in_blocks=True):
                for c in table.columns:
                    cells = (cell.replace(table.decimal, ".") for cell in c.cells)
                    found = self.types.setdefault(c.name, set())
                    found |= {float} if c.name in scores and not c.is_list else {*map(_type, cells)}
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("wb")) if path else sys.stdout.buffer
            if self.path.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            getattr(self, f"_{self.format.removesuffix('l')}", self._arrays)(file, blocks)

    def _columns(self, table: Table) -> dict[str, Array]:
        columns = {column.name: column.cells for column in table.columns}
        if len(columns) < len(table.columns):
            raise ValueError(f"two columns have one name, which .{self.format} does not allow")
        for name, types in self.types.items():
            if types in ({int}, {float}):
                columns[name] = np.array(list(map(number, columns[name])), *types)
        return columns

    def _csv(self, file: Any, blocks: Blocks) -> None:
        encoding = self.source.encoding if self.is_copy else "utf-8"
        file = codecs.getwriter(encoding)(file, "surrogateescape")
        for index, (table, added) in enumerate(blocks):
            mark = "\t" if self.extension == "tsv" else table.delimiter
            if self.extension == "csv" and mark in "\t ":
                mark = ";" if table.decimal == "," else ","
            own, start = table.original, index > 0  # Line 0 is the header.
            if not self.is_copy or mark != table.delimiter:
                own = _lines(((c.name, c.cells) for c in table.columns), mark, ".")
            new = _lines(added.items(), mark, table.decimal)
            own = self._escaped(own[start:], mark, _RUNS if self.is_copy else _MAY_RUN)
            pairs = zip(own, self._escaped(new[start:], mark, _MAY_RUN), strict=True)
            file.write("".join(mark.join(pair) + self.end for pair in pairs))

    def _escaped(self, lines: list[str], mark: str, formula: Any) -> list[str]:
        """Put an apostrophe at the start of each formula, and leave every other byte."""

        def escape(cell: Any) -> str:
            start, is_formula = len(cell[1] or ""), bool(formula.match(cell[2] or cell[0]))
            self.escaped += is_formula
            return cell[0][:start] + "'" * is_formula + cell[0][start:]

        cells = re.compile(rf'( *")((?:[^"]|"")*)"|[^{mark}]+')
        suspect = re.compile(rf'[{mark}"](?!-[\d.]+{mark})(\s*({_SIGN}|{_EQUALS})|[\t\r])')
        return [cells.sub(escape, line) if suspect.search(mark + line) else line for line in lines]

    def _json(self, file: Any, blocks: Blocks) -> None:
        is_list = self.format == "json"
        for index, (table, added) in enumerate(blocks):
            copies = table.original if self.is_copy else None
            columns = added if copies else self._columns(table) | added
            rows = zip(*map(_items, columns.values()), strict=True)
            lines = [_to_json(dict(zip(columns, row, strict=True))) for row in rows]
            if copies:
                lines = [f"{old[:-1]}, {new[1:]}" for old, new in zip(copies, lines, strict=True)]
            content = ("," * is_list + self.end).join(lines)
            if "NaN" in content or "Infinity" in content:
                content = _NOT_JSON.sub(lambda match: match[1] or "null", content)
            opening = ("," if index else "[") + self.end
            content = opening + content if is_list else content + self.end
            file.write(content.encode(errors="surrogateescape" if copies else "strict"))
        file.write(b"\n]\n" if is_list else b"")

    def _to_arrow(self, arrow: Any, cells: Array) -> Any:
        try:
            return arrow.array(list(cells) if cells.ndim > 1 else cells)
        except (arrow.ArrowException, OverflowError):  # It holds several types.
            return arrow.array(_texts(cells))

    def _parquet(self, file: Any, blocks: Blocks) -> None:
        parquet, arrow, writer = import_parquet(), sys.modules["pyarrow"], None
        with contextlib.ExitStack() as stack:
            for table, added in blocks:
                columns = added if self.is_copy else self._columns(table) | added
                arrays = {name: self._to_arrow(arrow, cells) for name, cells in columns.items()}
                content = arrow.table(table.original if self.is_copy else arrays)
                for name in arrays if self.is_copy else ():
                    content = content.append_column(name, arrays[name])
                writer = writer or stack.enter_context(parquet.ParquetWriter(file, content.schema))
                writer.write_table(content)

    def _arrays(self, file: Any, blocks: Blocks) -> None:
        self.source.check_size()
        ((table, added),) = blocks
        if self.format == "npy":
            return np.save(file, np.column_stack([*added.values()]))
        with self.source.open(self.source.path, "rb") as original:
            content = io.BytesIO(original.read() if self.is_copy else b"")
        with zipfile.ZipFile(content, "a") as archive:
            for name, cells in (added if self.is_copy else self._columns(table) | added).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _without_objects(cells) if cells.dtype == object else cells)
        file.write(content.getbuffer())
