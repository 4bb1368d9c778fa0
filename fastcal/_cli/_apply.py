"""fastcal apply. The first rows settle which columns are read, and then each row stands alone."""

import itertools
import warnings
from argparse import Namespace

import numpy as np
from scipy.special import expit, logit, softmax

from fastcal._cli import _names
from fastcal._cli._column import Array, Column, widened
from fastcal._cli._find_scores import find_scores
from fastcal._cli._info import fitted_columns, load_calibrator
from fastcal._cli._messages import Question, listing, option
from fastcal._cli._read import read_tables
from fastcal._cli._scores import Scores
from fastcal._cli._source import open_source
from fastcal._cli._table import Table, in_class_order
from fastcal._cli._write import Writer, check_target
from fastcal.calibrators import Calibrator


class _Plan:
    """Which of a file's columns go into a calibrator, on what scale, and for which classes."""

    def __init__(self, table: Table, calibrator: Calibrator, options: Namespace) -> None:
        self.calibrator, self.options = calibrator, options
        self.source, self.columns = getattr(calibrator, "_source_", {}), fitted_columns(calibrator)
        self.classes = [str(name) for name in calibrator.classes_]
        # The columns' names come first, since in Python classes are often left as 0, 1, 2.
        self.namings = [*_names.namings(self.columns)[::-1], self.classes]
        self.is_top_label = self.classes == ["incorrect", "correct"] and len(self.columns) < 2
        given = table.select([options.confidence] if options.confidence else options.scores or [])
        self.scores = scores = Scores(given or self._find(table), options.classes or table.classes)
        self.is_as_fitted = {*map(_names.key, scores.names)} == {*map(_names.key, self.columns)}
        if options.add_prediction and (self.is_top_label or options.confidence):
            raise ValueError("--add-prediction: calibrating confidence changes no prediction")
        # lm-evaluation-harness's questions may have fewer choices than the fit had.
        self.is_padded = "resps" in scores.words and scores.class_count <= len(self.classes)
        if scores.class_count != len(self.classes) and not (self.is_top_label or self.is_padded):
            found = f"there are {scores.sample.shape[1]:,} scores in {listing(scores.names)}"
            raise ValueError(f"the calibrator has {len(self.classes):,} classes, but {found}")
        self.scale, self.order, self.names = self._scale(), [1], ["confidence"]
        if scores.is_lone:
            is_named = table.header is not None and not scores.words & _names.LOGIT
            self.order = [self._lone_class(table)]
            self.names = scores.names if is_named else ["prob"]
        elif not self.is_top_label:
            self.order, self.names = self._class_order()

    def _find(self, table: Table) -> list[Column]:
        fields = [c for c in table.fields if c.has_fractions or not c.words & _names.OUTCOME]
        if not self.columns or not all(map(table.named, self.columns)):
            hints = min(self.namings[-2:], key=lambda names: bool(_names.whole_numbers(names)))
            return find_scores(fields, self.options.classes or hints, self.options)
        own = table.select(self.columns)
        # Logits do not add up to 1, so only the names can show a further class.
        if self.calibrator._from_logits_ and own[1:] and not self.source.get("named"):
            shared, more = Scores(own).words, [c for c in fields if not c.words & _names.SUMMARY]
            own += [c for c in more if shared and shared < c.words and "calibrated" not in c.words]
        return in_class_order([field for field in table.fields if field in own])

    def _scale(self) -> str:
        saved, words = self.source.get("scale"), self.scores.words
        if getattr(self.calibrator, "raw_scores", False):
            return "as they are"
        if saved and self.is_as_fitted:
            return self.scores.scale(self.options, saved)
        is_told = {self.options.percent, self.options.from_logits} != {None}
        is_told |= bool(words & (_names.PERCENT | _names.LOGIT))
        if saved == "percentages" and self.scores.is_lone and not is_told:
            raise Question("the fit was on percentages", ["--percent", "--no-percent"])
        is_open = not words & (_names.SURELY_SCORE | _names.PERCENT)
        expected = "logits" if self.calibrator._from_logits_ and is_open else None
        # A name that says percent is believed, however small these rows' values are.
        expected = "percentages" if words & _names.PERCENT else expected
        return self.scores.scale(self.options, expected)

    def _class_order(self) -> tuple[list[int], list[str]]:
        """Return each score's index among the calibrator's classes, and what to call it."""
        namings, in_order = self.scores.namings, list(range(len(self.classes)))
        known = self.namings[::-1] if self.scores.classes else self.namings
        is_unnamed = _names.counts_from(self.classes) is not None
        for classes, names in itertools.product(known, namings):
            order = [index for index in _names.indices(names, classes) if index is not None]
            if sorted(order) == in_order:
                return order, namings[0] if is_unnamed else [self.classes[i] for i in order]
        if not namings or _names.counts_from(namings[0]) is not None:
            return in_order, self.classes
        if fitted := [names for names in self.namings[-2:] if _names.counts_from(names) is None]:
            found = f"the file's are {listing(namings[0])}. Give each score's class with --classes"
            raise ValueError(f"the calibrator's classes are {listing(fitted[-1])}, but {found}")
        if not (self.options.scores or self.scores.classes):
            warnings.warn("the calibrator has no class names, so it goes by order", stacklevel=2)
        return in_order, namings[0]

    def _lone_class(self, table: Table) -> int:
        """Return which of the calibrator's two classes a lone score is for."""
        scores, options, (name,) = self.scores, self.options, self.scores.names
        choices = [option("--positive", each) for each in self.classes]
        clues = [(options.positive or (options.classes or [None])[-1], self.classes)]
        if not clues[0][0]:
            # In Python, a confidence is fitted with labels of true and false.
            may_be_top = _names.indices("01", self.classes) == [0, 1] and len(self.columns) < 2
            guesses = [c for c in table.fields if _names.is_predicted(c.name) and not c.is_list]
            guesses = [c for c in guesses if not (c.has_fractions or options.scores)]
            guesses = [column for column in guesses if scores.is_confidence_of(column)]
            is_sure = options.confidence or any(len(column.counts) > 2 for column in guesses)
            if self.is_as_fitted or (is_sure and may_be_top):
                return 1
            is_top = bool(options.confidence or guesses)
            is_top |= self.is_top_label and bool(options.scores or scores.words & _names.CONFIDENCE)
            if is_top != self.is_top_label:
                doubt = f"say whether {name!r} is the predicted class's confidence"
                raise Question(doubt, [option("--confidence", name)] * may_be_top + choices)
            clues = [(_names.class_in_name(name, names), names) for names in self.namings]
            # In Python, a vector is the second class's.
            clues += [("true", self.classes), (not self.columns and self.classes[1], self.classes)]
        for clue, names in clues:
            if clue and (index := _names.indices([clue], names)[0]) is not None:
                return index
        raise Question(f"{name!r} must be the score of one of {listing(self.classes)}", choices)

    def calibrate(self, table: Table, keeps_lists: bool) -> dict[str, Array]:
        """Return the new columns of a block."""
        scores = Scores(table.select(self.scores.names))
        if scores.class_count != self.scores.class_count and not self.is_padded:
            scores.columns[0].refuse(table.rows.kept, f"not {self.scores.class_count} scores")
        given = values = np.asarray(widened(scores.read(self.scale)), float)
        are_logits, takes_logits = self.scale == "logits", self.calibrator._from_logits_
        is_largest = self.is_top_label and not scores.is_lone
        if self.scale != "as they are" and (are_logits != takes_logits or is_largest):
            scores.refuse_bad_rows(given, self.scale)  # The library will not see them as they were.
            if are_logits:
                values = expit(values) if scores.is_lone else softmax(values, axis=1)
            values = (values.max(1) if is_largest else values).clip(0, 1)
            with np.errstate(divide="ignore"):
                values = (logit if values.ndim == 1 else np.log)(values) if takes_logits else values
        if values.ndim > 1:
            missing = max(len(self.order) - values.shape[1], 0) * self.is_padded
            values = np.pad(values, [(0, 0), (0, missing)], constant_values=-np.inf)
            values = values[:, np.argsort(self.order)]
        elif self.order == [0]:
            values = -values if takes_logits else 1 - values
        try:
            probs = self.calibrator.predict_proba(values)
        except ValueError:
            scores.refuse_bad_rows(given, self.scale)
            raise
        added = [*zip(self.names, probs[:, self.order].T, strict=True)]
        if keeps_lists and scores.columns[0].is_list and not is_largest:
            added = [("probs", probs[:, self.order])]
        if self.options.add_prediction:
            added.append(("prediction", self.calibrator.classes_[probs.argmax(1)]))
        named = {self.options.prefix + name: cells for name, cells in added}
        taken = {*map(_names.key, [*(c.name for c in table.columns), *table.other_arrays])}
        if len(named) < len(added) or not taken.isdisjoint(map(_names.key, named)):
            raise ValueError(f"a name among {listing([*named])} is taken. Pass another --prefix")
        return named


def run(options: Namespace, notes: list[str]) -> str:
    if options.output != "-":
        check_target(options.output, [options.file, options.calibrator])
    if not (calibrator := load_calibrator(options.calibrator))._takes_scores:
        raise ValueError(f"{options.calibrator} takes a network's features. Use it from Python")
    with open_source(options.file, options, notes) as source:
        writer = Writer(source, options.output)
        first = next(tables := read_tables(source, writer.streams))
        plan = _Plan(first, calibrator, options)
        classes = listing([plan.classes[index] for index in plan.order])
        notes.append(f"Scores: {listing(plan.scores.names)} ({plan.scale}), for {classes}")
        tables = itertools.chain([first], tables)
        blocks = ((table, plan.calibrate(table, writer.format != "csv")) for table in tables)
        return writer.write(blocks, plan.scores.names)
