"""The commands' arguments. Apart from the commands, so that --help does not wait for pandas."""

import argparse
import codecs
import csv
from collections.abc import Callable
from typing import NoReturn

from fastcal._core import __version__

MAX_MEGABYTES = 500
_EXCLUSIVE = {
    "confidence": ["scores", "positive"],
    "predicted": ["scores", "positive"],
    "correct": ["scores", "positive", "label"],
    "percent": ["from_logits"],
}


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help")


def _name_list(text: str) -> list[str]:
    names = [name.strip() for name in next(csv.reader(text.splitlines() or [""]), [])]
    if not names or "" in names:
        raise argparse.ArgumentTypeError(f"expected names with commas between them, got {text!r}")
    return names


def _encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return codecs.lookup(name).name


def _megabytes(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"expected a number of megabytes, got {text!r}")
    return float(text)


def _whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
        return int(text)

    return parse


def _add_file(command: argparse.ArgumentParser, labelled: bool) -> None:
    formats = "CSV, TSV, JSON Lines, .npz or Parquet; - for standard input"
    command.add_argument("file", metavar="FILE", help=f"predictions: {formats}")

    add = command.add_argument_group("columns, where the file leaves a doubt").add_argument
    if not labelled:
        command.set_defaults(label=None, predicted=None, correct=None)
    else:
        add("--label", type=_name_list, metavar="COL", help="true classes; or COL,COL,... one-hot")
    add(
        "--scores",
        type=_name_list,
        metavar="COL,...",
        help="a column for each class, a column of lists, or one class's column; * is a wildcard",
    )
    add("--confidence", metavar="COL", help="the probability of the predicted class")
    if labelled:
        add("--predicted", metavar="COL", help="the predicted class, with --confidence")
        add("--correct", metavar="COL", help="whether it was right, with --confidence")
        add("--weight", metavar="COL", help="how many rows each stands for")

    add = command.add_argument_group("values").add_argument
    add(
        "--from-logits",
        action=argparse.BooleanOptionalAction,
        help="scores are logits; taken to be so if their column's name says it",
    )
    add("--percent", action="store_true", help="scores run from 0 to 100")
    add("--classes", type=_name_list, metavar="NAME,...", help="the class of each score, in order")
    add("--positive", metavar="CLASS", help="the class that a lone score is for")
    if labelled:
        add("--first-label", type=int, choices=(0, 1), help="the number of the first class")
        add(
            "--skip-label",
            action="append",
            metavar="VALUE",
            help="leave out the rows with this label, '' for none; may be repeated",
        )
    add("--encoding", type=_encoding, metavar="NAME", help="if not Unicode, such as cp1252")
    add(
        "--max-size",
        type=_megabytes,
        default=MAX_MEGABYTES,
        metavar="MB",
        help="refuse a file that is larger once unpacked (default: %(default)s)",
    )


def check_combination(options: argparse.Namespace) -> None:
    given = {name for name, value in vars(options).items() if value is not None}
    given -= {name for name in ("percent", "from_logits") if not getattr(options, name, False)}
    for name, others in _EXCLUSIVE.items():
        for other in others:
            if {name, other} <= given:
                raise UsageError(f"--{name} cannot go with --{other.replace('_', '-')}")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fastcal",
        description="Checks and repairs the calibration of a classifier, from its predictions.",
        epilog="fastcal COMMAND --help lists a command's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fastcal {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, usage: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            prog=f"fastcal {name}",
            usage=f"fastcal {name} {usage}",
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            allow_abbrev=False,
        )

    report = command(
        "report", "FILE [options]", "say whether predictions are calibrated, and where they are not"
    )
    _add_file(report, labelled=True)
    report.add_argument("--json", action="store_true", help="print one JSON object instead")
    report.add_argument("--html", metavar="OUT", help="also write a self-contained page")
    report.add_argument(
        "--group",
        action="append",
        metavar="COL",
        help="compare this column's groups; may be repeated",
    )
    report.add_argument("--title", metavar="TEXT", help="the heading (default: the file's name)")

    report.add_argument(
        "--method",
        default="auto",
        metavar="NAME",
        help="the repair to try, as for fit (default: auto); none is quickest",
    )
    report.add_argument(
        "--bins", type=_whole_number(1), default=15, metavar="N", help="(default: %(default)s)"
    )

    fit = command("fit", "FILE -o CALIBRATOR [options]", "fit a calibrator on held-out predictions")
    _add_file(fit, labelled=True)
    fit.add_argument("-o", "--output", required=True, metavar="CALIBRATOR", help="file to write")
    fit.add_argument(
        "--method",
        default="auto",
        metavar="NAME",
        help="auto (default), temperature, isotonic, ...; fastcal info lists them all",
    )
    for seeded in (report, fit):
        seeded.add_argument(
            "--seed", type=_whole_number(0), default=0, metavar="N", help="(default: 0)"
        )

    apply = command(
        "apply", "CALIBRATOR FILE -o OUT [options]", "copy a file, adding calibrated probabilities"
    )
    apply.add_argument("calibrator", metavar="CALIBRATOR", help="from fastcal fit, or from .save()")
    _add_file(apply, labelled=False)
    apply.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="file to write, in the format of its extension; - for standard output",
    )
    apply.add_argument(
        "--prefix",
        default="calibrated_",
        metavar="TEXT",
        help="starts the new columns' names (default: %(default)s)",
    )
    apply.add_argument(
        "--add-prediction", action="store_true", help="also add the class that is now likeliest"
    )

    info = command(
        "info", "[CALIBRATOR] [--json]", "describe this installation, or a saved calibrator"
    )
    info.add_argument("calibrator", metavar="CALIBRATOR", nargs="?")
    info.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser
