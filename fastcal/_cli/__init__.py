"""The ``fastcal`` command. Its modules import torch only once a file's columns are settled."""

import os
import re
import shlex
import sys
import warnings
from argparse import ArgumentTypeError
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from fastcal._cli._parser import parse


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
    if isinstance(error, (ValueError, TypeError, ImportError, OSError, ArgumentTypeError)):
        return " ".join(str(error).splitlines())
    return f"unexpected {type(error).__name__}: {error}. FASTCAL_TRACEBACK=1 shows where"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for an error, 2 for bad usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = parse(arguments)
        module = "_labelled" if options.command in ("report", "fit") else "_apply"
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
        return 2 if isinstance(error, ArgumentTypeError) else 1
    return 0
