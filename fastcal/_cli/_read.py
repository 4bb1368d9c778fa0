"""Reads a file of any format as tables: whole, or in blocks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastcal._cli._arrays import read_arrays
from fastcal._cli._column import Array, Column, Rows, objects, text
from fastcal._cli._delimited import read_delimited
from fastcal._cli._header import Head
from fastcal._cli._json import read_json
from fastcal._cli._messages import Question, option
from fastcal._cli._source import Source
from fastcal._cli._table import Table

_BLOCK_SIZE = 2e6  # A block holds about this many characters, or their worth in numbers.


def import_pyarrow() -> Any:
    # This also refuses old versions, which may unpickle.
    advice = "Parquet needs pyarrow 15 or later, which is in the extra 'parquet'"
    try:
        import pyarrow.parquet
    except ImportError:
        raise ImportError(advice) from None
    if int(pyarrow.__version__.split(".")[0]) < 15:
        raise ImportError(advice)
    return pyarrow


def _arrow_cells(column: Any) -> Array:
    kind = str(getattr(column.type, "value_type", column.type))
    if kind in ("float", "double", "int32", "int64") and not column.null_count:
        cells = column.to_numpy(zero_copy_only=False)
        if cells.dtype != object or len(set(map(np.shape, cells))) == 1:
            return np.stack(cells) if cells.dtype == object else cells
    return objects(column.to_pylist())


def _read_parquet(source: Source, block_size: float) -> Iterator[Table]:
    with source.open() as handle:
        file, done = import_pyarrow().parquet.ParquetFile(handle), 0
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        # Repeated values take no room in the file, even before compression.
        size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        source.check_size(int(size if block_size == math.inf else 0))
        count = 1 + int(file.metadata.num_rows * min(1, block_size / (size + 1)))
        for batch in [file.read()] if block_size == math.inf else file.iter_batches(count):
            rows = Rows.at("index", done + np.arange(len(batch)))
            named, done = zip(batch.schema.names, batch.columns, strict=True), done + len(batch)
            yield Table([Column(n, _arrow_cells(c), rows) for n, c in named], rows, original=batch)


def _read_workbook(source: Source, block_size: float) -> Iterator[Table]:
    chosen, settings = source.options.sheet, {"header": None, "dtype": object, "na_filter": False}
    with source.open() as file:
        sheets = pd.read_excel(file, [chosen] if chosen else None, engine="openpyxl", **settings)
    if len(filled := [name for name, sheet in sheets.items() if sheet.size]) > 1:
        raise Question("it has several sheets", (option("--sheet", name) for name in filled))
    for grid in (sheets[name].to_numpy() for name in filled):
        head = Head([list(map(text, row)) for row in grid[:100]])
        kept = np.flatnonzero((grid != "").any(1))
        kept = kept[kept >= head.start + head.has_header]
        rows, names = Rows.at("row", kept + 1), enumerate(head.names(source.notes))
        columns = [Column(name, grid[kept, index], rows, head.decimal) for index, name in names]
        yield Table(columns, rows, "" if head.has_header else None)


def read_tables(source: Source, in_blocks: bool) -> Iterator[Table]:
    if not in_blocks and source.format not in ("npy", "safetensors"):
        source.check_size()
    readers = {"csv": read_delimited, "jsonl": read_json, "parquet": _read_parquet}
    read = (readers | {"xlsx": _read_workbook}).get(source.format, read_arrays)
    tables = read(source, _BLOCK_SIZE if in_blocks else math.inf)
    if (first := next(tables, None)) is None or not first.rows.kept.size:
        raise ValueError("it has no rows")
    yield first
    yield from tables
