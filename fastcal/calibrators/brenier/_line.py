"""Brenier isotonic regression of scalars, where the plan is a sort and the fit is exact."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from fastcal._core import Array
from fastcal.calibrators.brenier._rows import Rows

# Just off the middle, where new scores on the same grid as the old would be at rounding's mercy.
_BORDER = 0.5 + 2**-20


def _one_row_per_cell(rows: Rows, cells: int) -> tuple[Array, Array]:
    """Fits an isotonic regression of the rows. Spare cells repeat the heavy rows' values."""
    fitted = isotonic_regression(rows.targets[:, 0], weights=rows.weights).x
    wanted = (cells * rows.weights / rows.weights.sum() - 1).clip(min=0).cumsum()
    places = np.searchsorted(wanted, np.linspace(0, wanted[-1], 2 * (cells - len(rows)) + 1)[1::2])
    return np.sort(np.append(fitted, fitted[places])), fitted


def _equal_cells(rows: Rows, cells: int) -> tuple[Array, Array]:
    """Isotonic regression of the mean targets of quantile cells."""
    ends = rows.weights.cumsum()
    row_edges, cell_edges = cells * np.append(0, ends), ends[-1] * np.arange(cells + 1)
    edges = np.union1d(row_edges, cell_edges)
    row, cell = (np.searchsorted(of, edges[:-1], "right") - 1 for of in (row_edges, cell_edges))
    masses = np.diff(edges)
    means = np.bincount(cell, masses * rows.targets[row, 0]) / np.bincount(cell, masses)
    support = isotonic_regression(means).x
    # As a rise over its first cell, so that a row in one cell has that very value.
    first = support[np.searchsorted(cell_edges[:-1], row_edges[:-1], "right") - 1]
    rises = masses / np.diff(row_edges)[row] * (support[cell] - first[row])
    return support, first + np.bincount(row, rises, len(rows))


def fit_line(rows: Rows, cells: int) -> tuple[Array, float, dict[str, Any]]:
    """The support, the objective, and the arguments of ``step_values``."""
    support, fitted = (_equal_cells if cells < len(rows) else _one_row_per_cell)(rows, cells)
    steps = np.flatnonzero(np.diff(fitted))
    below, above = rows.points[steps, 0], rows.points[steps + 1, 0]
    borders = ((1 - _BORDER) * below + _BORDER * above).clip(below, np.nextafter(above, below))
    arrays = {"borders": borders, "values": fitted[np.append(0, steps + 1), None]}
    return support[:, None], rows.objective(fitted[:, None]), arrays


def step_values(points: Tensor, borders: Tensor, values: Tensor) -> Tensor:
    return values[torch.bucketize(points[:, 0].contiguous(), borders)]
