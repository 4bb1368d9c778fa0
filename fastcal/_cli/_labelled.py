"""A file's scores and labels, read and matched for a report or a fit."""

import re
from argparse import Namespace
from typing import Any

import numpy as np

from fastcal._cli import _classes, _names
from fastcal._cli._column import Column, objects
from fastcal._cli._find import fill_in_columns
from fastcal._cli._messages import Question, counted, listing, option
from fastcal._cli._read import read_tables
from fastcal._cli._scores import Scores
from fastcal._cli._source import open_source
from fastcal._cli._table import Table


def _typed(names: list[str]) -> list[Any]:
    """Return the classes as a Python user has them: numbers and booleans are not text."""
    "".join(names).encode()  # This refuses bytes that were not decoded.
    if (keys := list(map(_names.key, names))) in (["false", "true"], ["true", "false"]):
        return [key == "true" for key in keys]
    is_code = len(set(keys)) < len(keys) or any(re.match(r"0\d|\d{16}", name) for name in names)
    return [*names] if is_code else _names.whole_numbers(names) or [*names]


def _add_labels(table: Table, options: Namespace) -> None:
    """Put the columns of --labels-file beside the scores, row for row."""
    with open_source(options.labels_file, options) as source:
        (other,) = read_tables(source, in_blocks=False)
        if len(other.rows) != len(table.rows):
            raise ValueError(f"it has {len(other.rows):,} labels for {len(table.rows):,} rows")
        ids = [c for c in other.fields if c.words and c.words <= _names.IDENTIFIER]
        if any(
            (twin.keys != c.keys).any() for c in ids for twin in table.fields if twin.name == c.name
        ):
            raise ValueError(f"its rows are not in the order of the scores' {ids[0].name!r}")
    added = {column.name: column for column in other.fields if column not in ids}
    if not options.label and len(added) != 1:
        raise Question("one column must be the labels", (option("--label", n) for n in added))
    if not options.label:
        options.label = ["true label"]
        added = {"true label": Column("true label", added.popitem()[1].cells, table.rows)}
    table.fields = [*(c for c in table.fields if c.name not in added), *added.values()]


class Labelled:
    """What the library is given. The flags end up naming every column that was taken."""

    def __init__(self, options: Namespace) -> None:
        with open_source(options.file, options) as source:
            (table,) = read_tables(source, in_blocks=False)
            if options.labels_file:
                _add_labels(table, options)
            self._read(table, options)

    def _read(self, table: Table, options: Namespace) -> None:
        weights, groups = (
            table.select(options.weight and [options.weight]),
            table.select(options.group),
        )
        self.was_named, notes = bool(options.scores), options.notes
        is_open = options.confidence and not (options.predicted or options.correct)
        if is_open or not (options.scores and options.label):
            fill_in_columns(table, options, weights + groups)
        columns, truth, classes = (
            table.select(options.scores),
            table.select(options.label),
            table.classes,
        )
        if len({*truth, *columns}) < len(truth + columns):
            raise ValueError("a column is named twice among the labels and the scores")
        label, self.is_top_label = truth[0], bool(options.correct or options.predicted)
        if len(truth) > 1 or label.is_list:
            label, classes = _classes.from_one_hot(truth, Scores(columns, classes))
        kept = np.ones(len(table.rows), bool)
        for value in dict.fromkeys([*(options.skip_label or ()), "-100"]):
            is_letter = value.isalpha() and len(value) == 1 and value in label.texts  # a is not A.
            if (
                rows := label.texts == value if is_letter else label.keys == _names.key(value)
            ).any():
                notes.append(f"Left out {counted(rows.sum(), 'row')} labelled {value!r}")
                kept &= ~rows
        if not kept.any():
            raise ValueError("every row was left out")
        self.left_out, taken = int((~kept).sum()), slice(None) if kept.all() else kept
        self.label, self.scores = (
            label.take(taken),
            Scores([c.take(taken) for c in columns], classes),
        )
        self.predicted = options.predicted and table.select([options.predicted])[0].take(taken)
        numbers, self.scale = self.scores.numbers(), self.scores.scale(options)
        self.indices, classes, how = self._match(options)
        self.values, self.classes = self.scores.rescale(numbers, self.scale), _typed(classes)
        self.labels = objects(self.classes)[self.indices]
        self.groups = {group.name: group.take(taken).tidy() for group in groups} or None
        self.settings = {"classes": self.classes, "from_logits": self.scale == "logits"}
        for column in (weight.take(taken) for weight in weights):
            self.settings["sample_weight"] = values = column.numbers()
            column.refuse(~np.isfinite(values) | (values < 0), "not a finite number of 0 or more")
        role = "Confidence" if self.is_top_label else "Scores"
        notes.append(f"{role}: {listing(self.scores.names)} ({self.scale})")
        notes.append(f"{'Correct' if options.correct else 'Labels'}: {label.name!r} ({how})")
        if not weights and (unused := table.named("sample_weight") or table.named("weight")):
            notes.append(f"Rows count equally. To weigh them, pass --weight {unused[0].name}")

    def _match(self, options: Namespace) -> _classes.Match:
        if not self.is_top_label:
            match = _classes.match_lone if self.scores.is_lone else _classes.match_columns
            return match(self.label, self.scores, options)
        if self.scale == "logits":
            raise ValueError("a confidence must be a probability, which one logit does not give")
        if options.correct:
            return self.label.indices("01"), ["incorrect", "correct"], "whether it was right"
        hits = _classes.match_predicted(self.label, self.predicted, options)
        return hits.astype(int), ["incorrect", "correct"], f"against {self.predicted.name!r}"
