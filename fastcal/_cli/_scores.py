"""A model's scores: which columns hold them, on what scale, and what they say of other columns."""

import re
from argparse import Namespace
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats, which is slow, only when that is used.
from scipy.special import expit, softmax

from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._table import Array, Column, Columns, in_class_order, text
from fastcal._text import listing


class Scores:
    """A column for each class, one column of lists, or a lone number for each row."""

    def __init__(self, columns: Columns, classes: Any = None, multilabel: bool = False) -> None:
        self.columns, self.classes, self.names = columns, classes, [c.name for c in columns]
        self.words = frozenset.intersection(*(column.words for column in columns))
        self.is_lone = len(columns) == 1 and not columns[0].is_list
        self.are_apart = self.is_lone or multilabel  # Otherwise a row's scores add up.
        self.is_unnamed = bool(re.fullmatch(r"column\d+", self.names[0]))
        if len(columns) > 1 and any(column.is_list for column in columns):
            raise ValueError("a column of lists holds every class: give --scores no other column")
        self.sample = np.column_stack([column.sample for column in columns]).clip(-1e30, 1e30)
        self.sampled, self.class_count = columns[0].sampled, max(self.sample.shape[1], 2)
        self.is_high = bool(self.sample.min() >= 0.5 * (100 if self.sample.max() > 1.001 else 1))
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
        fits = rows.max(1) <= 1.001 if self.are_apart else np.abs(rows.sum(1) - 1) <= slack
        return float((fits & (rows.min(1) >= -0.001)).mean())

    @cached_property
    def probabilities(self) -> Array:
        """The sample as [n, C] probabilities, on its likeliest scale."""
        rows = np.nan_to_num(self.sample)
        if not self.is_lone:
            return rows / rows.sum(1)[:, None].clip(0.5) if self.are_shares else softmax(rows, 1)
        rows = rows if self.are_shares else rows / 100 if rows.min() >= 0 else expit(rows)
        return np.column_stack([1 - rows, rows])

    def class_above(self, column: Column) -> str | None:
        """Of two classes, return the value that the column has just where the second is likely."""
        for name in column.counts if self.class_count == len(column.counts) == 2 else ():
            chosen = column.keys[self.sampled] == _names.key(name)
            high, low = self.probabilities[chosen, 1], self.probabilities[~chosen, 1]
            # Rounding leaves ties at the threshold, but among few rows a tie shows a true label.
            if 0 < chosen.mean() < 1 and high.min() > low.max() - 1e-9 * (len(chosen) >= 10):
                return name
        return None

    def decide(self, column: Column) -> bool:
        """Whether the column follows from the scores in every row, as a prediction does."""
        probs, has_few = self.probabilities, len(self.sample) < 10
        if self.is_lone or (self.class_count == 2 and not has_few):
            return self.class_above(column) is not None
        untied = has_few | ((probs == probs.max(1, keepdims=True)).sum(1) == 1)
        return _names.is_renaming(column.keys[self.sampled[untied]], probs[untied].argmax(1))

    def predict(self, column: Column) -> bool:
        """Whether the scores differ among the column's values, or too few rows can show that."""
        codes, probs = pd.factorize(column.keys[self.sampled])[0], self.probabilities
        bins = probs.argmax(1) if self.class_count > 2 else probs[:, 1] > probs[:, 1].mean()
        has_few = len(codes) - np.bincount(codes).max() < 15
        return has_few or scipy.stats.chi2_contingency(pd.crosstab(bins, codes)).pvalue < 0.05

    def scale(self, options: Namespace, saved: str | None = None) -> str:
        """Return the scale from the flags, the fit or the names. Values can only raise a doubt."""
        if not self.is_lone and (options.positive or options.confidence):
            raise ValueError("--positive and --confidence are for one score in each row")
        logs = "logarithms" if self.are_apart and self.words & _names.LOG_PROBABILITY else "logits"
        if options.percent or options.from_logits:
            return "percentages" if options.percent else logs
        named = "percentages" if self.words & _names.PERCENT else self.words & _names.LOGIT and logs
        scale = saved or named or "probabilities"
        flag = "percent" if scale == "percentages" else "from-logits"
        if scale == "probabilities" or vars(options)[flag.replace("-", "_")] is False:
            return "probabilities"
        # A few rows may look like probabilities by chance, and so may the percentages of a fit.
        few = (20 if saved else 10) if self.are_apart else 3 if saved else 1
        is_sure = saved == "percentages" or "%" in str(self.columns[0].cells[0])
        if len(self.sample) >= few and not is_sure and self.share_within(1) == 1:
            doubt = f"{listing(self.names)} should hold {scale}, but looks like probabilities"
            raise Question(doubt, [f"--no-{flag}", f"--{flag}"])
        return scale

    def numbers(self) -> Array:
        parts = [column.numbers() for column in self.columns]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)

    def rescale(self, values: Array, scale: str) -> Array:
        """Return the numbers as checked probabilities or logits. No row depends on another."""
        from fastcal.metrics import bad_rows

        if scale == "percentages" and self.are_apart:
            units = [[1 if "%" in text(cell) else 100 for cell in c.cells] for c in self.columns]
            values = (values.T / np.squeeze(units)).T
        elif scale in ("percentages", "probabilities") and not self.are_apart:
            is_percent = values.sum(1, keepdims=True) > 50
            values = values / np.where(is_percent, 100, 1) if is_percent.any() else values
        values = np.exp(values) if scale == "logarithms" else values
        rows = values.ravel() if self.are_apart else values
        if scale == "as they are" or not (bad := bad_rows(rows, scale == "logits")).any():
            return values
        row, advice = rows[bad.argmax()], "If they are logits, pass --from-logits"
        if scale == "logits" or np.isnan(row).any():
            problem = f"must be numbers with a finite largest one, got {row.max()}"
        elif self.are_apart or row.min() < 0:
            problem = f"include {row.min():.6g}. {advice}; if percentages, --percent"
        elif np.allclose(row, row.round(1)) and abs(row.sum() - 1) < 0.051 * len(row):
            problem = "are rounded to one decimal, and do not add up to 1. Save more digits"
        else:
            problem = f"add up to {row.sum():.6g}, not 1. {advice}; if one is missing, --scores; "
            problem += "if each is a class against the rest, divide each row by its sum"
        place = self.columns[0].first_of(np.asarray(bad.reshape(len(values), -1).any(1)))
        raise ValueError(f"{place}: {listing(self.names)} {problem}")


def _runs(columns: Columns) -> list[Columns]:
    """Return the runs of neighbours that add up to 1 or to 100, whatever their names."""
    columns = [c for c in columns if c.has_fractions and np.nanmin(c.sample) >= 0]
    # The means must add up too, which finds the few runs that are worth checking row by row.
    totals = np.cumsum([0, *(np.nanmean(c.sample.clip(0, 1e3)) for c in columns)])
    gaps = ((i, abs((totals - t) / n - 1)) for i, t in enumerate(totals) for n in (1, 100))
    best = sorted((gap.min(), start, gap.argmin()) for start, gap in gaps)[:100]
    runs = (columns[start:end] for _, start, end in best if end - start > 1)
    return [run for run in runs if Scores(run).are_shares]


def _families(columns: Columns, classes: list[str], options: Namespace) -> list[Columns]:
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
        elif is_named or (middles[1:] and (options.multilabel or Scores([*family]).are_shares)):
            sure.append([*family])
        # Two columns of logits may be two models', unless they are for no and yes.
        elif len(family) > 2 or {*_names.indices(middles, "01")} == {0, 1}:
            possible += [[*family]] if shared & _names.LOGIT or options.from_logits else []
    return sure + [f for f in possible if all(set(f).isdisjoint(other) for other in sure)]


def find_scores(fields: Columns, classes: list[str], options: Namespace) -> Columns:
    """Find the scores among the fields, whose names may carry those of the classes."""
    of_classes = _names.PREDICTED | _names.LABEL  # pred_label and prob1_outcome hold classes.
    whole = {c for c in fields if c.words <= of_classes or "outcome" in c.words}
    numeric = [c for c in fields if c.is_numeric and (c.has_fractions or c not in whole)]
    is_lone = options.positive or options.predicted or options.correct
    flat = [column for column in numeric if not (column.is_list or is_lone)]
    named, unnamed = _families(flat, classes, options), _runs(flat)
    for column in numeric:
        says_so = column.words & _names.SURELY_SCORE
        is_named = column.words & _names.SCORE or _names.class_in_name(column.name, classes)
        fits = says_so or options.from_logits or options.percent or Scores([column]).are_shares
        if column.has_fractions and is_named and fits:
            named.append([column])
        elif says_so or "forecast" in column.words or (column.has_fractions and (is_named or fits)):
            unnamed.append([column])
    named += [run for run in unnamed if any(set(part) < set(run) for part in named)]
    sets = named or unnamed or [[c] for c in numeric if c.is_list and c.has_fractions]
    widest = {frozenset(s): s for s in sets if not any({*s} < {*other} for other in sets)}
    found = [Scores(in_class_order(columns)) for columns in widest.values()]
    if not all(scores.is_lone for scores in found):  # A lone rival needs two classes.
        summaries = _names.CONFIDENCE | _names.SUMMARY
        found = [s for s in found if not s.is_lone or not (classes[2:] or s.words & summaries)]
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
    return first.columns
