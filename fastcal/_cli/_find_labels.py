"""Finds the columns of true classes, predicted classes and outcomes."""

from collections.abc import Collection, Sequence

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column, objects
from fastcal._cli._scores import Scores
from fastcal._cli._table import Table

_RANKS = _names.TRUTH, _names.OUTCOME, _names.LABEL


def _is_discrete(column: Column) -> bool:
    is_flat = column.cells.ndim == 1 or column.sample is not None
    return is_flat and column.fractional_share < 0.5


def is_correctness(column: Column) -> bool:
    names_a_class = column.words & (_names.LABEL - {"y"}) and "is" not in column.words
    if names_a_class or not column.words & _names.CORRECT or not _is_discrete(column):
        return False
    return column.share([_names.polarity(name) is not None for name in column.distinct[0]]) > 0.5


def predicted_columns(table: Table) -> list[Column]:
    return [
        column
        for column in table.fields
        if column.words & _names.PREDICTED
        and not column.words & (_names.TRUTH | (_names.SCORE - _names.PREDICTED))
        and not (column.is_list or column.fractional_share or is_correctness(column))
        and _is_discrete(column)
    ]


def named_labels(table: Table) -> list[Column]:
    """The columns whose names say that they hold the truth."""
    return [
        column
        for column in table.fields
        if column.words & (_names.LABEL | _names.CORRECT)
        and not column.words & _names.SCORE
        and _is_discrete(column)
        and not is_correctness(column)
    ]


def unnamed_labels(table: Table) -> list[Column]:
    """Columns that could hold it, though their names do not say so."""
    return [
        column
        for column in table.fields
        if not column.words & (_names.PREDICTED | _names.IDENTIFIER | _names.LOGIT)
        and column.name.strip()
        and _is_discrete(column)
        and not (column.is_list or is_correctness(column))
        and column.fractional_share < 0.1
        and len(column.distinct[0]) < len(column.cells)
    ]


def forecast_pairs(table: Table) -> dict[Column, Column]:
    """Each forecast's outcome, as prob1 has prob1_outcome, if the file holds several."""
    outcomes = {
        _names.without(column.name, _names.LABEL): column
        for column in table.fields
        if column.words & _names.LABEL and _is_discrete(column) and not column.is_list
    }
    pairs = {}
    for column in table.fields:
        if column.fractional_share >= 0.5 and not column.is_list:
            for stem in (_names.key(column.name), _names.without(column.name, _names.SCORE)):
                if stem != "" and stem in outcomes:
                    pairs[column] = outcomes[stem]
    return pairs if len(set(pairs.values())) == len(pairs) > 1 else {}


def from_one_hot(columns: Sequence[Column], namings: list[list[str]]) -> Column:
    """The class of each row's 1. Any other row keeps its numbers, to be refused or skipped."""
    marks = Scores(tuple(columns)).numbers()
    classes = [str(place) for place in range(marks.shape[1])]
    for own in _names.namings([column.name for column in columns]) if len(columns) > 1 else ():
        if any(None not in _names.places(own, names) for names in namings):
            classes = own
            break
    cells = objects(classes)[marks.argmax(1)]
    for row in np.flatnonzero((marks.max(1) != 1) | (np.count_nonzero(marks, axis=1) != 1)):
        cells[row] = "+".join(f"{mark:g}" for mark in marks[row] if mark) or "none"
    return Column(",".join(column.name for column in columns), cells, columns[0].rows)


def _could_label(column: Column, scores: Scores, namings: list[list[str]]) -> bool:
    """For most rows, so that a typing error is reported rather than stepped around."""
    if column.sample is not None and column.is_list:
        return column.sample.shape[1] == scores.class_count
    names, count = column.distinct[0], scores.class_count
    if scores.is_lone:
        return sum(share for _, share in column.commonest()[:2]) > 0.9
    fitting = [[place is not None for place in _names.places(names, n)] for n in namings]
    fitting.append([_names.key(name) in range(count + 1) for name in names])
    fitting.append([count == 2 and _names.polarity(name) is not None for name in names])
    return max(map(column.share, fitting)) > 0.75


def _rank(column: Column) -> int:
    return next((rank for rank, words in enumerate(_RANKS) if column.words & words), len(_RANKS))


def _is_same_split(first: Column, second: Column) -> bool:
    """As a class's number and its name are."""
    if first.is_list or second.is_list:
        return False
    (names, codes), (other_names, other_codes) = first.distinct, second.distinct
    return len(names) == len(other_names) and bool((codes == other_codes).all())


def best_named(columns: Sequence[Column]) -> list[Column]:
    return [c for c in columns if _rank(c) == min(map(_rank, columns))]


def label_candidates(
    table: Table, scores: Scores, namings: list[list[str]], taken: Collection[Column]
) -> list[Column]:
    if named := [column for column in named_labels(table) if column not in taken]:
        fitting = best_named([c for c in named if _could_label(c, scores, namings)])
        plain = best_named([column for column in named if column.words <= _names.LABEL])
        is_outranked = plain and fitting and _rank(plain[0]) < _rank(fitting[0])
        if is_outranked and not _is_same_split(plain[0], fitting[0]):
            return plain + fitting
        return fitting or best_named(named)
    others = [column for column in unnamed_labels(table) if column not in taken]
    fitting = [column for column in others if _could_label(column, scores, namings)]
    # Any column of small numbers fits. One that spells out the classes does so for a reason.
    spelled = [column for column in fitting if column.sample is None and not scores.is_lone]
    varied = [column for column in fitting if len(column.commonest()) > 1]
    return spelled or varied or fitting or (others if len(others) == 1 else [])


def only_one(table: Table, columns: Sequence[Column], role: str, flag: str) -> Column:
    table.check_unique(columns)
    if not columns:
        raise ValueError(f"no column of {role} was found among {table.listing()}. Pass {flag} COL")
    if len(columns) > 1:
        flags = " or ".join(_names.option(flag, column.name.strip()) for column in columns[:8])
        raise ValueError(f"more than one column could hold the {role}. Pass {flags}")
    return columns[0]


def without_repeats(columns: Sequence[Column]) -> list[Column]:
    """Of a class's number and its name, only the number. Won and lost stay two."""
    numbers = [column for column in columns if column.sample is not None]
    return [
        column
        for column in columns
        if column in numbers or not any(_is_same_split(column, other) for other in numbers)
    ]
