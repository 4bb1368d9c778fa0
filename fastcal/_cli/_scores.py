"""The columns that hold a model's scores, and the scale that those are on."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from fastcal._cli import _names
from fastcal._cli._column import Array, Column, text
from fastcal._cli._messages import Question, listing


class Scores:
    """A column for each class, one column of lists, or a lone number for each row."""

    def __init__(self, columns: Sequence[Column], classes: list[str] | None = None) -> None:
        self.columns, self.classes, self.names = columns, classes, [c.name for c in columns]
        self.words = frozenset.intersection(*(column.words for column in columns))
        self.is_lone = len(columns) == 1 and not columns[0].is_list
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
        is_unnamed = re.fullmatch(r"column\d+", self.names[0])
        return [self.classes] if self.classes else [] if is_unnamed else _names.namings(self.names)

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
        flag, given = (
            ("percent", options.percent) if is_percent else ("from-logits", options.from_logits)
        )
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
        elif np.allclose(self.sample, self.sample.round(1)) and abs(row.sum() - 1) < 0.051 * len(
            row
        ):
            problem = "are rounded to one decimal, and do not add up to 1. Save more digits"
        raise ValueError(f"{self.columns[0].first_of(bad)}: {listing(self.names)} {problem}")
