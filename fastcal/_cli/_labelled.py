"""A file's scores and labels, read and matched for a report or a fit."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcal._cli import _classes, _names
from fastcal._cli._column import BFLOAT16, LEFT_OUT, Array, Column, Rows, objects
from fastcal._cli._find_labels import fill_in_columns
from fastcal._cli._messages import Question, counted, listing, option
from fastcal._cli._read import read_tables
from fastcal._cli._scores import Scores
from fastcal._cli._source import open_source
from fastcal._cli._table import Table


def _typed(names: list[str]) -> list[Any]:
    """Return the classes as a Python user has them: numbers and booleans are not text."""
    "".join(names).encode()  # This refuses bytes that were not decoded.
    keys = list(map(_names.key, names))
    if keys in (["false", "true"], ["true", "false"]):
        return [key == "true" for key in keys]
    is_code = len(set(keys)) < len(keys) or any(re.match(r"0\d|\d{16}", name) for name in names)
    return [*names] if is_code else _names.whole_numbers(names) or [*names]


def _with_labels(table: Table, options: Namespace, notes: list[str]) -> Table:
    """Put the columns of --labels-file beside the scores, row for row."""
    with open_source(options.labels_file, options, notes) as source:
        (other,) = read_tables(source, in_blocks=False)
        if (count := len(other.rows.kept)) != len(table.rows.kept):
            raise ValueError(f"it has {count:,} labels for {len(table.rows.kept):,} rows of scores")
        ids = [c for c in other.fields if c.words and c.words <= _names.IDENTIFIER]
        if any(twin.sampled_keys != c.sampled_keys for c in ids for twin in table.named(c.name)):
            raise ValueError(f"its rows are not in the order of the scores' {ids[0].name!r}")
    added = {column.name: column.cells for column in other.fields if column not in ids}
    if not options.label:
        if len(added) != 1:
            raise Question("one column must be the labels", (option("--label", n) for n in added))
        added, options.label = {"true label": added.popitem()[1]}, ["true label"]
    columns = [column for column in table.columns if column.name not in added]
    columns += [Column(name, cells, table.rows) for name, cells in added.items()]
    return dataclasses.replace(table, columns=columns, classes=table.classes or other.classes)


def _kept_rows(label: Column, skipped: list[str], notes: list[str]) -> Rows:
    kept = label.rows.kept
    for value in dict.fromkeys([*skipped, str(LEFT_OUT)]):
        is_letter = value.isalpha() and len(value) == 1 and value in label.spellings  # a is not A.
        same = str if is_letter else _names.key
        if (rows := label.per_row([same(name) == same(value) for name in label.spellings])).any():
            notes.append(f"Left out {counted(rows.sum(), 'row')} labelled {value!r}")
            kept = kept & ~rows
    if not kept.any():
        raise ValueError("every row was left out")
    return dataclasses.replace(label.rows, kept=kept)


def _weights(column: Column) -> Array:
    weights = column.numbers()
    bad = ~np.isfinite(weights) | (weights < 0) if weights.ndim == 1 else column.rows.kept
    column.refuse(bad, "not a finite number of 0 or more")
    return np.where(column.rows.kept, weights, 0)


class Labelled:
    """What the library is given. The flags end up naming every column that was taken."""

    def __init__(self, table: Table, options: Namespace, notes: list[str]) -> None:
        # These columns of numbers go to the library under the names of its arguments.
        weights = {"sample_weight": table.column(options.weight)} if options.weight else {}
        groups = table.select(options.group or [])
        self.was_named, self.has_header = bool(options.scores), table.header is not None
        if not (options.scores and options.label):
            fill_in_columns(table, options, [*weights.values(), *groups])
        columns, classes = table.select(options.scores), options.classes or table.classes
        truth = [table.column(options.correct)] if options.correct else table.select(options.label)
        if set(truth) & set(columns):
            raise ValueError("a column cannot hold both the labels and the scores")
        label, self.is_top_label = truth[0], bool(options.correct or options.predicted)
        if len(truth) > 1 or label.is_list:
            label, classes = _classes.from_one_hot(truth, Scores(columns, classes))
        rows = _kept_rows(label, options.skip_label or [], notes)
        self.label = label.within(rows)
        self.predicted = options.predicted and table.column(options.predicted).within(rows)
        self.scores = Scores([column.within(rows) for column in columns], classes)
        self.scale = self.scores.scale(options)
        self.values = self.scores.read(self.scale)
        self.indices, classes, how = self._match(options)
        self.classes = _typed(classes)
        self.arguments: dict[str, Any] = {k: _weights(c.within(rows)) for k, c in weights.items()}
        if groups:
            self.arguments["groups"] = {group.name: group.tidy() for group in groups}
        role = "Confidence" if self.is_top_label else "Scores"
        notes.append(f"{role}: {listing(self.scores.names)} ({self.scale})")
        notes.append(f"{'Correct' if options.correct else 'Labels'}: {label.name!r} ({how})")
        if not weights and (unused := table.named("sample_weight") or table.named("weight")):
            notes.append(f"Rows count equally. To weigh them, pass --weight {unused[0].name}")

    def _match(self, options: Namespace) -> _classes.Match:
        label, scores, outcomes = self.label, self.scores, ["incorrect", "correct"]
        if self.is_top_label and self.scale == "logits":
            raise ValueError("a confidence must be a probability, which one logit does not give")
        if options.correct:
            return label.indices(["0", "1"]), outcomes, "whether it was right"
        if self.predicted:
            hits = _classes.match_predicted(label, self.predicted, options)
            return hits, outcomes, f"against {self.predicted.name!r}"
        match = _classes.match_lone if scores.is_lone else _classes.match_columns
        indices, classes, how = match(label, scores, options)
        is_testable = options.label_is_guess and len(scores.sample) >= 30
        if is_testable and not _classes.is_clearly_positive(scores.lifts(indices), 2):
            doubt = f"no column is named as labels, and the scores do not predict {label.name!r}"
            raise Question(doubt, [option("--label", label.name)])
        return indices, classes, how

    def call(self, function: Callable[..., Any], scores: Any, **settings: Any) -> Any:
        """Call ``fastcal.report`` or ``fastcal.calibrate``, which check the scores."""
        import torch

        if self.values.dtype == BFLOAT16:
            scores = torch.from_numpy(self.values.view(np.int16)).view(torch.bfloat16)
        labels = objects([*self.classes, LEFT_OUT])[self.indices.clip(-1)]
        settings |= {"classes": self.classes, "from_logits": self.scale == "logits"}
        try:
            return function(scores, labels, **settings, **self.arguments)
        except ValueError:
            self.scores.refuse_bad_rows(self.values, self.scale)
            raise


def read_labelled(options: Namespace, notes: list[str]) -> Labelled:
    with open_source(options.file, options, notes) as source:
        (table,) = read_tables(source, in_blocks=False)
        table = _with_labels(table, options, notes) if options.labels_file else table
        return Labelled(table, options, notes)
