"""The columns that hold a model's scores, and the scale that those are on."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from fastcal._cli import _names
from fastcal._cli._column import Array, Column, text, widened
from fastcal._cli._messages import Question, listing


class Scores:
    """A column for each class, one column of lists, or a lone number for each row."""

    def __init__(self, columns: Sequence[Column], classes: list[str] | None = None) -> None:
        self.columns, self.classes, self.names = columns, classes, [c.name for c in columns]
        self.words = frozenset.intersection(*(column.words for column in columns))
        self.is_lone = len(columns) == 1 and not columns[0].is_list
        if len(columns) > 1 and any(column.is_list for column in columns):
            raise ValueError("a column of lists holds every class: give --scores no other column")
        self.sample = np.column_stack([column.sample for column in columns])
        self.class_count = max(self.sample.shape[1], 2)
        # Most rows settle this, and the others get an error that names them.
        self.are_shares = self.share_within(1) + (not self.is_lone) * self.share_within(100) >= 0.75

    @cached_property
    def namings(self) -> list[list[str]]:
        """The lists of names that the classes may have."""
        if self.classes and not len(self.classes) == len({*self.classes}) == self.class_count:
            raise ValueError(f"--classes must give {self.class_count} different names")
        is_unnamed = any(re.fullmatch(r"column\d+", name) for name in self.names)
        return [self.classes] if self.classes else [] if is_unnamed else _names.namings(self.names)

    def share_within(self, total: float) -> float:
        """Return the share of the sampled rows that are probabilities, out of that total."""
        rows = self.sample.clip(-1e30, 1e30) / total
        slack = min(0.011 + 0.005 * self.class_count, 0.25)  # Printing rounds every class.
        fits = rows[:, 0] <= 1.001 if self.is_lone else np.abs(rows.sum(1) - 1) <= slack
        return float((fits & (rows.min(1) >= -0.001)).mean())

    @cached_property
    def probabilities(self) -> Array:
        """The sample as [n, C] probabilities, on its likeliest scale."""
        rows = np.nan_to_num(self.sample).clip(-1e30, 1e30)
        if not self.is_lone:
            return rows / rows.sum(1)[:, None].clip(0.5) if self.are_shares else softmax(rows, 1)
        rows = rows if self.are_shares else rows / 100 if rows.min() >= 0 else expit(rows)
        return np.column_stack([1 - rows, rows])

    def lifts(self, indices: Array) -> Array:
        """Return how far each sampled row's score for its label is above that class's mean."""
        lifts = self.probabilities - self.probabilities.mean(0)
        return lifts[range(len(lifts)), indices[self.columns[0].rows.sampled[: len(lifts)]]]

    def class_above(self, column: Column) -> str | None:
        """Return the value that the column has exactly where a lone score is high, if any."""
        for name in column.counts if self.is_lone and len(set(column.sampled_keys)) == 2 else ():
            chosen = np.array([key == _names.key(name) for key in column.sampled_keys])
            if chosen.any() and self.sample[chosen].min() > self.sample[~chosen].max():
                return name
        return None

    def is_confidence_of(self, predicted: Column) -> bool:
        """Whether a lone score is that of the predicted class, and not of one fixed class."""
        classes, says_so = [*predicted.counts], bool(self.words & _names.CONFIDENCE)
        is_high = bool(self.probabilities[:, 1].min() >= 0.5)
        if _names.class_in_name(self.names[0], classes):
            return False
        if self.class_above(predicted) or len(classes) < 2:
            return is_high and says_so
        return is_high or says_so or predicted.share_among(classes[:2]) < 0.98

    def scale(self, options: Namespace, saved: str | None = None) -> str:
        """Return the scale from the flags, the fit or the names. Values can only raise a doubt."""
        if not self.is_lone and (options.positive or options.confidence):
            raise ValueError("--positive and --confidence are for one score in each row")
        logs = "logarithms" if self.is_lone and self.words & _names.LOG_PROBABILITY else "logits"
        if options.percent or options.from_logits:
            return "percentages" if options.percent else logs
        percent = "percentages" if self.words & _names.PERCENT else "probabilities"
        scale = saved or (logs if self.words & _names.LOGIT else percent)
        flag = "percent" if scale == "percentages" else "from-logits"
        if scale == "probabilities" or vars(options)[flag.replace("-", "_")] is False:
            return "probabilities"
        is_clear = len(self.sample) >= 10 or not self.is_lone
        if scale == "percentages":
            is_clear = self.is_lone and not saved and "%" not in text(self.columns[0].cells[0])
        if is_clear and self.share_within(1) == 1:
            doubt = f"{listing(self.names)} should hold {scale}, but looks like probabilities"
            raise Question(doubt, [f"--no-{flag}", f"--{flag}"])
        return scale

    def read(self, scale: str) -> Array:
        """Return every row as probabilities or logits. No row's value depends on another row."""
        parts = [column.numbers() for column in self.columns]
        values = parts[0] if len(parts) == 1 else np.column_stack([*map(widened, parts)])
        if scale == "percentages" and self.is_lone:
            return widened(values) / [1 if "%" in text(c) else 100 for c in self.columns[0].cells]
        if scale in ("percentages", "probabilities") and self.share_within(100) * (values.ndim > 1):
            return widened(values) / np.where(widened(values).sum(1) > 50, 100, 1)[:, None]
        return np.exp(widened(values)) if scale == "logarithms" else values

    def refuse_bad_rows(self, values: Array, scale: str) -> None:
        """Name the first line whose scores the library would refuse, if there is one."""
        from fastcal.metrics import bad_rows

        values, rows = np.asarray(widened(values), float), self.columns[0].rows
        if not (bad := bad_rows(values, scale == "logits") & rows.kept).any():
            return
        row, advice = values[bad.argmax()], "If they are logits, pass --from-logits"
        if scale == "logits" or np.isnan(row).any():
            problem = f"must be numbers with a finite largest one, got {np.max(row)}"
        elif self.is_lone or row.min() < 0:
            problem = f"include {row.min():.6g}. {advice}; if percentages, --percent"
        elif np.allclose(values, values.round(1)) and abs(row.sum() - 1) <= 0.0501 * len(row):
            problem = "are rounded to one decimal, and do not add up to 1. Save more digits"
        else:
            problem = f"add up to {row.sum():.6g}, not 1. {advice}; if one is missing, --scores"
            problem += "; if each is a class against the rest, divide each row by its sum"
        raise ValueError(f"{rows.first_of(bad)}: the scores in {listing(self.names)} {problem}")
