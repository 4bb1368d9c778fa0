"""Reads a file of any format as tables: whole, or in blocks."""

import dataclasses
import itertools
import json
import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._source import Head, Source, read_delimited
from fastcal._cli._table import Table, by_key, objects, text

_BLOCK_SIZE = 2e6  # A block holds about this many characters, or their worth in numbers.
_CLASS_LISTS = {"classes", "classnames", "labelnames", "targetnames", "categories"}


def _table_of_arrays(source: Source, arrays: dict[str, Any]) -> Table:
    """Make a column of each array that is as long as the scores."""
    sizes = {name: len(array) for name, array in arrays.items() if np.ndim(array)}
    lists = {n: [*map(text, arrays[n])] for n in sizes if _names.key(n) in _CLASS_LISTS}
    lists = {n: names for n, names in lists.items() if len(set(names)) == sizes[n]}
    sizes = {name: size for name, size in sizes.items() if name not in lists}
    named = {n: sizes[n] for n in source.options.scores or () if n in sizes}
    telling = named or {n: size for n, size in sizes.items() if _names.words(n) & _names.KNOWN}
    if len(set(telling.values())) > 1:
        found = ", ".join(f"{name!r} has {size:,}" for name, size in telling.items())
        raise ValueError(f"the arrays differ in rows: {found}. Choose with --scores")
    rows = pd.RangeIndex(max((telling or sizes).values(), default=0), name="index")
    cells = [(name, arrays[name]) for name in sizes if sizes[name] == len(rows)]
    others = [name for name in arrays if sizes.get(name) != len(rows)]
    return Table(cells, rows, classes=next(iter(lists.values()), None), other_arrays=others)


def _npz(source: Source) -> Iterator[tuple[str, Any]]:
    with source.open(source.path, "rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if (name := member.removesuffix(".npy")) == member:
                raise ValueError("this is a zip archive but not an .npz file. Unpack it first")
            try:
                yield name, np.lib.format.read_array(archive.open(member), allow_pickle=False)
            except (ValueError, MemoryError, RuntimeError) as error:
                if "allow_pickle" not in str(error):
                    raise zipfile.BadZipFile(f"{member}: {error}") from None
                problem = f"{name!r} holds Python objects, and fastcal never unpickles"
                is_needed = _names.words(name) & (_names.SCORE | _names.OUTCOME)
                if is_needed and not source.options.label:
                    raise ValueError(f"{problem}. Save it with .astype(str)") from None
                source.options.notes.append(problem)
                yield name, None


def _safetensors(source: Source) -> Iterator[tuple[str, Any]]:
    with safetensors.safe_open(source.path, "pt") as file:  # Only torch's tensors are mapped.
        if "fastcal_format" in (file.metadata() or {}):
            raise ValueError("this is a saved model or calibrator, not a file of predictions")
        for name in file.offset_keys():
            tensor = file.get_tensor(name)
            if is_narrow := str(tensor.dtype) == "torch.bfloat16":  # NumPy lacks that type.
                source.check_size()
            yield name, (tensor.float() if is_narrow else tensor).numpy()


def _read_arrays(source: Source, block_size: float) -> Iterator[Table]:
    if source.format != "npz" and source.open is not open:
        raise ValueError(f"a .{source.format} file is read where it lies. Unpack it first")
    if source.format == "npy":
        arrays = {Path(source.name).stem: np.load(source.path, mmap_mode="r")}
    else:
        arrays = dict((_npz if source.format == "npz" else _safetensors)(source))
    whole = _table_of_arrays(source, arrays)
    count, cells = len(whole.rows), sum(column.cells.size for column in whole.columns)
    step = 1 + int(min(count, block_size * (count + 1) / (20 * cells + 1)))
    for start in range(0, count, step):
        block = [(name, array[start : start + step]) for name, array in whole.cells]
        yield dataclasses.replace(whole, cells=block, rows=whole.rows[start : start + step])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common()[0][0]!r} comes twice")
    return record


def _decoded(text: str, where: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not JSON: {error}") from None


def _table(records: list[Any], rows: pd.Index, lines: list[str] | None = None) -> Table:
    if bad := [row for row, record in zip(rows, records, strict=True) if type(record) is not dict]:
        raise ValueError(f'{rows.name} {bad[0]} must be an object, such as {{"prob": 0.8}}')
    return Table(by_key(records).items(), rows, lines)


def _document(source: Source, content: Any) -> Table:
    if isinstance(content, dict):
        lists = {name: objects(v) for name, v in content.items() if isinstance(v, list)}
        if "data" in lists and "columns" in lists:
            content = [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]
        elif len(lists) == len(content) > 1 or any(list in map(type, v) for v in lists.values()):
            return _table_of_arrays(source, dict.fromkeys(content) | lists)
        elif all(isinstance(value, dict) for value in content.values()):
            frame = pd.DataFrame(content, dtype=object)  # Its outer keys are columns by default.
            content = (frame.T if all(map(str.isdecimal, content)) else frame).to_dict("records")
    records = content if isinstance(content, list) else [content]
    return _table(records, pd.RangeIndex(1, len(records) + 1, name="record"))


def _read_json(source: Source, block_size: float) -> Iterator[Table]:
    with source.open_text() as file:
        stripped = enumerate((line.strip("\ufeff").strip() for line in file), 1)
        rest = (numbered for numbered in stripped if numbered[1])
        head = list(itertools.islice(rest, 2))
        lines = itertools.chain(head, rest)
        if len(head) == 1 or re.fullmatch(r"\[.*|\{.*[^}]|\{", head[0][1].rstrip(",")):
            source.check_size()
            yield _document(source, _decoded("\n".join(line for _, line in lines), "it"))
        count = int(min(2 + block_size / (len(head[0][1]) + 100), 1e12))
        while block := dict(itertools.islice(lines, count)):
            records = [_decoded(line, f"line {number}") for number, line in block.items()]
            yield _table(records, pd.Index(list(block), name="line"), list(block.values()))


def import_pyarrow() -> Any:
    # Versions before 15 may unpickle what a file holds.
    if not util.find_spec("pyarrow") or int(metadata.version("pyarrow").split(".")[0]) < 15:
        raise ImportError("Parquet needs pyarrow 15 or later, from the extra 'parquet'")
    import pyarrow.parquet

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
    readers = {"csv": read_delimited, "jsonl": _read_json, "parquet": _read_parquet}
    read, rows = (readers | {"xlsx": _read_workbook}).get(source.format, _read_arrays), 0
    for table in read(source, _BLOCK_SIZE if in_blocks else math.inf):
        table.classes = source.options.classes or table.classes
        if rows := rows + len(table.rows):
            yield table
    if not rows:
        raise ValueError("it has no rows")
