"""The commands' arguments. This imports no library, so that --help answers at once."""

import argparse
import csv
from collections.abc import Sequence
from typing import Any, NoReturn

from fastcal._cli._messages import UsageError

_EXCLUSIVE = {
    "confidence": ["scores", "positive"],
    "predicted": ["scores", "positive"],
    "correct": ["scores", "positive", "label"],
    "percent": ["from_logits"],
}
_COMMANDS = {
    "report": ("FILE", "say whether predictions are calibrated, and where they are not"),
    "fit": ("FILE -o CALIBRATOR", "fit a calibrator on held-out predictions"),
    "apply": ("CALIBRATOR FILE -o OUT", "copy a file, adding calibrated probabilities"),
    "info": ("[CALIBRATOR]", "describe this installation, or a saved calibrator"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **more: Any) -> None:
        from fastcal._core import __version__

        print(f"fastcal {__version__}")
        parser.exit()


def _names(text: str) -> list[str]:
    names = [name.strip() for name in next(csv.reader(text.splitlines() or [""]), [])]
    if not names or "" in names:
        raise argparse.ArgumentTypeError(f"expected names with commas between them, got {text!r}")
    return names


def _add_input(command: argparse.ArgumentParser, is_labelled: bool) -> None:
    formats = "CSV, TSV, JSON, .xlsx, Parquet, .npz, .npy or .safetensors; - for standard input"
    command.add_argument("file", metavar="FILE", help=formats)
    add = command.add_argument_group("columns, where the file leaves a doubt").add_argument
    add("--scores", type=_names, metavar="COL,...", help="one column or several; * is a wildcard")
    add("--confidence", metavar="COL", help="the probability of the predicted class")
    if is_labelled:
        add("--label", type=_names, metavar="COL", help="true classes; or COL,COL,... if one-hot")
        add("--labels-file", metavar="FILE", help="holds the labels, in the scores' order")
        add("--predicted", metavar="COL", help="the predicted class, with --confidence")
        add("--correct", metavar="COL", help="whether it was right, with --confidence")
        add("--weight", metavar="COL", help="how much each row counts")
    add = command.add_argument_group("values").add_argument
    add("--from-logits", action=argparse.BooleanOptionalAction, help="scores are logits")
    add("--percent", action=argparse.BooleanOptionalAction, help="scores run from 0 to 100")
    add("--classes", type=_names, metavar="NAME,...", help="the class of each score, in order")
    add("--positive", metavar="CLASS", help="the class that a lone score is for")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--encoding", metavar="NAME", help="if not Unicode, such as cp1252")
    add("--max-size", type=float, default=500, metavar="MB", help="to hold in memory (default 500)")
    if is_labelled:
        add("--first-label", type=int, choices=(0, 1), help="the number of the first class")
        add("--skip-label", action="append", metavar="VALUE", help="leave such rows out; repeats")
        add = command.add_argument
        add("--method", default="auto", metavar="NAME", help="as fastcal info lists (default auto)")
        add("--seed", type=int, default=0, metavar="N", help="for folds and samples (default 0)")


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fastcal",
        description="Checks and repairs the calibration of a classifier, from its predictions.",
        epilog="fastcal COMMAND --help lists a command's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    # The commands share their code, which may look at an option that one of them lacks.
    parser.set_defaults(json=False, output=None, group=None)
    parser.set_defaults(label=None, predicted=None, correct=None)
    parser.set_defaults(likelier=None, label_is_guess=False)  # Finding the columns may set these.
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    report, fit, apply, info = (
        commands.add_parser(
            name,
            usage=f"fastcal {name} {usage} [options]",
            help=purpose,
            description=f"{purpose.capitalize()}.",
            allow_abbrev=False,
        )
        for name, (usage, purpose) in _COMMANDS.items()
    )
    _add_input(report, is_labelled=True)
    add = report.add_argument
    add("--json", action="store_true", help="print one JSON object instead")
    add("--html", metavar="OUT", help="also write a self-contained page")
    add("--group", action="append", metavar="COL", help="compare this column's groups; repeats")
    add("--title", metavar="TEXT", help="the heading (default: the file's name)")
    add("--bins", type=int, default=15, metavar="N", help="of the binned errors (default 15)")
    report.epilog = "--method none tries no repair, and is the quickest."

    _add_input(fit, is_labelled=True)
    fit.add_argument("-o", "--output", required=True, metavar="CALIBRATOR", help="file to write")

    add = apply.add_argument
    add("calibrator", metavar="CALIBRATOR", help="from fastcal fit, or from .save()")
    _add_input(apply, is_labelled=False)
    add("-o", "--output", required=True, metavar="OUT", help="its extension sets the format; or -")
    add("--prefix", default="calibrated_", metavar="TEXT", help="starts the new columns' names")
    add("--add-prediction", action="store_true", help="also add the class that is now likeliest")

    info.add_argument("calibrator", metavar="CALIBRATOR", nargs="?")
    info.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    options, unknown = _make_parser().parse_known_args(arguments)
    options.arguments, given = arguments, vars(options)
    if unknown:  # argparse would point to the help that lists no options.
        words = " ".join(unknown)
        raise UsageError(f"unrecognized arguments: {words}. See fastcal {options.command} --help")
    for name, others in _EXCLUSIVE.items():
        for other in others:
            if given.get(name) and given.get(other):
                raise UsageError(f"--{name} cannot go with --{other.replace('_', '-')}")
    for name, least in {"bins": 1, "seed": 0, "max_size": 0}.items():
        if not least <= given.get(name, least) < 1e12:
            raise UsageError(f"--{name.replace('_', '-')} must be from {least} to below 10^12")
    try:
        b"a".decode(given.get("encoding") or "ascii", "ignore")
    except LookupError:
        raise UsageError(f"--encoding {options.encoding} is unknown") from None
    return options
