"""Writes the report as text of 80 columns, which is ASCII except for the user's names."""

import textwrap
import unicodedata
from typing import Any

from fastcal._core import shortened, visible
from fastcal._report._sections import Section, heading, sections

_WIDTH, _LEAST_NAME = 80, 12


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    empty = sum(unicodedata.category(letter) in ("Mn", "Me", "Cf") for letter in text)
    return len(text) + wide - empty


def _fitted(name: str, room: int) -> str:
    most = room
    while _width(shortened(name, most)) > room:
        most -= 1
    return shortened(name, most)


def _wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _with_wrapped_name(row: list[str], room: int) -> list[list[str]]:
    # textwrap counts letters, and some letters fill two columns.
    room = room if _width(row[0]) <= len(row[0]) else room // 2
    first, *rest = textwrap.wrap(row[0], room, subsequent_indent="  ", break_on_hyphens=False)
    return [[first, *row[1:]], *([line] for line in rest)]


def _table(section: Section) -> list[str]:
    rows = [section.header, *section.rows]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][1:]
    most = max(_WIDTH - 2 - sum(widths), _LEAST_NAME)
    if section.has_long_names:
        rows = [line for row in rows for line in _with_wrapped_name(row, most)]
    names = [_fitted(row[0], most) for row in rows]
    room = max(map(_width, names))
    return [
        f"  {name}{' ' * (room - _width(name))}{''.join(map(str.rjust, row[1:], widths))}".rstrip()
        for name, row in zip(names, rows, strict=True)
    ]


def as_text(found: dict[str, Any]) -> str:
    verdict = found["verdict"]
    lines = [*_wrapped("{} ({})".format(*heading(found))), ""]
    lines += _wrapped(verdict["headline"])
    lines += [x for line in verdict["details"].split("\n") for x in _wrapped(line, "  - ", "    ")]
    if "command" in verdict:  # It stays on one line, so that it can be copied.
        lines += [*_wrapped(verdict["next"]), f"  {visible(verdict['command'])}"]
    for section in sections(found):
        lines += [
            "",
            *_wrapped(section.title),
            *_table(section),
            *_wrapped(section.caption, "  ", "  "),
        ]
    if found["notes"]:
        lines += ["", "Notes"]
        lines += [line for note in found["notes"] for line in _wrapped(note, "  - ", "    ")]
    return "\n".join(lines)
