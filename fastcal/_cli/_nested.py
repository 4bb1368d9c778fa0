"""Opens up cells that hold more than one thing, so that each class's score can be found."""

import ast
import math
import re
from typing import Any

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows, number_list, objects, text

_CLASS_LIST = _names.LABEL | {"choices", "options", "order"}


def columns_of(records: list[dict[str, Any]], rows: Rows, prefix: str = "") -> list[Column]:
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) * len(records) > max(100 * sum(map(len, records)), 10**7):
        raise ValueError(f"the records have {len(keys):,} different keys; they must share theirs")
    return [Column(f"{prefix}{k}", objects(r.get(k) for r in records), rows) for k in keys]


def _literal(cell: Any) -> Any:
    """Read back a list or an object that pandas printed into a CSV cell."""
    try:
        is_printed = isinstance(cell, str) and re.match(r"""[\[{]+\s*['"]""", cell)
        return ast.literal_eval(cell) if is_printed else cell
    except (SyntaxError, TypeError, ValueError, RecursionError):
        return cell


def _by_class(cell: Any) -> dict[str, Any]:
    """Return an object as it is, and [{"label": "cat", "score": 0.7}] as {"cat": 0.7}."""
    if not isinstance(cell, list) or not all(type(i) is dict and len(i) == 2 for i in cell):
        return cell if isinstance(cell, dict) else {}
    pairs = [sorted(item, key=lambda key: bool(_names.words(key) & _names.SCORE)) for item in cell]
    return {text(item[name]): item[score] for item, (name, score) in zip(cell, pairs, strict=True)}


def _log_likelihoods(cell: Any) -> list[Any]:
    """Return the first of each of lm-evaluation-harness's pairs (log-likelihood, is greedy)."""
    items = cell if isinstance(cell, list) else []
    is_pair = [type(i) is list and len(i) == 2 and str(i[1]) in ("True", "False") for i in items]
    return [item[0] for item in items] if all(is_pair) else []


def _class_order(column: Column, width: int) -> list[Any]:
    """Return each row's own list of classes, if the column holds that."""
    lists = [_literal(cell) for cell in column.cells[column.rows.sampled[:50]]]
    if not all(isinstance(cell, list) and len(cell) == width for cell in lists):
        return []
    orders = {tuple(map(text, cell)) for cell in lists}
    is_shared = len(set(map(frozenset, orders))) == 1
    is_named = column.words <= _CLASS_LIST | {"names", "candidate"}
    # A question's choices differ from row to row, and [0, 1] is a one-hot label.
    is_order = (is_shared and (is_named or len(orders) > 1)) or column.name == "labels"
    is_text = all(type(item) is str for cell in lists for item in cell)
    is_order &= is_text or (is_named and width > 2 and len(set(min(orders))) == width)
    return list(map(_literal, column.cells)) if is_order else []


def _named_scores(column: Column, columns: list[Column]) -> list[dict[str, Any]]:
    """Pair each row's list of scores with its own list of classes, if another column has that."""
    orders = (_class_order(c, column.sample.shape[1]) for c in columns if c is not column)
    rows = zip(next(filter(None, orders), []), map(number_list, column.cells), strict=False)
    return [
        dict(zip(map(text, names), scores, strict=True))
        if isinstance(names, list) and len(names) == len(scores)
        else {}
        for names, scores in rows
    ]


def opened(columns: list[Column]) -> list[Column]:
    fields = []
    for column in columns:
        some = list(map(_literal, column.cells[:50])) if column.cells.dtype == object else []
        records = []
        if any(map(_log_likelihoods, some)):
            lists = [_log_likelihoods(_literal(cell)) for cell in column.cells]
            width = max(map(len, lists))  # Questions with fewer choices have the rest masked.
            padded = (row and row + [-math.inf] * (width - len(row)) for row in lists)
            column = Column(column.name, objects(padded), column.rows)
        elif any(map(_by_class, some)):
            records = [_by_class(_literal(cell)) for cell in column.cells]
        elif some and column.words & _names.SCORE and column.is_list:
            records = _named_scores(column, columns)
        fields += opened(columns_of(records, column.rows, f"{column.name}.")) or [column]
    return fields
