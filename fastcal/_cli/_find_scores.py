"""Finds the scores, or asks if more than one set of columns could be them."""

from argparse import Namespace
from collections import defaultdict

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column
from fastcal._cli._messages import Question, listing, option
from fastcal._cli._scores import Scores
from fastcal._cli._table import in_class_order


def _runs(columns: list[Column]) -> list[list[Column]]:
    """Return the runs of neighbours that best add up to 1 or to 100, whatever their names."""
    columns = [c for c in columns if np.nanmin(c.sample) >= 0 and 0 < np.nanmean(c.sample) <= 100]
    totals = np.cumsum([0, *(np.nanmean(column.sample) for column in columns)])
    misses = np.minimum(*(np.abs((totals - totals[:, None]) / whole - 1) for whole in (1, 100)))
    runs: list[list[Column]] = []
    for start, end in np.argwhere(misses < 0.05)[misses[misses < 0.05].argsort()][:200]:
        run = columns[start:end]
        if run[1:] and all(set(run).isdisjoint(other) for other in runs) and Scores(run).are_shares:
            runs.append(run)
    return [run for run in runs if any(column.has_fractions for column in run)]


def _families(columns: list[Column], classes: list[str], are_logits: bool) -> list[list[Column]]:
    """Return the sets that share a prefix and a suffix, and are named as scores or as classes."""
    keys, sure, possible = set(map(_names.key, classes)), [], []
    members: dict[tuple[str, str], dict[Column, str]] = defaultdict(dict)
    for column in columns:
        for affixes, middle in _names.splits(column.name).items():
            is_alike = (any(affixes) or middle.isdecimal()) and not column.words & _names.SUMMARY
            if is_alike or _names.key(middle) in keys:
                members[affixes][column] = middle
    for affixes, family in members.items():
        shared, middles = _names.words(" ".join(affixes)), list(family.values())
        is_scored = bool(shared & _names.SCORE)
        # The features x0 and x1 are not named after the labels 0 and 1.
        is_telling = shared <= {"class"} or not _names.whole_numbers(classes)
        is_telling = is_scored or (is_telling and any(column.has_fractions for column in family))
        is_named = len(keys & {*map(_names.key, middles)}) >= max(2, len(keys) / 2) and is_telling
        if is_named or (is_scored and middles[1:] and Scores([*family]).are_shares):
            sure.append([*family])
        # Two columns of logits may be two models', unless they are for no and yes.
        elif shared & _names.LOGIT or (is_scored and are_logits):
            possible += (
                [[*family]] if middles[2:] or {*_names.indices(middles, "01")} == {0, 1} else []
            )
    return sure + [f for f in possible if all(set(f).isdisjoint(other) for other in sure)]


def _repeats(scores: Scores, other: Scores) -> bool:
    """Whether the scores say nothing that the others do not, as probabilities beside logits."""
    mine, theirs = scores.probabilities, other.probabilities
    if scores.is_lone and not other.is_lone:
        gaps = np.abs(np.column_stack([theirs, theirs.max(1)]) - mine[: len(theirs), 1:])
        return scores.columns[0] not in other.columns and bool(gaps.max(0).min() < 6e-3)
    return scores.sample.shape == other.sample.shape and np.allclose(mine, theirs, 0, 2e-3)


def _candidates(fields: list[Column], classes: list[str], options: Namespace) -> list[Scores]:
    """Return what is named as scores, or failing that what only looks like them."""
    of_classes = _names.PREDICTED | _names.LABEL  # pred_label and prob1_outcome hold classes.
    fields = [
        c for c in fields if c.has_fractions or not (c.words <= of_classes or "outcome" in c.words)
    ]
    flat = [
        c
        for c in fields
        if not (c.is_list or options.positive or options.predicted or options.correct)
    ]
    runs, sets = _runs(flat), _families(flat, classes, bool(options.from_logits))
    # A run that holds a family has its classes, and those that no label names.
    sets += [run for run in runs if any(set(family) < set(run) for family in sets)]
    sets = [family for family in sets if not any(set(family) < set(other) for other in sets)]
    named, unnamed = ([Scores(in_class_order(s)) for s in each] for each in (sets, runs))
    for column in (c for c in fields if not any(c in family for family in sets)):
        scores, says_so = Scores([column]), column.words & _names.SURELY_SCORE
        is_named = column.words & _names.SCORE or _names.class_in_name(column.name, classes)
        fits = says_so or scores.are_shares or options.from_logits or options.percent
        if column.has_fractions and is_named and (fits or column.is_list):
            named.append(scores)
        elif says_so or "forecast" in column.words or (column.has_fractions and (is_named or fits)):
            unnamed += [] if any(column in run for run in runs) else [scores]
    full = [scores for scores in named + unnamed if not scores.is_lone]
    found = [s for s in named if s in full or not any(_repeats(s, o) for o in full)] or unnamed
    if any(scores in full for scores in found):  # A lone rival needs two classes.
        summaries = _names.CONFIDENCE | _names.SUMMARY
        found = [s for s in found if s in full or not (len(classes) > 2 or s.words & summaries)]
    found.sort(key=lambda scores: not scores.words & _names.LOGIT)  # Logits lose the least.
    return [s for i, s in enumerate(found) if not any(_repeats(s, o) for o in found[: min(i, 30)])]


def find_scores(fields: list[Column], classes: list[str], options: Namespace) -> list[Column]:
    """Find the scores among the fields, whose names may carry those of the classes."""
    found = _candidates([c for c in fields if c.is_numeric], classes, options)
    for column in (c for c in fields if c.words & _names.SURELY_SCORE and not c.is_numeric):
        if not found or (
            found[0].words & column.words and _names.class_in_name(column.name, classes)
        ):
            column.numbers()  # It belongs with the scores, and this says what is wrong with it.
    if not found:
        advice = "Pass --scores COL,COL,..., with --from-logits if they are logits"
        raise ValueError(f"no scores are among {listing([c.name for c in fields], 15)}. {advice}")
    first, choices = found[0], [scores.names for scores in found]
    if len(found) > 1 and all(scores.is_lone for scores in found):  # Each may be one class's.
        choices.append([scores.names[0] for scores in found])
    # No sum shows whether a column beside logits called cat and dog is a class that no row has.
    if first.columns[1:] and not first.words and not first.are_shares:
        more = [c for c in fields if c.has_fractions and not c.words & (_names.KNOWN | {"loss"})]
        more = [c for c in fields if c in first.columns or (c in more and not c.is_list)]
        choices += [[c.name for c in more]] if len(more) > len(first.columns) else []
    if len(choices) > 1:
        flags = (option("--scores", *names) for names in choices)
        raise Question("more than one set of columns could be the scores", flags)
    return list(first.columns)
