"""The rows that Brenier isotonic regression is fitted on, in a form that ignores their order."""

import dataclasses

import numpy as np

from fastcal._core import Array, scaled_to_one


def sorted_table(points: Array, targets: Array, weights: Array) -> Array:
    """Point, target and weight side by side, in an order that depends on nothing else."""
    table = np.empty((len(points), 2 * points.shape[1] + 1))
    np.concatenate([points, targets, scaled_to_one(weights)[:, None]], 1, out=table)
    table += 0.0  # This turns -0.0, which has other bytes, into 0.0.
    table[:, -1] = table[:, -1].clip(min=np.finfo(float).tiny)
    as_bytes = table.view(np.dtype((np.void, table[0].nbytes)))[:, 0]
    return table[as_bytes.argsort()]


def split_table(table: Array) -> tuple[Array, Array, Array]:
    width = table.shape[1] // 2
    return table[:, :width], table[:, width:-1], table[:, -1]


@dataclasses.dataclass(frozen=True)
class Rows:
    """Distinct points, sorted by the index of their largest coordinate and then by its size.

    Equal rows are merged: a plan that split them would leak the labels of a file sorted by label.
    """

    points: Array  # [n, D]
    targets: Array  # [n, D]: the mean over the rows that were merged
    weights: Array  # [n]
    scatter: float  # the mean squared distance of targets from those means

    @staticmethod
    def merge(table: Array) -> "Rows":
        points, targets, weights = split_table(table)
        is_first = np.append(True, (points[1:] != points[:-1]).any(1))
        scatter = 0.0
        if not is_first.all():
            starts = np.flatnonzero(is_first)
            totals = np.add.reduceat(weights, starts)
            means = np.add.reduceat(weights[:, None] * targets, starts) / totals[:, None]
            scatter = squared_error(targets, means[is_first.cumsum() - 1], weights)
            points, targets, weights = points[starts], means, totals
        tops = points.argmax(1)
        order = np.lexsort([points[np.arange(len(points)), tops], tops])
        return Rows(points[order], targets[order], weights[order], scatter)

    def __len__(self) -> int:
        return len(self.weights)

    def objective(self, fitted: Array) -> float:
        return self.scatter + squared_error(self.targets, fitted, self.weights)


def squared_error(targets: Array, fitted: Array, weights: Array) -> float:
    errors = targets - fitted
    return float((weights @ np.square(errors, out=errors)).sum() / weights.sum())
