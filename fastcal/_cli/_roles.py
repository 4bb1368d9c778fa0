"""Finds the labels and predictions that no flag names, or asks for them."""

from argparse import Namespace

import numpy as np

from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._scores import Columns, Scores, find_scores
from fastcal._cli._table import Array, Column, Table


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


def fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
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
