"""Users' names for classes, groups and models, made fit to show."""

import math
import unicodedata

import numpy as np

from fastcal.metrics._predictions import Predictions

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian words and of emoji
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def visible(name: object) -> str:
    """With control characters spelled out, so that a name cannot move a cursor or reorder text."""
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


def json_name(name: object) -> str | int | float:
    if isinstance(name, (np.bool_, np.number)) and not isinstance(name, np.timedelta64):
        name = name.item()
    if isinstance(name, int) or (isinstance(name, float) and math.isfinite(name)):
        return name
    return str(name)


def class_names(predictions: Predictions, probs: object) -> list[object]:
    """Those given as ``classes``, or else a frame's column names, or else the indices."""
    if predictions.names is not None:
        return predictions.names
    columns = list(getattr(probs, "columns", ()))
    if len(set(columns)) == predictions.classes and all(isinstance(x, str) for x in columns):
        return columns
    return list(range(predictions.classes))
