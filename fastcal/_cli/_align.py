"""Lines a file's scores up with the classes that a calibrator was fitted on."""

import warnings
from argparse import Namespace
from collections.abc import Sequence

from fastcal._cli import _find_labels, _names, _top_label
from fastcal._cli._find_scores import find_scores
from fastcal._cli._labels import class_in_name, positive_place
from fastcal._cli._roles import find_predicted
from fastcal._cli._scores import Scores, given_scores
from fastcal._cli._table import Table
from fastcal.calibrators import Calibrator


class Fitted:
    """What a calibrator knows of its input."""

    def __init__(self, calibrator: Calibrator) -> None:
        self.classes = [str(name) for name in calibrator.classes_]
        self.columns = [str(name) for name in getattr(calibrator, "feature_names_in_", ())]
        self.from_logits = calibrator._from_logits_
        self.is_top_label = self.classes == _top_label.CLASSES and len(self.columns) < 2

    def namings(self) -> list[list[str]]:
        """Its columns' names first: in Python, classes are often left as 0, 1, 2."""
        from_columns = _names.namings(self.columns)[::-1] if len(self.columns) > 1 else []
        return [*from_columns, self.classes]


def choose_scores(table: Table, fitted: Fitted, options: Namespace) -> Scores:
    if scores := given_scores(table, options):
        return scores
    known = [column for name in fitted.columns for column in table.named(name)]
    table.check_unique(known)
    is_complete = len(set(known)) == len(fitted.columns) > 0
    if is_complete and (len(known) == 1 or Scores(tuple(known)).is_normalised):
        return Scores(tuple(column for column in table.fields if column in known))
    taken = [
        *(column for column in _find_labels.named_labels(table) if column not in known),
        *filter(_find_labels.is_correctness, table.fields),
    ]
    hints = _names.namings(fitted.columns)[0] if len(fitted.columns) > 1 else fitted.classes
    if _names.whole_numbers(hints) and not _names.whole_numbers(fitted.classes):
        hints = fitted.classes
    if not is_complete:
        return find_scores(table, options.classes or hints, taken, fitted.from_logits)
    # Logits do not add up to 1, so only names can show that the file has a further class.
    try:
        found = find_scores(table, hints, taken, fitted.from_logits)
    except ValueError:
        found = None
    if found and set(found.columns) > set(known):
        return found
    return Scores(tuple(column for column in table.fields if column in known))


def _permutation(names: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    places = [place for place in _names.places(names, classes) if place is not None]
    return places if len(set(places)) == len(classes) else None


def class_places(
    table: Table, scores: Scores, fitted: Fitted, options: Namespace
) -> tuple[list[int], list[str]]:
    """Each score's place among the calibrator's classes, and what to call its class."""
    count = len(fitted.classes)
    namings, known = scores.namings(table, options.classes), fitted.namings()
    if scores.class_count != count:
        raise ValueError(
            f"the calibrator has {count:,} classes, {_names.listing(fitted.classes)}, but there "
            f"are {scores.class_count:,} scores in {_names.listing(scores.names)}"
        )
    for classes in known[::-1] if options.classes else known:
        for names in namings:
            if (places := _permutation(names, classes)) is not None:
                table.notes.append("Classes: matched to the calibrator's by name")
                own = [fitted.classes[place] for place in places]
                is_telling = any(_permutation(n, fitted.classes) == places for n in namings)
                return places, own if is_telling or classes is fitted.classes else namings[0]

    has_names = bool(namings) and _names.counts_from(namings[0], count) is None
    fitted_names = [names for names in known[-2:] if _names.counts_from(names, count) is None]
    if has_names and fitted_names:
        raise ValueError(
            f"the calibrator's classes are {_names.listing(fitted_names[-1])}, but the file's are "
            f"{_names.listing(namings[0])}. Give each score's class with --classes NAME,NAME,..."
        )
    table.notes.append("Classes: matched to the calibrator's by position")
    if has_names and not (options.scores or options.classes):
        warnings.warn(
            f"the calibrator has no class names, so {_names.listing(scores.names)} must be in "
            "the order of its fit. To give another, pass --scores COL,COL,...",
            stacklevel=2,
        )
    return list(range(count)), namings[0] if has_names else fitted.classes


def lone_place(table: Table, scores: Scores, fitted: Fitted, options: Namespace) -> int:
    """Which of the calibrator's two classes a lone score is for."""
    name, classes = scores.names[0], fitted.classes
    if len(classes) != 2:
        raise ValueError(
            f"the calibrator needs a score for each of its {len(classes):,} classes, "
            f"{_names.listing(classes)}, but only {name!r} was found. Pass --scores COL,COL,..."
        )
    if positive := options.positive or (options.classes or [None])[-1]:
        return positive_place(positive, classes)
    if options.confidence:
        if not (fitted.is_top_label or _is_plain(fitted)):
            raise ValueError(
                f"the calibrator was fitted on the scores of {_names.listing(classes)}, not on "
                "the predicted class's confidence"
            )
        return 1
    predicted = find_predicted(table, scores, options)
    is_confidence = predicted is not None and _top_label.is_confidence(scores, predicted)
    is_same_column = [_names.key(column) for column in fitted.columns] == [_names.key(name)]
    if fitted.is_top_label:
        is_other_kind = predicted is not None and not is_confidence
        if options.scores or (
            not is_other_kind
            and (is_same_column or is_confidence or _top_label.says_confidence(scores))
        ):
            return 1
        raise ValueError(
            f"the calibrator was fitted on the predicted class's confidence. If {name!r} is "
            f"that, pass {_names.option('--confidence', name)}"
        )
    if is_same_column:
        return 1
    if is_confidence and predicted and not options.scores:
        if _is_plain(fitted) and len(predicted.commonest()) > 2:
            return 1
        raise ValueError(
            f"{name!r} looks like the predicted class's confidence, and the calibrator does not "
            f"say that it was fitted on that. Pass {_names.option('--confidence', name)} if it "
            "was, or --positive CLASS if the score is one fixed class's"
        )
    for names in fitted.namings():
        if (place := class_in_name(name, names)) is not None:
            return place
    sides = [_names.polarity(name) for name in classes]
    if set(sides) == {False, True}:
        return sides.index(True)
    if not fitted.columns:  # as in Python, where a vector is the second class's
        return 1
    flags = " or ".join(_names.option("--positive", name) for name in classes)
    raise ValueError(f"nothing says which class {name!r} is the score of. Pass {flags}")


def _is_plain(fitted: Fitted) -> bool:
    """As ``calibrate(confidence, correct)`` is in Python."""
    return [_names.polarity(name) for name in fitted.classes] == [False, True] and len(
        fitted.columns
    ) < 2
