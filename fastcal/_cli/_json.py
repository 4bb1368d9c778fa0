"""JSON Lines, a list of records, an object of columns, and what pandas' to_json writes."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastcal._cli._arrays import table_of_arrays
from fastcal._cli._column import Rows, objects
from fastcal._cli._nested import columns_of
from fastcal._cli._source import Source
from fastcal._cli._table import Table


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        (key, _), *_ = Counter(key for key, _ in pairs).most_common()
        raise ValueError(f"the key {key!r} comes twice")
    return record


def _decoded(text: str, where: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not JSON: {error}") from None


def _table(records: list[Any], rows: Rows, lines: list[str] | None = None) -> Table:
    if (bad := objects(type(record) is not dict for record in records).astype(bool)).any():
        raise ValueError(f'{rows.first_of(bad)} must be an object, such as {{"prob": 0.8}}')
    return Table(columns_of(records, rows), rows, original=lines)


def _document(source: Source, text: str) -> Table:
    content = _decoded(text, "it")
    if isinstance(content, dict):
        lists = {name: objects(v) for name, v in content.items() if isinstance(v, list)}
        if "data" in lists and "columns" in lists:
            content = [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]
        elif len(lists) == 1 and {*map(type, lists[min(lists)])} == {dict}:
            content = content[min(lists)]
        elif len(lists) == len(content) > 1 or any(list in map(type, v) for v in lists.values()):
            return table_of_arrays(source, lists | dict.fromkeys(content.keys() - lists.keys()))
        elif not all(isinstance(value, dict) for value in content.values()):
            content = [content]
        elif all(map(str.isdecimal, content)):
            content = list(content.values())
        else:  # pandas' default is an object for each column, whose keys are the index.
            index = dict.fromkeys(itertools.chain(*content.values()))
            content = [{name: cells.get(i) for name, cells in content.items()} for i in index]
    return _table(content, Rows.at("record", range(1, len(content) + 1)))


def read_json(source: Source, block_size: float) -> Iterator[Table]:
    with source.open_text() as file:
        stripped = enumerate((line.strip("\ufeff").strip() for line in file), 1)
        lines: Iterator[tuple[int, str]] = (numbered for numbered in stripped if numbered[1])
        head = list(itertools.islice(lines, 2))
        if len(head) == 1 or re.fullmatch(r"\[.*|\{.*[^}]|\{", head[0][1].rstrip(",")):
            source.check_size()
            yield _document(source, "\n".join(line for _, line in itertools.chain(head, lines)))
            return
        lines = itertools.chain(head, lines)
        count = int(min(2 + block_size / (len(head[0][1]) + 100), 1e12))
        while block := dict(itertools.islice(lines, count)):
            records = [_decoded(line, f"line {number}") for number, line in block.items()]
            yield _table(records, Rows.at("line", list(block)), list(block.values()))
