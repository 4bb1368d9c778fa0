"""Reads a file of any format, which its content tells, as tables: whole, or in blocks."""

import contextlib
import csv
import gzip
import itertools
import json
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open

from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._table import Table, by_key, number, number_list, objects, text
from fastcal._text import counted, listing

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
# In a tie the first wins. The first stands for none, and a comma may be a decimal mark.
_DELIMITERS = "\x1f\t;|, "
_BLOCK_SIZE = 1e6  # A block holds about this many characters, or their worth in numbers.
_MAPPED = ("npy", "safetensors")
_CLASS_LISTS = {"classes", "classnames", "labelnames", "targetnames", "categories"}


def _numeric(cell: str) -> bool:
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
        self.numeric = {i for i, c in enumerate(columns) if 2 * sum(map(_numeric, c)) > len(c)}
        self.is_table = bool(self.numeric) and 2 * len(self.body) >= len(filled)
        marks = re.findall(r"(?m)^-?0([.,])\d+ ?%?$", "\n".join(map("\n".join, self.body)))
        self.decimal = "," if set(marks) == {","} else "."
        used, headers, data = sum(map(any, columns)), list[tuple[int, int, int]](), []
        for index, row in enumerate(self.rows[:50]):
            known = sum(len(cell) < 40 and bool(_names.words(cell) & _names.KNOWN) for cell in row)
            is_sparse = sum(map(bool, row)) < max(used - 1, min(used, 2), 1)
            if is_sparse and (known < 2 or len(row) != self.width):  # Weka names only a few.
                continue
            if len(row) == self.width and self._is_data(row):
                data.append(index)
            # Above an empty line, "Version,1.2" only looks like a row of two columns.
            elif not data or (known and not any(self.rows[index - 1])):
                headers.append((min(len(set(row) - {""}), self.width), known, -index))
        self.has_header = bool(headers)
        self.start = -max(headers)[2] if headers else min(data, default=0)

    def _is_data(self, row: list[str]) -> bool:
        filled = {i for i, cell in enumerate(row) if cell.lower() not in _names.MISSING}
        texts = {i for i in filled if not _numeric(row[i])}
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


def import_parquet() -> Any:
    # Versions before 15 may unpickle what a file holds.
    if not util.find_spec("pyarrow") or int(metadata.version("pyarrow").split(".")[0]) < 15:
        raise ImportError("Parquet needs pyarrow 15 or later, from the extra 'parquet'")
    return import_module("pyarrow.parquet")


class Source:
    def __init__(self, name: str, path: str, options: Namespace) -> None:
        self.name, self.path, self.options, self.block_size = name, path, options, np.inf
        with open(path, "rb") as raw:
            self.open: Any = gzip.open if raw.read(2) == b"\x1f\x8b" else open
        with self.open(path, "rb") as file:
            head = file.read(1 << 16)
        # This is UTF-8, -16 or -32. Bytes of any other encoding pass through as they are.
        self.encoding = options.encoding or json.detect_encoding(head)
        self.start = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        if not self.start.strip():
            raise ValueError("it is empty")
        if refusals := [why for signature, why in _REFUSED.items() if re.match(signature, head)]:
            raise ValueError(refusals[0])
        is_json = re.match(r'\s*(\[\s*)?\{\s*"', self.start) or re.search(r"\.(nd)?jsonl?$", name)
        formats = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
        self.format = next(formats, "jsonl" if is_json and "{" in self.start else "csv")
        if self.format in _MAPPED and self.open is not open:
            raise ValueError(f"a .{self.format} file is read where it lies. Unpack it first")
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

    def tables(self, in_blocks: bool = False) -> Iterator[Table]:
        self.block_size, rows = _BLOCK_SIZE if in_blocks else np.inf, 0
        if not in_blocks and self.format not in _MAPPED:
            self.check_size()
        for table in getattr(self, f"_{self.format}")():
            table.classes = self.options.classes or table.classes
            if rows := rows + len(table.rows):
                yield table
        if not rows:
            raise ValueError("it has no rows")

    def _records(self, line: int, mark: str, **dialect: Any) -> Iterator[tuple[Any, ...]]:
        """Yield each row's line, cells and text. pandas would pad short rows, and keep no text."""
        with self.open_text() as file:
            lines, copies = itertools.tee(itertools.islice(file, line - 1, None))
            spaced = (text.strip() + "\n" for text in lines) if mark == " " else lines
            reader, first = csv.reader(spaced, delimiter=mark, **dialect), line
            try:
                for cells in reader:
                    texts = list(itertools.islice(copies, first + reader.line_num - line))
                    rows = texts[1:] and "strict" in dialect and [t.split(mark) for t in texts]
                    if rows and all(len(r) == len(cells) and any(map(_numeric, r)) for r in rows):
                        raise csv.Error("whole rows are inside one cell")
                    yield line, cells, "".join(texts).rstrip("\r\n")
                    line += len(texts)
            except csv.Error as error:
                raise ValueError(f"line {line} has a stray quote ({error})") from None

    def _csv(self) -> Iterator[Table]:
        if sum(character < "\t" for character in self.start[:2000]) > 10:
            raise ValueError("it is not CSV, nor another format that --help lists")
        csv.field_size_limit(1 << 26)
        splits = []
        for mark in (mark for mark in _DELIMITERS if mark in self.start + "\x1f"):
            first = list(itertools.islice(self._records(1, mark, skipinitialspace=True), 100))
            head = Head([cells for _, cells, _ in first])
            is_split = head.width > 1 and (head.is_table or mark != " ")
            merit = head.is_table and head.has_header, head.is_table, is_split
            splits.append((merit, mark, head, first))
        _, mark, head, first = max(splits, key=lambda split: split[0])
        names, (line, _, header) = head.names(self.options.notes), first[head.start]
        is_spaced = mark == " " or header.count(mark + " ") == header.count(mark) > 0
        dialect: dict[str, Any] = {"skipinitialspace": is_spaced, "strict": True}
        try:  # Many programs write TSV with no quoting.
            all(self._records(line, mark, **dialect) if mark == "\t" else ())
        except ValueError:
            dialect["quoting"] = csv.QUOTE_NONE
        records = itertools.islice(self._records(line, mark, **dialect), head.has_header, None)
        header = header.lstrip("\ufeff") if names == head.rows[head.start] else mark.join(names)
        mark = mark.replace("\x1f", ";" if head.decimal == "," else ",")
        width, empty = len(names), 0
        while True:
            cells, texts, size = [], {}, 0
            for line, row, copy in records:
                if not "".join(row).strip():
                    empty += 1
                    continue
                if len(row) != width:  # A row may differ only by empty cells that have no name.
                    if "".join(names[len(row) :] + row[width:]).strip():
                        found = f"line {line} has {counted(len(row), 'field')}, not {width}"
                        raise ValueError(f"{found}. Quote a delimiter in text, or a decimal comma")
                    copy = (copy + mark * width).rsplit(mark, len(row))[0]
                    row = (row + [""] * width)[:width]
                cells += row
                texts[line] = copy
                if (size := size + len(copy) + 10 * width) > self.block_size:
                    break
            if not texts:
                break
            columns = zip(names, objects(cells).reshape(-1, width).T, strict=True)
            rows = pd.Index(list(texts), name="line")
            yield Table(columns, rows, [header, *texts.values()], mark, head.decimal)
        self.options.notes += [f"Skipped {counted(empty, 'empty row')}"] if empty else []

    def _xlsx(self) -> Iterator[Table]:
        chosen = [self.options.sheet] if self.options.sheet else None
        with self.open(self.path, "rb") as file:
            sheets = pd.read_excel(file, chosen, header=None, dtype=object, na_filter=False)
        heads = {n: Head([[*map(text, row)] for row in s.values[:100]]) for n, s in sheets.items()}
        if len(filled := [name for name, head in heads.items() if head.numeric]) > 1:
            raise Question("it has several sheets", (option("--sheet", name) for name in filled))
        for grid, head in ((sheets[name].to_numpy(), heads[name]) for name in filled):
            kept = np.flatnonzero((grid != "").any(1))
            kept = kept[kept >= head.start + head.has_header]
            columns = zip(head.names(self.options.notes), grid[kept].T, strict=True)
            yield Table(columns, pd.Index(kept + 1, name="row"), decimal=head.decimal)

    def _parquet(self) -> Iterator[Table]:
        with self.open(self.path, "rb") as handle:
            file, done = import_parquet().ParquetFile(handle), 0
            chunks = [c for g in file.metadata.to_dict()["row_groups"] for c in g["columns"]]
            # Repeated values take no room in the file, even before compression.
            size = sum(max(c["total_uncompressed_size"], 4 * c["num_values"]) for c in chunks)
            if self.block_size == np.inf:
                self.check_size(size)
            count = 1 + int(file.metadata.num_rows * min(1, self.block_size / (size + 1)))
            for batch in file.iter_batches(count) if size > self.block_size else [file.read()]:
                cells = (objects(column.to_pylist()) for column in batch.columns)
                rows = pd.RangeIndex(done, done := done + len(batch), name="index")
                yield Table(zip(batch.schema.names, cells, strict=True), rows, original=batch)

    def _jsonl(self) -> Iterator[Table]:
        with self.open_text() as file:
            stripped = enumerate((line.strip("\ufeff").strip() for line in file), 1)
            rest = (numbered for numbered in stripped if numbered[1])
            head = list(itertools.islice(rest, 2))
            lines = itertools.chain(head, rest)
            if len(head) == 1 or re.fullmatch(r"\[.*|\{.*[^}]|\{", head[0][1].rstrip(",")):
                self.check_size()
                yield from self._document(_decoded("\n".join(line for _, line in lines), "it"))
            count = int(min(2 + self.block_size / (len(head[0][1]) + 100), 1e12))
            while block := dict(itertools.islice(lines, count)):
                records = [_decoded(line, f"line {number}") for number, line in block.items()]
                yield _table(records, pd.Index(list(block), name="line"), list(block.values()))

    def _document(self, content: Any) -> Iterable[Table]:
        parts = content if isinstance(content, dict) else {}
        lists = {name: objects(v) for name, v in parts.items() if isinstance(v, list)}
        if "data" in lists and "columns" in lists:
            content = [dict(zip(parts["columns"], row, strict=True)) for row in parts["data"]]
        elif len(lists) == len(parts) > 1 or any(list in map(type, v) for v in lists.values()):
            return self._of_arrays(dict.fromkeys(parts) | lists)
        elif parts and all(isinstance(value, dict) for value in parts.values()):
            # Without an index, pandas 2.0 would sort the inner keys.
            inner = [*dict.fromkeys(key for part in parts.values() for key in part)]
            frame = pd.DataFrame(parts, inner, dtype=object)  # The outer keys are columns.
            frame = frame.T if all(map(str.isdecimal, parts)) else frame
            content = frame.reset_index(drop=_names.are_positions(frame.index)).to_dict("records")
        records = content if isinstance(content, list) else [content]
        return [_table(records, pd.RangeIndex(1, len(records) + 1, name="record"))]

    def _npy(self) -> Iterator[Table]:
        return self._of_arrays({Path(self.name).stem: np.load(self.path, mmap_mode="r")})

    def _npz(self) -> Iterator[Table]:
        with self.open(self.path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            for name in (arrays := dict.fromkeys(archive)):
                try:
                    arrays[name] = archive[name]
                except (ValueError, MemoryError, RuntimeError) as error:
                    if "allow_pickle" not in str(error):
                        raise zipfile.BadZipFile(f"{name}: {error}") from None
                    problem = f"{name!r} holds Python objects, and fastcal never unpickles"
                    if _names.words(name) & _names.KNOWN and not self.options.label:
                        raise ValueError(f"{problem}. Save it with .astype(str)") from None
                    self.options.notes.append(problem)
        return self._of_arrays(arrays)

    def _safetensors(self) -> Iterator[Table]:
        with safe_open(self.path, "pt") as file:  # Only torch's tensors are mapped.
            if "fastcal_format" in (file.metadata() or {}):
                raise ValueError("this is a saved model or calibrator, not a file of predictions")
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        for name in (name for name in tensors if "bfloat16" in str(tensors[name].dtype)):
            self.check_size()
            tensors[name] = tensors[name].float()  # NumPy lacks that type.
        return self._of_arrays({name: tensor.numpy() for name, tensor in tensors.items()})

    def _of_arrays(self, arrays: dict[str, Any]) -> Iterator[Table]:
        """Make a column of each array that is as long as the scores."""
        sizes = {name: len(array) for name, array in arrays.items() if np.ndim(array)}
        lists = {n: [*map(text, arrays[n])] for n in sizes if _names.key(n) in _CLASS_LISTS}
        lists = {n: names for n, names in lists.items() if len(set(names)) == sizes[n]}
        sizes = {name: size for name, size in sizes.items() if name not in lists}
        named = {n: sizes[n] for n in self.options.scores or () if n in sizes}
        telling = named or {n: size for n, size in sizes.items() if _names.words(n) & _names.KNOWN}
        if len(set(telling.values())) > 1:
            found = ", ".join(f"{name!r} has {size:,}" for name, size in telling.items())
            raise ValueError(f"the arrays differ in rows: {found}. Choose with --scores")
        rows = pd.RangeIndex(max((telling or sizes).values(), default=0), name="index")
        columns = {name: arrays[name] for name in sizes if sizes[name] == len(rows)}
        classes, others = next(iter(lists.values()), None), [n for n in arrays if n not in columns]
        cells = sum(array.size for array in columns.values())
        step = 1 + int(min(len(rows), self.block_size * (len(rows) + 1) / (20 * cells + 1)))
        for start in range(0, len(rows), step):
            block = [(name, array[start : start + step]) for name, array in columns.items()]
            yield Table(block, rows[start : start + step], classes=classes, other_arrays=others)


@contextlib.contextmanager
def open_source(name: str, options: Namespace) -> Iterator[Source]:
    """Open a file or a pipe, and make the errors inside say which they are about."""
    shown = "standard input" if name == "-" else name
    try:
        if name != "-" and Path(name).is_file():
            yield Source(name, name, options)
            return
        with tempfile.NamedTemporaryFile(buffering=0) as copy:  # A pipe can be read only once.
            with sys.stdin.buffer if name == "-" else open(name, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            yield Source(name, copy.name, options)
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, SafetensorError) as error:
        raise ValueError(f"{shown} is damaged: {error}") from error
    except ValueError as error:
        error.args = (f"{shown}: {error}",)
        raise
