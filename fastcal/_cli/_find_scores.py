"""Finds the score columns, where only one reading makes sense."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column
from fastcal._cli._scores import Scores, are_probabilities
from fastcal._cli._table import Table

_SAME = 2e-3  # two readings that differ by no more than printed digits are one
_MOST_COMPARED = 30


def _families(columns: Sequence[Column]) -> Iterator[tuple[str, list[Column], list[str]]]:
    """Columns that share a prefix and a suffix: those two, the columns, and what differs."""
    members = defaultdict(list)
    for column in columns:
        for affixes, middle in _names.splits(column.name).items():
            members[affixes].append((column, middle))
    for affixes, found in members.items():
        if len(found) > 1:
            yield " ".join(affixes).strip(), [c for c, _ in found], [name for _, name in found]


def _run_adding_to_one(columns: Sequence[Column]) -> list[Column]:
    """The neighbours that best add up to 1, whatever their names."""
    columns = [c for c in columns if c.sample is not None and are_probabilities(c.sample / 100)]
    if len(columns) < 2:
        return []
    values = np.nan_to_num(np.column_stack([c.sample for c in columns if c.sample is not None]))
    sums = np.column_stack([np.zeros(len(values)), values.cumsum(1)])
    means, best, least_miss = sums.mean(0), [], np.inf
    for total in (1, 100):
        is_near = np.abs((means[None] - means[:, None]) / total - 1) < 0.25
        starts, ends = np.nonzero(np.triu(is_near, 2))
        for place in np.argsort(np.abs(means[ends] - means[starts] - total))[:500]:
            start, end = starts[place], ends[place]
            if not (values[:, start].any() and values[:, end - 1].any()):
                continue
            miss = np.abs((sums[:, end] - sums[:, start]) / total - 1).clip(max=0.1).mean()
            run = columns[start:end]
            if miss < least_miss and any(column.fractional_share for column in run):
                best, least_miss = run, miss
    return best if best and Scores(tuple(best)).is_normalised else []


def _named_after_classes(
    named: list[Column], numeric: Sequence[Column], classes: Collection[str]
) -> list[Column]:
    """With no prefix to go by, a class that no label names can only be told by its values."""
    others = [c for c in numeric if c not in named and c.fractional_share]
    run = _run_adding_to_one(numeric)
    spanned = [c for c in numeric if c in named or c in run]
    for columns in (spanned, named, [c for c in numeric if c in named or c in others]):
        if Scores(tuple(columns)).is_normalised:
            return columns
    unknown = [c.name for c in others if not c.words & (_names.KNOWN | _names.SUMMARY | {"loss"})]
    if unknown and not all(are_probabilities(c.sample) for c in named if c.sample is not None):
        raise ValueError(
            f"{_names.listing([c.name for c in named])} are named after classes, and "
            f"{_names.listing(unknown)} may be classes too. Pass --scores COL,COL,..."
        )
    return named


def _without_subsets(groups: list[list[Column]]) -> list[list[Column]]:
    sets = {frozenset(group): group for group in groups}
    return [group for members, group in sets.items() if not any(members < s for s in sets)]


def _groups(
    numeric: list[Column], classes: Collection[str], from_logits: bool
) -> tuple[list[list[Column]], list[list[Column]]]:
    """Sets of one column for each class: the convincing ones, and the conceivable ones."""
    keys = {_names.key(name) for name in classes}
    named, adding_up = [], []
    likely: list[list[Column]] = []
    conceivable: list[list[Column]] = []
    for affixes, columns, middles in _families(numeric):
        is_class = [_names.key(name) in keys for name in middles]
        words = _names.words(affixes)
        is_scored = bool(words & _names.SCORE)
        matches = [name for name, matched in zip(middles, is_class, strict=True) if matched]
        # x0 and x1 are not named after the labels 0 and 1.
        is_telling = is_scored or words <= {"class"} or not _names.whole_numbers(matches)
        is_named = len(matches) >= max(2, 0.5 * len(keys)) and is_telling
        columns = [
            column
            for column, name, matched in zip(columns, middles, is_class, strict=True)
            if matched or (affixes and not _names.words(name) & (_names.SUMMARY | _names.SCORE))
        ]
        if len(columns) < 2 or not (affixes or is_named):
            continue
        if not affixes:
            columns = _named_after_classes(columns, numeric, classes)
        has_fractions = any(column.fractional_share for column in columns)
        if is_named and (has_fractions or is_scored or Scores(tuple(columns)).sample.max() > 1):
            named.append(columns)
        elif (has_fractions or is_scored) and Scores(tuple(columns)).is_normalised:
            adding_up.append(columns)
        elif is_scored:
            (likely if from_logits or words & _names.LOGIT else conceivable).append(columns)
        elif from_logits and has_fractions and _names.whole_numbers(middles):
            conceivable.append(columns)
    found: list[list[Column]] = []
    # Within p_*, the columns p_*_old and p_*_new are each a model's.
    whole = [group for group in named if Scores(tuple(group)).is_normalised]
    rest = sorted((group for group in named if group not in whole), key=len)
    for groups in (whole, *([group] for group in rest), adding_up, likely):
        taken = {column for group in found for column in group}
        found += _without_subsets([group for group in groups if taken.isdisjoint(group)])
    if not found and (run := _run_adding_to_one(numeric)):
        found = [run]
    return found, _without_subsets(conceivable)


def _repeats(scores: Scores, other: Scores) -> bool:
    """Whether ``scores`` says nothing that ``other`` does not."""
    mine, theirs = scores.sample_probabilities(), other.sample_probabilities()
    views = [theirs] if mine.shape == theirs.shape else []
    if scores.is_lone:
        mine, views = mine[:, 1], [theirs.max(1), *theirs.T[:2]]
    return any((np.abs(mine - view) <= _SAME).mean() > 0.99 for view in views)


def _only(candidates: list[Scores]) -> Scores:
    # Logits first: printed probabilities lose their small values.
    ordered = sorted(candidates, key=lambda s: (s.is_lone, not s.words & _names.LOGIT))
    different: list[Scores] = []
    for scores in ordered:
        if len(different) > _MOST_COMPARED or not any(_repeats(scores, s) for s in different):
            different.append(scores)
    if len(different) > 1:
        flags = " or ".join(dict.fromkeys(scores.flag() for scores in different[:8]))
        more = f" ({len(different)} candidates in all)" if len(different) > 8 else ""
        raise ValueError(f"the scores could be in more than one place. Pass {flags}{more}")
    return different[0]


def _lone_candidates(numeric: list[Column], classes: Collection[str]) -> list[list[Scores]]:
    keys = {_names.key(name) for name in classes}
    lone = [Scores((column,)) for column in numeric]
    named = [s for s in lone if s.words & _names.SCORE or _names.key(s.names[0]) in keys]
    fractional = [s for s in lone if s.columns[0].fractional_share]
    return [
        [s for s in named if s in fractional and (s.is_normalised or s.words & _names.LOGIT)],
        [s for s in named if s in fractional or not s.words & _names.PREDICTED],
        [s for s in fractional if s.is_normalised],
        fractional if len(fractional) == 1 else [],
        [s for s in named if "forecast" in s.words],  # in whole percentages
    ]


def _check_no_class_is_unreadable(others: set[Column], scores: Scores, keys: set[Hashable]) -> None:
    """A column that holds few numbers is no candidate, but its name may show that it belongs."""
    shared = set(_names.shared_affixes(scores.names))
    for column in sorted(others, key=lambda column: column.name):
        if column.sample is None:
            for affixes in shared & set(_names.splits(column.name)):
                key = _names.key(_names.splits(column.name)[affixes])
                if key in keys or (isinstance(key, int) and any(affixes)):
                    column.numbers()


def _not_adding_up(scores: Scores) -> ValueError:
    advice = f"If they are logits, pass {scores.flag()} --from-logits"
    if are_probabilities(scores.sample.ravel()):
        advice = "If each is of one class against the rest, divide each row by its sum"
    return ValueError(
        f"{_names.listing(scores.names)} may be a score for each class, but do not add up to 1. "
        + advice
    )


def find_scores(
    table: Table, classes: Collection[str], taken: Collection[Column], from_logits: bool
) -> Scores:
    """``classes`` are names that the columns may carry, and ``taken`` have another role."""
    columns = [c for c in table.fields if c.sample is not None and c not in taken]
    keys = {_names.key(name) for name in classes}
    numeric = [
        column
        for column in columns
        if not column.is_list
        and column.name.strip()
        and (
            not (
                column.words & _names.IDENTIFIER
                or column.words <= (_names.PREDICTED | _names.LABEL) - {"forecast"}
            )
            or column.fractional_share
            or _names.key(column.name) in keys
        )
    ]
    table.check_unique([c for c in numeric if c.words & _names.SCORE or _names.key(c.name) in keys])
    lists = [
        Scores((c,))
        for c in columns
        if c.is_list and (c.fractional_share or c.words & _names.SCORE)
    ]
    groups, conceivable = _groups(numeric, classes, from_logits)
    full = [s for s in lists if s.words & _names.SCORE or s.is_normalised]
    full += map(Scores.in_class_order, groups)
    grouped = {column for group in groups for column in group}
    lone, *unlikely = _lone_candidates([c for c in numeric if c not in grouped], classes)
    if full:  # a lone probability beside two classes may be another model's
        rivals = [s for s in lone if not s.words & (_names.CONFIDENCE | _names.SUMMARY)]
        full += rivals if all(scores.class_count == 2 for scores in full) else []
    broken = [Scores.in_class_order(group) for group in conceivable]
    # p_a, p_b and p_c that do not add up are better met by an error that says so.
    explains_lone = [s for s in broken if len(s.columns) > 2 and len(s.columns) == len(lone)]
    candidates = next(filter(None, (full, explains_lone, lone, broken, lists)), [])
    if not candidates:
        candidates = next(filter(None, unlikely), [])
        unnamed = Scores(tuple(c for c in numeric if c.fractional_share))
        if len(unnamed.columns) == len(keys) > 2 and len(candidates) in (0, len(keys)):
            raise _not_adding_up(unnamed)
    if candidates:
        scores = _only(candidates)
        if table.has_header and len(scores.columns) > 1:
            _check_no_class_is_unreadable(set(table.fields) - set(taken), scores, keys)
        return scores
    for column in table.fields:
        first = column.cells[0]
        if isinstance(first, list) and first and isinstance(first[0], dict):
            raise ValueError(
                f"no column of scores was found, and {column.name!r} holds lists of objects. If "
                'those are the scores, save each row\'s as one object: {"cat": 0.7, "dog": 0.3}'
            )
        if column.words & (_names.PROBABILITY | _names.CONFIDENCE | _names.LOGIT):
            column.numbers()  # which says what is wrong with it
    raise ValueError(
        f"no column of scores was found among {table.listing()}. Pass --scores COL,COL,..."
    )
