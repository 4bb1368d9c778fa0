"""Files of arrays: .npz, which is unpacked, and .npy and .safetensors, which are mapped."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from fastcal._cli import _names
from fastcal._cli._column import text
from fastcal._cli._source import Source
from fastcal._cli._table import Table

_CLASS_LISTS = {"classes", "classnames", "labelnames", "targetnames", "categories"}


def table_of_arrays(source: Source, arrays: dict[str, Any]) -> Table:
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
    table = Table([(n, arrays[n]) for n in sizes if sizes[n] == len(rows)], rows)
    table.classes = next(iter(lists.values()), None)
    table.other_arrays = [name for name in arrays if sizes.get(name) != len(rows)]
    return table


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
                if (
                    _names.words(name) & (_names.SCORE | _names.OUTCOME)
                    and not source.options.label
                ):
                    raise ValueError(f"{problem}. Save it with .astype(str)") from None
                source.options.notes.append(problem)
                yield name, None


def _safetensors(source: Source) -> Iterator[tuple[str, Any]]:
    try:
        with safetensors.safe_open(source.path, "pt") as file:  # Only torch's tensors are mapped.
            if "fastcal_format" in (file.metadata() or {}):
                raise ValueError("this is a saved model or calibrator, not a file of predictions")
            for name in file.offset_keys():
                if is_narrow := file.get_slice(name).get_dtype() == "BF16":  # NumPy lacks it.
                    source.check_size()
                tensor = file.get_tensor(name)
                yield name, (tensor.float() if is_narrow else tensor).numpy()
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged: {error}") from None


def read_arrays(source: Source, block_size: float) -> Iterator[Table]:
    if source.format != "npz" and source.open is not open:
        raise ValueError(f"a .{source.format} file is read where it lies. Unpack it first")
    if source.format == "npy":
        arrays = {Path(source.name).stem: np.load(source.path, mmap_mode="r")}
    else:
        arrays = dict((_npz if source.format == "npz" else _safetensors)(source))
    whole = table_of_arrays(source, arrays)
    count, cells = len(whole.rows), sum(column.cells.size for column in whole.columns)
    step = 1 + int(min(count, block_size * (count + 1) / (20 * cells + 1)))
    return (whole.take(slice(start, start + step)) for start in range(0, count, step))
