"""The columns that hold a model's scores, and the scale that those are on."""

import dataclasses
import functools
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from fastcal._cli import _names
from fastcal._cli._column import Column, Rows
from fastcal._cli._table import Table
from fastcal._core import Array
from fastcal.metrics import bad_rows

_MOST = 0.75  # of the rows settle what columns are; the rest then get an error each


def are_probabilities(values: Array) -> bool:
    """In most rows, allowing for rounding as the metrics do."""
    return bool((~bad_rows(values, False)).mean() >= _MOST)


@dataclasses.dataclass(frozen=True)
class Scores:
    """A column for each class, one column of lists, or a lone number for each row."""

    columns: tuple[Column, ...]

    @staticmethod
    def in_class_order(columns: Sequence[Column]) -> "Scores":
        """Numbered columns go by their numbers, since p10 is often sorted before p2."""
        for names in _names.namings([column.name for column in columns]):
            numbers = _names.whole_numbers(names)
            if numbers and max(numbers) - min(numbers) == len(numbers) - 1:
                return Scores(tuple(columns[place] for place in np.argsort(numbers)))
        return Scores(tuple(columns))

    @property
    def names(self) -> list[str]:
        return [_names.spelling(column.name) for column in self.columns]

    @property
    def is_lone(self) -> bool:
        return len(self.columns) == 1 and not self.columns[0].is_list

    @property
    def is_list(self) -> bool:
        return self.columns[0].is_list

    @property
    def class_count(self) -> int:
        return 2 if self.is_lone else self.sample.shape[1]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Those that all the columns share."""
        return frozenset.intersection(*(column.words for column in self.columns))

    @functools.cached_property
    def sample(self) -> Array:
        parts = [
            c.numbers()[c.rows.sampled] if c.sample is None else c.sample for c in self.columns
        ]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)

    @functools.cached_property
    def is_normalised(self) -> bool:
        """Whether these are probabilities, or percentages that show themselves to be."""
        may_be_percent = not self.is_lone or bool(self.words & _names.PERCENT)
        return are_probabilities(self.sample) or (
            may_be_percent and are_probabilities(self.sample / 100)
        )

    def sample_probabilities(self) -> Array:
        """[n, C] on the likeliest scale, to compare two readings."""
        values = self.sample
        if not self.is_normalised:
            values = expit(values) if self.is_lone else softmax(np.nan_to_num(values), axis=1)
        elif not are_probabilities(values):
            values = values / 100
        return np.column_stack([1 - values, values]) if self.is_lone else values

    def flag(self) -> str:
        """The option that chooses these columns."""
        names = self.names
        if len(names) > 4:
            shared = _names.shared_affixes(names)
            prefix, suffix = max(sorted(shared), key=lambda affixes: len("".join(affixes)))
            names = [f"{prefix}*{suffix}"] if prefix or suffix else [*names[:3], "..."]
        return _names.option("--scores", ",".join(names))

    def namings(self, table: Table, given: list[str] | None) -> list[list[str]]:
        """What the classes may be called, if anything says."""
        if given:
            if len(given) != self.class_count or len(set(given)) < len(given):
                raise ValueError(
                    f"--classes must give {self.class_count} different names, one for each class "
                    f"of {_names.listing(self.names)}; got {_names.listing(given)}"
                )
            return [given]
        if len(self.columns) > 1 and table.has_header:
            return _names.namings(self.names)
        if table.classes and len(table.classes) != self.class_count:
            raise ValueError(
                f"the file names {len(table.classes)} classes, but its scores have "
                f"{self.class_count}. Pass --classes"
            )
        return [table.classes] if table.classes else []

    def take(self, rows: Rows, kept: Array) -> "Scores":
        return Scores(tuple(column.take(rows, kept) for column in self.columns))

    def describe(self, from_logits: bool) -> str:
        kind = "logits" if from_logits else "probabilities"
        size = f", {self.class_count:,} in each row" if self.is_list else ""
        return f"Scores: {_names.listing(self.names)} ({kind}{size})"

    def numbers(self) -> Array:
        parts = [column.numbers() for column in self.columns]
        if len(parts) > 1 and any(part.ndim > 1 for part in parts):
            raise ValueError("a column of lists holds every class: give --scores no other column")
        return parts[0] if len(parts) == 1 else np.column_stack(parts)

    def read(
        self, options: Namespace, notes: list[str], expect_logits: bool = False
    ) -> tuple[Array, bool]:
        """Checked values, and whether they are logits."""
        values = self.numbers()
        is_lone_log = self.is_lone and self.words & _names.LOG_PROBABILITY and values.max() <= 0
        if is_lone_log:
            notes.append(f"Read {self.names[0]!r} as the logarithm of a probability")
            values, from_logits = np.exp(values), False
        else:
            from_logits = self._are_logits(options, expect_logits)
        if not from_logits and self._are_percentages(values, options):
            notes.append("Read the scores as percentages")
            values = values / 100
        if (bad := bad_rows(values, from_logits)).any():
            raise self._complaint(values, bad, from_logits)
        return values, from_logits

    def _are_logits(self, options: Namespace, expected: bool) -> bool:
        if options.from_logits is not None or options.percent:
            return bool(options.from_logits)
        if self.words & _names.LOGIT:
            if not bad_rows(self.sample, False).any() and len(self.sample) >= 10:
                raise ValueError(
                    f"{_names.listing(self.names)} is named as logits but looks like "
                    "probabilities. Pass --from-logits or --no-from-logits"
                )
            return True
        shows_otherwise = not self.is_lone or self.words & (_names.PROBABILITY | _names.CONFIDENCE)
        return expected and not (shows_otherwise and self.is_normalised)

    def _are_percentages(self, values: Array, options: Namespace) -> bool:
        if any("%" in str(cell) for cell in self.columns[0].cells[:100] if isinstance(cell, str)):
            return False  # each cell has said so itself
        if self.is_lone and self.words & _names.PERCENT and values.max() > 1.001:
            return True
        return options.percent or (self.is_normalised and not are_probabilities(self.sample))

    def _complaint(self, values: Array, bad: Array, from_logits: bool) -> ValueError:
        row, first = values[bad.argmax()], self.columns[0]
        where = f"{first.rows.first_of(bad)}: the scores in {_names.listing(self.names, 4)}"
        if from_logits:
            return ValueError(f"{where} must have a finite largest logit, got {row.max()}")
        advice = "If they are logits, pass --from-logits"
        if self.is_lone:
            if values.min() >= 0 and values.max() <= 100:
                advice += "; if percentages, --percent"
            return first.complaint(bad, f"which is not a probability. {advice}")
        if row.min() < 0:
            return ValueError(f"{where} are not probabilities: one is {row.min():.6g}. {advice}")
        problem = f"{where} add up to {row.sum():.6g}, not 1"
        is_in_tenths = np.allclose(values, values.round(1)) and values.max() <= 1
        if is_in_tenths and abs(row.sum() - 1) <= 0.0501 * len(row):
            return ValueError(f"{problem}. They are rounded to one decimal: save more digits")
        return ValueError(
            f"{problem}. {advice}; if a class is missing or a column is not one, pass --scores"
        )


def given_scores(table: Table, options: Namespace) -> Scores | None:
    if options.confidence:
        return Scores((table.column(options.confidence, "--confidence"),))
    if not options.scores:
        return None
    columns = table.select(options.scores, "--scores")
    is_listed = len(columns) == len(options.scores)
    return Scores(tuple(columns)) if is_listed else Scores.in_class_order(columns)
