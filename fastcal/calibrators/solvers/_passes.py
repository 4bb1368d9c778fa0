"""Passes over chunks of rows, for solvers whose data need not fit in memory."""

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from fastcal._core import Predictions

Made = TypeVar("Made")
Passes: TypeAlias = Callable[[], Iterable[Made]]

MOST_KEPT = 2**24  # Up to so many scores, their widened forms are kept from one pass to the next.


def passes_over(rows: Predictions, make: Callable[[Predictions], Made]) -> Passes[Made]:
    """Returns a function that yields ``make`` of each chunk, from a cache if the rows are few."""
    if len(rows) * rows.classes > MOST_KEPT:
        return lambda: map(make, rows.chunks())
    kept = [make(chunk) for chunk in rows.chunks()]
    return lambda: kept
