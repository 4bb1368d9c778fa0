"""JSON Lines, a list of records, an object of columns, and what pandas' to_json writes."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from fastcal._cli._arrays import table_of_arrays
from fastcal._cli._column import objects
from fastcal._cli._nested import by_key
from fastcal._cli._source import Source
from fastcal._cli._table import Table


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
            return table_of_arrays(source, dict.fromkeys(content) | lists)
        elif all(isinstance(value, dict) for value in content.values()):
            frame = pd.DataFrame(content, dtype=object)  # Its outer keys are columns by default.
            content = (frame.T if all(map(str.isdecimal, content)) else frame).to_dict("records")
    records = content if isinstance(content, list) else [content]
    return _table(records, pd.RangeIndex(1, len(records) + 1, name="record"))


def read_json(source: Source, block_size: float) -> Iterator[Table]:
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
