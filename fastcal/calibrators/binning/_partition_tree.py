"""Greedy splitting of the simplex, under the rule that keeps the fit monotone in the ROC sense."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from fastcal._core import Array

_TOLERANCE = 1e-10
_CHUNK = 2**16  # So many entries at a time stay in the cache.
_FREE = -1


@dataclasses.dataclass(frozen=True)
class Tree:
    """A tree of splits, as arrays [nodes, C]. Node 0 is the root; a leaf is its own children."""

    thresholds: Array
    children: Array
    values: Array
    depth: int


def mask_type(classes: int) -> np.dtype:
    """Has a bit for each cell of a threshold."""
    return np.min_scalar_type(1 << (classes - 1))


def _slices(count: int, width: int, size: int = _CHUNK) -> Iterator[slice]:
    step = max(size // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _cell_bits(points: Array, thresholds: Array) -> Array:
    """Returns [points, thresholds] masks whose one bit is the argmax of point - threshold."""
    kind, columns = mask_type(points.shape[1]), thresholds.T.copy()
    bits = np.ones((len(points), len(thresholds)), kind)
    for part in _slices(len(points), len(thresholds)):
        best = points[part, :1] - columns[0]
        for cell in range(1, len(columns)):
            margins = points[part, cell, None] - columns[cell]
            np.maximum(bits[part], (margins > best) * kind.type(1 << cell), out=bits[part])
            np.maximum(best, margins, out=best)
    return bits


def _clashes(masks: Array, values: Array) -> Array:
    """For each of K thresholds, two of M groups of rows that break the rule, or ``_FREE``.

    ``masks`` [K, M] has the cells in which a group has rows, and ``values`` [K, M, C] its value r.
    The rule is that r_i - r_j is nowhere lower in cell i than it is anywhere in cell j.
    """
    count, _, classes = values.shape
    values = np.ascontiguousarray(values.transpose(0, 2, 1))
    is_in = (masks[:, None] >> np.arange(classes, dtype=masks.dtype)[:, None]) & 1 > 0
    gaps = np.where(is_in, values, np.inf)[:, :, None] - values[:, None]  # [K, i, j, M]
    least = gaps.min(3)
    slack = (least + least.transpose(0, 2, 1)).reshape(count, -1)
    each, (i, j) = np.arange(count), np.divmod(slack.argmin(1), classes)
    groups = np.stack([gaps[each, i, j].argmin(1), gaps[each, j, i].argmin(1)], 1)
    return np.where(slack.min(1, keepdims=True) < -_TOLERANCE, groups, _FREE)


class _Search:
    """The state of the greedy search. A candidate threshold can split only the leaf it lies in.

    A refused candidate remembers the two leaves whose values clashed. Until one of those is split
    it would be refused again, so it is not tried.
    """

    def __init__(self, probs: Array, targets: Array, candidates: Array) -> None:
        count, classes = candidates.shape
        self.targets, self.candidates = targets, candidates
        # Ties, also those that rounding broke, go to the lowest class.
        self.thresholds = candidates + 1e-12 * np.arange(classes)
        self.bits = _cell_bits(probs, self.thresholds)
        self.cell_bits = (1 << np.arange(classes)).astype(self.bits.dtype)

        self.owners, self.gains = np.zeros(count, np.intp), np.zeros(count)
        self.child_values = np.zeros((count, classes, classes))
        self.blockers = np.full((count, 2), _FREE)

        self.values: list[Array] = []  # Every node has one.
        self.depths: list[int] = []
        self.splits: dict[int, tuple[int, list[int]]] = {}  # a node's candidate and children
        self.rows: dict[int, Array] = {}  # Only leaves with rows are here.
        self.masks: dict[int, Array] = {}  # These mark each candidate's cells that hold those rows.
        self._add_leaf(np.arange(len(probs)), np.arange(count), targets.sum(0) / targets.sum(), 0)

    def _add_leaf(self, rows: Array, inside: Array, value: Array, depth: int) -> int:
        leaf = len(self.values)
        self.values.append(value)
        self.depths.append(depth)
        self.owners[inside], self.gains[inside], self.blockers[inside] = leaf, 0, _FREE
        if len(rows) == 0:
            return leaf
        masks = np.zeros(len(self.owners), self.bits.dtype)
        for part in _slices(len(rows), len(masks), 16 * _CHUNK):
            masks |= np.bitwise_or.reduce(self.bits[rows[part]])
        self.rows[leaf], self.masks[leaf] = rows, masks
        if np.count_nonzero(value) > 1:
            cuts_it = masks[inside] & (masks[inside] - 1) > 0
            self._rate(leaf, inside[cuts_it])
        return leaf

    def _rate(self, leaf: int, chosen: Array) -> None:
        """Finds gains, and drops for good the candidates whose own cells break the rule."""
        rows, classes = self.rows[leaf], len(self.cell_bits)
        sums = np.zeros((len(chosen), classes, classes))
        for part in _slices(len(rows), len(chosen), 4 * _CHUNK):
            bits, targets = self.bits[rows[part]].take(chosen, 1), self.targets[rows[part]].T
            for cell, bit in enumerate(self.cell_bits):
                sums[:, cell] += (targets @ (bits == bit).astype(np.float64)).T
        sizes = sums.sum(2, keepdims=True)
        values = np.where(sizes > 0, sums / np.where(sizes > 0, sizes, 1), self.values[leaf])
        leads = np.where(sizes > 0, values.diagonal(0, 1, 2)[..., None] - values, np.inf)
        is_ordered = (leads + leads.transpose(0, 2, 1)).min((1, 2)) >= -_TOLERANCE
        gains = (sizes * np.abs(values - self.values[leaf])).sum((1, 2)) / self.targets.sum()
        self.child_values[chosen] = values
        self.gains[chosen] = gains.round(12) * is_ordered  # Rounding lets equal gains go by index.

    def _passes_earlier(self, candidate: int, leaves: Array, values: Array, masks: Array) -> bool:
        """Whether the thresholds in use still keep the rule. ``masks`` is theirs: [T, leaves]."""
        leaf, used = self.owners[candidate], [used for used, _ in self.splits.values()]
        rows, others = self.rows[leaf], leaves != leaf
        cells, earlier = self.bits[rows, candidate], self.bits[rows[:, None], used]
        parts = [np.bitwise_or.reduce(earlier[cells == bit]) for bit in self.cell_bits]
        masks = np.concatenate([masks[:, others], np.stack(parts, 1)], 1)
        values = np.concatenate([values[others], self.child_values[candidate]])
        nodes = np.append(leaves[others], [leaf] * len(parts))
        for part in _slices(len(used), values.size * len(parts)):
            clashes = _clashes(
                masks[part], np.broadcast_to(values, (len(masks[part]), *values.shape))
            )
            if clashes.max() != _FREE:
                self.blockers[candidate] = nodes[clashes[clashes[:, 0].argmax()]]
                return False
        return True

    def _passing_own(self, chosen: Array, leaves: Array, values: Array) -> Array:
        """Returns the candidates that keep the rule at their own threshold, in every leaf."""
        masks = np.stack([self.masks[leaf][chosen] for leaf in leaves], 1)
        is_owner = leaves == self.owners[chosen, None]
        parts = masks[is_owner][:, None] & self.cell_bits
        values = np.broadcast_to(values, (len(chosen), *values.shape))
        clashes = _clashes(
            np.concatenate([masks * ~is_owner, parts], 1),
            np.concatenate([values, self.child_values[chosen]], 1),
        )
        is_other = (clashes != _FREE) & (clashes < len(leaves))
        nodes = np.where(is_other, leaves.take(clashes, mode="clip"), self.owners[chosen, None])
        passes = clashes[:, 0] == _FREE
        self.blockers[chosen[~passes]] = nodes[~passes]
        return chosen[passes]

    def best(self) -> int | None:
        """The admissible candidate with the highest gain."""
        chosen = np.flatnonzero((self.gains > _TOLERANCE) & (self.blockers[:, 0] == _FREE))
        chosen = chosen[np.argsort(-self.gains[chosen], kind="stable")]
        leaves, used = np.array(list(self.rows)), [used for used, _ in self.splits.values()]
        values = np.stack([self.values[leaf] for leaf in leaves])
        masks = np.stack([self.masks[leaf][used] for leaf in leaves], 1)
        classes = len(self.cell_bits)
        for part in _slices(len(chosen), (len(leaves) + classes) * classes**2):
            for candidate in self._passing_own(chosen[part], leaves, values):
                if not used or self._passes_earlier(candidate, leaves, values, masks):
                    return int(candidate)
        return None

    def split(self, candidate: int) -> None:
        leaf = int(self.owners[candidate])
        rows, inside = self.rows.pop(leaf), np.flatnonzero(self.owners == leaf)
        del self.masks[leaf]
        self.blockers[(self.blockers == leaf).any(1)] = _FREE
        cells, values = self.bits[rows, candidate], self.child_values[candidate].copy()
        homes = _cell_bits(self.candidates[inside], self.thresholds[candidate, None])[:, 0]
        children = [
            self._add_leaf(rows[cells == bit], inside[homes == bit], value, self.depths[leaf] + 1)
            for bit, value in zip(self.cell_bits, values, strict=True)
        ]
        self.splits[leaf] = candidate, children

    def tree(self) -> Tree:
        values = np.stack(self.values)
        thresholds, children = np.zeros_like(values), np.indices(values.shape, np.int64)[0]
        for node, (candidate, below) in self.splits.items():
            thresholds[node], children[node] = self.thresholds[candidate], below
        return Tree(thresholds, children, values, max(self.depths))


def grow(
    probs: Array, targets: Array, candidates: Array, progress: Callable[[float], None]
) -> Tree:
    """Grows the tree until no split gains.

    ``targets`` are one-hot labels times weights, and ``candidates`` are points of the simplex.
    """
    search, done = _Search(probs, targets, candidates), 0.0
    while (candidate := search.best()) is not None:
        # The number of rounds is not known, but gains fall about evenly in their logarithm.
        done = max(done, np.log(search.gains[candidate]) / -np.log(targets.sum() + 1))
        progress(min(done, 0.99))
        search.split(candidate)
    return search.tree()
