"""Cuts features into conditions, and intersects those into the segments that a test searches.

No label is read here. That is why redrawn labels can be tested on the same segments.
"""

import hashlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcal._core import Array, Column

LEAST_ROWS = 10
_MOST_VALUES, _MOST_CATEGORIES = 3, 30
_MOST_COMBINATIONS = 2_000_000
_TRIES_PER_SEGMENT = 20


class Condition(NamedTuple):
    column: str
    words: str
    mask: Array


class Segments(NamedTuple):
    """Each row of ``members`` [S, 3] names three conditions. Condition 0 holds in every row."""

    conditions: list[Condition]
    members: Array

    def mask(self, index: int) -> Array:
        first, second, third = (self.conditions[k].mask for k in self.members[index])
        return first & second & third

    def parts(self, index: int) -> list[Condition]:
        return [self.conditions[k] for k in self.members[index] if k]


def _words(column: Column, value: float) -> str:
    if column.kind == "category":
        return column.categories[int(value)] or '""'
    if column.kind == "boolean":
        return str(bool(value))
    if column.kind == "date":
        moment = np.datetime64(round(value * 1e6), "us")
        return str(np.datetime_as_string(moment, "auto")).replace("T", " ")
    number = np.float32(value) if abs(value) < 1e38 and float(np.float32(value)) == value else value
    text = str(int(value)) if value.is_integer() and abs(value) < 1e16 else str(number)
    return f"{text} s" if column.kind == "duration" else text


def _cut(column: Column, values: Array, shares: Array, wanted: float) -> float:
    """Return a threshold at about a quantile. It is a round one, so that its words are exact.

    ``values`` are the column's distinct ones in rising order, and ``shares`` are cumulative.
    """
    place = min(int(shares.searchsorted(wanted - 1e-12)), len(values) - 2)
    exact = float(values[place])
    rounder = [0.0, *(float(f"{exact:.{digits}g}") for digits in range(1, 16))]
    if column.kind == "date":
        rounder = [exact // unit * unit for unit in (86400, 60, 1)]
    for cut in rounder:
        found = int(values.searchsorted(cut, "right")) - 1
        if 0 <= found < len(values) - 1 and abs(shares[found] - shares[place]) <= 0.01:
            return cut
    return exact


def _ranges(column: Column, cuts: list[float]) -> list[Condition]:
    name, values = column.name, column.values
    low, high = _words(column, cuts[0]), _words(column, cuts[-1])
    found = [(f"{name} <= {low}", values <= cuts[0]), (f"{name} > {high}", values > cuts[-1])]
    if cuts[0] < cuts[-1]:
        found += [(f"{low} < {name} <= {high}", (values > cuts[0]) & (values <= cuts[-1]))]
    return [Condition(name, *each) for each in found]


def _conditions(column: Column, counts: Array) -> tuple[list[Condition], list[Condition]]:
    """Return a coarse and a fine cut: halves and thirds, or a few categories and many."""
    name, is_missing = column.name, np.isnan(column.values)
    values, codes = np.unique(column.values[~is_missing], return_inverse=True)
    sizes = np.bincount(codes, counts[~is_missing])
    missing = [Condition(name, f"{name} is missing", is_missing)]
    if column.kind == "category" or len(values) <= _MOST_VALUES:
        commonest = values[np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES]].tolist()
        fine = [
            Condition(name, f"{name} = {_words(column, x)}", column.values == x) for x in commonest
        ]
        return fine[:_MOST_VALUES] + missing, fine + missing
    shares = sizes.cumsum() / sizes.sum()
    half, *thirds = (_cut(column, values, shares, share) for share in (1 / 2, 1 / 3, 2 / 3))
    return _ranges(column, [half]) + missing, _ranges(column, sorted(thirds)) + missing


def _combinations(chosen: Array, depth: int, owners: Array, balance: Array) -> Iterator[Array]:
    """Yield intersections of conditions on different columns, those of even splits first."""
    chosen = chosen[np.argsort(-balance[chosen], kind="stable")]
    chosen = np.sort(chosen[: round(_MOST_COMBINATIONS ** (1 / depth))])
    grid = chosen[np.indices([len(chosen)] * depth).reshape(depth, -1).T]
    grid = grid[(np.diff(owners[grid]) > 0).all(1)]
    # Ties are shuffled, or a search that is cut short would keep to the first columns.
    grid = grid[np.random.default_rng(0).permutation(len(grid))]
    order = np.argsort(-balance[grid].prod(1), kind="stable")
    yield from np.pad(grid[order], [(0, 0), (0, 3 - depth)])


def find_segments(columns: list[Column], counts: Array, most: int) -> Segments:
    """Take all rows, then single conditions, pairs and triples, until there are ``most``.

    Coarse cuts come before fine ones at each depth, so that a wide table still has every pair of
    its columns searched. ``counts`` holds the observations that each row stands for.
    """
    conditions, owners, balance = [Condition("", "", np.ones(len(counts), bool))], [-1], [1.0]
    cuts: tuple[list[int], list[int]] = [], []
    total = counts.sum()
    for owner, column in enumerate(columns):
        places: dict[str, int] = {}
        for cut, found in zip(cuts, _conditions(column, counts), strict=True):
            for condition in found:
                if not LEAST_ROWS <= (size := counts @ condition.mask) < total:
                    continue
                cut.append(places.setdefault(condition.words, len(conditions)))
                if cut[-1] == len(conditions):
                    conditions.append(condition)
                    owners.append(owner)
                    balance.append(round(size / total * (1 - size / total), 2))
    candidates = itertools.chain.from_iterable(
        _combinations(np.array(cut, int), depth, np.array(owners), np.array(balance))
        for depth in (1, 2, 3)
        for cut in cuts
    )
    members: dict[bytes, Array] = {}
    are_single = counts.max() == 1
    tried = itertools.islice(candidates, _TRIES_PER_SEGMENT * most)
    for triple in itertools.chain([np.zeros(3, int)], tried):
        mask = Segments(conditions, triple[None]).mask(0)
        if not members or (np.count_nonzero(mask) if are_single else counts @ mask) >= LEAST_ROWS:
            # Of two names for the same rows, the first is the shorter.
            members.setdefault(hashlib.blake2b(np.packbits(mask).data).digest(), triple)
        if len(members) == most:
            break
    return Segments(conditions, np.array([*members.values()]))
