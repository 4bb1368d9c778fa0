"""fastcal apply, which calibrates a file a block at a time."""

import functools
import warnings
from argparse import Namespace
from itertools import chain, product
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from fastcal._cli import _names
from fastcal._cli._info import facts_of, load_calibrator
from fastcal._cli._names import Question, counted, listing, option
from fastcal._cli._read import open_source
from fastcal._cli._scores import Scores, find_scores
from fastcal._cli._table import Array, Column, Table, in_class_order
from fastcal._cli._write import Writer
from fastcal._core import progress_bar, replace_file
from fastcal.calibrators import Calibrator


class _Plan:
    """Which of a file's columns go into a calibrator, on what scale, and for which classes.

    The first block settles these, and then each row stands alone.
    """

    def __init__(self, table: Table, calibrator: Calibrator, options: Namespace, bar: Any) -> None:
        self.calibrator, self.options, self.bar, self.rows = calibrator, options, bar, 0
        facts = facts_of(calibrator)
        self.columns, self.classes = facts["columns"], list(map(str, facts["classes"]))
        # The columns' names come first, since in Python classes are often left as 0, 1, 2.
        self.namings = [*_names.namings(self.columns)[::-1], self.classes]
        self.is_top_label = self.classes == ["incorrect", "correct"] and len(self.columns) < 2
        columns = table.select(options.scores) or self._find(table)
        self.scores = scores = Scores(columns, table.classes)
        self.is_as_fitted = {*map(_names.key, scores.names)} == {*map(_names.key, self.columns)}
        if options.add_prediction and (self.is_top_label or options.confidence):
            raise ValueError("--add-prediction: calibrating confidence changes no prediction")
        self.scale, self.order, self.names = self._scale(facts["scale"]), [1], ["confidence"]
        if scores.is_lone:
            is_prob = scores.is_unnamed or scores.words & _names.LOGIT
            self.order, self.names = [self._side(table)], ["prob"] if is_prob else scores.names
        elif not self.is_top_label:
            self.order, self.names = self._class_order()

    def _find(self, table: Table) -> list[Column]:
        if not self.columns or not all(map(table.named, self.columns)):
            hints = min(self.namings[-2:], key=lambda names: bool(_names.whole_numbers(names)))
            return find_scores(table.fields, table.classes or hints, self.options)
        own = table.select(self.columns)
        shared = Scores(own).words
        # Logits do not add up to 1, so only the names can show a class that the fit lacked.
        was_named = getattr(self.calibrator, "_source_", {}).get("named")
        if shared and own[1:] and self.calibrator._from_logits_ and not was_named:
            known = _names.SUMMARY | _names.KNOWN | {"calibrated"}
            own += [c for c in table.fields if shared < c.words and not c.words - shared & known]
        return in_class_order([field for field in table.fields if field in own])

    def _scale(self, saved: str | None) -> str:
        words, options = self.scores.words, self.options
        if getattr(self.calibrator, "raw_scores", False):
            return "as they are"
        if (saved and self.is_as_fitted) or words & _names.PERCENT:  # Values cannot overrule these.
            return self.scores.scale(options, (self.is_as_fitted and saved) or "percentages")
        if saved == "percentages" and self.scores.is_lone and options.percent is None:
            raise Question("the fit was on percentages", ["--percent", "--no-percent"])
        is_open = self.calibrator._from_logits_ and not words & _names.SURELY_SCORE
        return self.scores.scale(options, "logits" if is_open else None)

    def _class_order(self) -> tuple[list[int], list[str]]:
        """Return each score's index among the calibrator's classes, and what to call it."""
        namings, in_order = self.scores.namings, list(range(len(self.classes)))
        known = self.namings[::-1] if self.scores.classes else self.namings
        for classes, names in product(known, namings):
            order = [index for index in _names.indices(names, classes) if index is not None]
            if sorted(order) == in_order:
                is_unnamed = _names.are_positions(self.classes)
                return order, namings[0] if is_unnamed else [self.classes[i] for i in order]
        if not namings or _names.are_positions(namings[0]) or len(namings[0]) != len(in_order):
            return in_order, self.classes
        if fitted := [names for names in self.namings[-2:] if not _names.are_positions(names)]:
            found = f"the file's are {listing(namings[0])}. Give each score's class with --classes"
            raise ValueError(f"the calibrator's classes are {listing(fitted[-1])}, but {found}")
        warnings.warn("the calibrator has no class names, so it goes by order", stacklevel=2)
        return in_order, namings[0]

    def _side(self, table: Table) -> int:
        """Return which of the calibrator's two classes a lone score is for."""
        options, (name,) = self.options, self.scores.names
        clue = options.positive or (options.classes or [None])[-1]
        choices = [option("--positive", each) for each in self.classes]
        if len(self.classes) > 2 or (not clue and (self.is_as_fitted or options.confidence)):
            return 1
        is_top = bool(self.scores.words & _names.CONFIDENCE)
        guesses = [len(c.counts) for c in table.fields if is_top and c.words & _names.PREDICTED]
        is_open = not is_top if self.is_top_label else guesses == [2] and not options.scores
        if is_open and not clue:
            doubt = f"say whether {name!r} is the predicted class's confidence"
            raise Question(doubt, [option("--confidence", name), *choices])
        clues = [(_names.class_in_name(name, names), names) for names in self.namings]
        # In Python, a vector is the second class's.
        clues += [("true", self.classes), ("" if self.columns else self.classes[1], self.classes)]
        for each, names in [(clue, self.classes)] if clue else clues:
            if each and (index := _names.indices([each], names)[0]) is not None:
                return index
        raise Question(f"{name!r} must be the score of one of {listing(self.classes)}", choices)

    def calibrate(self, table: Table, keeps_lists: bool) -> dict[str, Array]:
        """Return the new columns of a block."""
        scores = Scores(table.select(self.scores.names))
        takes_logits, are_logits = self.calibrator._from_logits_, self.scale == "logits"
        # lm-evaluation-harness's questions may have fewer choices than the fit had.
        missing = 0 if self.is_top_label else len(self.classes) - scores.class_count
        if missing < 0 or (missing and "resps" not in scores.words):
            found = f"there are {scores.sample.shape[1]:,} scores in {listing(scores.names)}"
            raise ValueError(f"the calibrator has {len(self.classes):,} classes, but {found}")
        values = np.asarray(scores.rescale(scores.numbers(), self.scale), float)
        is_largest = self.is_top_label and not scores.is_lone
        if self.scale != "as they are" and (are_logits != takes_logits or is_largest):
            if are_logits:
                values = expit(values) if scores.is_lone else softmax(values, axis=1)
            values = (values.max(1) if is_largest else values).clip(0, 1)
            with np.errstate(divide="ignore"):
                values = (logit if values.ndim == 1 else np.log)(values) if takes_logits else values
        if values.ndim > 1:
            values = np.pad(values, [(0, 0), (0, missing)], constant_values=-np.inf)
            values = values[:, np.argsort(self.order)]
        elif self.order == [0]:
            values = -values if takes_logits else 1 - values
        probs = self.calibrator.predict_proba(values)
        added = [*zip(self.names, probs[:, self.order].T, strict=True)]
        if keeps_lists and scores.columns[0].is_list and not is_largest:
            added = [("probs", probs[:, self.order])]
        if self.options.add_prediction:
            added.append(("prediction", self.calibrator.classes_[probs.argmax(1)]))
        named = {self.options.prefix + name: cells for name, cells in added}
        taken = {*map(_names.key, [*(c.name for c in table.columns), *table.other_arrays])}
        if len(named) < len(added) or not taken.isdisjoint(map(_names.key, named)):
            raise ValueError(f"a name among {listing([*named])} is taken. Pass another --prefix")
        self.rows, self.added = self.rows + len(probs), list(named)
        self.bar.update(len(probs))
        return named


def apply(options: Namespace) -> str:
    if not (calibrator := load_calibrator(options.calibrator))._takes_scores:
        raise ValueError(f"{options.calibrator} takes a network's features. Use it from Python")
    bar = progress_bar(0, "Calibrating", " rows", delay=1)
    with open_source(options.file, options) as source, bar:
        writer = Writer(source, options.output)
        first = next(tables := source.tables(writer.streams))
        plan, keeps_lists = _Plan(first, calibrator, options, bar), writer.format != "csv"
        if first.other_arrays and not writer.is_copy:
            warnings.warn(f"the output lacks {listing(first.other_arrays)}", stacklevel=2)
        blocks = ((t, plan.calibrate(t, keeps_lists)) for t in chain([first], tables))
        write = functools.partial(writer.write, blocks, plan.scores.names)
        write() if options.output == "-" else replace_file(options.output, write)
    classes = listing([plan.classes[index] for index in plan.order])
    options.notes.append(f"Scores: {listing(plan.scores.names)} ({plan.scale}), for {classes}")
    if count := writer.escaped:
        options.notes.append(f"Escaped {counted(count, 'cell')} that a spreadsheet could run")
    return f"Wrote {counted(plan.rows, 'row')} to {options.output}, adding {listing(plan.added)}"
