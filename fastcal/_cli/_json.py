"""JSON Lines, a JSON list of records, or a JSON object of columns."""

import io
import json
from collections import Counter
from typing import Any

from fastcal._cli import _names
from fastcal._cli._arrays import table_of_arrays
from fastcal._cli._column import Rows, objects
from fastcal._cli._table import Table, TextStyle, columns_of


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {name!r} comes twice")
    return record


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def _from_records(records: list[Any], rows: Rows, style: TextStyle) -> Table:
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise ValueError(
                f'{rows.place(row)} must be an object, such as {{"label": 1, "prob": 0.8}}'
            )
    return Table("jsonl", columns_of(records, rows), rows, style=style)


def _read_lines(lines: list[tuple[int, str]], style: TextStyle) -> Table:
    records = []
    for number, line in lines:
        try:
            records.append(_decode(line))
        except ValueError as error:
            cause = f"{error.msg} at character {error.pos + 1}" if hasattr(error, "pos") else error  # type: ignore[attr-defined]
            raise ValueError(
                f"line {number} is not JSON ({cause}): {_names.listing([line])}"
            ) from None
    table = _from_records(records, Rows.at("line", [number for number, _ in lines]), style)
    table.original = [line for _, line in lines]
    return table


def _are_columns(document: dict[str, Any]) -> bool:
    """As against one record, which may also hold lists."""
    lists = [value for value in document.values() if isinstance(value, list) and value]
    return any(isinstance(items[0], list) for items in lists) or len(lists) == len(document) > 1


def read_json(text: str, style: TextStyle) -> Table:
    numbered = enumerate(map(str.strip, io.StringIO(text, newline="")), 1)
    lines = [(number, line) for number, line in numbered if line]
    first = lines[0][1]
    if len(lines) > 1 and (first[0] not in "[{" or first.rstrip(",")[-1] in "]}"):
        return _read_lines(lines, style)
    try:
        document = _decode(text)
    except ValueError as error:
        if len(lines) > 1 and first[0] == lines[1][1][0] == "{":
            return _read_lines(lines, style)
        raise ValueError(f"the file is not valid JSON: {error}") from None
    if isinstance(document, list):
        return _from_records(document, Rows.at("record", range(1, len(document) + 1)), style)
    if isinstance(document, dict) and _are_columns(document):
        lists = {name: objects(v) for name, v in document.items() if isinstance(v, list)}
        table = table_of_arrays("jsonl", lists)
        table.not_columns += [name for name in document if name not in lists]
        return table
    return _read_lines([(lines[0][0], " ".join(line for _, line in lines))], style)
