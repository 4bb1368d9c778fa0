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
from fastcal._cli import _labels, _names
from fastcal._cli._apply import info
from fastcal._cli._names import Question, option
from fastcal._cli._read import open_source
from fastcal._cli._scores import Scores
from fastcal._cli._table import Column, Table, objects
from fastcal._text import counted, listing


def _typed(names: list[str]) -> list[Any]:
    """Return the classes as a Python user has them: numbers and booleans are not text."""
    if (keys := list(map(_names.key, names))) in (["false", "true"], ["true", "false"]):
        return [key == "true" for key in keys]
    is_code = len(set(keys)) < len(keys) or any(re.match(r"0\d|\d{16}|LABEL_", n) for n in names)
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
            self._read(options, *source.tables())

    def _read(self, options: Namespace, table: Table) -> None:
        if options.labels_file:
            _add_labels(table, options)
        flags = dict(sample_weight=options.weight, counts=options.counts, clusters=options.clusters)
        extras = {name: table.select([flag])[0] for name, flag in flags.items() if flag}
        groups = table.select(options.group)
        named = table.select([name for name in options.features or () if "*" not in name])
        _labels.fill_in_columns(table, options, [*extras.values(), *groups, *named])
        columns, truth = table.select(options.scores), table.select(options.label)
        roles = [*truth, *columns, *extras.values()]
        if len({*roles}) < len(roles) or {*named} & {*truth}:
            raise ValueError("a column is named twice, and can have only one role")
        label, classes, notes = truth[0], table.classes or [], options.notes
        if (multilabel := options.multilabel) or len(truth) > 1 or label.is_list:
            marks, classes, how = _labels.match_marks(truth, Scores(columns, classes), multilabel)
            # Multilabel rows all stay, since their -100 is for one class alone.
            cells = np.zeros(len(marks)) if multilabel else _labels.from_one_hot(marks, classes)
            label = Column(",".join(column.name for column in truth), cells, table.rows)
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
        self.scores = Scores([column.take(taken) for column in columns], classes, multilabel)
        self.predicted = options.predicted and table.select([options.predicted])[0].take(taken)
        self.label, self.is_top_label = label.take(taken), bool(options.correct or self.predicted)
        numbers, self.scale = self.scores.numbers(), self.scores.scale(options)
        self.indices, classes, how = (marks, classes, how) if multilabel else self._match(options)
        "".join([*classes, *self.scores.names]).encode()  # This refuses undecoded bytes.
        self.values, self.classes = self.scores.rescale(numbers, self.scale), _typed(classes)
        self.labels = self.indices if multilabel else objects(self.classes)[self.indices]
        self.groups = {group.name: group.take(taken).tidy() for group in groups} or None
        # A wildcard takes only the columns that have no other role.
        features = [c for c in table.select(options.features) if c in named or c not in roles]
        if options.features and not features:
            raise ValueError("--features matches only columns that have another role")
        self.features = {column.name: column.take(taken).as_feature() for column in features}
        ids = (c for c in table.fields if c.words & _names.IDENTIFIER - {"fold"})
        self.ids = {c.key: c.take(taken) for c in ids if not c.words & _names.KNOWN}
        self.extras: Any = {name: column.take(taken) for name, column in extras.items()}
        for name, column in self.extras.items():
            self.extras[name] = values = column.texts if name == "clusters" else column.numbers()
            is_bad = values == "" if name == "clusters" else values < 0
            column.refuse(is_bad | (name == "counts" and values % 1 > 0), f"not valid as {name}")
        self.settings: Any = {"classes": self.classes, "from_logits": self.scale == "logits"}
        self.settings["multilabel"] = multilabel
        self.extras |= {"features": self.features} if features else {}
        role = "Confidence" if self.is_top_label else "Scores"
        notes.append(f"{role}: {listing(self.scores.names)} ({self.scale})")
        notes.append(f"{'Correct' if options.correct else 'Labels'}: {label.name!r} ({how})")
        notes += [f"Features: {listing([*self.features], 10)}"] if features else []

    def _match(self, options: Namespace) -> _labels.Match:
        if not self.is_top_label:
            match = _labels.match_lone if self.scores.is_lone else _labels.match_columns
            return match(self.label, self.scores, options)
        if self.scale == "logits":
            raise ValueError("a confidence must be a probability, which one logit does not give")
        if options.correct:
            return self.label.indices("01"), ["incorrect", "correct"], "whether it was right"
        hits = _labels.match_predicted(self.label, self.predicted, options)
        return hits.astype(int), ["incorrect", "correct"], f"against {self.predicted.name!r}"


def _next_command(step: str, options: Namespace) -> str:
    """Return the command for the report's next step, with the flags that reading the file took."""
    dropped = {"--html", "--title", "--group", "--bins", options.method == "none" and "--method"}
    new_files = {options.file: "NEW_FILE", options.labels_file: "NEW_LABELS"}
    changes: Any = {"counts": {"--weight": "--counts"}, "recheck": new_files}
    words = [part for word in options.arguments for part in re.split("(?<=^--weight)=", word)]
    kept = (w for last, w in itertools.pairwise(words) if not {last, w.split("=")[0]} & dropped)
    flags = shlex.join(changes.get(step, {}).get(word, word) for word in kept)
    return f"fit {flags} -o model.fastcal" if step == "calibrate" else f"report {flags}"


def report(options: Namespace) -> str:
    data = Labelled(options)
    title = (options.title or Path(options.file).name).encode(errors="replace").decode()
    settings = {"title": None if title == "-" else title, "random_state": options.seed}
    method = None if options.method == "none" else options.method
    settings |= {"method": method, "bins": options.bins, "groups": data.groups, **data.extras}
    if not data.is_top_label:
        found = fastcal.report(data.values, data.labels, **data.settings, **settings).to_dict()
        taken = {"scores": data.scores.names, "from_logits": data.scale == "logits"}
    elif options.weight:
        raise ValueError("--weight needs a score for each class: a report on confidence takes none")
    else:
        settings["predicted"] = data.predicted and data.predicted.tidy()
        found = fastcal.Report.from_confidence(data.values, data.indices, **settings).to_dict()
        taken = {"confidence": data.scores.names[0], "predicted": options.predicted}
    verdict = {k: re.sub(r"\b(counts|clusters)=", r"--\1", v) for k, v in found["verdict"].items()}
    verdict["command"] = f"fastcal {_next_command(verdict['step'], options)}"
    shown = fastcal.Report(found | {"verdict": verdict})
    if options.html is not None:
        fastcal._core.write_bytes(options.html, shown.to_html().encode())
        options.notes.append(f"Wrote {options.html}")
    taken |= {"correct" if options.correct else "label": data.label.name}
    found["input"] = taken | {"rows_left_out": data.left_out}
    return json.dumps(found, indent=2, allow_nan=False) if options.json else str(shown)


def _mean_probs(calibrator: Any, data: Labelled) -> list[float]:
    """Return the shares that the calibrator holds for, from which --prior will start."""
    weights = data.extras.get("sample_weight", np.ones(len(data.values)))
    weights, total = weights * data.extras.get("counts", 1), np.zeros(len(data.classes))
    for part in fastcal._core.row_slices(len(weights), len(total)):
        features = {name: values[part] for name, values in data.features.items()}
        given = {"features": features} if features else {}
        total += weights[part] @ calibrator.predict_proba(data.values[part], **given)
    return (total / total.sum()).tolist()


def fit(options: Namespace) -> str:
    data, path = Labelled(options), options.output
    scores, names = data.values, data.scores.names
    settings = data.settings | data.extras | {"random_state": options.seed}
    if not (data.scores.columns[0].is_list or data.scores.is_unnamed):
        scores = pd.DataFrame(scores, columns=names, copy=False)  # Python then matches by name too.
    calibrator = fastcal.calibrate(scores, data.labels, options.method, **settings)
    calibrator._source_ = {"columns": names, "scale": data.scale}
    if not options.multilabel:
        calibrator._source_["prior"] = _mean_probs(calibrator, data)
    calibrator.save(path)
    options.notes += ["", info(options, path), f"\nFitted on {len(scores):,} rows. Wrote {path}"]
    return f"Next: fastcal apply {shlex.quote(path)} NEW_FILE -o calibrated.csv"
