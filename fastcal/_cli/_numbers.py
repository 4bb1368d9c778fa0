"""Numbers, and lists of them, as people and their programs write them."""

import math
import re
import unicodedata

import numpy as np

DECIMAL_COMMA = re.compile(r"\s*[-+]?(0?,\d+|\d+,(\d\d?|\d{4,}|\d+[eE][-+]?\d+))\s*%?\s*")
THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_WRAPPED = re.compile(r"(?:np\.float\d+|tensor)\(([^(),]*)\)")
_LIST = re.compile(r"(?:\w+\()?[\[({]+([^\[\]]*)[\])}]\]?(?:,[^\[\]]*\)|\))?", re.DOTALL)
_BARE_LIST = re.compile(r"-?\d*\.\d[-+\deE]*([\s,;|]+-?\d*\.\d[-+\deE]*)+")


def number(cell: object) -> float:
    """NaN for anything that is not a number. A comma is a decimal mark."""
    if not isinstance(cell, str):
        try:
            return float(cell)  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            return math.nan
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    text = cell.strip().replace(",", ".")
    if "_" in text:  # which Python would skip
        return math.nan
    try:
        if not text.endswith("%"):
            return float(text)
        digits, _, exponent = text[:-1].rstrip().lower().partition("e")
        return float(f"{digits}e{int(exponent or 0) - 2}")  # dividing would round twice
    except ValueError:
        return math.nan


def number_list(cell: object) -> list[float] | None:
    """From a list, or from one as JSON, Python, NumPy or torch print it."""
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list):
        items = cell[0] if len(cell) == 1 and isinstance(cell[0], list) else cell  # a batch of one
        return [item if type(item) is float else number(item) for item in items]
    if not isinstance(cell, str):
        return None
    text = _WRAPPED.sub(r"\1", cell.strip())
    if re.fullmatch(r"\([\d.,]+\)", text) and not _BARE_LIST.fullmatch(text[1:-1]):
        return None  # an accountant's negative number
    if match := _LIST.fullmatch(text):
        text = match[1].strip()
    elif not _BARE_LIST.fullmatch(text):
        return None
    has_decimal_commas = "." not in text and re.search(r";|,\s", text)
    return [
        number(item) for item in re.split(r",?[\s;]+" if has_decimal_commas else r"[\s,;|]+", text)
    ]


def is_numeric(cell: object) -> bool:
    """Whether a cell holds a number or a list of them."""
    return not math.isnan(number(cell)) or any(x == x for x in number_list(cell) or ())
