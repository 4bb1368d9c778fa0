"""A model's scores: which columns hold them, on what scale, and for which classes."""

import re
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax

from fastcal._cli import _names
from fastcal._cli._names import Question, listing, option
from fastcal._cli._table import Array, Column, in_class_order, objects, text

Columns = list[Column]
Match = tuple[Array, list[str], str]  # Each row's class, the classes, and how they were matched.


class Scores:
    """A column for each class, one column of lists, or a lone number for each row."""

    def __init__(self, columns: Sequence[Column], classes: list[str] | None = None) -> None:
        self.columns, self.classes, self.names = columns, classes, [c.name for c in columns]
        self.words = frozenset.intersection(*(column.words for column in columns))
        self.is_lone = len(columns) == 1 and not columns[0].is_list
        self.is_unnamed = bool(re.fullmatch(r"column\d+", self.names[0]))
        if len(columns) > 1 and any(column.is_list for column in columns):
            raise ValueError("a column of lists holds every class: give --scores no other column")
        self.sample = np.column_stack([column.sample for column in columns]).clip(-1e30, 1e30)
        self.class_count = max(self.sample.shape[1], 2)
        # Most rows settle this, and the others get an error that names them.
        self.are_shares = self.share_within(1) + (not self.is_lone) * self.share_within(100) >= 0.75

    @cached_property
    def namings(self) -> list[list[str]]:
        """The lists of names that the classes may have."""
        if self.classes and not len(self.classes) == len({*self.classes}) == self.class_count:
            raise ValueError(f"--classes must give {self.class_count} different names")
        own = [] if self.is_unnamed else _names.namings(self.names)
        return [self.classes] if self.classes else own

    def share_within(self, total: float) -> float:
        """Return the share of the sampled rows that are probabilities, out of that total."""
        rows, slack = self.sample / total, min(0.011 + 0.005 * self.class_count, 0.25)
        fits = rows[:, 0] <= 1.001 if self.is_lone else np.abs(rows.sum(1) - 1) <= slack
        return float((fits & (rows.min(1) >= -0.001)).mean())

    @cached_property
    def probabilities(self) -> Array:
        """The sample as [n, C] probabilities, on its likeliest scale."""
        rows = np.nan_to_num(self.sample)
        if not self.is_lone:
            return rows / rows.sum(1)[:, None].clip(0.5) if self.are_shares else softmax(rows, 1)
        rows = rows if self.are_shares else rows / 100 if rows.min() >= 0 else expit(rows)
        return np.column_stack([1 - rows, rows])

    def scale(self, options: Namespace, saved: str | None = None) -> str:
        """Return the scale from the flags, the fit or the names. Values can only raise a doubt."""
        if not self.is_lone and (options.positive or options.confidence):
            raise ValueError("--positive and --confidence are for one score in each row")
        logs = "logarithms" if self.is_lone and self.words & _names.LOG_PROBABILITY else "logits"
        if options.percent or options.from_logits:
            return "percentages" if options.percent else logs
        is_percent = saved == "percentages" or (not saved and self.words & _names.PERCENT)
        scale = "percentages" if is_percent else saved or (self.words & _names.LOGIT and logs)
        flag = "percent" if is_percent else "from-logits"
        given = options.percent if is_percent else options.from_logits
        if not scale or scale == "probabilities" or given is False:
            return "probabilities"
        is_open = not saved and len(self.sample) >= 10 and "%" not in text(self.columns[0].cells[0])
        if (is_open if self.is_lone else not is_percent) and self.share_within(1) == 1:
            doubt = f"{listing(self.names)} should hold {scale}, but looks like probabilities"
            raise Question(doubt, [f"--no-{flag}", f"--{flag}"])
        return scale

    def numbers(self) -> Array:
        parts = [column.numbers() for column in self.columns]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)

    def rescale(self, values: Array, scale: str) -> Array:
        """Return the numbers as checked probabilities or logits. No row depends on another."""
        from fastcal.metrics import bad_rows

        if scale == "percentages" and self.is_lone:
            values = values / [1 if "%" in text(cell) else 100 for cell in self.columns[0].cells]
        elif scale in ("percentages", "probabilities") and values.ndim > 1:
            is_percent = values.sum(1, keepdims=True) > 50
            values = values / np.where(is_percent, 100, 1) if is_percent.any() else values
        values = np.exp(values) if scale == "logarithms" else values
        if scale == "as they are" or not (bad := bad_rows(values, scale == "logits")).any():
            return values
        row, advice = values[bad.argmax()], "If they are logits, pass --from-logits"
        problem = f"add up to {row.sum():.6g}, not 1. {advice}; if one is missing, --scores; "
        problem += "if each is a class against the rest, divide each row by its sum"
        if scale == "logits" or np.isnan(row).any():
            problem = f"must be numbers with a finite largest one, got {row.max()}"
        elif self.is_lone or row.min() < 0:
            problem = f"include {row.min():.6g}. {advice}; if percentages, --percent"
        elif np.allclose(row, row.round(1)) and abs(row.sum() - 1) < 0.051 * len(row):
            problem = "are rounded to one decimal, and do not add up to 1. Save more digits"
        raise ValueError(f"{self.columns[0].first_of(bad)}: {listing(self.names)} {problem}")


def _runs(columns: Columns) -> list[Columns]:
    """Return the runs of neighbours that add up to 1 or to 100, whatever their names."""
    columns = [c for c in columns if c.has_fractions and np.nanmin(c.sample) >= 0]
    totals = np.cumsum([0, *(np.nanmean(c.sample.clip(0, 1e3)) for c in columns)])
    gaps = ((i, abs((totals - t) / n - 1)) for i, t in enumerate(totals) for n in (1, 100))
    best = sorted((gap.min(), i, gap.argmin()) for i, gap in gaps)[:100]
    return [run for _, i, end in best if (run := columns[i:end])[1:] and Scores(run).are_shares]


def _families(columns: Columns, classes: list[str], are_logits: bool) -> list[Columns]:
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
        is_named = len(keys & {*map(_names.key, middles)}) >= max(2, len(keys) / 2)
        if not shared & _names.SCORE:  # The features x0 and x1 are not named after labels 0 and 1.
            is_named &= shared <= {"class"} or not _names.whole_numbers(classes)
            sure += [[*family]] if is_named and any(c.has_fractions for c in family) else []
        elif is_named or (middles[1:] and Scores([*family]).are_shares):
            sure.append([*family])
        # Two columns of logits may be two models', unless they are for no and yes.
        elif len(family) > 2 or {*_names.indices(middles, "01")} == {0, 1}:
            possible += [[*family]] if shared & _names.LOGIT or are_logits else []
    return sure + [f for f in possible if all(set(f).isdisjoint(other) for other in sure)]


def _agree(first: Scores, second: Scores) -> bool:
    """Whether they say the same, as logits, their probabilities and the largest of those do."""
    a, b = first.probabilities[:100], second.probabilities[:100]
    if first.is_lone or second.is_lone:
        a, b = abs(a.max(1) - 0.5), abs(b.max(1) - 0.5)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=6e-3)


def find_scores(fields: Columns, classes: list[str], options: Namespace) -> Columns:
    """Find the scores among the fields, whose names may carry those of the classes."""
    of_classes = _names.PREDICTED | _names.LABEL  # pred_label and prob1_outcome hold classes.
    whole = {c for c in fields if c.words <= of_classes or "outcome" in c.words}
    numeric = [c for c in fields if c.is_numeric and (c.has_fractions or c not in whole)]
    is_lone = options.positive or options.predicted or options.correct
    flat = [column for column in numeric if not (column.is_list or is_lone)]
    named, runs = _families(flat, classes, bool(options.from_logits)), _runs(flat)
    unnamed = [*runs]
    for column in numeric:
        says_so = column.words & _names.SURELY_SCORE
        is_named = column.words & _names.SCORE or _names.class_in_name(column.name, classes)
        fits = says_so or Scores([column]).are_shares or options.from_logits or options.percent
        if column.has_fractions and is_named and (fits or column.is_list):
            named.append([column])
        elif says_so or "forecast" in column.words or (column.has_fractions and (is_named or fits)):
            unnamed.append([column])
    for run in runs:  # A named part, or a summary, vouches for a run.
        parts = (n for n in named if set(n) < set(run) or _agree(Scores(n), Scores(run)))
        named += [run] if any(parts) else []
    sets = list(map(set, named or unnamed))
    found = [Scores(in_class_order(s)) for s in named or unnamed if not any({*s} < o for o in sets)]
    summaries = _names.CONFIDENCE | _names.SUMMARY
    if not all(scores.is_lone for scores in found):  # A lone rival needs two classes.
        found = [s for s in found if not s.is_lone or not (classes[2:] or s.words & summaries)]
    found.sort(key=lambda s: (s.is_lone, not s.words & _names.LOGIT, len(s.words & summaries)))
    found = [s for i, s in enumerate(found) if not any(_agree(s, o) for o in found[:i][:30])]
    for column in (c for c in fields if c.words & _names.SURELY_SCORE and not c.is_numeric):
        is_sibling = found and found[0].words & column.words
        if not found or (is_sibling and _names.class_in_name(column.name, classes)):
            column.numbers()  # It belongs with the scores, and this says what is wrong with it.
    if not found:
        advice = "Pass --scores COL,COL,..., with --from-logits if they are logits"
        raise ValueError(f"no scores are among {listing([c.name for c in fields], 15)}. {advice}")
    first, choices = found[0], [scores.names for scores in found]
    # No sum shows whether unnamed columns beside scores that do not add up are further classes.
    if not first.words if first.columns[1:] else len(found) > 1:
        unknown = [c for c in flat if c.has_fractions and not c.words & (_names.KNOWN | {"loss"})]
        every = [c.name for c in flat if c in unknown or any(c in s.columns for s in found)]
        if len(every) > len(first.names) and (first.is_lone or not first.are_shares):
            choices.append(every)
    if len(choices) > 1:
        flags = (option("--scores", *names) for names in choices)
        raise Question("more than one set of columns could be the scores", flags)
    return list(first.columns)


def _is_clear(gains: Array, standard_errors: float) -> bool:
    return bool(gains.mean() > standard_errors * gains.std() / len(gains) ** 0.5)


def _check_fit(scores: Scores, label: Column, indices: Array, options: Namespace) -> bool:
    """Return whether an order of the classes, found on half of the rows, fits the rest better."""
    lifts, half = scores.probabilities - scores.probabilities.mean(0), len(scores.sample) // 2
    if half < 10 or scores.class_count > 2000:
        return False
    indices, rows = indices[scores.columns[0].sampled], np.arange(len(lifts))
    affinity = 1e-9 * np.eye(scores.class_count)
    np.add.at(affinity, indices[:half], lifts[:half])
    best = linear_sum_assignment(affinity, maximize=True)[1][indices]
    is_misordered = _is_clear((lifts[rows, best] - lifts[rows, indices])[half:], 4)
    if options.label_is_guess and half >= 15 and not _is_clear(lifts[rows, indices], 2):
        doubt = f"no column is named as labels, and the scores do not predict {label.name!r}"
        raise Question(doubt, [option("--label", label.name)])
    return is_misordered


def _first_number(label: Column, scores: Scores, names: list[str]) -> int:
    """Return whether labels count the classes from 0 or from 1."""
    zero, last = (label.share_among([str(end)]) for end in (0, scores.class_count))
    if zero or last:  # If both ends occur, the rarer is about to be refused.
        return int(last > zero)
    keys, argmax = label.keys[scores.columns[0].sampled], scores.probabilities.argmax(1)
    hits = [keys == argmax + first for first in (0, 1)]
    # With one label, the scores would only say which reading flatters them.
    shown = {n for n in (0, 1) if len(label.counts) > 1 and _is_clear(hits[n] - 2 * hits[1 - n], 1)}
    if len(readings := shown | {*_names.whole_numbers(names)[: _names.are_positions(names)]}) == 1:
        return readings.pop()
    doubt = f"{label.name!r} never holds 0, and may count the classes from 0 or from 1"
    raise Question(doubt, ["--first-label 0", "--first-label 1"])


def match_columns(label: Column, scores: Scores, options: Namespace) -> Match:
    names, first = max(scores.namings, key=label.share_among, default=[]), options.first_label
    values, count = [*label.counts], scores.class_count
    is_counted = not scores.classes and _names.are_positions(names)
    by_number = label.is_numeric and (is_counted or first is not None)
    if not values or (label.share_among(names) > 0.5 * label.is_numeric and not by_number):
        labels = names
    elif count == 2 and {_names.SIDES.get(_names.key(name)) for name in values[:2]} == {0, 1}:
        labels = sorted(values[:2], key=lambda name: _names.SIDES[_names.key(name)])
    elif label.is_numeric:
        start = _first_number(label, scores, names) if first is None else first
        labels = [str(number) for number in range(start, start + count)]
    elif len(values) == count and _names.are_positions([v.split(":")[0] for v in sorted(values)]):
        labels = sorted(values)  # Weka writes 1:no and 2:yes.
    else:
        advice = "Give the class of each score, in the scores' order, with --classes NAME,NAME,..."
        raise ValueError(f"{label.name!r} holds {listing(sorted(values))}. {advice}")
    if _check_fit(scores, label, indices := label.indices(labels), options):
        doubt = f"the scores fit {label.name!r} better with the classes in another order"
        if names not in ([], labels) and not scores.classes and first is None:
            raise ValueError(f"{doubt}. Give --scores in the labels' order, or give --classes")
        warnings.warn(f"{doubt}. Check --classes and --first-label", stacklevel=2)
    how = "matched to the scores by name" if labels is names else f"{listing(labels)} by position"
    return indices, labels if is_counted or not names else names, how


def match_lone(label: Column, scores: Scores, options: Namespace) -> Match:
    """Match labels to a lone score, whose class comes second."""
    name, positive = scores.names[0], options.positive or (scores.classes or [""])[-1]
    values = [value for value in label.counts if _names.key(value) != 0.5] or ["1"]
    sided = {_names.SIDES[k]: v for v in values[::-1] if (k := _names.key(v)) in _names.SIDES}
    classes = scores.classes or ([*sided.values()] if len(sided) == 2 else values[:2])
    if len(classes) == 1:
        other = str(int(0 in sided)) if sided else f"not {classes[0]}"
        classes = [*classes, positive if positive and not label.share_among([positive]) else other]
    share = 1 if scores.namings or not label.counts else label.share_among([*classes, "0.5"])
    if share < 1 and len(values) > 2 and positive and label.share_among([positive]):
        rest = [v for v in values if _names.key(v) != _names.key(positive)]
        found = label.indices([positive, *(v for v in rest if v.lower() not in _names.UNLABELLED)])
        how = f"{positive!r} against the rest, {listing(rest)}"
        return (found == 0).astype(int), [f"not {positive}", positive], how
    if share < 0.85:
        problem = f"{label.name!r} holds {listing(values)}, but a lone score is for two classes"
        raise ValueError(f"{problem}. Pass --positive CLASS, or --confidence with --predicted")
    clue = positive or _names.class_in_name(name, classes) or options.likelier
    choices = [option("--positive", each) for each in sorted(classes)]
    if (index := _names.indices([clue or "true"], classes)[0]) is None:
        raise Question(f"{name!r} must be the score of one of {listing(classes)}", choices)
    classes = [classes[1 - index], classes[index]]
    if _check_fit(scores, label, indices := label.indices(classes), options):
        doubt = f"{name!r} is lower where the label is {classes[1]!r}, so it may be the other's"
        if not clue:
            raise Question(doubt, choices)
        warnings.warn(doubt, stacklevel=2)
    return indices, classes, f"{name!r} is for {classes[1]!r}"


def match_predicted(label: Column, predicted: Column, options: Namespace) -> Array:
    """Return whether each prediction is the label."""
    spellings = set(predicted.texts) - {""}
    is_letters = all(len(name) == 1 for name in spellings)  # Then a is not A.
    classes = options.classes or sorted(spellings if is_letters else predicted.counts)
    if not label.share_among(classes):
        raise ValueError(f"{label.name!r} and {predicted.name!r} have no class in common")
    values = [v for v in label.counts if v.lower() not in _names.UNLABELLED | {"-1"}]
    found = zip(values, _names.indices(values, classes), strict=True)
    unseen = [value for value, index in found if index is None and not options.classes]
    if unseen and not label.is_numeric:
        warnings.warn(f"no row predicts {listing(unseen)}. Check the spelling", stacklevel=2)
    hits = label.indices([*classes, *unseen]) == predicted.indices(classes)
    if options.classes or not _names.whole_numbers([*predicted.counts, *label.counts]):
        return hits
    # One column may count from 1, and the other from 0.
    gaps, shift = label.keys - predicted.keys, (0 in predicted.keys) - (0 in label.keys)
    shift *= _is_clear((gaps == shift) - 2.0 * hits, 2)
    return gaps == (shift if options.first_label is None else options.first_label)


def from_one_hot(columns: list[Column], scores: Scores) -> tuple[Column, list[str] | None]:
    """Return each row's class, and the scores' classes. A row with no single 1 gets a bad label."""
    marks = np.column_stack([c.numbers() if c.is_numeric else c.indices("01") for c in columns])
    if marks.shape[1] != scores.class_count:
        raise ValueError(f"one-hot labels need {scores.class_count} places, got {marks.shape[1]}")
    own = _names.namings([column.name for column in columns])
    shared = [n for n in own if any(None not in _names.indices(n, o) for o in scores.namings)]
    classes = [*shared, *scores.namings, *own, [*map(str, range(marks.shape[1]))]][0]
    is_one_hot = (marks.max(1) == 1) & (marks.sum(1) == 1)
    other = np.where(marks.max(1) == 0.5, "0.5", "not one-hot")
    cells = np.where(is_one_hot, objects(classes)[marks.argmax(1)], other)
    label = Column(",".join(column.name for column in columns), cells, columns[0].rows)
    return label, scores.classes if shared else classes
