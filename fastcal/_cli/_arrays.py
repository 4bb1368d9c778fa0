"""Files of arrays: .npz, which is unpacked, and .npy and .safetensors, which are mapped."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from fastcal._cli import _names
from fastcal._cli._column import BFLOAT16, Column, Rows, text
from fastcal._cli._source import Source
from fastcal._cli._table import Table

_CLASS_LISTS = {"classes", "classnames", "labelnames", "targetnames", "categories"}


def table_of_arrays(source: Source, arrays: dict[str, Any]) -> Table:
    """Make a column of each array that is as long as the scores."""
    sizes = {name: len(array) for name, array in arrays.items() if np.ndim(array)}
    classes = next((n for n in sizes if _names.key(n) in _CLASS_LISTS), None)
    named = [*(source.options.scores or ()), *(source.options.label or ())]
    telling = {name: size for name, size in sizes.items() if name in named} or {
        n: size for n, size in sizes.items() if _names.words(n) & _names.KNOWN and n != classes
    }
    if len(set(telling.values())) > 1:
        found = ", ".join(f"{name!r} has {size:,}" for name, size in telling.items())
        raise ValueError(f"the arrays differ in rows: {found}. Choose with --scores and --label")
    rows = Rows.at("index", np.arange(max((telling or sizes).values(), default=0)))
    table = Table([], rows)
    for name, array in arrays.items():
        if name == classes and len(set(map(text, array))) == len(array):
            table.classes = list(map(text, array))
        elif sizes.get(name) == len(rows.numbers):
            table.columns.append(Column(name, array, rows))
            continue
        table.other_arrays.append(name)
    return table


def _npz(source: Source) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    with source.open() as file, zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if (name := member.removesuffix(".npy")) == member:
                raise ValueError("this is a zip archive but not an .npz file. Unpack it first")
            try:
                arrays[name] = np.lib.format.read_array(archive.open(member), allow_pickle=False)
            except (ValueError, MemoryError) as error:  # The header may claim any size.
                if "allow_pickle" not in str(error):
                    raise zipfile.BadZipFile(f"{member}: {error}") from None
                problem = f"{name!r} holds Python objects, and fastcal never unpickles"
                is_named = source.options.scores and source.options.label
                if _names.words(name) & (_names.SCORE | _names.OUTCOME) and not is_named:
                    raise ValueError(f"{problem}. Save it with .astype(str)") from None
                arrays[name] = None
                source.notes.append(problem)
    return arrays


def _safetensors(path: str) -> dict[str, Any]:
    """Map the tensors here, since the library copies them unless it may import torch."""
    try:
        with safetensors.safe_open(path, "numpy") as checked:
            if "fastcal_format" in (checked.metadata() or {}):
                raise ValueError("this is a saved model or calibrator, not a file of predictions")
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged: {error}") from None
    content = np.memmap(path, mode="c")
    start, arrays = 8 + int(content[:8].view("<u8")[0]), {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if match := re.fullmatch(r"([FIU])(\d+)|BF16|BOOL", entry.get("dtype", "")):
            special: dict[str, Any] = {"BF16": BFLOAT16, "BOOL": bool}
            dtype = special.get(match[0]) or f"<{match[1].lower()}{int(match[2]) // 8}"
            data = content[start:][slice(*entry["data_offsets"])]
            arrays[name] = data.view(dtype).reshape(entry["shape"])
    return arrays


def read_arrays(source: Source, block_size: float) -> Iterator[Table]:
    if source.format == "npz":
        arrays = _npz(source)
    elif source.is_gzipped:
        raise ValueError(f"a .{source.format} file is read where it lies. Unpack it first")
    elif source.format == "npy":
        arrays = {Path(source.name).stem: np.load(source.path, mmap_mode="r")}
    else:
        arrays = _safetensors(source.path)
    whole = table_of_arrays(source, arrays)
    count, cells = len(whole.rows.numbers), sum(c.cells.size for c in whole.columns)
    step = 1 + int(min(count, block_size * (count + 1) / (20 * cells + 1)))
    for start in range(0, count, step):
        rows = Rows.at("index", whole.rows.numbers[start : start + step])
        columns = [Column(c.name, c.cells[start : start + step], rows) for c in whole.columns]
        yield Table(columns, rows, classes=whole.classes, other_arrays=whole.other_arrays)
