"""Fills in the flags that name columns, or asks if more than one reading fits."""

from argparse import Namespace

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Array, Column
from fastcal._cli._find_scores import find_scores
from fastcal._cli._messages import Question, option
from fastcal._cli._scores import Scores
from fastcal._cli._table import Table

Columns = list[Column]


def _is_plain_label(column: Column) -> bool:
    """Whether its name says that it holds the labels, and says nothing else."""
    return bool(column.words & _names.OUTCOME) and column.words <= _names.LABEL | _names.NEUTRAL


def _is_same_split(first: Array, second: Array) -> bool:
    return len(set(zip(first, second, strict=False))) == len(set(first)) == len(set(second)) > 1


def _class_above(scores: Scores, column: Column) -> str | None:
    """Return the value that the column has exactly where a lone score is high, if any."""
    for name in column.counts if scores.is_lone and len(column.counts) == 2 else ():
        chosen = column.keys[column.sampled] == _names.key(name)
        if 0 < chosen.mean() < 1 and scores.sample[chosen].min() > scores.sample[~chosen].max():
            return name
    return None


def _is_confidence(scores: Scores, predicted: Column) -> bool:
    """Whether a lone score is that of the predicted class, and not of one fixed class."""
    classes, says_so = [*predicted.counts], bool(scores.words & _names.CONFIDENCE)
    is_high = bool(scores.probabilities[:, 1].min() >= 0.5)
    if _class_above(scores, predicted) or len(classes) < 2:
        return is_high and says_so
    fits = is_high or says_so or predicted.share_among(classes[:2]) < 0.98
    return fits and not _names.class_in_name(scores.names[0], classes)


def _top_label(
    scores: Scores, given: Columns, others: Columns, asked: bool
) -> list[dict[str, str]]:
    """Return the flags of each reading in which a lone score is the predicted class's."""
    flags, is_high = {"confidence": scores.names[0]}, scores.probabilities[:, 1].min() >= 0.5
    hits = [c for c in given or others if c.words & _names.CORRECT and c.share_among("01") > 0.5]
    guesses = [c for c in others if c.words & _names.OUTPUT and not c.words & _names.TRUTH]
    rest = [c for c in others if c not in guesses + hits and len(c.counts) > 1]
    truths = given or list(filter(_is_plain_label, rest)) or rest
    if not guesses and (surest := [c for c in truths if c.words & _names.TRUTH]):
        # Beside true_label, a plain label is the model's.
        truths, guesses = surest, [c for c in rest if c.words in ({"label"}, {"class"})]
    pairs = [(t, g) for t in truths for g in guesses if g.share_among([*t.counts]) > 0.4]
    pairs = [(t, g) for t, g in pairs if asked or _is_confidence(scores, g)]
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


def _label(scores: Scores, others: Columns) -> Column:
    plain, argmax = list(filter(_is_plain_label, others)), scores.probabilities.argmax(1)
    worded = [c for c in others if len(c.counts) > 1 and not (c.is_numeric or c.share_among("01"))]
    spelled = [c for c in worded if any(c.share_among(names) > 0.5 for names in scores.namings)]
    spelled += [c for c in worded if _names.class_in_name(scores.names[0], [*c.counts])]
    pool = [c for c in others if c in plain + spelled or _could_label(c, scores.class_count)]
    echoes = [
        c for c in pool if _is_same_split(c.keys[c.sampled], argmax) or _class_above(scores, c)
    ]
    # Many tools call their own predictions "label", and LIBSVM calls them "labels".
    sure = [c for c in pool if c not in echoes or (c in plain and c.words - {"label", "labels"})]
    if not (found := [c for c in sure if c in plain + spelled] or pool):
        raise ValueError("no column of labels was found. Pass --label COL, or --labels-file FILE")
    found = [c for c in found if c in plain and c in spelled] or found
    first, *rivals = sorted(found, key=lambda c: (c not in spelled, not c.is_numeric))
    for rival in rivals:  # A class's number and its name are one reading. Won and lost are two.
        is_renamed = (first in worded) != (rival in worded) and _is_same_split(
            first.keys, rival.keys
        )
        if not (is_renamed or (first.keys == rival.keys).all()):
            choices = (option("--label", column.name) for column in found)
            raise Question("more than one column could be the labels", choices)
    if first in echoes and (
        first not in plain or (first.name, first.rows.name) == ("labels", "line")
    ):
        doubt = f"{first.name!r} equals the model's prediction in every row. Add the true labels"
        raise Question(f"{doubt}, unless it is never wrong", [option("--label", first.name)])
    return first


def fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
    """Set the flags that are missing. The columns that are ``taken`` already have a role."""
    labels, columns = table.select(options.label), table.select(options.scores)
    fields = [column for column in table.fields if column not in taken + labels + columns]
    others = [c for c in fields if _is_plain_label(c) or not (c.has_fractions or c.is_list)]
    others = [
        c for c in others if c.is_list or not isinstance(c.cells[0], list) or not c.cells[0][1:]
    ]
    # A forecast may have its own outcome, as prob1 has prob1_outcome and p_cat has true_cat.
    stems = {c: c.words - _names.KNOWN - {"calibrated", "is"} for c in table.fields}
    own = {stems[c]: c for c in others + labels if stems[c] and c.share_among("01") > 0.75}
    if not columns:
        middles = {_names.key(m) for c in fields for m in _names.splits(c.name).values()}
        sources = (
            labels
            or list(filter(_is_plain_label, others))
            or [c for c in others if not c.is_numeric]
        )
        values = [[*column.counts] for column in sources if column.counts and not column.is_list]
        hints = max(
            values, key=lambda v: np.mean([_names.key(n) in middles for n in v]), default=[]
        )
        mine = [c for c in fields if c.has_fractions and [own.get(stems[c])] == labels]
        columns = find_scores(mine or fields, table.classes or hints, options)
        if len(columns) == 2 and all(c.words < own.get(stems[c], c).words for c in columns):
            columns = [min(columns, key=lambda column: column.name)]  # One side of a match will do.
    scores, others = Scores(columns, table.classes), [c for c in others if c not in columns]
    outcomes = [own[stems[c]] for c in columns if own.get(stems[c], c) not in columns]
    if len(outcomes) == len(columns) and (
        outcomes[1:] or len(own) > 1 and outcomes[0].words & _names.LABEL
    ):
        labels = labels or outcomes
    options.scores, asked = scores.names, bool(options.confidence or options.predicted)
    if options.correct or (labels and options.predicted):
        return
    is_open = scores.is_lone and not options.positive
    if len(readings := _top_label(scores, labels, others, asked) if is_open else []) > 1:
        choices = (" ".join(option(f"--{k}", v) for k, v in flags.items()) for flags in readings)
        raise Question(f"{scores.names[0]!r} may be the predicted class's probability", choices)
    if readings:
        options.correct, options.predicted = (
            readings[0].get("correct"),
            options.predicted or readings[0].get("predicted"),
        )
        options.label = [options.correct or readings[0]["label"]]
        return
    guesses = [c for c in others if c.words & _names.PREDICTED and not c.words & _names.TRUTH]
    options.likelier = next(filter(None, (_class_above(scores, c) for c in guesses)), None)
    if not labels:
        labels = [_label(scores, [column for column in others if column not in guesses])]
        options.label_is_guess = not _is_plain_label(labels[0])
    options.label = [column.name for column in labels]
