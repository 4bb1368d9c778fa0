"""fastcal apply, which copies a file a block at a time with more columns, and fastcal info."""

import codecs
import contextlib
import csv
import functools
import gzip
import io
import json
import re
import sys
import warnings
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib import metadata
from itertools import chain, islice, product, zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit, softmax

import fastcal
from fastcal._cli import _names
from fastcal._cli._names import Question, counted, listing, option
from fastcal._cli._read import Source, import_pyarrow, open_source
from fastcal._cli._scores import Scores, find_scores
from fastcal._cli._table import Array, Column, Table, in_class_order, number, text
from fastcal._core import __version__, progress_bar, replace_file
from fastcal.calibrators import Auto, Calibrator
from fastcal.ops import build_info

Blocks = Iterator[tuple[Table, dict[str, Array]]]
_FORMATS = {"tsv": "csv", "ndjson": "jsonl", "pq": "parquet", "safetensors": "npz", "xlsx": "csv"}
_FORMATS |= {name: name for name in ("csv", "jsonl", "json", "parquet", "npz", "npy")}
_SIGN, _EQUALS = r"[-+@\uff0d\uff0b\uff20]", r"[=\uff1d]"
_NUMBER = r"[-+]?(\d*[.,]?\d*|\d{1,3}([.,\s]\d{3})+([.,]\d*)?|inf)(e[-+]?\d+)?\s*%?"
# A copied cell was already open to a spreadsheet, so only a formula, a call or a link is escaped.
_RUNS = re.compile(rf"(?s)\s*({_EQUALS}|{_SIGN}.*([^\W\d]\d*\s*\(|![$\w']|\|.*!|://))")
_MAY_RUN = re.compile(rf"(?i)(?! *(?!\+\d+\s\d){_NUMBER}\Z)(\s*({_SIGN}|{_EQUALS})|[\t\r])")
_to_json = json.JSONEncoder(ensure_ascii=False, default=text).encode
_NOT_JSON = re.compile(r'("(?:\\.|[^"\\])*")|-?Infinity|NaN')  # The group passes over text.


def _items(cells: Array) -> list[Any]:
    # NumPy prints dates, and prints a float32 with no more digits than it has.
    cells = cells.astype(str).astype(float) if cells.dtype == np.float32 else cells
    return (cells.astype(str) if cells.dtype.kind in "mM" else cells).tolist()


def _texts(cells: Array, decimal: str = ".") -> list[str]:
    if cells.dtype.kind == "f" and cells.ndim == 1:
        return [repr(value).replace(".", decimal) for value in _items(cells)]
    return [_to_json(c) if isinstance(c, list | dict) else text(c) for c in _items(cells)]


def _type(cell: str) -> type:
    """Return the type of number that prints a cell of CSV as it was written, or else str."""
    is_float = repr(number(cell)) == cell and cell[-1].isdigit()
    return int if re.fullmatch("0|-?[1-9][0-9]{0,14}", cell) else float if is_float else str


def _without_objects(cells: Array) -> Array:
    """Return an array that needs no pickle: of numbers if that loses nothing, or else of text."""
    with contextlib.suppress(ValueError):  # Lists of several lengths make no array.
        if (array := np.array(cells.tolist())).dtype != object and array.tolist() == cells.tolist():
            return array
    return np.array(_texts(cells))


class Writer:
    def __init__(self, source: Source, path: str) -> None:
        self.source, self.path, self.escaped = source, path.lower(), 0
        self.extension = Path(self.path.removesuffix(".gz")).suffix[1:]
        self.format = _FORMATS.get(self.extension, _FORMATS[source.format])
        self.is_copy = self.format.removesuffix("l") == source.format.removesuffix("l")
        self.end = (re.findall("\r\n?|\n", source.start * self.is_copy) or ["\n"])[0]
        # Any JSON record may bring a new key or type, which a table must know from its start.
        self.streams = (source.format != "jsonl" or self.is_copy) and "np" not in self.format
        self.types: dict[str, set[type]] = {}

    def write(self, blocks: Blocks, scores: list[str], path: Path | None = None) -> None:
        """Write each table with the columns that were added to it, by default to stdout."""
        if self.source.format == "csv" and not self.is_copy:
            for table in self.source.tables(in_blocks=True):
                for c in table.columns:
                    cells = (cell.replace(table.decimal, ".") for cell in c.cells)
                    found = self.types.setdefault(c.name, set())
                    found |= {float} if c.name in scores and not c.is_list else {*map(_type, cells)}
        writers = {"csv": self._csv, "parquet": self._parquet, "json": self._json}
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("wb")) if path else sys.stdout.buffer
            if self.path.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            writers.get(self.format.removesuffix("l"), self._arrays)(file, blocks)

    def _columns(self, table: Table) -> dict[str, Array]:
        columns = {column.name: column.cells for column in table.columns}
        if len(columns) < len(table.columns):
            raise ValueError(f"two columns have one name, which .{self.format} does not allow")
        for name, types in self.types.items():
            if types in ({int}, {float}):
                columns[name] = np.array(list(map(number, columns[name])), *types)
        return columns

    def _csv(self, file: Any, blocks: Blocks) -> None:
        encoding = self.source.encoding if self.is_copy else "utf-8"
        file = codecs.getwriter(encoding)(file, "surrogateescape")
        for index, (table, added) in enumerate(blocks):
            mark = "\t" if self.extension == "tsv" else table.delimiter
            if self.extension == "csv" and mark in "\t ":
                mark = ";" if table.decimal == "," else ","
            copies = table.original if self.is_copy and mark == table.delimiter else ()
            own = ([c.name, *(c.cells if self.is_copy else _texts(c.cells))] for c in table.columns)
            new = ([name, *_texts(cells, table.decimal)] for name, cells in added.items())
            rows = zip_longest(zip(*own, strict=True), zip(*new, strict=True), copies)
            for cells, more, copy in islice(rows, index > 0, None):  # Row 0 is the header.
                start = self._line(cells, mark, _RUNS if self.is_copy else _MAY_RUN, copy)
                file.write(start + mark + self._line(more, mark, _MAY_RUN) + self.end)

    def _line(self, cells: Sequence[str], mark: str, formula: Any, copy: str = "") -> str:
        """Return the cells as a line with no end, which is the copy if no cell needs escaping."""
        count = sum(map(bool, map(formula.match, cells)))
        if copy and not count:
            return copy
        self.escaped += count
        # With this line end, the writer quotes a cell that holds either half of it.
        writer = csv.writer(SimpleNamespace(write=str), delimiter=mark, lineterminator="\r\n")
        return writer.writerow(f"'{cell}" if formula.match(cell) else cell for cell in cells)[:-2]

    def _json(self, file: Any, blocks: Blocks) -> None:
        is_list = self.format == "json"
        for index, (table, added) in enumerate(blocks):
            copies = table.original if self.is_copy else None
            columns = added if copies else self._columns(table) | added
            rows = zip(*map(_items, columns.values()), strict=True)
            lines = [_to_json(dict(zip(columns, row, strict=True))) for row in rows]
            if copies:
                lines = [f"{old[:-1]}, {new[1:]}" for old, new in zip(copies, lines, strict=True)]
            content = ("," * is_list + self.end).join(lines)
            if "NaN" in content or "Infinity" in content:
                content = _NOT_JSON.sub(lambda match: match[1] or "null", content)
            opening = ("," if index else "[") + self.end
            content = opening + content if is_list else content + self.end
            file.write(content.encode(errors="surrogateescape" if copies else "strict"))
        file.write(b"\n]\n" if is_list else b"")

    def _to_arrow(self, arrow: Any, cells: Array) -> Any:
        try:
            return arrow.array(list(cells) if cells.ndim > 1 else cells)
        except (arrow.ArrowException, OverflowError):  # It holds several types.
            return arrow.array(_texts(cells))

    def _parquet(self, file: Any, blocks: Blocks) -> None:
        arrow, writer = import_pyarrow(), None
        with contextlib.ExitStack() as stack:
            for table, added in blocks:
                columns = added if self.is_copy else self._columns(table) | added
                arrays = {name: self._to_arrow(arrow, cells) for name, cells in columns.items()}
                content = arrow.table(table.original if self.is_copy else arrays)
                for name in arrays if self.is_copy else ():
                    content = content.append_column(name, arrays[name])
                if writer is None:
                    writer = stack.enter_context(arrow.parquet.ParquetWriter(file, content.schema))
                writer.write_table(content)

    def _arrays(self, file: Any, blocks: Blocks) -> None:
        self.source.check_size()
        ((table, added),) = blocks
        if self.format == "npy":
            return np.save(file, np.column_stack([*added.values()]))
        with self.source.open(self.source.path, "rb") as original:
            content = io.BytesIO(original.read() if self.is_copy else b"")
        with zipfile.ZipFile(content, "a") as archive:
            for name, cells in (added if self.is_copy else self._columns(table) | added).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _without_objects(cells) if cells.dtype == object else cells)
        file.write(content.getbuffer())


def load_calibrator(path: str) -> Calibrator:
    if not isinstance(calibrator := fastcal.load(path), Calibrator):
        raise ValueError(f"{path} holds a {type(calibrator).__name__}, not a calibrator")
    return calibrator


def facts_of(calibrator: Calibrator) -> dict[str, Any]:
    takes = "logits" if calibrator._from_logits_ else "probabilities"
    source = getattr(calibrator, "_source_", {})
    learned = {name: getattr(calibrator, f"{name}_", None) for name in ("temperature", "weights")}
    return {
        "method": calibrator._name,
        "takes": takes if calibrator._takes_scores else "a network's features",
        "classes": calibrator.classes_.tolist(),
        "columns": list(source.get("columns") or getattr(calibrator, "feature_names_in_", ())),
        "scale": source.get("scale"),
    } | {name: value for name, value in learned.items() if isinstance(value, float | dict)}


def info(options: Namespace) -> str:
    if (calibrator := options.calibrator) is None:
        facts = {"fastcal": __version__, **build_info(), "threads": torch.get_num_threads()}
        facts |= {"gpus": torch.cuda.device_count(), "python": sys.version.split()[0]}
        for name in ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "matplotlib"):
            facts[name] = next((d.version for d in metadata.distributions(name=name)), None)
        facts["methods"] = fastcal.calibrators.names()
    else:
        facts = facts_of(calibrator := load_calibrator(calibrator))
    if options.json:
        return json.dumps(facts, indent=2, default=str)
    shown = {k: v for k, v in facts.items() if v not in (None, []) and k != "weights"}
    shown |= {name: listing(value, 30) for name, value in shown.items() if type(value) is list}
    lines = [f"{name + ':':14}{value}" for name, value in shown.items()]
    return "\n".join([*lines, "", calibrator.summary()] if isinstance(calibrator, Auto) else lines)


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
