"""Writes a file's rows with more columns, a block at a time, and leaves its cells as they were."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import json
import os
import re
import shutil
import sys
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastcal._cli._column import Array, text, widened
from fastcal._cli._messages import counted, listing
from fastcal._cli._read import import_pyarrow, read_tables
from fastcal._cli._source import Source
from fastcal._cli._table import Table

Blocks = Iterator[tuple[Table, dict[str, Array]]]
_FORMATS = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet"}
_FORMATS |= {name: name for name in ("csv", "jsonl", "json", "parquet", "npz", "npy")}
_NOT_WRITTEN = r"\.(xlsx?|ods|pkl|pt|html|feather|zip|fastcal|safetensors)$"
# A copied cell was already open to a spreadsheet, so only a formula, a call or a link is escaped.
_CALL_OR_LINK = r"[^\W\d]\d*\s*\(|![$\w']|\|.*!|://"
_RUNS = re.compile(rf"(?s)\s*([=\uff1d]|[-+@\uff0d\uff0b\uff20].*({_CALL_OR_LINK}))")
_DIGITS = r"[-+]?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d*)?|[-+]?[.,]\d+|-\d{1,3}(\s\d{3})+([.,]\d*)?"
_NUMBER = rf"\s*(({_DIGITS})(e[-+]?\d+)?\s*%?|[-+]?inf(inity)?|-)?\s*\Z"
_MAY_RUN = re.compile(rf"(?i)(?!{_NUMBER})(\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r])")


def check_target(path: str, inputs: list[str | None], holds: str = "") -> None:
    """Refuse an output that cannot be written or would lose a file, before any work is done."""
    target = Path(path)
    if path == "-" or not path or (target.exists() and not target.is_file()):
        raise ValueError(f"cannot write to {path!r}: the output must be an ordinary file")
    if not target.resolve().parent.is_dir():
        raise ValueError(f"{path}: its folder does not exist")
    if target.exists() and any(n and os.path.exists(n) and target.samefile(n) for n in inputs):
        raise ValueError(f"{path} is also an input, and would be lost. Write to another file")
    if holds and re.search(r"(?i)\.([ct]sv|jsonl|ndjson|np[yz]|parquet|xlsx)(\.gz)?$", path):
        raise ValueError(f"{path} is named as a table, but would hold {holds}")
    if not holds and re.search(_NOT_WRITTEN, path.lower()):
        raise ValueError(f"{path}: write .csv, .tsv, .jsonl, .json, .parquet, .npz or .npy")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[Any]:
    """Open a temporary file, which takes the place of the path once it is complete."""
    from fastcal._core import temporary_path

    temporary = temporary_path(target := Path(path).resolve())
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:  # It would name the temporary file, or none.
        raise OSError(error.errno, error.strerror or str(error), path) from None
    finally:
        temporary.unlink(missing_ok=True)


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=text)


def _valid_json(line: str) -> str:
    """Put null for NaN and the infinities, which JSON lacks."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return re.sub(r'("(?:\\.|[^"\\])*")|-?Infinity|NaN', lambda match: match[1] or "null", line)


def _items(cells: Array) -> list[Any]:
    # NumPy prints dates, and prints a float32 with no more digits than it has.
    cells = cells.astype(str).astype(float) if cells.dtype == np.float32 else cells
    return (cells.astype(str) if cells.dtype.kind in "mM" else cells).tolist()


def _texts(cells: Array, decimal: str = ".") -> list[str]:
    if (cells := widened(cells)).dtype.kind == "f" and cells.ndim == 1:
        return [repr(value).replace(".", decimal) for value in _items(cells)]
    return [_to_json(c) if isinstance(c, list | dict) else text(c) for c in _items(cells)]


def _parses(kind: Any, cells: list[str], exactly: bool) -> bool:
    with contextlib.suppress(ValueError, OverflowError):
        values = [*map(kind, cells)]
        return not exactly or ([*map(str, values)] == cells and bool(np.isfinite(values).all()))
    return False


def _without_objects(cells: Array) -> Array:
    """Return an array that needs no pickle: of numbers if that loses nothing, or else of text."""
    if cells.dtype != object:
        return cells
    with contextlib.suppress(ValueError):  # Lists of several lengths make no array.
        if (array := np.array(cells.tolist())).dtype != object and array.tolist() == cells.tolist():
            return array
    return np.array(_texts(cells))


class Writer:
    def __init__(self, source: Source, path: str) -> None:
        self.source, self.path, self.rows, self.escaped = source, path, 0, 0
        self.extension = Path(path.lower().removesuffix(".gz")).suffix[1:]
        own = {"xlsx": "csv", "safetensors": "npz"}.get(source.format, source.format)
        self.format = _FORMATS.get(self.extension, own)
        self.is_copy = self.format.removesuffix("l") == source.format.removesuffix("l")
        self.line_end = source.line_end if source.format in ("csv", "jsonl") else "\n"
        # Any JSON record may bring a new key or type, which a table must know from its start.
        is_settled = source.format != "jsonl" or self.is_copy
        self.streams = is_settled and self.format not in ("npz", "npy")

    def write(self, blocks: Blocks, scores: list[str]) -> str:
        """Write each table with the columns that were added to it, and say what was written."""
        self.scores, writers = scores, {"csv": self._csv, "parquet": self._parquet}
        write = self._json if "json" in self.format else writers.get(self.format, self._arrays)
        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            file = sys.stdout.buffer if self.path == "-" else enter(replacing(self.path))
            if self.path.lower().endswith(".gz"):
                file = enter(gzip.GzipFile("", "wb", 6, file, mtime=0))
            write(file, self._counting(blocks))
        if self.escaped:
            cells = counted(self.escaped, "cell")
            self.source.notes.append(f"Escaped {cells} that a spreadsheet could run")
        return f"Wrote {counted(self.rows, 'row')} to {self.path}, adding {listing(self.added)}"

    def _counting(self, blocks: Blocks) -> Blocks:
        from fastcal._core import progress_bar

        with progress_bar(0, "Calibrating", " rows", delay=1) as bar:
            for table, added in blocks:
                if table.other_arrays and not self.is_copy and self.format != "npy":
                    warnings.warn(f"the output lacks {listing(table.other_arrays)}", stacklevel=2)
                self.rows, self.added = self.rows + len(table.rows.kept), [*added]
                yield table, added
                bar.update(len(table.rows.kept))

    @cached_property
    def _csv_types(self) -> dict[str, list[Any]]:
        """For each column of CSV, the types of number that print every cell as it was written."""
        types: dict[str, list[Any]] = defaultdict(lambda: [np.int64, float])
        for table in read_tables(self.source, in_blocks=True):
            for column in table.columns:
                cells = [cell.replace(table.decimal, ".") for cell in column.cells]
                exact = column.name not in self.scores
                types[column.name] = [k for k in types[column.name] if _parses(k, cells, exact)]
        return types

    def _columns(self, table: Table) -> dict[str, Array]:
        columns = {column.name: widened(column.cells) for column in table.columns}
        if len(columns) < len(table.columns):
            raise ValueError(f"two columns have one name, which .{self.format} does not allow")
        for name, cells in columns.items() if self.source.format == "csv" else ():
            for kind in self._csv_types[name][:1]:
                columns[name] = np.array([kind(cell.replace(table.decimal, ".")) for cell in cells])
        return columns

    def _csv(self, file: Any, blocks: Blocks) -> None:
        encoding = self.source.encoding if self.is_copy else "utf-8"
        file = codecs.getwriter(encoding)(file, "surrogateescape")
        formula = _RUNS if self.is_copy else _MAY_RUN
        for number, (table, added) in enumerate(blocks):
            delimiter = "\t" if self.extension == "tsv" else table.delimiter
            if self.extension == "csv" and delimiter in "\t ":
                delimiter = ";" if table.decimal == "," else ","
            # With this line end, the writer quotes a cell that holds either half of it.
            sink = SimpleNamespace(write=lambda line: line[:-2])
            self._join = csv.writer(sink, delimiter=delimiter, lineterminator="\r\n").writerow
            is_copy = self.is_copy and delimiter == table.delimiter
            texts = [table.header, *table.original] if is_copy else itertools.repeat("")
            own = [[c.name, *(c.cells if self.is_copy else _texts(c.cells))] for c in table.columns]
            new = [[name, *_texts(cells, table.decimal)] for name, cells in added.items()]
            rows = zip(texts, zip(*own, strict=True), zip(*new, strict=True), strict=False)
            lines = (
                self._line(cells, formula, copy) + delimiter + self._line(more, _MAY_RUN, "")
                for copy, cells, more in itertools.islice(rows, number > 0, None)
            )
            file.write(self.line_end.join([*lines, ""]))

    def _line(self, cells: Sequence[str], formula: re.Pattern[str], copy: str | None) -> str:
        if not any(map(formula.match, cells)):
            return copy or self._join(cells)
        self.escaped += sum(bool(formula.match(cell)) for cell in cells)
        return self._join(f"'{cell}" if formula.match(cell) else cell for cell in cells)

    def _json(self, file: Any, blocks: Blocks) -> None:
        end, is_list = self.line_end, self.format == "json"
        for number, (table, added) in enumerate(blocks):
            is_copy = self.is_copy and table.original
            columns = added if is_copy else self._columns(table) | added
            rows = zip(*map(_items, columns.values()), strict=True)
            lines = [_to_json(dict(zip(columns, row, strict=True))) for row in rows]
            if is_copy:
                lines = [f"{a[:-1]}, {b[1:]}" for a, b in zip(table.original, lines, strict=True)]
            content = ("," * is_list + end).join(map(_valid_json, lines))
            content = ("," if number else "[") + end + content if is_list else content + end
            file.write(content.encode(errors="surrogateescape" if is_copy else "strict"))
        file.write(b"\n]\n" if is_list else b"")

    def _parquet(self, file: Any, blocks: Blocks) -> None:
        arrow, writer = import_pyarrow(), None
        with contextlib.ExitStack() as stack:
            for table, added in blocks:
                columns = added if self.is_copy else self._columns(table) | added
                content = arrow.table(table.original if self.is_copy else {})
                fields, arrays = [*content.schema], content.columns
                for name, cells in columns.items():
                    try:
                        arrays.append(arrow.array(list(cells) if cells.ndim > 1 else cells))
                    except (arrow.ArrowException, OverflowError):  # It holds several types.
                        arrays.append(arrow.array(_without_objects(cells)))
                    fields.append(arrow.field(name, arrays[-1].type))
                schema = arrow.schema(fields, content.schema.metadata)
                writer = writer or stack.enter_context(arrow.parquet.ParquetWriter(file, schema))
                writer.write_table(arrow.table(arrays, schema=schema))

    def _arrays(self, file: Any, blocks: Blocks) -> None:
        self.source.check_size()
        ((table, added),), content = blocks, io.BytesIO()
        if self.format == "npy":
            first, *others = added.values()
            return np.save(file, np.column_stack([first, *others]) if others else first)
        if self.is_copy:
            with self.source.open() as original:
                content.write(original.read())
        with zipfile.ZipFile(content, "a") as archive:
            for name, cells in (added if self.is_copy else self._columns(table) | added).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _without_objects(cells), allow_pickle=False)
        file.write(content.getbuffer())
