"""Fills in the flags that name columns, or asks if more than one reading fits."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column
from fastcal._cli._find_scores import find_scores
from fastcal._cli._messages import Question, option
from fastcal._cli._scores import Scores
from fastcal._cli._table import Table, in_class_order

Columns = list[Column]
Flags = dict[str, str]


def _is_same_split(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(set(zip(first, second, strict=False))) == len(set(first)) == len(set(second)) > 1


def _top_label(scores: Scores, given: Columns, others: Columns, asked: bool) -> list[Flags]:
    """Return the readings in which a lone score is the predicted class's, if any fit."""
    flags, is_high = {"confidence": scores.names[0]}, scores.probabilities[:, 1].min() >= 0.5
    hits = [c for c in given or others if c.words & _names.CORRECT and c.share_among("01") > 0.5]
    guesses = [c for c in others if _names.is_predicted(c.name, _names.OUTPUT)]
    rest = [c for c in others if c not in guesses + hits and len(c.counts) > 1]
    truths = given or [c for c in rest if _names.is_plain_label(c.name)] or rest
    if not guesses and (surest := [c for c in truths if c.words & _names.TRUTH]):
        # Beside true_label, a plain label is the model's.
        truths, guesses = surest, [c for c in rest if c.words in ({"label"}, {"class"})]
    pairs = [(t, g) for t in truths for g in guesses if g.share_among([*t.counts]) > 0.4]
    pairs = [(t, g) for t, g in pairs if asked or scores.is_confidence_of(g)]
    if hits and (asked or pairs or is_high or all(len(c.counts) != 2 for c in {*truths} - {*hits})):
        flags |= {"predicted": pairs[0][1].name} if pairs else {}
        return [flags | {"correct": column.name} for column in hits]
    may_be = scores.words & (_names.CONFIDENCE | {"score", "max", "top"}) or len(rest) > 1
    if not pairs and (asked or (is_high and may_be and len(scores.sample) >= 10)):
        fixed = {"scores": scores.names[0], "label": truths[0].name if len(truths) == 1 else "COL"}
        return [flags | {"label": "COL", "predicted": "COL"}, flags | {"correct": "COL"}, fixed]
    return [flags | {"label": truth.name, "predicted": guess.name} for truth, guess in pairs]


def _could_label(column: Column, count: int) -> bool:
    """Whether its name or its values allow it. Most rows decide, so that a slip is reported."""
    rows = [n for name, n in column.counts.items() if name.lower() not in _names.UNLABELLED]
    fits = sum(rows[:count]) >= 0.9 * sum(rows) and (len(rows) >= count or column.is_numeric)
    fits &= not column.words & _names.IDENTIFIER and len(rows) < len(column.cells)
    return len(column.counts) > 1 and bool(fits or column.words & _names.LABEL)


def _spells_classes(column: Column, scores: Scores) -> bool:
    if scores.is_lone:
        return bool(_names.class_in_name(scores.names[0], [*column.counts]))
    return any(column.share_among(names) > 0.5 for names in scores.namings)


def _label(scores: Scores, others: Columns, is_text: bool) -> Column:
    plain = [column for column in others if _names.is_plain_label(column.name)]
    worded = [c for c in others if len(c.counts) > 1 and not (c.is_numeric or c.share_among("01"))]
    spelled = [column for column in worded if _spells_classes(column, scores)]
    pool = [c for c in others if c in plain + spelled or _could_label(c, scores.class_count)]
    argmax = scores.probabilities.argmax(1).tolist()
    echoes = [c for c in pool if _is_same_split(c.sampled_keys, argmax) or scores.class_above(c)]
    # Many tools call their own predictions "label", and LIBSVM calls them "labels".
    sure = [c for c in pool if c not in echoes or (c in plain and c.words - {"label", "labels"})]
    if not (found := [c for c in sure if c in plain + spelled] or pool):
        raise ValueError("no column of labels was found. Pass --label COL, or --labels-file FILE")
    found = [c for c in found if c in plain and c in spelled] or found
    first, *rivals = sorted(found, key=lambda c: (c not in spelled, not c.is_numeric))
    for rival in rivals:  # A class's number and its name are one reading. Won and lost are two.
        keys, is_renamed = first.sampled_keys, (first in worded) != (rival in worded)
        is_renamed &= _is_same_split(keys, rival.sampled_keys)
        if keys != rival.sampled_keys and not is_renamed:
            choices = (option("--label", column.name) for column in found)
            raise Question("more than one column could be the labels", choices)
    if first in echoes and (first not in plain or (is_text and first.name == "labels")):
        doubt = f"{first.name!r} equals the model's prediction in every row. Add the true labels"
        raise Question(f"{doubt}, unless it is never wrong", [option("--label", first.name)])
    return first


def _one_hot(scores: Scores, fields: Columns) -> Columns:
    classes = [name for names in scores.namings for name in names]
    named = [c for c in fields if c.words & _names.LABEL or _names.class_in_name(c.name, classes)]
    group = [c for c in named if not c.has_fractions and (c.is_list or c.share_among("01") > 0.75)]
    if scores.is_lone or sum(column.sample[0].size for column in group) != scores.class_count:
        return []
    is_one_hot = (np.column_stack([c.marks() for c in group]).sum(1) == 1).mean() > 0.75
    return in_class_order(group) if is_one_hot else []


def _outcomes(fields: Columns) -> dict[Column, Column]:
    """Return each forecast's outcome, as prob1 has prob1_outcome, if the file holds several."""
    stems = {c.words - _names.LABEL: c for c in fields if c.words & _names.LABEL}
    own = {c: stems.get(c.words - {"calibrated"}) for c in fields}
    own = {c: outcome or stems.get(c.words - _names.SCORE) for c, outcome in own.items()}
    pairs = {c: o for c, o in own.items() if o and c.has_fractions and not o.has_fractions}
    return pairs if len(set(pairs.values())) > 1 else {}


def _class_hints(fields: Columns, labels: Columns) -> list[str]:
    """Return the values of the column of labels that the most fields are named after."""
    middles = {_names.key(m) for column in fields for m in _names.splits(column.name).values()}
    values = [[*column.counts] for column in labels if not column.is_list and column.counts]
    return max(values, key=lambda v: np.mean([_names.key(n) in middles for n in v]), default=[])


def fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
    """Set the flags that are missing. The columns that are ``taken`` already have a role."""
    labels, outcomes = table.select(options.label or []), _outcomes(table.fields)
    columns = table.select([options.confidence] if options.confidence else options.scores or [])
    fields = [column for column in table.fields if column not in taken + labels + columns]
    flat = [column for column in fields if column.cells[:1].size == 1 and not column.is_list]
    plain = [column for column in flat if _names.is_plain_label(column.name)]
    others = [column for column in flat if column in plain or not column.has_fractions]
    if not columns:
        hints = _class_hints(fields, labels or plain or [c for c in others if not c.is_numeric])
        own = [forecast for forecast, outcome in outcomes.items() if [outcome] == labels]
        columns = find_scores(own or fields, options.classes or hints, options)
        if len(columns) == 2 and set(columns) <= set(outcomes):  # One side of a match will do.
            columns = [min(columns, key=lambda column: column.name)]
    scores = Scores(columns, options.classes or table.classes)
    others = [column for column in others if column not in columns]
    labels = labels or ([outcomes[c] for c in columns] if set(columns) <= set(outcomes) else [])
    options.scores, asked = scores.names, bool(options.confidence or options.predicted)
    if options.correct or (labels and options.predicted):
        return
    is_open = scores.is_lone and not options.positive
    if len(readings := _top_label(scores, labels, others, asked) if is_open else []) > 1:
        choices = (" ".join(option(f"--{k}", v) for k, v in flags.items()) for flags in readings)
        raise Question(f"{scores.names[0]!r} may be the predicted class's probability", choices)
    if readings:
        options.label, options.correct = [readings[0].get("label")], readings[0].get("correct")
        options.predicted = options.predicted or readings[0].get("predicted")
        return
    guesses = [column for column in others if _names.is_predicted(column.name)]
    labels = labels or _one_hot(scores, [c for c in fields if c not in columns + guesses])
    if not labels:
        labels = [_label(scores, [c for c in others if c not in guesses], bool(table.header))]
        options.label_is_guess = labels[0] not in plain
    options.label = [column.name for column in labels]
    options.likelier = next(filter(None, map(scores.class_above, guesses)), None)
