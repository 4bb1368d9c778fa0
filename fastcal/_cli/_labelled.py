"""fastcal report and fastcal fit, which read scores together with their labels."""

import itertools
import json
import re
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastcal
from fastcal._cli import _names, _scores
from fastcal._cli._names import Question, counted, listing, option
from fastcal._cli._read import open_source
from fastcal._cli._roles import fill_in_columns
from fastcal._cli._scores import Scores
from fastcal._cli._table import Column, Table, objects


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
        (other,) = source.tables()
        if len(other.rows) != len(table.rows):
            raise ValueError(f"it has {len(other.rows):,} labels for {len(table.rows):,} rows")
        ids = [c for c in other.fields if c.words and c.words <= _names.IDENTIFIER]
        if any((twin.keys != c.keys).any() for c in ids for twin in table.named(c.name)):
            raise ValueError(f"its rows are not in the order of the scores' {ids[0].name!r}")
    added = [column for column in other.fields if column not in ids]
    if not options.label:
        if len(added) != 1:
            raise Question("one column is the labels", (option("--label", c.name) for c in added))
        options.label, added = ["true label"], [Column("true label", added[0].cells, table.rows)]
    table.fields = [c for c in table.fields if all(c.name != a.name for a in added)] + added


class Labelled:
    """What the library is given. The flags end up naming every column that was taken."""

    def __init__(self, options: Namespace) -> None:
        with open_source(options.file, options) as source:
            (table,) = source.tables()
            if options.labels_file:
                _add_labels(table, options)
            self._read(table, options)

    def _read(self, table: Table, options: Namespace) -> None:
        weights = table.select(options.weight and [options.weight])
        groups = table.select(options.group)
        self.was_named, notes = bool(options.scores), options.notes
        is_open = options.confidence and not (options.predicted or options.correct)
        if is_open or not (options.scores and options.label):
            fill_in_columns(table, options, weights + groups)
        columns, truth = table.select(options.scores), table.select(options.label)
        label, classes = truth[0], table.classes
        if len({*truth, *columns}) < len(truth + columns):
            raise ValueError("a column is named twice among the labels and the scores")
        self.is_top_label = bool(options.correct or options.predicted)
        if len(truth) > 1 or label.is_list:
            label, classes = _scores.from_one_hot(truth, Scores(columns, classes))
        kept = np.ones(len(table.rows), bool)
        for value in dict.fromkeys([*(options.skip_label or ()), "-100"]):
            is_letter = value.isalpha() and len(value) == 1 and value in label.texts  # a is not A.
            rows = label.texts == value if is_letter else label.keys == _names.key(value)
            if rows.any():
                notes.append(f"Left out {counted(rows.sum(), 'row')} labelled {value!r}")
                kept &= ~rows
        if not kept.any():
            raise ValueError("every row was left out")
        self.left_out, taken = int((~kept).sum()), slice(None) if kept.all() else kept
        self.label = label.take(taken)
        self.scores = Scores([column.take(taken) for column in columns], classes)
        self.predicted = options.predicted and table.select([options.predicted])[0].take(taken)
        numbers, self.scale = self.scores.numbers(), self.scores.scale(options)
        self.indices, classes, how = self._match(options)
        self.values, self.classes = self.scores.rescale(numbers, self.scale), _typed(classes)
        self.labels = objects(self.classes)[self.indices]
        self.groups = {group.name: group.take(taken).tidy() for group in groups} or None
        self.settings: Any = {"classes": self.classes, "from_logits": self.scale == "logits"}
        for column in (weight.take(taken) for weight in weights):
            self.settings["sample_weight"] = values = column.numbers()
            column.refuse(~np.isfinite(values) | (values < 0), "not a finite number of 0 or more")
        role = "Confidence" if self.is_top_label else "Scores"
        notes.append(f"{role}: {listing(self.scores.names)} ({self.scale})")
        notes.append(f"{'Correct' if options.correct else 'Labels'}: {label.name!r} ({how})")
        if not weights and (unused := table.named("sample_weight") or table.named("weight")):
            notes.append(f"Rows count equally. To weigh them, pass --weight {unused[0].name}")

    def _match(self, options: Namespace) -> _scores.Match:
        if not self.is_top_label:
            match = _scores.match_lone if self.scores.is_lone else _scores.match_columns
            return match(self.label, self.scores, options)
        if self.scale == "logits":
            raise ValueError("a confidence must be a probability, which one logit does not give")
        if options.correct:
            return self.label.indices("01"), ["incorrect", "correct"], "whether it was right"
        hits = _scores.match_predicted(self.label, self.predicted, options)
        return hits.astype(int), ["incorrect", "correct"], f"against {self.predicted.name!r}"


def _next_command(options: Namespace, repair: dict[str, Any] | None) -> str:
    """Return what to run next, with the flags that were needed to read the file."""
    dropped = {"--html", "--group", "--title", "--bins", *([] if repair else ["--method"])}
    pairs = itertools.pairwise(options.arguments)
    flags = shlex.join(word for last, word in pairs if not {last, word.split("=")[0]} & dropped)
    if repair is None:
        return f"To see whether calibrating would help: fastcal report {flags}"
    opening = "Next" if repair["helps"] else "No repair is called for. To fit one all the same"
    return f"{opening}: fastcal fit {flags} -o model.fastcal"


def report(options: Namespace) -> str:
    data = Labelled(options)
    title = (options.title or Path(options.file).name).encode(errors="replace").decode()
    settings = {"title": None if title == "-" else title, "random_state": options.seed}
    method = None if options.method == "none" else options.method
    settings |= {"method": method, "bins": options.bins, "groups": data.groups}
    if not data.is_top_label:
        report = fastcal.report(data.values, data.labels, **data.settings, **settings)
        taken = {"scores": data.scores.names, "from_logits": data.scale == "logits"}
    elif options.weight:
        raise ValueError("--weight needs a score for each class: a report on confidence takes none")
    else:
        settings["predicted"] = data.predicted and data.predicted.tidy()
        report = fastcal.Report.from_confidence(data.values, data.indices, **settings)
        taken = {"confidence": data.scores.names[0], "predicted": options.predicted}
    found = report.to_dict()
    following = _next_command(options, found["repair"])
    if options.html is not None:
        from fastcal._core import write_bytes

        verdict = found["verdict"] | {"details": f"{found['verdict']['details']}\n{following}"}
        write_bytes(options.html, fastcal.Report(found | {"verdict": verdict}).to_html().encode())
        options.notes.append(f"Wrote {options.html}")
    if not options.json:
        return f"{report}\n\n{following}"
    taken["correct" if options.correct else "label"] = data.label.name
    taken["rows_left_out"] = data.left_out
    return json.dumps(found | {"input": taken}, indent=2, allow_nan=False)


def fit(options: Namespace) -> str:
    data, path = Labelled(options), options.output
    from fastcal._cli._info import info  # This imports torch.

    scores, names, seed = data.values, data.scores.names, {"random_state": options.seed}
    "".join(names).encode()  # This refuses bytes that were not decoded.
    if not (data.scores.columns[0].is_list or data.scores.is_unnamed):
        scores = pd.DataFrame(scores, columns=names, copy=False)  # Python then matches by name too.
    calibrator = fastcal.calibrate(scores, data.labels, options.method, **data.settings, **seed)
    calibrator._source_ = {"columns": names, "scale": data.scale, "named": data.was_named}
    calibrator.save(path)
    options.calibrator = path
    options.notes += ["", info(options), f"\nFitted on {len(scores):,} rows. Wrote {path}"]
    return f"Next: fastcal apply {shlex.quote(path)} NEW_FILE -o calibrated.csv"
