"""The command's errors and questions, and the pieces that they are worded with."""

import re
import shlex
from collections.abc import Iterable, Sequence


class UsageError(Exception):
    """The arguments are wrong, whatever the files hold."""


class Question(ValueError):
    """The file can be read in several ways. Each choice is the flags that pick one of them."""

    def __init__(self, doubt: str, choices: Iterable[str]) -> None:
        super().__init__(doubt)
        self.choices = list(choices)


def option(flag: str, *values: str) -> str:
    """Return a flag as it would be typed, with commas between several values."""
    quoted = ['"{}"'.format(v.replace('"', '""')) if "," in v else v for v in values]
    value = values[0] if len(values) == 1 else ",".join(quoted)
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def listing(names: Sequence[object], most: int = 6) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in map(str, names)]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 2])}, ..., {shown[-1]} ({len(shown):,} in all)"
    return ", ".join(shown)


def counted(count: int, noun: str) -> str:
    # fastcal._core has the same, but importing it loads torch.
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a file's text cannot steer the terminal."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
