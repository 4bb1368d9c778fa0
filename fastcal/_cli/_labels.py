"""The labels: which column holds them, and which of the scores' classes each one means."""

import warnings
from argparse import Namespace

import numpy as np
import pandas as pd
import scipy

from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._scores import Scores, find_scores
from fastcal._cli._table import Array, Column, Columns, Table, objects
from fastcal._text import listing

Match = tuple[Array, list[str], str]  # It holds each row's class, the classes, and a note.


def _only(columns: Columns, flag: str) -> Column:
    """Return the one reading. A class's number and its name are one, but won and lost are two."""
    first, *rivals = sorted(columns, key=lambda column: not column.is_numeric)
    for rival in rivals:
        is_name = first.is_worded != rival.is_worded and _names.is_renaming(first.keys, rival.keys)
        if not (is_name or (first.keys == rival.keys).all()):
            choices = (option(flag, column.name) for column in columns)
            raise Question(f"more than one column fits {flag}", choices)
    return first


def _label(scores: Scores, others: Columns, count: int) -> Column:
    """Return the column that is named as the labels or holds the scores' classes, or else could."""
    worded = [column for column in others if column.is_worded]
    spelled = [c for c in worded if any(c.share_among(names) > 0.5 for names in scores.namings)]
    spelled += [c for c in worded if _names.class_in_name(scores.names[0], [*c.counts])]
    named = [column for column in others if column.is_plain_label or column in spelled]
    if not (pool := [column for column in others if column in named or column.could_label(count)]):
        raise ValueError("no column of labels was found. Pass --label COL, or --labels-file FILE")
    varied = [column for column in pool if len(column.counts) > 1 and not scores.decide(column)]
    found = [column for column in named if column in varied or column.is_truth]
    found = [column for column in found if column.is_plain_label and column in spelled] or found
    if not found:  # Many tools call their own predictions "label", so that must have no rival.
        found = [c for c in pool if not named or c in named or (c in varied and scores.predict(c))]
    label = _only(found, "--label")
    return next((column for column in found if column in spelled), label)


def _predicted(scores: Scores, label: Column, others: Columns, options: Namespace) -> Column | None:
    """Return the predictions if a lone score is their confidence, or None if it is one class's."""
    name, classes = scores.names[0], [v for v in label.counts if v.lower() not in _names.UNLABELLED]
    alike = [column for column in others if column.share_among(classes) > 0.4]
    guesses = [column for column in alike if column.is_guess(label.is_truth)]
    if guesses and options.confidence:
        return _only(guesses, "--predicted")
    options.likelier = next(filter(None, map(scores.class_above, guesses)), None)
    says_so = bool(scores.words & _names.CONFIDENCE)
    has_many = any(min(len(classes), len(column.counts)) > 2 for column in alike)
    has_class = options.likelier and not (says_so and scores.is_high)
    if not options.confidence and (has_class or _names.class_in_name(name, classes)):
        return None
    varies = any(len(column.counts) > 1 for column in guesses)
    if guesses and (scores.is_high or (varies and (says_so or has_many))):
        return _only(guesses, "--predicted")
    is_hinted = varies or has_many or (says_so and any(c.words & _names.LABEL for c in alike))
    if options.confidence or is_hinted or (scores.is_high and len(scores.sample) >= 10):
        top, truth = option("--confidence", name), option("--label", label.name)
        choices = [f"{top} {truth} {option('--predicted', column.name)}" for column in alike]
        if not options.confidence and len(classes) <= 2:
            choices += [f"{truth} {option('--positive', each)}" for each in sorted(classes)]
        doubt = f"{name!r} may be the predicted class's probability"
        raise Question(f"{doubt}, which needs {top} with --predicted COL or --correct COL", choices)
    return None


def _check_guess(scores: Scores, label: Column, rest: Columns, options: Namespace) -> None:
    """Ask if guessed labels only repeat the scores, or if the scores say nothing about them."""
    # PyCaret calls its predictions Label, beside Score, and LIBSVM calls them labels.
    is_tools = (label.name, *scores.names) == ("Label", "Score") and len(label.rows) >= 10
    is_tools |= (label.name, label.rows.name) == ("labels", "line")
    if not options.label and (is_tools or not label.is_plain_label) and scores.decide(label):
        doubt = f"{label.name!r} equals the model's prediction in every row. Add the true labels"
        raise Question(f"{doubt}, unless it is never wrong", [option("--label", label.name)])
    if scores.predict(label):
        return
    pairs, is_plain = [(scores, label)], label.is_plain_label or bool(options.label)
    if not options.label:
        pairs += [(scores, c) for c in rest if c.could_label(scores.class_count)]
    if not options.scores and scores.is_lone:
        is_plain &= scores.words <= _names.SCORE | _names.PERCENT | {"y", "1"}
        pairs += [(Scores([c]), label) for c in rest if c.has_fractions and not c.is_list]
    pairs[1:] = [(rival, column) for rival, column in pairs[1:] if rival.predict(column)]
    if len(pairs) > 1 or not is_plain:
        choices = (f"{option('--label', c.name)} {option('--scores', *s.names)}" for s, c in pairs)
        raise Question(f"the scores {listing(scores.names)} do not predict {label.name!r}", choices)


def _find_roles(scores: Scores, labels: Columns, rest: Columns, options: Namespace) -> None:
    """Find the labels, and whether a lone score is the confidence of a predicted class."""
    is_open = scores.is_lone and not (options.positive or options.predicted)
    classes = [c for c in rest if c.is_plain_label or not (c.has_fractions or c.is_list)]
    has_truth = is_open and any(column.is_truth for column in labels + classes)
    guesses = [column for column in classes if column.is_guess(has_truth)]
    others = labels or [column for column in classes if column not in guesses]
    hits = [c for c in others if c.words & _names.CORRECT and c.share_among("01") > 0.5]
    rivals = [c for c in others if len(c.counts) == 2 or (guesses and c.is_plain_label)]
    is_top = is_open and (options.confidence or scores.is_high) and not guesses
    if is_open and hits and (is_top or set(rivals) <= set(hits)):
        options.correct = _only(hits, "--correct").name
        options.label = [options.correct]
        return
    counts = [len(c.counts) for c in guesses if scores.is_lone and c.words & _names.PREDICTED]
    label = labels[0] if labels else _label(scores, others, max([scores.class_count, *counts]))
    classes = [column for column in classes if column is not label]
    if is_open and (predicted := _predicted(scores, label, classes, options)):
        options.predicted = predicted.name
    elif not (options.predicted or labels[1:] or label.is_list):
        _check_guess(scores, label, [c for c in rest if c not in [label, *guesses]], options)
    options.label = [column.name for column in labels or [label]]


def fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
    """Set the flags that are missing. The columns that are ``taken`` already have a role."""
    labels, columns = table.select(options.label), table.select(options.scores)
    fields = [column for column in table.fields if column not in taken + labels + columns]
    tallies = [c for c in fields if options.counts is None and c.key in _names.COUNT]
    weights = [c for c in fields if not options.weight and c.words - {"sample"} == {"weight"}]
    hints = [option("--counts", c.name) for c in tallies if c.is_numeric and not c.has_fractions]
    for hint in hints + [option("--weight", column.name) for column in weights]:
        options.notes.append(f"Rows count equally. If they should not, pass {hint}")
    if labels and columns and (options.predicted or options.correct or not options.confidence):
        return
    whole = [column for column in fields + labels if not (column.has_fractions or column.is_list)]
    # A forecast may have its own outcome, as prob1 has prob1_outcome and p_cat has true_cat.
    stems = {c: c.words - _names.KNOWN - {"calibrated", "is"} for c in table.fields}
    own = {stems[c]: c for c in whole if stems[c] and c.share_among("01") > 0.75}
    if not columns:  # The classes are the values that the most columns are named after.
        parts = {_names.key(part) for c in fields for part in _names.splits(c.name).values()}
        sources = labels or [c for c in whole if c.is_plain_label or c.is_worded]
        values = [[*column.counts] for column in sources if column.counts and not column.is_list]
        names = max(values, key=lambda v: np.mean([_names.key(n) in parts for n in v]), default=[])
        mine = [c for c in fields if c.has_fractions and [own.get(stems[c])] == labels]
        columns = find_scores(mine or fields, table.classes or names, options)
        if len(columns) == 2 and all(c.words < own.get(stems[c], c).words for c in columns):
            columns = [min(columns, key=lambda column: column.name)]  # One side of a match will do.
    scores = Scores(columns, table.classes)
    if hints and pd.DataFrame(scores.sample).duplicated().any():  # A tally repeats each score.
        raise Question("a row may stand for several observations", [*hints, "--no-counts"])
    outcomes = [own[stems[c]] for c in columns if own.get(stems[c], c) not in columns]
    if len(outcomes) == len(columns) and (outcomes[1:] or outcomes[0].words & _names.OUTCOME):
        labels = labels or outcomes
        options.label = [column.name for column in labels]
    if not options.correct:
        _find_roles(scores, labels, [c for c in fields if c not in columns + labels], options)
    options.scores = scores.names


def _better_order(scores: Scores, indices: Array, is_guess: bool = False) -> Array | None:
    """Return the class of each score, if that order fits the labels clearly better."""
    indices, count = indices[scores.sampled], scores.class_count
    if len(indices) < 10 or count > 2000:
        return None
    centred, totals = scores.probabilities - scores.probabilities.mean(0), 1e-9 * np.eye(count)
    np.add.at(totals, indices, centred)
    columns = scipy.optimize.linear_sum_assignment(totals, maximize=True)[1]
    gain = totals[np.arange(count), columns].sum() - totals.trace()
    # The gain is set against its spread under shuffled labels, with room for the choice of order.
    squares = (centred**2).sum(0)
    spread = np.sqrt((squares[indices].mean() + squares[columns[indices]].mean()) / 2)
    margin = 1 if is_guess and count == 2 else 4 + 1.5 * np.sqrt(count * np.log(count))
    return np.argsort(columns) if gain > margin * spread + 1e-6 else None


def _first_number(label: Column, scores: Scores, names: list[str]) -> int:
    """Return whether labels count the classes from 0 or from 1."""
    zero, last = (label.share_among([str(end)]) for end in (0, scores.class_count))
    if zero or last:  # If both ends occur, the rarer is about to be refused.
        return int(last > zero)
    keys, predicted = label.keys[scores.sampled], scores.probabilities.argmax(1)
    hits = [np.sum(keys == predicted + first) for first in (0, 1)]
    # With one label, the scores would only say which reading flatters them.
    shown = {n for n in (0, 1) if len(label.counts) > 1 and hits[n] > 2 * hits[1 - n] + 2}
    if len(readings := shown | {*_names.whole_numbers(names)[: _names.are_positions(names)]}) == 1:
        return readings.pop()
    doubt = f"{label.name!r} never holds 0, and may count the classes from 0 or from 1"
    raise Question(doubt, ["--first-label 0", "--first-label 1"])


def _by_position(label: Column, scores: Scores, names: list[str], first: int | None) -> list[str]:
    """Return the label of each score, from an order that the labels have by themselves."""
    values, count = [*label.counts], scores.class_count
    if count == 2 and {_names.SIDES.get(_names.key(name)) for name in values[:2]} == {0, 1}:
        return sorted(values[:2], key=lambda name: _names.SIDES[_names.key(name)])
    if label.is_numeric:
        start = _first_number(label, scores, names) if first is None else first
        return [str(number) for number in range(start, start + count)]
    marks = [value.split(":")[0] for value in sorted(values)]  # Weka writes 1:no, and a quiz A.
    if len(values) == count and (_names.are_positions(marks) or marks == [*"ABCDEFGHIJ"[:count]]):
        return sorted(values)
    advice = "Give the class of each score, in the scores' order, with --classes NAME,NAME,..."
    raise ValueError(f"{label.name!r} holds {listing(sorted(values))}. {advice}")


def match_columns(label: Column, scores: Scores, options: Namespace) -> Match:
    names, first = max(scores.namings, key=label.share_among, default=[]), options.first_label
    is_counted = not scores.classes and _names.are_positions(names)
    by_number = label.is_numeric and (is_counted or first is not None)
    is_spelled = label.share_among(names) > (0.5 if label.is_numeric else 0)
    by_name = not label.counts or (is_spelled and not by_number)
    labels = names if by_name else _by_position(label, scores, names, first)
    indices, as_it_is = label.indices(labels), option("--classes", *labels)
    is_settled = by_name or scores.classes or first is not None
    is_sorted = len(scores.sample) >= 30 and (np.diff(scores.sample) <= 0).all()
    if is_sorted and not is_settled and (scores.class_count > 2 or not scores.predict(label)):
        doubt = "every row's scores are sorted, so they may be ranks and not classes"
        raise Question(f"{doubt}. If so, use --confidence with --predicted", [as_it_is])
    order = _better_order(scores, indices, bool(names) and not (is_counted or is_settled))
    if order is not None:
        doubt = f"the scores fit {label.name!r} better with the classes in another order"
        if not (is_settled or (is_counted and names == labels)):
            raise Question(doubt, [option("--classes", *objects(labels)[order]), as_it_is])
        warnings.warn(f"{doubt}. Check --classes and --first-label", stacklevel=2)
    how = "matched to the scores by name" if by_name else f"{listing(labels)} by position"
    return indices, labels if is_counted or not names else names, how


def match_lone(label: Column, scores: Scores, options: Namespace) -> Match:
    """Match labels to a lone score, whose class comes second."""
    name, positive = scores.names[0], options.positive or (scores.classes or [""])[-1]
    values = [value for value in label.counts if _names.key(value) != 0.5] or ["1"]
    sided = {_names.SIDES[k]: v for v in values[::-1] if (k := _names.key(v)) in _names.SIDES}
    classes = scores.classes or ([*sided.values()] if len(sided) == 2 else values[:2])
    if len(classes) == 1:
        other = str(int(0 in sided)) if sided else f"not {classes[0]}"
        classes = [*classes, positive if positive and not label.share_among([positive]) else other]
    share = 1 if scores.namings or not label.counts else label.share_among([*classes, "0.5"])
    if share < 1 and len(values) > 2 and positive and label.share_among([positive]):
        rest = [v for v in values if _names.key(v) != _names.key(positive)]
        found = label.indices([positive, *(v for v in rest if v.lower() not in _names.UNLABELLED)])
        how = f"{positive!r} against the rest, {listing(rest)}"
        return (found == 0).astype(int), [f"not {positive}", positive], how
    if share < 0.85:
        problem = f"{label.name!r} holds {listing(values)}, but a lone score is for two classes"
        raise ValueError(f"{problem}. Pass --positive CLASS, or --confidence with --predicted")
    clue = positive or _names.class_in_name(name, classes) or options.likelier
    choices = [option("--positive", each) for each in sorted(classes)]
    if (index := _names.indices([clue or "true"], classes)[0]) is None:
        raise Question(f"{name!r} must be the score of one of {listing(classes)}", choices)
    classes = [classes[1 - index], classes[index]]
    if _better_order(scores, indices := label.indices(classes)) is not None:
        doubt = f"{name!r} is lower where the label is {classes[1]!r}, so it may be the other's"
        if not clue:
            raise Question(doubt, choices)
        warnings.warn(doubt, stacklevel=2)
    return indices, classes, f"{name!r} is for {classes[1]!r}"


def match_predicted(label: Column, predicted: Column, options: Namespace) -> Array:
    """Return whether each prediction is the label."""
    spellings = set(predicted.texts) - {""}
    is_letters = all(len(name) == 1 for name in spellings)  # Then a is not A.
    classes = options.classes or sorted(spellings if is_letters else predicted.counts)
    if not label.share_among(classes):
        raise ValueError(f"{label.name!r} and {predicted.name!r} have no class in common")
    values = [v for v in label.counts if v.lower() not in _names.UNLABELLED | {"-1"}]
    found = zip(values, _names.indices(values, classes), strict=True)
    unseen = [value for value, index in found if index is None and not options.classes]
    if unseen and not label.is_numeric:
        warnings.warn(f"no row predicts {listing(unseen)}. Check the spelling", stacklevel=2)
    hits = label.indices([*classes, *unseen]) == predicted.indices(classes)
    if options.classes or not _names.whole_numbers([*predicted.counts, *label.counts]):
        return hits
    # One column may count from 1, and the other from 0.
    gaps, shift = label.keys - predicted.keys, (0 in predicted.keys) - (0 in label.keys)
    shift *= np.sum(gaps == shift) > 2 * hits.sum() + 4
    return gaps == (shift if options.first_label is None else options.first_label)


def match_marks(columns: Columns, scores: Scores, multilabel: bool) -> Match:
    """Return labels of 0 or 1 for each class, in the scores' order if the names show it."""
    parts = [c.numbers() if c.is_numeric or c.is_worded else c.indices("01") for c in columns]
    if (marks := np.column_stack(parts)).shape[1] != scores.class_count:
        advice = ". One score in each row needs no --multilabel" * (multilabel and scores.is_lone)
        raise ValueError(f"the labels need {scores.class_count} places, got {len(marks.T)}{advice}")
    own, theirs = (_names.namings([c.name for c in side]) for side in (columns, scores.columns))
    for classes, names in ((one, other) for one in scores.namings + theirs for other in own):
        if len({*(order := np.array(_names.indices(classes, names)))} - {None}) == len(names):
            return marks[:, order], scores.classes or classes, "matched to the scores by name"
    if multilabel and own and scores.namings and not scores.classes:
        raise ValueError("labels and scores name different classes. To go by order, pass --classes")
    return marks, [*scores.namings, *own, [*map(str, range(marks.shape[1]))]][0], "by position"


def from_one_hot(marks: Array, classes: list[str]) -> Array:
    """Return each row's class. A row with no single 1 gets a label that will be refused."""
    if (marks.sum(1) > 1).mean() > 0.05 and np.isin(marks, (0, 1)).all():
        raise Question("many rows have several classes", ["--multilabel"])
    is_one_hot = (marks.max(1) == 1) & (marks.sum(1) == 1)
    other = np.where(marks.max(1) == 0.5, "0.5", "not one-hot")
    return np.where(is_one_hot, objects(classes)[marks.argmax(1)], other)
