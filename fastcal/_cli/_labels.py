"""Which score each label means."""

import dataclasses
import re
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcal._cli import _names
from fastcal._cli._column import Column
from fastcal._cli._evidence import clearly_better, looks_misordered
from fastcal._core import Array

_NO_SCORE = " If it is a class, its score is missing."


@dataclasses.dataclass
class Labels:
    indices: Array
    classes: list[str]
    note: str  # how they were matched


def typed_classes(names: Sequence[str]) -> list[Any]:
    """As a Python user would have them: numbers and booleans are not text."""
    _names.check_decoded(names)
    keys = [_names.key(name) for name in names]
    if set(keys) == {"true", "false"} and len(keys) == 2:
        return [name == "true" for name in keys]
    is_code = len(set(keys)) < len(keys) or any(re.match(r"0\d|\d{16}", name) for name in names)
    return list(names) if is_code else _names.whole_numbers(names) or list(names)


def refuse(label: Column, is_bad: Sequence[bool], expected: str, advice: str = "") -> None:
    """``is_bad`` has a flag for each distinct cell."""
    names, codes = label.distinct
    if not any(is_bad):
        return
    first = names[codes[np.array(is_bad)[codes].argmax()]]
    _names.check_decoded([first])
    is_draw = _names.key(first) == 0.5 or first == "0.5+0.5"
    advice = advice if first and not is_draw else ""
    raise label.complaint(
        np.array([_names.key(name) == _names.key(first) for name in names])[codes],
        f"{'a draw, ' if is_draw else ''}where {expected} is needed.{advice} To leave such "
        "rows out, pass " + _names.option("--skip-label", first),
    )


def indices_among(label: Column, classes: Sequence[str], advice: str = "") -> Array:
    names, codes = label.distinct
    places = _names.places(names, classes)
    refuse(label, [place is None for place in places], f"one of {_names.listing(classes)}", advice)
    return np.array(places)[codes]


def _first_number(label: Column, values: Array, named_first: int | None) -> int:
    """Whether labels count from 0 or from 1."""
    names, codes = label.distinct
    count = values.shape[1]
    keys = [_names.key(name) for name in names]
    numbers = np.array([k if isinstance(k, int) and 0 <= k <= count else -1 for k in keys])[codes]
    has_zero, has_last = (numbers == 0).sum(), (numbers == count).sum()
    hits = [values.argmax(1) + first == numbers for first in (0, 1)]
    # With one label, the scores would only say which reading flatters them.
    shown = [len(names) > 1 and clearly_better(hits[first], hits[1 - first]) for first in (0, 1)]
    if has_zero and has_last:  # one of them is about to be refused
        return shown.index(True) if any(shown) else int(has_last > has_zero)
    if has_zero:
        return 0
    if has_last and (named_first == 1 or not shown[0]):
        return 1
    if not has_last and named_first is not None and not shown[1 - named_first]:
        return named_first
    if not has_last and named_first is None and any(shown):
        return shown.index(True)
    raise ValueError(
        f"{label.name!r} never holds 0, and it is not clear whether it counts the {count:,} "
        "classes from 0 or from 1. Pass --first-label 0 or --first-label 1"
    )


def _by_position(
    label: Column, values: Array, names: list[str] | None, first: int | None
) -> Labels:
    count = values.shape[1]
    named_first = _names.counts_from(names or (), count)
    seen = [name for name, _ in label.commonest()[:2]]
    sides = [_names.polarity(name) for name in seen]
    if count == 2 and set(sides) == {False, True} and set(map(_names.key, seen)) != {0, 1}:
        labels = seen if sides[1] else seen[::-1]
    elif label.share([isinstance(_names.key(name), int) for name in label.distinct[0]]) > 0.5:
        first = _first_number(label, values, named_first) if first is None else first
        labels = [str(number) for number in range(first, first + count)]
    else:
        found = sorted(name for name, _ in label.commonest() if name)
        if not found:
            raise ValueError(f"{label.name!r} has no values")
        example = ",".join(found if len(found) == count <= 10 else [*found[:2], "..."])
        raise ValueError(
            f"{label.name!r} holds {_names.listing(found)}, but the scores do not say which is "
            f"which. Give the classes in the scores' order: {_names.option('--classes', example)}"
        )
    classes = labels if names is None or named_first is not None else names
    ends = [
        f"{labels[place]} is {_names.listing([names[place]]) if names else word}"
        for place, word in ((0, "the first class"), (-1, "the last"))
    ]
    note = (
        "matched to the scores by number" if names == labels else f"by position: {', '.join(ends)}"
    )
    return Labels(indices_among(label, labels, _NO_SCORE), classes, note)


def match_classes(
    label: Column, values: Array, namings: list[list[str]], options: Namespace
) -> Labels:
    """For scores [N, C]: by name where labels name the columns, and otherwise by position."""
    spellings, count = label.distinct[0], values.shape[1]
    shares = [
        label.share([place is not None for place in _names.places(spellings, names)])
        for names in namings
    ]
    names = namings[int(np.argmax(shares))] if namings else None
    numbers = _names.whole_numbers(names) if names else None
    is_counted = _names.counts_from(names or (), count) is not None and not options.classes
    has_numbers = label.share([isinstance(_names.key(name), int) for name in spellings]) > 0.5
    is_named = bool(shares) and max(shares) > (0.5 if has_numbers else 0)
    if numbers and sorted(numbers) == list(range(1, count + 1)) and not options.classes:
        is_named &= 0 not in map(_names.key, spellings)
    if names and is_named and not (has_numbers and (is_counted or options.first_label is not None)):
        labels = Labels(
            indices_among(label, names, _NO_SCORE), names, "matched to the scores by name"
        )
        is_guess = False
    else:
        labels = _by_position(label, values, names, options.first_label)
        is_guess = names is not None and labels.classes == names and not is_counted
        is_guess |= names is not None and is_counted and labels.classes != names
    if looks_misordered(values, labels.indices):
        doubt = f"the scores fit {label.name!r} far better with the classes in another order"
        if is_guess and not options.classes and options.first_label is None:
            raise ValueError(
                f"{doubt}. List the columns in the labels' order with --scores COL,COL,..., or "
                "give each column's label with --classes"
            )
        warnings.warn(f"{doubt}. Check --classes and --first-label", stacklevel=2)
    return labels


def class_in_name(column: str, classes: Sequence[str]) -> int | None:
    """The place of the class that a lone column is named after, as p_cat is."""
    found = set()
    for affixes, middle in _names.splits(column).items():
        is_bare = _names.words(" ".join(affixes)) <= _names.SCORE | _names.PERCENT | {
            "class",
            "of",
            "y",
            "log",
            "is",
        }
        # The y of y_prob is no "yes".
        is_word = _names.words(middle) <= _names.SCORE | {"y"}
        if is_bare and not (is_word and middle not in classes):
            found.add(_names.places([middle], classes)[0])
    found.discard(None)
    return found.pop() if len(found) == 1 else None


def positive_place(name: str, classes: Sequence[str]) -> int:
    place = _names.places([name], classes)[0]
    if place is None:
        raise ValueError(f"--positive must be one of {_names.listing(classes)}, got {name!r}")
    return place


def _two_classes(label: Column, positive: str | None) -> list[str]:
    seen = [name for name, _ in label.commonest() if name]
    if not seen:
        raise ValueError(f"{label.name!r} has no values")
    shares = [share for name, share in label.commonest() if name and _names.key(name) != 0.5]
    if sum(shares[2:]) > 0.15:
        raise ValueError(
            f"{label.name!r} holds {_names.listing(seen)}, but a lone score is for two classes. "
            "Pass a column for each class with --scores, or --confidence with --predicted"
        )
    sided = [name for name in seen if _names.polarity(name) is not None]
    seen = sided[:2] if len(sided) > 1 else [n for n in seen if _names.key(n) != 0.5][:2] or seen
    if len(seen) == 2:
        return seen
    side = _names.polarity(seen[0])
    if positive is not None and _names.places([positive], seen)[0] is None:
        return [seen[0], positive]
    if side is None:
        return [f"not {seen[0]}", seen[0]]
    return [seen[0], str(int(not side)) if _names.whole_numbers(seen) else str(not side)]


def match_lone(
    label: Column, name: str, values: Array, options: Namespace, likelier: str | None
) -> Labels:
    """For the score of one class. ``likelier`` is the class predicted where it is high."""
    classes = options.classes or _two_classes(label, options.positive)
    indices = indices_among(label, classes)
    sides = [_names.polarity(name) for name in classes]
    reasons = {
        "as asked": positive_place(options.positive, classes) if options.positive else None,
        "the second of --classes": 1 if options.classes else None,
        "by its name": class_in_name(name, classes),
        "by the predictions": _names.places([likelier], classes)[0] if likelier else None,
        "by convention": sides.index(True) if set(sides) == {False, True} else None,
    }
    for reason, place in reasons.items():
        if place is None:
            continue
        classes, indices = [classes[1 - place], classes[place]], (indices == place).astype(np.int64)
        if looks_misordered(np.column_stack([-values, values]), indices):
            warnings.warn(
                f"{name!r} was taken for the score of {classes[1]!r}, but is lower where that is "
                f"the label. If it is the other's, pass {_names.option('--positive', classes[0])}",
                stacklevel=2,
            )
        return Labels(indices, classes, f"{name!r} is for {classes[1]!r}, {reason}")
    _names.check_decoded(classes)
    flags = " or ".join(_names.option("--positive", name) for name in sorted(classes))
    raise ValueError(f"nothing says which class {name!r} is the score of. Pass {flags}")
