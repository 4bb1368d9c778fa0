"""The ``fastcal`` command. No library is imported here, so that --help answers at once."""

import argparse
import csv
import itertools
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn, TextIO

_WRITTEN = ".csv, .tsv, .jsonl, .json, .parquet, .npz or .npy"
_EXCLUSIVE = [*itertools.product(["scores", "positive"], ["confidence", "predicted", "correct"])]
_EXCLUSIVE += [("label", "correct"), ("percent", "from_logits"), ("multilabel", "skip_label")]
_MODULES = {"report": "_labelled", "fit": "_labelled", "compare": "_compare"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise argparse.ArgumentTypeError(f"{message}. See {self.prog} --help")


def _split(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader(text.splitlines()), [""])]


def _check_output(options: argparse.Namespace, path: str) -> None:
    """Refuse an output that cannot be written or would lose a file, before any work is done."""
    target, inputs = Path(path), map(vars(options).get, ("file", "labels_file", "calibrator"))
    if path == "-" or not (target.is_file() if target.exists() else target.parent.is_dir()):
        raise ValueError(f"{path!r} is not an ordinary file, or its folder does not exist")
    if target.exists() and any(n and Path(n).exists() and target.samefile(n) for n in inputs):
        raise ValueError(f"{path} is also an input, and would be lost. Write to another file")
    kinds = {"report": "a page", "fit": "a calibrator", "export": "an ONNX model"}
    holds = kinds.get(options.command, _WRITTEN)
    tables = r"[ct]sv|jsonl|ndjson|np[yz]|parquet|xlsx"
    others = r"xlsx?|ods|pkl|pt|html|feather|zip|fastcal|safetensors"
    if re.search(rf"(?i)\.({others if holds == _WRITTEN else tables})(\.gz)?$", path):
        raise ValueError(f"{path} has the wrong extension: it would hold {holds}")


def _add_input(command: argparse.ArgumentParser, is_labelled: bool, name: str = "FILE") -> None:
    formats = "CSV, TSV, JSON, .xlsx, Parquet, .npz, .npy or .safetensors; - for standard input"
    command.add_argument("file", metavar=name, help=formats)
    add = command.add_argument_group("reading the file, where it leaves a doubt").add_argument
    add("--scores", type=_split, metavar="COL,...", help="one column or several; * is a wildcard")
    add("--confidence", metavar="COL", help="the probability of the predicted class")
    add("--from-logits", action=argparse.BooleanOptionalAction, help="scores are logits")
    add("--percent", action=argparse.BooleanOptionalAction, help="scores run from 0 to 100")
    add("--classes", type=_split, metavar="NAME,...", help="the class of each score, in order")
    add("--positive", metavar="CLASS", help="the class that a lone score is for")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--encoding", metavar="NAME", help="if not Unicode, such as cp1252")
    add("--max-size", type=float, default=500, metavar="MB", help="to hold in memory (default 500)")
    if is_labelled:
        add("--label", type=_split, metavar="COL", help="true classes; or COL,COL,... if one-hot")
        add("--multilabel", action="store_true", help="each class has its own score, and a 0 or 1")
        add("--labels-file", metavar="FILE", help="holds the labels, in the scores' order")
        add("--predicted", metavar="COL", help="the predicted class, with --confidence")
        add("--correct", metavar="COL", help="whether it was right, with --confidence")
        add("--weight", metavar="COL", help="how much each row weighs; it stays one observation")
        add("--counts", metavar="COL", help="how many observations each row stands for")
        add("--no-counts", dest="counts", action="store_const", const="", help="each row is one")
        add("--clusters", metavar="COL", help="marks rows that belong together, such as a patient")
        add("--first-label", type=int, choices=(0, 1), help="the number of the first class")
        add("--skip-label", action="append", metavar="VALUE", help="leave such rows out; repeats")
        add = command.add_argument
        add("--seed", type=int, default=0, metavar="N", help="for folds and samples (default 0)")


def _parser(arguments: Sequence[str]) -> tuple[_Parser, dict[str, _Parser]]:
    """Return the parser, and that of each command."""
    purpose = "Check and repair the calibration of a classifier, from its predictions."
    parser = _Parser(prog="fastcal", description=purpose, allow_abbrev=False)
    version = import_module("fastcal._core").__version__ if "--version" in arguments else ""
    parser.add_argument("--version", action="version", version=f"fastcal {version}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    report = command("report", "Say whether predictions are calibrated, and where they are not.")
    fit = command("fit", "Fit a calibrator on held-out predictions.")
    apply = command("apply", "Copy a file, adding calibrated probabilities.")
    compare = command("compare", "Say whether model B predicts the same rows better than A.")
    export = command("export", "Write a calibrator as an ONNX model.")
    info = command("info", "Describe this installation, or a saved calibrator.")
    _add_input(report, is_labelled=True)
    add = report.add_argument
    add("--html", metavar="OUT", help="also write a self-contained page")
    add("--group", action="append", metavar="COL", help="compare this column's groups; repeats")
    add("--title", metavar="TEXT", help="the heading (default: the file's name)")
    add("--bins", type=int, default=15, metavar="N", help="of the binned errors (default 15)")
    _add_input(fit, is_labelled=True)
    fit.add_argument("-o", "--output", required=True, metavar="CALIBRATOR", help="file to write")
    for add in (report.add_argument, fit.add_argument):
        add("--method", default="auto", metavar="NAME", help="auto, none or one in fastcal info")
        add("--features", type=_split, metavar="COL,...", help="whose groups may be miscalibrated")
    add = apply.add_argument
    add("calibrator", metavar="CALIBRATOR", help="from fastcal fit, or from .save()")
    _add_input(apply, is_labelled=False)
    add("-o", "--output", required=True, metavar="OUT", help="its extension sets the format; or -")
    add("--prefix", default="calibrated_", metavar="TEXT", help="starts the new columns' names")
    add("--add-prediction", action="store_true", help="also add the class that is now likeliest")
    add("--prior", type=_split, metavar="CLASS=SHARE,...", help="the new shares; or: estimate")
    add("--source-prior", type=_split, metavar="CLASS=SHARE,...", help="default: those of the fit")
    _add_input(compare, is_labelled=True, name="FILE_A")
    add = compare.add_argument
    add("file_b", metavar="FILE_B", help="the same rows, in the same order; it may be FILE_A")
    add("--b-flags", action="append", default=[], metavar="FLAGS", help="to read FILE_B alone with")
    add = export.add_argument
    add("calibrator", metavar="CALIBRATOR", help="from fastcal fit, or from .save()")
    add("-o", "--output", required=True, metavar="OUT.onnx", help="file to write")
    add("--dtype", choices=("float16", "float32", "float64"), default="float32", help="of scores")
    add("--ndim", type=int, metavar="N", help="the scores' axes (default 2); 1 for a lone score")
    add("--log", action="store_true", help="give log-probabilities")
    info.add_argument("calibrator", metavar="CALIBRATOR", nargs="?")
    info.add_argument("--check", action="store_true", help="also test and time the kernels")
    for each in (report, compare, info):
        each.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser, commands.choices


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options. A command adds to their ``notes`` what it took and what it skipped."""
    parser, commands = _parser(arguments)
    # The commands share their code, which may look at an option that one of them lacks.
    unset = ["json", "output", "group", "features", "predicted", "correct", "likelier"]
    state = {"arguments": arguments, "notes": [], "status": 0, "multilabel": False}
    parser.set_defaults(**dict.fromkeys(unset), **state)
    options, unknown = parser.parse_known_args(arguments)
    given, fail = vars(options), commands[options.command].error
    if unknown:  # argparse would point to the help that lists no options.
        fail(f"unrecognized arguments: {' '.join(unknown)}")
    for name, other in _EXCLUSIVE:
        if given.get(name) and given.get(other) and given[name] != [given.get("confidence")]:
            fail(f"--{name} cannot go with --{other.replace('_', '-')}")
    if given.get("source_prior") and not options.prior:
        fail("--source-prior needs --prior")
    for name, least in {"bins": 1, "seed": 0, "max_size": 0}.items():
        if not least <= given.get(name, least) < 1e12:
            fail(f"--{name.replace('_', '-')} must be from {least} to below 10^12")
    try:
        b"a".decode(given.get("encoding") or "ascii", "ignore")
    except LookupError:
        fail(f"--encoding {options.encoding} is unknown")
    for name, general in {"confidence": "scores", "correct": "label"}.items():
        given[general] = [given[name]] if given.get(name) else given.get(general)
    output = given.get("html", options.output)
    if output is not None and (options.command, output) != ("apply", "-"):
        _check_output(options, output)
    return options


def _show(text: str, stream: TextIO) -> None:
    # Control characters are spelled out, so that a file's text cannot steer the terminal.
    text = re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory. Take a sample of the rows"
    if isinstance(error, UnicodeError):
        return "the text is in another encoding. Name it, as in --encoding cp1252 for Western text"
    if isinstance(error, (ValueError, TypeError, ImportError, OSError, argparse.ArgumentTypeError)):
        return " ".join(str(error).splitlines())
    return f"unexpected {type(error).__name__}: {error}. FASTCAL_TRACEBACK=1 shows where"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for an error, 2 for bad usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = parse(arguments)
        module = _MODULES.get(options.command, "_apply")
        command = getattr(import_module(f"fastcal._cli.{module}"), options.command)
        # Nothing is printed until the work is done, so that an error stands alone.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            result = command(options)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _show(f"fastcal: warning: {message}", sys.stderr)
        if options.notes:
            stream = sys.stderr if options.json or options.output == "-" else sys.stdout
            _show("\n".join([*dict.fromkeys(options.notes), ""]), stream)
        if options.output != "-":
            _show(result, sys.stdout)
    except BrokenPipeError:  # This happens under `| head`, and Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _show("fastcal: error: interrupted", sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("FASTCAL_TRACEBACK"):
            raise
        _show(f"fastcal: error: {_describe(error)}", sys.stderr)
        for choice in getattr(error, "choices", ()):
            _show(f"  fastcal {shlex.join(arguments)} {choice}", sys.stderr)
        return 2 if isinstance(error, argparse.ArgumentTypeError) else 1
    return options.status
