"""Reads a file of any format as tables: whole, or in blocks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastcal._cli._arrays import read_arrays
from fastcal._cli._column import objects, text
from fastcal._cli._delimited import Head, read_delimited
from fastcal._cli._json import read_json
from fastcal._cli._messages import Question, option
from fastcal._cli._source import Source
from fastcal._cli._table import Table

_BLOCK_SIZE = 2e6  # A block holds about this many characters, or their worth in numbers.


def import_pyarrow() -> Any:
    try:
        import pyarrow.parquet

        if int(pyarrow.__version__.split(".")[0]) < 15:  # Those versions may unpickle.
            raise ImportError
    except ImportError:
        raise ImportError("Parquet needs pyarrow 15 or later, from the extra 'parquet'") from None
    return pyarrow


def _read_parquet(source: Source, block_size: float) -> Iterator[Table]:
    with source.open(source.path, "rb") as handle:
        file, done = import_pyarrow().parquet.ParquetFile(handle), 0
        chunks = [c for group in file.metadata.to_dict()["row_groups"] for c in group["columns"]]
        # Repeated values take no room in the file, even before compression.
        size = sum(max(c["total_uncompressed_size"], 4 * c["num_values"]) for c in chunks)
        if block_size == math.inf:
            source.check_size(size)
        count = 1 + int(file.metadata.num_rows * min(1, block_size / (size + 1)))
        for batch in [file.read()] if block_size == math.inf else file.iter_batches(count):
            cells = (objects(column.to_pylist()) for column in batch.columns)
            rows = pd.RangeIndex(done, done := done + len(batch), name="index")
            yield Table(zip(batch.schema.names, cells, strict=True), rows, original=batch)


def _read_workbook(source: Source, block_size: float) -> Iterator[Table]:
    chosen, settings = source.options.sheet, {"header": None, "dtype": object, "na_filter": False}
    with source.open(source.path, "rb") as file:
        sheets = pd.read_excel(file, [chosen] if chosen else None, engine="openpyxl", **settings)
    if len(filled := [name for name, sheet in sheets.items() if sheet.size]) > 1:
        raise Question("it has several sheets", (option("--sheet", name) for name in filled))
    for grid in (sheets[name].to_numpy() for name in filled):
        head = Head([list(map(text, row)) for row in grid[:100]])
        kept = np.flatnonzero((grid != "").any(1))
        kept = kept[kept >= head.start + head.has_header]
        columns = zip(head.names(source.options.notes), grid[kept].T, strict=True)
        yield Table(columns, pd.Index(kept + 1, name="row"), decimal=head.decimal)


def read_tables(source: Source, in_blocks: bool) -> Iterator[Table]:
    if not in_blocks and source.format not in ("npy", "safetensors"):
        source.check_size()
    readers = {"csv": read_delimited, "jsonl": read_json, "parquet": _read_parquet}
    read, rows = (readers | {"xlsx": _read_workbook}).get(source.format, read_arrays), 0
    for table in read(source, _BLOCK_SIZE if in_blocks else math.inf):
        table.classes = source.options.classes or table.classes
        if rows := rows + len(table.rows):
            yield table
    if not rows:
        raise ValueError("it has no rows")
