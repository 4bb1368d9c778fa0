"""The commands that open a saved calibrator: apply, which goes by blocks, export and info."""

import json
import warnings
from argparse import Namespace
from functools import partial
from importlib import import_module
from itertools import chain, product
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax, xlogy

import fastcal
from fastcal._cli import _names
from fastcal._cli._names import Question, option
from fastcal._cli._read import Source, open_source
from fastcal._cli._scores import Scores, find_scores
from fastcal._cli._table import Array, Columns, Table, in_class_order, number
from fastcal._cli._write import Writer
from fastcal._header import read_fit
from fastcal._text import counted, listing


def _load(path: str) -> Any:
    if not isinstance(calibrator := fastcal.load(path), fastcal.calibrators.Calibrator):
        raise ValueError(f"{path} holds a {type(calibrator).__name__}, not a calibrator")
    return calibrator


class _Plan:
    """Which columns go into a calibrator, on what scale, and for which classes, in every block."""

    def __init__(self, table: Table, fit: dict[str, Any], options: Namespace) -> None:
        self.fit, self.options, self.takes_logits = fit, options, fit["takes"] == "logits"
        self.columns, self.classes = fit["columns"], list(map(str, fit["classes"]))
        # The columns' names come first, since in Python classes are often left as 0, 1, 2.
        self.namings = [*_names.namings(self.columns)[::-1], self.classes]
        self.is_top_label = self.classes == ["incorrect", "correct"] and len(self.columns) < 2
        apart = options.multilabel = fit["method"] == "multilabel"
        if options.add_prediction and (self.is_top_label or options.confidence or apart):
            raise ValueError("--add-prediction: confidence and multilabel scores predict no class")
        scores = Scores(table.select(options.scores) or self._find(table), table.classes, apart)
        self.is_as_fitted = {*map(_names.key, scores.names)} == {*map(_names.key, self.columns)}
        self.scores, self.order, self.names, self.rows = scores, [1], ["confidence"], 0
        self.scale = fit["scale"] if fit["scale"] == "as they are" else self._scale()
        if scores.is_lone:
            is_prob = scores.is_unnamed or scores.words & _names.LOGIT
            self.order, self.names = [self._side(table)], ["prob"] if is_prob else scores.names
        elif not self.is_top_label:
            self.order, self.names = self._class_order()

    def _find(self, table: Table) -> Columns:
        if self.columns and all(map(table.named, self.columns)):
            return in_class_order(sorted(table.select(self.columns), key=table.fields.index))
        hints = min(self.namings[-2:], key=lambda names: bool(_names.whole_numbers(names)))
        return find_scores(table.fields, table.classes or hints, self.options)

    def _scale(self) -> str:
        words, options, saved = self.scores.words, self.options, self.fit["scale"]
        if (saved and self.is_as_fitted) or words & _names.PERCENT:  # Values cannot overrule these.
            return self.scores.scale(options, (self.is_as_fitted and saved) or "percentages")
        if saved == "percentages" and self.scores.is_lone and options.percent is None:
            raise Question("the fit was on percentages", ["--percent", "--no-percent"])
        is_open = self.takes_logits and not words & _names.SURELY_SCORE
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
        if len(self.classes) != 2 or (not clue and (self.is_as_fitted or options.confidence)):
            return 1
        is_top = bool(self.scores.words & _names.CONFIDENCE)
        guesses = [c for c in table.fields if is_top and c.is_guess(False) and len(c.counts) <= 2]
        if not clue and (not is_top if self.is_top_label else guesses and not options.scores):
            doubt = f"say whether {name!r} is the predicted class's confidence"
            raise Question(doubt, [option("--confidence", name), *choices])
        clues = [(_names.class_in_name(name, names), names) for names in self.namings]
        if not self.columns or _names.indices(["true"], self.classes) == [1]:
            clues.append((self.classes[1], self.classes))  # A vector is the second class's.
        for each, names in [(clue, self.classes)] if clue else clues:
            if each and (index := _names.indices([each], names)[0]) is not None:
                return index
        raise Question(f"{name!r} must be the score of one of {listing(self.classes)}", choices)

    def _input(self, scores: Scores) -> Array:
        """Return a block's scores on the calibrator's scale, and in its order of the classes."""
        # lm-evaluation-harness's questions may have fewer choices than the fit had.
        missing = 0 if self.is_top_label else len(self.classes) - scores.class_count
        if missing < 0 or (missing and "resps" not in scores.words):
            found = f"there are {scores.sample.shape[1]:,} scores in {listing(scores.names)}"
            raise ValueError(f"the calibrator has {len(self.classes):,} classes, but {found}")
        values = np.asarray(scores.rescale(scores.numbers(), self.scale), float)
        is_largest, are_logits = self.is_top_label and not scores.is_lone, self.scale == "logits"
        if self.scale != "as they are" and (are_logits != self.takes_logits or is_largest):
            if are_logits:
                values = expit(values) if scores.are_apart else softmax(values, axis=1)
            values = (values.max(1) if is_largest else values).clip(0, 1)
            if self.takes_logits:
                values = logit(values) if is_largest or scores.are_apart else xlogy(1, values)
        if values.ndim == 1:
            return values if self.order == [1] else -values if self.takes_logits else 1 - values
        values = np.pad(values, [(0, 0), (0, missing)], constant_values=-np.inf)
        return values[:, np.argsort(self.order)]

    def _probs(self, table: Table, calibrator: Any) -> Array:
        scores = Scores(table.select(self.scores.names), None, self.scores.are_apart)
        kinds = {each["name"]: each["kind"] for each in getattr(calibrator, "_layouts_", ())}
        features = {name: table.select([name])[0].as_feature(kind) for name, kind in kinds.items()}
        given = {"features": features} if features else {}
        return calibrator.predict_proba(self._input(scores), **given)

    def _shares(self, flag: str, items: list[str]) -> Array:
        """Read a share for each class, by name. Of two classes, one is enough."""
        names, _, numbers = zip(*(item.rpartition("=") for item in items), strict=True)
        orders = (_names.indices(names, classes) for classes in self.namings[::-1])
        order: list[Any] = next((each for each in orders if None not in each), [])
        shares, is_one_of_two = [*map(number, numbers)], (len(order), len(self.classes)) == (1, 2)
        if is_one_of_two:
            order, shares = [*order, int(not order[0])], [*shares, 1 - shares[0]]
        if sorted(order) != [*range(len(self.classes))] or not all(x >= 0 for x in shares):
            raise ValueError(f"{flag} needs CLASS=SHARE for each of {listing(self.classes)}")
        return np.array(shares)[np.argsort(order)] / (sum(shares) or 1)

    def settle_prior(self, source: Source, calibrator: Any) -> None:
        """Find the old and the new shares. An estimate takes a pass of its own over the file."""
        options, old = self.options, getattr(calibrator, "_source_", {}).get("prior")
        if options.multilabel or self.is_top_label:
            raise ValueError("--prior needs classes that exclude each other, each with its score")
        old = self._shares("--source-prior", options.source_prior) if options.source_prior else old
        if old is None:
            raise ValueError("this calibrator does not hold its class shares. Pass --source-prior")
        if options.prior == ["estimate"]:
            probs = np.concatenate([self._probs(x, calibrator) for x in source.tables(True)])
            new = fastcal.estimate_prior(probs, old)
        else:
            new = self._shares("--prior", options.prior)
        shown = np.sort(np.argsort(-np.abs(new - old))[:10])
        changes = (f"{listing([self.classes[c]])} {old[c]:.3g} to {new[c]:.3g}" for c in shown)
        which = "" if len(shown) == len(old) else " that change most"
        options.notes.append(f"Class shares{which}: {', '.join(changes)}")
        self.prior = old, new

    def calibrate(self, table: Table, calibrator: Any, keeps_lists: bool) -> dict[str, Array]:
        """Return the new columns of a block."""
        probs = self._probs(table, calibrator)
        probs = fastcal.adjust_prior(probs, *self.prior) if self.options.prior else probs
        added = [*zip(self.names, probs[:, self.order].T, strict=True)]
        if keeps_lists and self.scores.columns[0].is_list and not self.is_top_label:
            added = [("probs", probs[:, self.order])]
        if self.options.add_prediction:
            added.append(("prediction", calibrator.classes_[probs.argmax(1)]))
        named = {self.options.prefix + name: cells for name, cells in added}
        taken = {*map(_names.key, [*(c.name for c in table.columns), *table.other_arrays])}
        if len(named) < len(added) or not taken.isdisjoint(map(_names.key, named)):
            raise ValueError(f"a name among {listing([*named])} is taken. Pass another --prefix")
        self.rows, self.added = self.rows + len(probs), list(named)
        return named


def apply(options: Namespace) -> str:
    if not (fit := read_fit(options.calibrator)):
        _load(options.calibrator)  # This says what is wrong with the file.
    with open_source(options.file, options) as source:
        writer = Writer(source, options.output)
        first = next(tables := source.tables(writer.streams))
        plan, keeps_lists = _Plan(first, fit, options), writer.format != "csv"
        if not (calibrator := _load(options.calibrator))._takes_scores:  # This imports torch.
            raise TypeError(f"{options.calibrator} takes a network's features. Use it from Python")
        calibrator._refuses_probs_ = False  # The scale is settled, and each row stands alone.
        if options.prior:
            plan.settle_prior(source, calibrator)
        if first.other_arrays and not writer.is_copy:
            warnings.warn(f"the output lacks {listing(first.other_arrays)}", stacklevel=2)
        with fastcal._core.progress_bar(0, "Calibrating", " blocks", iterable=tables) as rest:
            blocks = ((t, plan.calibrate(t, calibrator, keeps_lists)) for t in chain([first], rest))
            write = partial(writer.write, blocks, plan.scores.names)
            write() if options.output == "-" else fastcal._core.replace_file(options.output, write)
    classes = listing([plan.classes[index] for index in plan.order])
    options.notes.append(f"Scores: {listing(plan.scores.names)} ({plan.scale}), for {classes}")
    if count := writer.escaped:
        options.notes.append(f"Escaped {counted(count, 'cell')} that a spreadsheet could run")
    return f"Wrote {counted(plan.rows, 'row')} to {options.output}, adding {listing(plan.added)}"


def export(options: Namespace) -> str:
    calibrator, fit = _load(options.calibrator), read_fit(options.calibrator)
    calibrator.to_onnx(options.output, dtype=options.dtype, ndim=options.ndim, log=options.log)
    if fit["scale"] in ("percentages", "logarithms"):
        warnings.warn(
            f"the fit read {fit['scale']}, which the model does not convert", stacklevel=2
        )
    classes = listing(fit["classes"][-1:] if options.ndim == 1 else fit["classes"])
    return f"Wrote {options.output}, whose input 'scores' holds the {fit['takes']} of {classes}"


def info(options: Namespace, path: str = "") -> str:
    if calibrator := (path := path or options.calibrator) and _load(path):
        facts = read_fit(path)
        facts["takes"] = facts["takes"] if calibrator._takes_scores else "a network's features"
        learned = {key: getattr(calibrator, f"{key}_", None) for key in ("temperature", "weights")}
        facts |= {name: value for name, value in learned.items() if isinstance(value, float | dict)}
    else:
        facts = import_module("fastcal.ops").describe_installation(options.check)
        facts["methods"] = fastcal.calibrators.names()
        options.status = int(facts.get("passed") is False)
    if options.json:
        return json.dumps(facts, indent=2, default=str)
    shown = {
        k: v for k, v in facts.items() if v not in (None, []) and k not in ("weights", "checks")
    }
    shown |= {name: listing(value, 30) for name, value in shown.items() if type(value) is list}
    lines = [f"{name + ':':13} {value}" for name, value in shown.items()] + facts.get("checks", [])
    return "\n".join(
        [*lines, "", calibrator.summary()] if hasattr(calibrator, "summary") else lines
    )
