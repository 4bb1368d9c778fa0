"""The ``fastcal`` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fastcal._cli._output import Output, printable
from fastcal._cli._parser import UsageError, check_combination, make_parser


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory. Take a sample of the rows"
    if isinstance(error, (UsageError, ValueError, TypeError, ImportError, OSError)):
        return str(error)
    return f"unexpected {type(error).__name__}: {error}. FASTCAL_TRACEBACK=1 shows where"


def _complain(kind: str, message: object) -> None:
    print(f"fastcal: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def _run(arguments: Sequence[str] | None) -> None:
    options, unknown = make_parser().parse_known_args(arguments)
    if unknown:  # argparse would point to the help that lists no options
        raise UsageError(
            f"unrecognized arguments: {' '.join(unknown)}. See fastcal {options.command} --help"
        )
    check_combination(options)
    command = import_module(f"fastcal._cli._{options.command}")
    # Nothing is printed until the work is done, so that an error stands alone.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        output: Output = command.run(options)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _complain("warning", message)
    output.show()


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for an error, 2 for bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except BrokenPipeError:  # as under `| head`. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _complain("error", "interrupted")
        return 130
    except Exception as error:
        if os.environ.get("FASTCAL_TRACEBACK"):
            raise
        _complain("error", _describe(error))
        return 2 if isinstance(error, UsageError) else 1
    return 0
