"""fastcal apply"""

from argparse import Namespace

import numpy as np
from scipy.special import expit, logit, softmax

from fastcal._cli import _names
from fastcal._cli._align import Fitted, choose_scores, class_places, lone_place
from fastcal._cli._files import check_target
from fastcal._cli._info import load_calibrator
from fastcal._cli._output import Output, naming
from fastcal._cli._read import read_table
from fastcal._cli._scores import Scores
from fastcal._cli._table import Table
from fastcal._cli._write import Target
from fastcal._core import Array, counted, write_bytes
from fastcal.calibrators import Calibrator


def _on_scale(values: Array, are_logits: bool, to_logits: bool) -> Array:
    """A calibrator gives one answer for logits and for their probabilities."""
    if are_logits == to_logits:
        return values
    values = values.astype(np.float64)
    if are_logits:
        return expit(values) if values.ndim == 1 else softmax(values, axis=1)
    with np.errstate(divide="ignore"):
        return logit(values.clip(0, 1)) if values.ndim == 1 else np.log(values.clip(0))


def _read_values(table: Table, scores: Scores, calibrator: Calibrator, options: Namespace) -> Array:
    if getattr(calibrator, "raw_scores", False):
        table.notes.append(f"Scores: {_names.listing(scores.names)} (as they are)")
        return scores.numbers()
    takes_logits = calibrator._from_logits_
    values, are_logits = scores.read(options, table.notes, expect_logits=takes_logits)
    table.notes.append(scores.describe(are_logits))
    return _on_scale(values, are_logits, takes_logits)


def _calibrated(
    table: Table, calibrator: Calibrator, options: Namespace, keeps_lists: bool
) -> dict[str, Array]:
    """The new columns, by their names less the prefix."""
    fitted = Fitted(calibrator)
    scores = choose_scores(table, fitted, options)
    table.check_unique(scores.columns)
    if options.add_prediction and (fitted.is_top_label or options.confidence):
        raise ValueError("--add-prediction: calibrating confidence leaves predictions as they are")
    if scores.is_lone:
        place = lone_place(table, scores, fitted, options)
        values = _read_values(table, scores, calibrator, options)
        if place == 0:
            values = -values if fitted.from_logits else 1 - values
        probs = calibrator.predict_proba(values)
        if not fitted.is_top_label:
            table.notes.append(f"Classes: {scores.names[0]!r} is for {fitted.classes[place]!r}")
        is_logit = scores.words & _names.LOGIT
        added = {"prob" if is_logit or not table.has_header else scores.names[0]: probs[:, place]}
    elif options.positive or options.confidence:
        raise ValueError(
            f"--{'positive' if options.positive else 'confidence'} is for one score in each row, "
            f"but {_names.listing(scores.names)} has one for each class"
        )
    elif fitted.is_top_label:
        values, are_logits = scores.read(options, table.notes)
        table.notes.append(f"{scores.describe(are_logits)}, of which the largest is the confidence")
        confidence = _on_scale(values, are_logits, False).max(1)
        probs = calibrator.predict_proba(_on_scale(confidence, False, fitted.from_logits))
        added = {"confidence": probs[:, 1]}
    else:
        values = _read_values(table, scores, calibrator, options)
        places, names = class_places(table, scores, fitted, options)
        values = values[:, np.argsort(places)]
        probs = calibrator.predict_proba(values)
        if changed := int((probs.argmax(1) != values.argmax(1)).sum()):
            table.notes.append(f"The likeliest class changes in {counted(changed, 'row')}")
        ordered = probs[:, places]
        is_list = scores.is_list and keeps_lists
        added = {"probs": ordered} if is_list else dict(zip(names, ordered.T, strict=True))
    if options.add_prediction:
        if "prediction" in added:
            raise ValueError("--add-prediction would overwrite the class called 'prediction'")
        added["prediction"] = calibrator.classes_[probs.argmax(1)]
    return added


def run(options: Namespace) -> Output:
    if options.output != "-":
        check_target(options.output, options.file, options.calibrator)
    calibrator = load_calibrator(options.calibrator)
    if not calibrator._takes_scores:
        raise ValueError(
            f"{options.calibrator} holds a {type(calibrator).__name__}, which takes a network's "
            "features and not its scores. Use it from Python"
        )
    target = Target.named(options.output)
    with naming(options.file):
        table = read_table(options)
        keeps_lists = target.format_for(table) != "csv"
        calibrated = _calibrated(table, calibrator, options, keeps_lists)
        added = {options.prefix + name: cells for name, cells in calibrated.items()}
        present = {_names.key(n) for n in (*(c.name for c in table.columns), *table.not_columns)}
        if clashes := [name for name in added if _names.key(name) in present]:
            raise ValueError(
                f"there is already a column {_names.listing(clashes, 4)}. Name the new ones "
                "otherwise with --prefix"
            )
        content = target.render(table, added)
    if options.output == "-":
        return Output(table.notes, content, is_for_programs=True)
    write_bytes(options.output, content)
    rows = counted(len(table), "row")
    return Output(
        table.notes, f"Wrote {rows} to {options.output}, adding {_names.listing([*added])}"
    )
