"""A user's rows, or a block of them, with cells that are read as numbers or names on request."""

import ast
import contextlib
import dataclasses
import fnmatch
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fastcal._cli import _names
from fastcal._cli._names import option
from fastcal._text import listing

Array = np.ndarray[Any, Any]
# Weka stars the largest score. Python would skip an underscore, so that is spoiled.
_SIGNS = str.maketrans(",\N{FULLWIDTH FULL STOP}\N{MINUS SIGN}*_", "..- ?")
Columns = list["Column"]
objects = partial(np.fromiter, dtype=object)  # It gives one item for each cell, even for lists.


def text(cell: Any) -> str:
    cell = cell[0] if isinstance(cell, list | np.ndarray) and len(cell) == 1 else cell
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


def number(cell: Any) -> float:
    """Return NaN for what is not a number. A comma is a decimal mark, and 5% is 0.05."""
    try:
        if isinstance(cell, str) and (cell := cell.translate(_SIGNS).strip()).endswith("%"):
            return float(Decimal(cell[:-1]) / 100)
        return float(cell)
    except (TypeError, ValueError, ArithmeticError):
        return np.nan


def number_list(cell: Any) -> list[float]:
    """Read a list, or one as JSON, Python, NumPy or torch print it. Anything else gives []."""
    if isinstance(cell, list):
        is_batch_of_one = len(cell) == 1 and isinstance(cell[0], list)
        return [number(item) for item in (cell[0] if is_batch_of_one else cell)]
    items = re.sub(r"(?:np\.float\d+|tensor)\(([^(),]*)\)", r"\1", text(cell).strip())
    if match := re.fullmatch(r"(?:\w+\()?[\[({]+([^\[\]]*)[\])}]\]?(?:,[^\[\]]*\)|\))?", items):
        items = match[1].strip().replace("True", "1").replace("False", "0")
    elif not re.fullmatch(r"-?\d*\.\d[-+\deE]*([\s,;|]+-?\d*\.\d[-+\deE]*)+", items):
        return []
    parts = re.split(r"[\s,;|]+" if "." in items or ";" not in items else r"[\s;]+", items)
    # An accountant's (0.5) is a negative number, and no list.
    return [] if len(parts) == 1 and "[" not in text(cell) else [number(part) for part in parts]


def _parsed(cells: Array) -> Array:
    """Return [N] or [N, K] numbers, with NaN in each row that is unlike most."""
    if cells.dtype.kind in "biuf" and 0 < cells.ndim < 3 and cells.size:
        return cells[:, 0] if cells.shape[1:] == (1,) else cells
    with contextlib.suppress(TypeError, ValueError):  # Plain numbers need no step in Python.
        if "_" not in "".join(cells):
            return cells.astype(np.float64)
    values = np.fromiter(map(number, cells.tolist()), np.float64)
    lists = list(map(number_list, cells.tolist())) if np.isnan(values).mean() > 0.5 else []
    if not any(row and not np.isnan(row[0]) for row in lists):
        return values
    width = Counter(len(row) for row in lists if row).most_common(1)[0][0]
    return _parsed(np.array([row if len(row) == width else [np.nan] * width for row in lists]))


class Column:
    """Cells, [N] of anything or [N, K] of numbers. ``rows`` says where each is in the file."""

    def __init__(self, name: str, cells: Array, rows: pd.Index, decimal: str = ".") -> None:
        self.name, self.cells, self.rows, self.decimal = name, cells, rows, decimal
        self.key, self.words = _names.key(name), (words := _names.words(name))
        is_plain = words <= _names.LABEL | _names.NEUTRAL  # The name says nothing else.
        self.is_plain_label = is_plain and bool(words & _names.OUTCOME)
        self.is_truth = is_plain and bool(words & _names.TRUTH)

    def take(self, rows: Any) -> "Column":
        return Column(self.name, self.cells[rows], self.rows[rows], self.decimal)

    @cached_property
    def sampled(self) -> Array:
        """Rows drawn at random, since evenly spaced ones can fall in step with a file's order."""
        rows = np.random.default_rng(0).choice(len(self.rows), min(len(self.rows), 5000), False)
        return rows[: 1 + 2_000_000 // max(self.cells[:1].size, 1)]

    @cached_property
    def sample(self) -> Array:
        """The sampled rows as [n] or [n, K] numbers, with NaN for cells that are not numbers."""
        return np.array(_parsed(self.cells[self.sampled]), np.float64)

    @property
    def is_numeric(self) -> bool:
        return bool(np.isnan(self.sample).mean() <= 0.5)

    @property
    def is_list(self) -> bool:
        return self.sample.ndim == 2

    @property
    def is_worded(self) -> bool:
        """Whether it holds several names, which are neither numbers nor yes and no."""
        return len(self.counts) > 1 and not (self.is_numeric or self.share_among("01"))

    @cached_property
    def has_fractions(self) -> bool:
        """Whether it holds measurements. An odd 0.5 among outcomes is only a draw."""
        fractions = np.nan_to_num(self.sample) % 1
        return self.is_numeric and bool((fractions % 0.5).any() or (fractions > 0).mean() > 0.5)

    @cached_property
    def texts(self) -> Array:
        """Each row's value as text, which is "" if it is missing."""
        return objects(_names.spelling(text(cell)) for cell in self.cells.tolist())

    @cached_property
    def keys(self) -> Array:
        return objects(map(_names.key, self.texts))

    @cached_property
    def counts(self) -> dict[str, int]:
        """The rows of each value, under its commonest spelling, with the commonest value first."""
        commonest, counts = dict[object, str](), Counter[str]()
        for name, rows in Counter(self.texts).most_common():
            counts[commonest.setdefault(_names.key(name), name)] += rows
        return {name: count for name, count in counts.most_common() if name}

    def tidy(self) -> Array:
        """Return each row's value under its commonest spelling."""
        "".join([self.name, *self.counts]).encode()  # This refuses bytes that were not decoded.
        names = {_names.key(name): name for name in self.counts}
        return objects(names.get(key, "(none)") for key in self.keys)

    def share_among(self, classes: Sequence[str]) -> float:
        """Return the share of the filled rows whose value is one of the classes."""
        found = zip(self.counts.values(), _names.indices([*self.counts], classes), strict=True)
        return sum(n for n, index in found if index is not None) / max(sum(self.counts.values()), 1)

    def is_guess(self, has_truth: bool) -> bool:
        """Whether it is named as predictions. Beside true_label, a bare label is the model's."""
        is_bare = has_truth and self.words in ({"label"}, {"class"}, {"answer"}, {"response"})
        return is_bare or bool(self.words & _names.OUTPUT and not self.words & _names.TRUTH)

    def could_label(self, count: int) -> bool:
        """Whether its name or its values allow it. Most rows decide, so that a slip is reported."""
        rows = [n for name, n in self.counts.items() if name.lower() not in _names.UNLABELLED]
        fits = sum(rows[:count]) >= 0.9 * sum(rows) and (len(rows) >= count or self.is_numeric)
        fits &= not self.words & _names.IDENTIFIER and len(rows) < len(self.cells)
        return len(self.counts) > 1 and bool(fits or self.words & _names.LABEL)

    def indices(self, classes: Sequence[str]) -> Array:
        """Return each row's index among the classes, and refuse a value that is none of them."""
        found = _names.indices(self.texts.tolist(), classes)
        if None in found:
            name = self.texts[found.index(None)]
            draw = "a draw, " if _names.key(name) == 0.5 else ""
            advice = f"To leave such rows out, pass {option('--skip-label', name)}"
            self.refuse(self.texts == name, f"{draw}not one of {listing(classes)}. {advice}")
        return np.array(found)

    def first_of(self, flagged: Array) -> str:
        more = f" (the first of {flagged.sum():,} rows)" if flagged.sum() > 1 else ""
        return f"{self.rows.name} {self.rows[flagged.argmax()]}{more}"

    def refuse(self, flagged: Any, problem: str) -> None:
        """Raise an error that names the first flagged row, if there is one."""
        if flagged.any():
            cell = text(self.cells[flagged.argmax()]).strip()
            found = f"holds {listing([cell])}" if cell else "has no value"
            problem = "so the header is repeated. Remove it" if cell == self.name else problem
            raise ValueError(f"{self.first_of(flagged)}: {self.name!r} {found}, {problem}")

    def numbers(self) -> Array:
        """Return every row as [N] or [N, K] numbers. An array of numbers is not copied or read."""
        if self.cells.ndim > 2:
            raise ValueError(f"{self.name!r} must have shape [N, C] or [N], got {self.cells.shape}")
        values = _parsed(self.cells)
        if self.cells.dtype.kind not in "biuf":
            wanted = "a number" if values.ndim == 1 else f"a list of {values.shape[1]} numbers"
            self.refuse(np.isnan(values.reshape(len(values), -1)).any(1), f"not {wanted}")
            grouped = re.compile(rf"\s*[-+]?[1-9]\d{{0,2}}[^\d{self.decimal}eE]\d\d\d\s*")
            doubtful = [type(cell) is str and bool(grouped.fullmatch(cell)) for cell in self.cells]
            self.refuse(np.array(doubtful), "which may have a thousands separator. Remove that")
        return values

    def as_feature(self, kind: str | None = None) -> Any:
        """Return the values as the ``kind`` that a fit read, or else as the one that they are."""
        is_given = np.array([value.lower() not in _names.MISSING for value in self.texts])
        given, values = self.take(is_given), np.full(len(is_given), np.nan)
        is_date = all(re.match(r"\d{4}-\d\d-\d\d", value) for value in given.texts)
        if not is_given.any():
            return values
        if kind == "date" or (kind is None and is_date):
            return pd.to_datetime(np.where(is_given, self.texts, ""), format="ISO8601", utc=True)
        # Text among many numbers is a slip, and is refused. Among few it is a level, such as 5+.
        is_level = np.isnan(_parsed(given.cells)).any() and len(given.counts) <= 20
        if kind == "category" or (kind is None and (is_level or not given.is_numeric)):
            if kind is None and sum(bool(re.match(r"\W*\d", x)) for x in given.counts) > 20:
                advice = "Write numbers as 1234.5, and dates as 2024-01-31"
                warnings.warn(f"{self.name!r} is read as categories. {advice}", stacklevel=2)
            return objects(value or None for value in self.texts)
        if given.is_list:
            raise ValueError(f"{self.name!r} holds lists, but a feature has one value in each row")
        values[is_given] = given.indices("01") if kind == "boolean" else given.numbers()
        return values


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
        case [{"label": _}] | [[{"label": _}, *_]]:  # A pipeline gives a list even for one.
            return _unpacked(cell[0])
        case [{"label": _}, *_] if all(type(i) is dict and {"score", "prob"} & {*i} for i in cell):
            return {text(item.get("label")): item.get("score", item.get("prob")) for item in cell}
        case [[_, "True" | "False" | bool()], *_] if all(i and type(i) is list for i in cell):
            return tuple(item[0] for item in cell)  # lm-evaluation-harness adds "is greedy".
    return cell


def _is_class_order(column: Column, width: int) -> bool:
    """Whether each row lists its own classes. Two numbers, such as [0, 1], may be one-hot."""
    lists = list(map(_unpacked, column.cells[:50]))
    if not all(isinstance(cell, list) and len({*map(text, cell)}) == width for cell in lists):
        return False
    is_one_set = len({frozenset(map(text, cell)) for cell in lists}) == 1  # A quiz's choices vary.
    is_named = column.words & {"label", "labels", "class", "classes", "order", "indices"}
    return (is_one_set and type(lists[0][0]) is str) or bool(width > 2 and is_named)


def _opened(columns: Columns, classes: list[str]) -> Columns:
    """Return the columns with objects opened up as "column.key", in the classes' order if given."""
    fields, orders = [], []
    for column in columns:
        kinds = {type(_unpacked(c)) for c in column.cells[:50] if column.cells.dtype == object}
        records: list[Any] = []
        if tuple in kinds:  # Questions with fewer choices have the rest masked.
            lists = [[*c] if type(c) is tuple else [] for c in map(_unpacked, column.cells)]
            width = max(map(len, lists))
            cells = objects(row and row + [-np.inf] * (width - len(row)) for row in lists)
            column = Column(column.name, cells, column.rows)
        elif dict in kinds:
            records = [c if type(c) is dict else {} for c in map(_unpacked, column.cells)]
        elif kinds and column.words & _names.SCORE and column.is_list and column.has_fractions:
            width = column.sample.shape[1]
            if found := [c for c in columns if c is not column and _is_class_order(c, width)]:
                orders.append(min(found, key=lambda c: c.is_numeric))  # Names say more than ids.
                names, scores = map(_unpacked, orders[-1].cells), map(number_list, column.cells)
                pairs = zip(names, scores, strict=True)
                records = [dict(zip(map(text, n or ()), s, strict=False)) for n, s in pairs]
        parts = by_key(records)
        keys = classes if set(classes) == set(parts) else parts
        inner = [Column(f"{column.name}.{key}", parts[key], column.rows) for key in keys]
        fields += _opened(inner, classes) if inner else [column]
    return [field for field in fields if field not in orders]


def in_class_order(columns: Columns) -> Columns:
    """Sort numbered columns by their numbers, since p10 is often saved before p2."""
    for numbers in map(_names.whole_numbers, _names.namings([c.name for c in columns])):
        if numbers and max(numbers) - min(numbers) == len(numbers) - 1:
            return [columns[numbers.index(number)] for number in sorted(numbers)]
    return columns


@dataclasses.dataclass
class Table:
    cells: Iterable[tuple[str, Array]]
    rows: Any
    original: Any = None  # A writer of the same format copies this, and not the cells.
    delimiter: str = ","
    decimal: str = "."
    classes: list[str] | None = None
    other_arrays: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.columns = [Column(name, cells, self.rows, self.decimal) for name, cells in self.cells]

    @cached_property
    def fields(self) -> Columns:
        """The columns with tidy names, and with objects opened up."""
        named = {c: _names.spelling(c.name) or f"column{n}" for n, c in enumerate(self.columns, 1)}
        fields = [Column(name, c.cells, c.rows, c.decimal) for c, name in named.items()]
        return _opened(fields, self.classes or [])

    def named(self, name: str) -> Columns:
        """Return the fields of that name, or else those that a column of that name opened into."""
        key = _names.key(name)
        alike = [field for field in self.fields if field.key == key]
        exact = [field for field in alike if field.name == _names.spelling(name)]
        return exact or alike or [f for f in self.fields if f.name.startswith(f"{name}.")]

    def select(self, names: Sequence[str] | None) -> Columns:
        """Return the fields with these names, in which * is a wildcard."""
        chosen: Columns = []
        for name in names or ():
            pattern = name.replace("[", "[[]").casefold()
            matches = (f for f in self.fields if fnmatch.fnmatch(f.name.casefold(), pattern))
            if not (found := self.named(name) or list(matches)):
                columns = listing([field.name for field in self.fields], 15)
                raise ValueError(f"there is no column {name!r}. The columns are {columns}")
            if len({field.name for field in found}) < len(found):
                raise ValueError(f"{len(found)} columns are named {name!r}. Rename all but one")
            chosen += in_class_order(found)
        return chosen
