"""The ``fastcal`` command. Its modules import torch only once a file's columns are settled."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fastcal._cli._messages import Question, UsageError, printable
from fastcal._cli._parser import parse


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory. Take a sample of the rows"
    if isinstance(error, UnicodeError):
        return "the text is in another encoding. Name it, as in --encoding cp1252 for Western text"
    if isinstance(error, (UsageError, ValueError, TypeError, ImportError, OSError)):
        return str(error)
    return f"unexpected {type(error).__name__}: {error}. FASTCAL_TRACEBACK=1 shows where"


def _complain(kind: str, message: object) -> None:
    print(f"fastcal: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def _run(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    command = import_module(f"fastcal._cli._{options.command}")
    notes: list[str] = []
    # Nothing is printed until the work is done, so that an error stands alone.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = command.run(options, notes)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _complain("warning", message)
    if notes:
        stream = sys.stderr if options.json or options.output == "-" else sys.stdout
        print(*map(printable, dict.fromkeys(notes)), "", sep="\n", file=stream)
    if options.output != "-":
        print(printable(result), flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for an error, 2 for bad usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except BrokenPipeError:  # This happens under `| head`, and Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _complain("error", "interrupted")
        return 130
    except Exception as error:
        if os.environ.get("FASTCAL_TRACEBACK"):
            raise
        choices = error.choices if isinstance(error, Question) else []
        _complain("error", _describe(error) + (". Choose a command:" if choices else ""))
        for choice in choices:
            print(printable(f"  fastcal {shlex.join(arguments)} {choice}"), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0
