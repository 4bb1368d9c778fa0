"""Writes a table with more columns, leaving its own cells as they were."""

import codecs
import csv
import dataclasses
import gzip
import io
import json
import math
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastcal._cli import _names
from fastcal._cli._arrays import import_pyarrow
from fastcal._cli._column import Column
from fastcal._cli._table import Table
from fastcal._core import Array

_FORMATS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json"}
_FORMATS |= {"npz": "npz", "parquet": "parquet", "pq": "parquet"}
_NOT_WRITTEN = {"xlsx", "xls", "ods", "npy", "pkl", "pt", "html", "feather", "zip", "fastcal"}
_FORMULA = re.compile(r"\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r]")
# Spaces group a negative number's thousands. After a plus they make a telephone number.
_DIGITS = r"[-+]?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d*)?|[-+]?[.,]\d+|-\d{1,3}(\s\d{3})+([.,]\d*)?"
_HARMLESS = re.compile(rf"\s*(({_DIGITS})(e[-+]?\d+)?\s*%?|[-+]?inf(inity)?|-)?\s*", re.I)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?")


def _plain(value: Any) -> Any:
    """For JSON, what it has no form of."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


_to_json = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def as_text_cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def _texts(cells: Array, decimal_comma: bool) -> list[str]:
    if cells.ndim == 1 and cells.dtype.kind == "f":
        # NumPy prints a float32 with no more digits than it has.
        texts = list(map(repr, cells.tolist()) if cells.itemsize == 8 else map(str, cells))
        return [text.replace(".", ",") for text in texts] if decimal_comma else texts

    def text(cell: Any) -> str:
        if isinstance(cell, list | dict):
            return _to_json(cell)
        return "" if cell is None else str(_plain(cell))

    items = cells.astype(str) if cells.dtype.kind in "mM" else cells
    return [as_text_cell(cell if type(cell) is str else text(cell)) for cell in items.tolist()]


def _typed(table: Table, column: Column) -> Array:
    """CSV has only text. A column becomes numbers only if that loses nothing, as 007 would."""
    cells = column.cells
    if table.format == "csv":
        texts = [cell.strip() for cell in cells]
        texts = [text.replace(",", ".") for text in texts] if column.decimal_comma else texts
        if all(map(_PLAIN_NUMBER.fullmatch, texts)):
            is_whole = all(text.lstrip("-").isdigit() for text in texts)
            return np.array(list(map(int if is_whole else float, texts)))
        _names.check_decoded(cells)
    return cells


def _every_column(table: Table, added: dict[str, Array]) -> dict[str, Array]:
    columns = [c for c in table.columns if c.name.strip() or any(c.cells.tolist())]
    table.check_unique(columns)
    _names.check_decoded(column.name for column in columns)
    return {column.name: _typed(table, column) for column in columns} | added


def _json_lines(table: Table, added: dict[str, Array]) -> list[str]:
    is_spliced = table.format == "jsonl" and table.original is not None
    columns = added if is_spliced else _every_column(table, added)
    lists = [(c.astype(str) if c.dtype.kind in "mM" else c).tolist() for c in columns.values()]
    lists = [[None if type(x) is float and math.isnan(x) else x for x in xs] for xs in lists]
    lines = [_to_json(dict(zip(columns, row, strict=True))) for row in zip(*lists, strict=True)]
    if not is_spliced:
        return lines
    return [f"{old[:-1]}, {new[1:]}" for old, new in zip(table.original, lines, strict=True)]


def _without_objects(cells: Array) -> Array:
    """An array of objects would be a pickle."""
    if cells.dtype != object:
        return cells
    items = cells.tolist()
    kinds = set(map(type, items))
    try:
        if len(kinds) == 1 or kinds == {int, float}:
            array = np.array(items)
            if array.dtype != object and (kinds != {int} or array.dtype.kind != "f"):
                return array
    except ValueError:  # lists of several lengths
        pass
    return np.array([x if type(x) is str else "" if x is None else _to_json(x) for x in items])


def _npz(table: Table, added: dict[str, Array]) -> bytes:
    content = io.BytesIO(table.original if table.format == "npz" else b"")
    columns = added if table.format == "npz" else _every_column(table, added)
    with zipfile.ZipFile(content, "a") as archive:
        for name, cells in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, _without_objects(cells), allow_pickle=False)
    return content.getvalue()


def _parquet(table: Table, added: dict[str, Array]) -> bytes:
    arrow = import_pyarrow()

    def as_arrow(cells: Array) -> Any:
        try:
            return arrow.array(cells.tolist() if cells.ndim > 1 else cells)
        except (arrow.ArrowException, OverflowError):  # a column of several types
            return arrow.array(_without_objects(cells))

    if table.format == "parquet":
        content = table.original
        for name, cells in added.items():
            content = content.append_column(name, as_arrow(cells))
    else:
        content = arrow.table({n: as_arrow(c) for n, c in _every_column(table, added).items()})
    sink = io.BytesIO()
    arrow.parquet.write_table(content, sink)
    return sink.getvalue()


@dataclasses.dataclass(frozen=True)
class Target:
    """The format that an output's name asks for. An unknown extension means the input's."""

    extension: str
    is_gzipped: bool

    @staticmethod
    def named(path: str) -> "Target":
        name = path.lower()
        extension = Path(name.removesuffix(".gz")).suffix[1:]
        if extension in _NOT_WRITTEN:
            raise ValueError(
                f"{path}: the output can be .csv, .tsv, .jsonl, .json, .npz or .parquet"
            )
        return Target(extension, name.endswith(".gz"))

    def format_for(self, table: Table) -> str:
        return _FORMATS.get(self.extension, table.format)

    def _delimited(self, table: Table, added: dict[str, Array]) -> str:
        delimiter = "\t" if self.extension == "tsv" else table.style.delimiter or ","
        if self.extension == "csv" and delimiter in "\t ":
            delimiter = ";" if table.style.decimal_comma else ","
        columns = [(column.name, column.cells) for column in table.columns] + [*added.items()]
        texts = [[as_text_cell(n), *_texts(c, table.style.decimal_comma)] for n, c in columns]
        lines: list[str] = []
        # With this line end it quotes a cell that holds either half of it.
        writer = csv.writer(_Lines(lines), delimiter=delimiter, lineterminator="\r\n")
        writer.writerows(zip(*texts, strict=True))
        return "".join(line[:-2] + table.style.line_end for line in lines)

    def render(self, table: Table, added: dict[str, Array]) -> bytes:
        format = self.format_for(table)
        if table.not_columns and not format == table.format == "npz":
            lost = _names.listing(table.not_columns)
            warnings.warn(f"the output lacks {lost}, which is not a column", stacklevel=2)
        if format in ("npz", "parquet"):
            content = (_npz if format == "npz" else _parquet)(table, added)
        else:
            if format == "csv":
                text = self._delimited(table, added)
            elif format == "jsonl":
                text = "".join(line + table.style.line_end for line in _json_lines(table, added))
            else:
                text = "[\n" + ",\n".join(_json_lines(table, added)) + "\n]\n"
            encoding = table.style.encoding if format == table.format else "utf-8"
            content = codecs.encode(text, encoding, "surrogateescape")
        return gzip.compress(content, 6, mtime=0) if self.is_gzipped else content


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self.write = lines.append
