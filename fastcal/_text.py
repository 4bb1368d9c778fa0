"""Users' names for classes, groups and models, and counts, made fit to show. It needs no torch."""

import unicodedata
from collections.abc import Sequence

_JOINERS = "\u200c\u200d"  # These are invisible, but part of Persian words and of emoji.
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def visible(name: object) -> str:
    """Spells out control characters, so that a name cannot move a cursor or reorder text."""
    return "".join(
        letter.encode("unicode_escape").decode()
        if unicodedata.category(letter) in _HIDDEN and letter not in _JOINERS
        else letter
        for letter in str(name)
    )


def shortened(text: str, most: int) -> str:
    """Keeps both ends, since long names often differ only at one."""
    if len(text) <= most:
        return text
    tail = (most - 3) // 2
    return f"{text[: most - 3 - tail]}...{text[-tail:]}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listing(names: Sequence[object], most: int = 6) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in map(str, names)]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 2])}, ..., {shown[-1]} ({len(shown):,} in all)"
    return ", ".join(shown)
