"""NumPy's .npz and Parquet. Their size once unpacked is checked before they are unpacked."""

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows, objects
from fastcal._cli._table import Table
from fastcal._core import Array

_CLASS_LISTS = {"classes", "classnames", "labelnames", "targetnames", "categories"}


def _row_count(arrays: dict[str, Array], wanted: Sequence[str]) -> int:
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    telling = {n: size for n, size in lengths.items() if n in wanted} or {
        name: size
        for name, size in lengths.items()
        if _names.words(name) & _names.KNOWN and _names.key(name) not in _CLASS_LISTS
    }
    if len(set(telling.values())) > 1:
        sizes = ", ".join(f"{name!r} has {size:,}" for name, size in telling.items())
        advice = "" if wanted or len(telling) == 2 else ". Choose with --scores and --label"
        raise ValueError(f"the arrays differ in their number of rows: {sizes}{advice}")
    counts = Counter((telling or lengths).values())
    return max(counts, key=lambda size: (counts[size], size), default=0)


def table_of_arrays(format: str, arrays: dict[str, Array], wanted: Sequence[str] = ()) -> Table:
    count = _row_count(arrays, wanted)
    rows = Rows.at("index", np.arange(count))
    table = Table(format, [], rows)
    for name, array in arrays.items():
        is_column = array.ndim > 0 and len(array) == count
        is_named_so = _names.key(name) in _CLASS_LISTS and array.ndim == 1
        if is_named_so and (not is_column or len(set(map(str, array))) == count):
            table.classes = Column(name, array, rows).distinct[0]
            is_column = False
        if is_column:
            table.columns.append(Column(name, array, rows))
        else:
            table.not_columns.append(name)
    return table


def read_npz(data: bytes, check_size: Callable[[int], None], wanted: Sequence[str]) -> Table:
    arrays, unread = {}, []
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            _check_is_npz([member.filename for member in members])
            check_size(sum(member.file_size for member in members))
            for member in members:
                name = member.filename.removesuffix(".npy")
                if (array := _read_member(archive, member)) is None:
                    unread.append(name)
                else:
                    arrays[name] = array
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise ValueError(f"the .npz file is damaged: {error}") from None
    for name in unread:
        is_telling = _names.words(name) & (_names.SCORE | _names.LABEL)
        if name in wanted or (is_telling and not wanted and _names.key(name) not in _CLASS_LISTS):
            raise ValueError(
                f"{name!r} is an array of Python objects, and fastcal never unpickles. Save it "
                "with .astype(str) or .astype(float)"
            )
    table = table_of_arrays("npz", arrays, wanted)
    table.original = data
    table.not_columns += unread
    if unread:
        table.notes.append(f"Did not read {_names.listing(unread)}: object arrays are pickles")
    return table


def _check_is_npz(members: list[str]) -> None:
    if any(name.startswith("xl/") or name == "mimetype" for name in members):
        raise ValueError("this is a spreadsheet's workbook. Save the sheet as CSV")
    if any(name.endswith(".pkl") for name in members):
        raise ValueError("this is from torch.save, and fastcal never unpickles. Use numpy.savez")
    if not all(name.endswith(".npy") for name in members):
        raise ValueError("this is a zip archive but not an .npz file. Unpack it first")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array | None:
    """None for an array of objects."""
    with archive.open(member) as file:
        try:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            formats = np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0
            shape, _, dtype = formats[is_first_version](file)
            if dtype.hasobject:
                return None
            if np.prod(shape, dtype=object) * max(dtype.itemsize, 1) > member.file_size:
                raise ValueError(f"it is too short for its shape, {shape}")
            file.seek(0)
            array = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise zipfile.BadZipFile(f"{member.filename}: {error}") from None
    return array.astype(dtype.newbyteorder("="), copy=False)


def import_pyarrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ImportError("Parquet needs pyarrow, which is in the extra 'parquet'") from None
    if int(pyarrow.__version__.split(".")[0]) < 15:
        raise ImportError("Parquet needs pyarrow 15 or later: earlier ones may unpickle")
    return pyarrow


def _cells(arrow: Any, column: Any) -> Array:
    kind, types = column.type, arrow.types
    if not column.null_count:
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return column.to_numpy()
        is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        if is_list and types.is_floating(kind.value_type):
            lists = column.combine_chunks()
            if len(np.unique(lists.value_lengths().to_numpy())) == 1:
                return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
    return objects(column.to_pylist())


def read_parquet(data: bytes, check_size: Callable[[int], None]) -> Table:
    arrow = import_pyarrow()
    try:
        file = arrow.parquet.ParquetFile(arrow.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(place) for group in groups for place in range(group.num_columns)]
        # Repeated values take no room in the file, even before compression.
        check_size(sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks))
        content = file.read()
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file is damaged: {error}") from None
    check_size(content.nbytes)
    rows = Rows.at("index", np.arange(content.num_rows))
    named = zip(content.column_names, content.columns, strict=True)
    columns = [Column(name, _cells(arrow, column), rows) for name, column in named]
    return Table("parquet", columns, rows, original=content)
