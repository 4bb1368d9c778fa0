"""Files that hold only the predicted class and its probability."""

import warnings
from argparse import Namespace

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column, objects
from fastcal._cli._evidence import clearly_better
from fastcal._cli._labels import class_in_name, indices_among, refuse
from fastcal._cli._scores import Scores
from fastcal._core import Array

CLASSES = ["incorrect", "correct"]  # those of a calibrator of confidence


def says_confidence(scores: Scores) -> bool:
    return bool(scores.words & (_names.CONFIDENCE | {"max", "top"}))


def is_never_below_half(scores: Scores) -> bool:
    return not (scores.sample_probabilities()[:, 1] < 0.5).any()


def class_above_threshold(scores: Scores, predicted: Column) -> str | None:
    """The class that is predicted exactly where the score is high, if there is one."""
    classes = [name for name, _ in predicted.commonest()]
    if len(classes) != 2:
        return None
    names, codes = predicted.distinct
    is_first = np.array([_names.key(name) == _names.key(classes[0]) for name in names])[codes]
    values = scores.numbers()
    for name, chosen in zip(classes, (is_first, ~is_first), strict=True):
        if values[chosen].min() >= values[~chosen].max() and values.min() < values.max():
            return name
    return None


def is_confidence(scores: Scores, predicted: Column) -> bool:
    """Whether a lone score is that of the predicted class, and not of one fixed class."""
    classes = [name for name, share in predicted.commonest() if name]
    if class_in_name(scores.names[0], classes) is not None and not says_confidence(scores):
        return False
    if len(classes) > 2 and sum(share for _, share in predicted.commonest()[2:]) > 0.02:
        return True
    is_split = class_above_threshold(scores, predicted) is not None
    if is_never_below_half(scores):
        return says_confidence(scores) or (len(classes) > 1 and not is_split)
    return says_confidence(scores) and not is_split


def read_correct(correct: Column) -> Array:
    names, codes = correct.distinct
    sides = [None if _names.key(name) == -1 else _names.polarity(name) for name in names]
    refuse(correct, [side is None for side in sides], "1 or 0, or true or false,")
    return np.array(sides, dtype=np.int64)[codes]


def predicted_classes(predicted: Column, given: list[str] | None) -> list[str]:
    if given:
        return given
    names = list(dict.fromkeys(predicted.distinct[0]))
    refuse(predicted, [not name for name in predicted.distinct[0]], "a class")
    classes = [name for name, _ in predicted.commonest()]
    if len(classes) == len(names) or all(len(name) == 1 for name in names):
        return names  # a and A are different letters
    if not _names.whole_numbers(names):
        merged = _names.listing([name for name in names if name not in classes])
        warnings.warn(
            f"{predicted.name!r} spells some classes in more than one way, so {merged} joined "
            "the commoner spelling. To keep them apart, list the classes with --classes",
            stacklevel=2,
        )
    return classes


def _numbered_hits(label: Column, predicted: Column, first: int | None, notes: list[str]) -> Array:
    def numbers(column: Column) -> Array:
        keys = [_names.key(name) for name in column.distinct[0]]
        refuse(column, [not isinstance(key, int) for key in keys], "a whole number")
        return objects(keys)[column.distinct[1]]

    truth, guess = numbers(label), numbers(predicted)
    if guess.min() >= 0:
        refuse(label, [name.startswith("-") for name in label.distinct[0]], "a predicted class")
    if first is not None:
        return truth - first == guess
    for shift, late in ((1, label), (-1, predicted)):
        is_shifted = min(truth.min(), guess.min()) == 0 and (truth.min() - guess.min()) * shift > 0
        if is_shifted and clearly_better(truth - shift == guess, truth == guess):
            if truth.max() - guess.max() != shift:
                raise ValueError(
                    f"{late.name!r} seems to count classes from 1, and the other column from 0. "
                    "Pass --first-label 1 if the labels do, or --first-label 0 to compare them as "
                    "they are"
                )
            notes.append(f"{late.name!r} counts classes from 1, and the other column from 0")
            return truth - shift == guess
    return truth == guess


def compare(
    label: Column, predicted: Column, classes: list[str], options: Namespace, notes: list[str]
) -> Array:
    """Whether each prediction is its label."""
    guess = indices_among(predicted, classes)
    if options.classes:
        return indices_among(label, classes) == guess
    names, codes = label.distinct
    if _names.whole_numbers(classes) and label.sample is not None:
        return _numbered_hits(label, predicted, options.first_label, notes)
    if not any(names):
        raise ValueError(f"{label.name!r} has no values")
    places = _names.places(names, classes)
    unseen = [name for name, place in zip(names, places, strict=True) if place is None]
    if len(unseen) == len(names):
        raise ValueError(
            f"{label.name!r} holds {_names.listing(names)} and {predicted.name!r} holds "
            f"{_names.listing(classes)}: they have no class in common"
        )
    refuse(label, [n in unseen and n.casefold() in _names.MISSING for n in names], "a class")
    if unseen:
        warnings.warn(
            f"no row predicts the label {_names.listing(unseen)}, so those rows count as wrong. "
            "Check its spelling",
            stacklevel=2,
        )
    if unused := [name for place, name in enumerate(classes) if place not in places]:
        warnings.warn(
            f"{_names.listing(unused)} is predicted but is never a label, so those rows count as "
            "wrong. Check its spelling",
            stacklevel=2,
        )
    return np.array([-1 if place is None else place for place in places])[codes] == guess
