"""The command's questions, and the pieces that its messages are worded with."""

import shlex
from collections.abc import Iterable, Sequence


class Question(ValueError):
    """The file can be read in several ways. Each choice is the flags that pick one of them."""

    def __init__(self, doubt: str, choices: Iterable[str]) -> None:
        super().__init__(f"{doubt}. Choose a command:")
        self.choices = list(choices)


def option(flag: str, *values: str) -> str:
    """Return a flag as it would be typed, with commas between several values."""
    is_list = flag in ("--scores", "--label")
    value = ",".join(f'"{v}"' if is_list and "," in v else v for v in values)
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def listing(names: Sequence[object], most: int = 6) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in map(str, names)]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 2])}, ..., {shown[-1]} ({len(shown):,} in all)"
    return ", ".join(shown)


def counted(count: int, noun: str) -> str:
    """Count as fastcal._core does, which cannot be imported without torch."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
