"""fastcal report and fastcal fit, which find the labels that no flag names, or ask for them."""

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
from fastcal._cli._scores import Columns, Scores, find_scores
from fastcal._cli._table import Array, Column, Table, objects


def _is_same_split(first: Array, second: Array) -> bool:
    return len(set(zip(first, second, strict=False))) == len(set(first)) == len(set(second)) > 1


def _class_above(scores: Scores, column: Column) -> str | None:
    """Return the value that the column has exactly where a lone score is high, if any."""
    for name in column.counts if scores.is_lone and len(column.counts) == 2 else ():
        chosen = column.keys[column.sampled] == _names.key(name)
        if 0 < chosen.mean() < 1 and scores.sample[chosen].min() > scores.sample[~chosen].max():
            return name
    return None


def _only(columns: Columns, flag: str) -> Column:
    """Return the one reading. A class's number and its name are one, but won and lost are two."""
    first, *rivals = sorted(columns, key=lambda column: not column.is_numeric)
    for rival in rivals:
        is_renamed = first.is_worded != rival.is_worded and _is_same_split(first.keys, rival.keys)
        if not (is_renamed or (first.keys == rival.keys).all()):
            choices = (option(flag, column.name) for column in columns)
            raise Question(f"more than one column fits {flag}", choices)
    return first


def _could_label(column: Column, count: int) -> bool:
    """Whether its name or its values allow it. Most rows decide, so that a slip is reported."""
    rows = [n for name, n in column.counts.items() if name.lower() not in _names.UNLABELLED]
    fits = sum(rows[:count]) >= 0.9 * sum(rows) and (len(rows) >= count or column.is_numeric)
    fits &= not column.words & _names.IDENTIFIER and len(rows) < len(column.cells)
    return len(column.counts) > 1 and bool(fits or column.words & _names.LABEL)


def _label(scores: Scores, others: Columns, count: int) -> Column:
    plain, top = [c for c in others if c.is_plain_label], scores.probabilities.argmax(1)
    worded = [column for column in others if column.is_worded]
    spelled = [c for c in worded if any(c.share_among(names) > 0.5 for names in scores.namings)]
    spelled += [c for c in worded if _names.class_in_name(scores.names[0], [*c.counts])]
    pool = [c for c in others if c in plain + spelled or _could_label(c, count)]
    echoes = [c for c in pool if _is_same_split(c.keys[c.sampled], top) or _class_above(scores, c)]
    # Many tools call their own predictions "label", and LIBSVM calls them "labels".
    varied = [column for column in pool if column not in echoes and len(column.counts) > 1]
    sure = [c for c in pool if c in varied or (c in plain and c.words - {"label", "labels"})]
    if not (found := [c for c in sure if c in plain + spelled] or pool):
        raise ValueError("no column of labels was found. Pass --label COL, or --labels-file FILE")
    label = _only(found := [c for c in found if c in plain and c in spelled] or found, "--label")
    label = next((column for column in found if column in spelled), label)
    is_libsvm = (label.name, label.rows.name) == ("labels", "line")
    if label in echoes and (label not in plain or is_libsvm):
        doubt = f"{label.name!r} equals the model's prediction in every row. Add the true labels"
        raise Question(f"{doubt}, unless it is never wrong", [option("--label", label.name)])
    return label


def _find_roles(scores: Scores, labels: Columns, others: Columns, options: Namespace) -> None:
    """Find the labels, and whether a lone score is the confidence of a predicted class."""
    name, is_open = scores.names[0], scores.is_lone and not options.positive
    asked = options.confidence or options.predicted
    is_high = scores.probabilities[:, 1].min() >= 0.5
    guesses = [c for c in others if c.words & _names.OUTPUT and not c.words & _names.TRUTH]
    has_truth = any(c.is_plain_label and c.words & _names.TRUTH for c in labels + others)
    if is_open and has_truth and not guesses:  # Beside true_label, a bare label is the model's.
        guesses = [c for c in others if c.words in ({"label"}, {"class"})]
    others = [column for column in others if column not in guesses]
    hits = [c for c in labels or others if c.words & _names.CORRECT and c.share_among("01") > 0.5]
    rivals = [column for column in labels or others if column not in hits]
    is_alone = not any(len(c.counts) == 2 or (guesses and c.is_plain_label) for c in rivals)
    if is_open and hits and (is_alone or ((asked or is_high) and not guesses)):
        options.correct = _only(hits, "--correct").name
        options.label = [options.correct]
        return
    counts = [len(c.counts) for c in guesses if is_open and c.words & _names.PREDICTED]
    options.label_is_guess = not labels and not any(column.is_plain_label for column in others)
    label = labels[0] if labels else _label(scores, others, max([scores.class_count, *counts]))
    options.label = [column.name for column in labels or [label]]
    is_fixed = not asked and _names.class_in_name(name, [*label.counts])
    if is_fixed or options.predicted or not is_open:
        return
    guesses = [c for c in guesses if c.share_among([*label.counts]) > 0.4]
    options.likelier = next(filter(None, (_class_above(scores, c) for c in guesses)), None)
    signs = [is_high, scores.words & _names.CONFIDENCE]
    has_many = any(min(len(label.counts), len(c.counts)) > 2 for c in guesses)
    is_top = all(signs) if options.likelier else any(signs) or has_many
    if guesses and (asked or is_top):
        options.predicted = _only(guesses, "--predicted").name
    elif not guesses and (asked or (is_high and len(scores.sample) >= 10)):
        top = option("--confidence", name)
        choices = [f"{top} --label COL --predicted COL", f"{top} --correct COL"]
        choices += [] if asked else [f"{option('--scores', name)} {option('--label', label.name)}"]
        raise Question(f"{name!r} may be the predicted class's probability", choices)


def _fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
    """Set the flags that are missing. The columns that are ``taken`` already have a role."""
    labels, columns = table.select(options.label), table.select(options.scores)
    fields = [column for column in table.fields if column not in taken + labels + columns]
    others = [c for c in fields if c.is_plain_label or not (c.has_fractions or c.is_list)]
    # A forecast may have its own outcome, as prob1 has prob1_outcome and p_cat has true_cat.
    stems = {c: c.words - _names.KNOWN - {"calibrated", "is"} for c in table.fields}
    own = {stems[c]: c for c in others + labels if stems[c] and c.share_among("01") > 0.75}
    if not columns:
        parts = {_names.key(m) for c in fields for m in _names.splits(c.name).values()}
        sources = labels or [c for c in others if c.is_plain_label or c.is_worded]
        values = [[*column.counts] for column in sources if column.counts and not column.is_list]
        hints = max(values, key=lambda v: np.mean([_names.key(n) in parts for n in v]), default=[])
        mine = [c for c in fields if c.has_fractions and [own.get(stems[c])] == labels]
        columns = find_scores(mine or fields, table.classes or hints, options)
        if len(columns) == 2 and all(c.words < own.get(stems[c], c).words for c in columns):
            columns = [min(columns, key=lambda column: column.name)]  # One side of a match will do.
    outcomes = [own[stems[c]] for c in columns if own.get(stems[c], c) not in columns]
    if len(outcomes) == len(columns) and (outcomes[1:] or outcomes[0].words & _names.OUTCOME):
        labels = labels or outcomes
    options.scores = [column.name for column in columns]
    if not options.correct:
        others = [column for column in others if column not in columns]
        _find_roles(Scores(columns, table.classes), labels, others, options)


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
            _fill_in_columns(table, options, weights + groups)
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
    from fastcal._cli._apply import info  # This imports torch.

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
