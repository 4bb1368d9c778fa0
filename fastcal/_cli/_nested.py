"""Opens up cells that hold more than one thing, so that each class's score can be found."""

import ast
import math
import re
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Array, Column, number_list, objects, text


def by_key(records: list[dict[str, Any]]) -> dict[str, Array]:
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) * len(records) > max(100 * sum(map(len, records)), 10**7):
        raise ValueError(f"the records have {len(keys):,} different keys; they must share theirs")
    return {key: objects(record.get(key) for record in records) for key in keys}


def _unpacked(cell: Any) -> Any:
    """Return a cell's scores as an object or a list, whichever tool wrote them."""
    try:  # pandas prints a list or an object into a CSV cell.
        is_printed = isinstance(cell, str) and re.match(r"""[\[{]+\s*['"]""", cell)
        cell = ast.literal_eval(cell) if is_printed else cell
    except (SyntaxError, TypeError, ValueError, RecursionError):
        return cell
    match cell:
        case [{"label": _, "score": _}, *_] if all(isinstance(item, dict) for item in cell):
            return {text(item.get("label")): item.get("score") for item in cell}
        case [[_, "True" | "False" | bool()], *_] if all(i and type(i) is list for i in cell):
            return tuple(item[0] for item in cell)  # lm-evaluation-harness adds "is greedy".
    return cell


def _is_class_order(column: Column, width: int) -> bool:
    """Whether each row lists its own classes. A question's choices differ from row to row."""
    lists = list(map(_unpacked, column.cells[:50]))
    if not all(isinstance(cell, list) and len({*map(text, cell)}) == width for cell in lists):
        return False
    is_shared = len({frozenset(map(text, cell)) for cell in lists}) == 1
    is_named = bool(column.words & (_names.LABEL | {"choices", "options", "order"}))
    is_text = isinstance(lists[0][0], str)  # [0, 1] may be a one-hot label.
    return (is_text and is_shared) or (is_named and "choices" not in column.words and width > 2)


def _paired(names: Any, scores: Any) -> dict[str, float]:
    names, scores = _unpacked(names), number_list(scores)
    fits = isinstance(names, list) and len(names) == len(scores)
    return dict(zip(map(text, names), scores, strict=True)) if fits else {}


def opened(columns: list[Column], classes: list[str]) -> list[Column]:
    """Return the columns with objects opened up as "column.key", in the classes' order if given."""
    fields, orders = [], []
    for column in columns:
        kinds = {type(_unpacked(c)) for c in column.cells[:50] if column.cells.dtype == object}
        records: list[Any] = []
        if tuple in kinds:  # Questions with fewer choices have the rest masked.
            lists = [[*c] if type(c) is tuple else [] for c in map(_unpacked, column.cells)]
            width = max(map(len, lists))
            cells = objects(row and row + [-math.inf] * (width - len(row)) for row in lists)
            column = Column(column.name, cells, column.rows)
        elif dict in kinds:
            records = [c if type(c) is dict else {} for c in map(_unpacked, column.cells)]
        elif kinds and column.words & _names.SCORE and column.is_list:
            width = column.sample.shape[1]
            order = [c for c in columns if c is not column and _is_class_order(c, width)][:1]
            orders += order
            records = [*map(_paired, order[0].cells, column.cells)] if order else []
        parts = by_key(records)
        keys = classes if set(classes) == set(parts) else parts
        inner = [Column(f"{column.name}.{key}", parts[key], column.rows) for key in keys]
        fields += opened(inner, classes) if inner else [column]
    return [field for field in fields if field not in orders]
