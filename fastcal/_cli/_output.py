"""What a command prints."""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Iterator


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


@dataclasses.dataclass
class Output:
    notes: list[str]  # how the file was read
    result: str | bytes
    is_for_programs: bool = False  # then standard output holds nothing but the result

    def show(self) -> None:
        for note in self.notes:
            print(printable(note), file=sys.stderr if self.is_for_programs else sys.stdout)
        if isinstance(self.result, bytes):
            sys.stdout.buffer.write(self.result)
        else:
            gap = "\n" if self.notes and not self.is_for_programs else ""
            print(gap + printable(self.result))
        sys.stdout.flush()


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Says which file an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{'standard input' if path == '-' else path}: {error}") from error
