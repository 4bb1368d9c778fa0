"""Which class each label means."""

import warnings
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastcal._cli import _names
from fastcal._cli._column import LEFT_OUT, Array, Column, objects
from fastcal._cli._messages import Question, listing, option
from fastcal._cli._scores import Scores

Match = tuple[Array, list[str], str]  # Each row's class, the classes, and how they were matched.


def is_clearly_positive(gains: Array, errors: float) -> bool:
    return bool(gains.mean() > errors * gains.std() / len(gains) ** 0.5)


def _looks_misordered(scores: Scores, indices: Array) -> bool:
    """Whether another order of the classes, found on half of the rows, fits the rest far better."""
    lifts, half = scores.probabilities - scores.probabilities.mean(0), len(scores.sample) // 2
    if half < 10 or scores.class_count > 2000:
        return False
    indices, rows = indices[scores.columns[0].rows.sampled], np.arange(half, len(lifts))
    affinity = 1e-9 * np.eye(scores.class_count)
    np.add.at(affinity, indices[:half], lifts[:half])
    order = linear_sum_assignment(affinity, maximize=True)[1]
    return is_clearly_positive(lifts[rows, order[indices[rows]]] - lifts[rows, indices[rows]], 4)


def _first_number(label: Column, scores: Scores, named_first: int | None) -> int:
    """Return whether labels count the classes from 0 or from 1."""
    zero, last = (label.share_among([str(end)]) for end in (0, scores.class_count))
    if zero:  # If both ends occur, the rarer is about to be refused.
        return int(last > zero)
    keys, argmax = objects(label.sampled_keys[: len(scores.sample)]), scores.probabilities.argmax(1)
    hits = [keys == argmax + first for first in (0, 1)]
    # With one label, the scores would only say which reading flatters them.
    shown = {n for n in (0, 1) if is_clearly_positive(hits[n] - 2.0 * hits[1 - n], 1)}
    readings = (shown if len(label.counts) > 1 else set()) | {1 if last else named_first}
    if len(readings - {None}) == 1:
        return int(1 in readings)
    doubt = f"{label.name!r} never holds 0, and may count the classes from 0 or from 1"
    raise Question(doubt, ["--first-label 0", "--first-label 1"])


def _by_position(label: Column, scores: Scores, names: list[str], first: int | None) -> list[str]:
    """Return the label that stands for each score, where their names do not match."""
    values, count = [*label.counts], scores.class_count
    if count == 2 and {_names.polarity(name) for name in values[:2]} == {False, True}:
        return sorted(values[:2], key=lambda name: bool(_names.polarity(name)))
    if label.is_numeric:
        first = _first_number(label, scores, _names.counts_from(names)) if first is None else first
        return [str(number) for number in range(first, first + count)]
    if _names.counts_from([name.split(":")[0] for name in sorted(values)]) and len(values) == count:
        return sorted(values)  # Weka writes 1:no and 2:yes.
    advice = "Give the class of each score, in the scores' order, with --classes NAME,NAME,..."
    raise ValueError(f"{label.name!r} holds {listing(sorted(values))}. {advice}")


def match_columns(label: Column, scores: Scores, options: Namespace) -> Match:
    names, first = max(scores.namings, key=label.share_among, default=[]), options.first_label
    numbers = [] if scores.classes else _names.whole_numbers(names)
    # Columns p1, p2, p3 may go with the labels 0, 1, 2.
    is_shifted = min(numbers, default=0) == 1 and label.share_among("0") > 0
    is_counted = is_shifted or (bool(numbers) and _names.counts_from(names) is not None)
    is_named = label.share_among(names) > 0.5 * label.is_numeric
    is_named &= not (label.is_numeric and (is_counted or first is not None))
    labels = names if is_named else _by_position(label, scores, names, first)
    indices = label.indices(labels)
    doubt = f"the scores fit {label.name!r} better with the classes in another order"
    is_guess = names not in ([], labels) and not scores.classes and first is None
    if _looks_misordered(scores, indices) or (is_guess and scores.lifts(indices).mean() < -0.01):
        if is_guess:
            raise ValueError(f"{doubt}. Give --scores in the labels' order, or give --classes")
        warnings.warn(f"{doubt}. Check --classes and --first-label", stacklevel=2)
    how = "matched to the scores by name" if is_named else f"{listing(labels)} by position"
    return indices, labels if is_counted or not names else names, how


def match_lone(label: Column, scores: Scores, options: Namespace) -> Match:
    """Match labels to a lone score, whose class comes second."""
    name, positive = scores.names[0], options.positive or (scores.classes or [""])[-1]
    values = [value for value in label.counts if _names.key(value) != 0.5]
    sided = {side: v for v in values[::-1] if (side := _names.polarity(v)) is not None}
    classes = [*scores.namings, [*sided.values()] if len(sided) == 2 else values[:2]][0]
    if not classes:
        raise ValueError(f"{label.name!r} holds no class")
    if len(classes) == 1:
        other = str(int(False in sided)) if sided else f"not {classes[0]}"
        classes = [*classes, positive if positive and not label.share_among([positive]) else other]
    share = 1 if scores.classes else label.share_among([*classes, "0.5"])
    if share < 1 and len(values) > 2 and positive and label.share_among([positive]):
        rest = [v for v in values if _names.key(v) != _names.key(positive)]
        found = label.indices([positive, *(v for v in rest if v.lower() not in _names.UNLABELLED)])
        how = f"{positive!r} against the rest, {listing(rest)}"
        return np.where(found < 0, found, found == 0), [f"not {positive}", positive], how
    if share < 0.85:
        problem = f"{label.name!r} holds {listing(values)}, but a lone score is for two classes"
        raise ValueError(f"{problem}. Pass --positive CLASS, or --confidence with --predicted")
    clue = positive or _names.class_in_name(name, classes) or options.likelier
    choices = [option("--positive", each) for each in sorted(classes)]
    if (index := _names.indices([clue or "true"], classes)[0]) is None:
        raise Question(f"{name!r} must be the score of one of {listing(classes)}", choices)
    classes = [classes[1 - index], classes[index]]
    if _looks_misordered(scores, indices := label.indices(classes)):
        doubt = f"{name!r} is lower where the label is {classes[1]!r}, so it may be the other's"
        if not clue:
            raise Question(doubt, choices)
        warnings.warn(doubt, stacklevel=2)
    return indices, classes, f"{name!r} is for {classes[1]!r}"


def match_predicted(label: Column, predicted: Column, options: Namespace) -> Array:
    """Return 1 where the prediction is the label, and 0 where it is not."""
    is_letters = all(len(name) == 1 for name in predicted.spellings)  # Then a is not A.
    names = predicted.spellings if is_letters else predicted.counts
    classes = options.classes or sorted(set(names))
    if not label.share_among(classes):
        raise ValueError(f"{label.name!r} and {predicted.name!r} have no class in common")
    values = [v for v in label.counts if v.lower() not in _names.UNLABELLED | {"-1"}]
    found = zip(values, _names.indices(values, classes), strict=True)
    unseen = [value for value, index in found if index is None and not options.classes]
    if unseen and not label.is_numeric:
        warnings.warn(f"no row predicts {listing(unseen)}. Check the spelling", stacklevel=2)
    truth, guess = label.indices([*classes, *unseen]), predicted.indices(classes)
    hits, numbers = truth == guess, np.array(_names.whole_numbers([*classes, *unseen]))
    if numbers.size and not options.classes:  # One column may count from 1, and the other from 0.
        gaps = numbers[truth.clip(0)] - numbers[guess.clip(0)]
        shift = int(predicted.share_among("0") > 0) - int(label.share_among("0") > 0)
        shift *= is_clearly_positive((gaps == shift) - 2.0 * hits, 2)
        hits = gaps == (shift if options.first_label is None else options.first_label)
    return np.where(truth < 0, LEFT_OUT, hits)


def from_one_hot(columns: Sequence[Column], scores: Scores) -> tuple[Column, list[str] | None]:
    """Return each row's class, and the scores' classes. A row with no single 1 gets a bad label."""
    marks = np.column_stack([column.marks() for column in columns])
    if marks.shape[1] != scores.class_count:
        raise ValueError(f"one-hot labels need {scores.class_count} places, got {marks.shape[1]}")
    own = _names.namings([column.name for column in columns])
    shared = [n for n in own if any(None not in _names.indices(n, o) for o in scores.namings)]
    classes = [*shared, *scores.namings, *own, [*map(str, range(marks.shape[1]))]][0]
    cells = objects(classes)[marks.argmax(1)]
    for row in np.flatnonzero((marks.max(1) != 1) | (marks.sum(1) != 1)):
        cells[row] = f"{marks[row].max():g}" if 0 < marks[row].max() < 1 else "not one-hot"
    label = Column(",".join(column.name for column in columns), cells, columns[0].rows)
    return label, scores.classes if shared else classes
