"""Brenier isotonic regression of vectors: the Laguerre cells of the support."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from fastcal._core import Array
from fastcal.calibrators.brenier._rows import Rows
from fastcal.calibrators.brenier._search import Search

_PRIME = 1048573


def _centred_duals(costs: Array, shares: csr_array, duals: Array) -> Array:
    """Optimal duals whose borders touch a row only where they must.

    The solver's are a corner of the set of optimal ones. Each cell gives two more corners, by
    shortest paths from it and to it, and their mean is inside.
    """
    by_cell = shares.tocsc()
    slack = np.empty((len(duals), len(duals)))
    for cell, members in enumerate(np.split(by_cell.indices, by_cell.indptr[1:-1])):
        own = costs[members]
        slack[cell] = (own - own[:, cell, None]).min(0)
    slack = (slack + duals[:, None] - duals).clip(min=0)
    for via in range(len(duals)):
        np.minimum(slack, slack[:, via, None] + slack[via], out=slack)
    return duals + (slack.mean(0) - slack.mean(1)) / 2


def _keys(points: Tensor) -> Tensor:
    """Hashes rows in integers, so that equal rows have equal keys in any order of summing."""
    steps = (torch.arange(1, points.shape[1] + 1, device=points.device) * 2654435761) % _PRIME
    factors = steps * steps % _PRIME  # The steps' own small ratios would make grid points collide.
    return ((points.float() + 0.0).view(torch.int32).long() * factors).sum(1)


def _on_borders(charges: Array, support: Array) -> Array:
    """Returns the rows that tie between cells of different value. The plan may not split them."""
    lowest = charges.min(1, keepdims=True)
    is_cheapest = charges <= lowest + 2**-44 * max(charges.max(), -lowest.min())
    tied = np.flatnonzero(np.count_nonzero(is_cheapest, 1) > 1)
    row, cell = is_cheapest[tied].nonzero()
    kinds = np.unique(support, axis=0, return_inverse=True)[1].ravel()[cell]
    return tied[row[1:][(row[1:] == row[:-1]) & (kinds[1:] != kinds[:-1])]]


def fit_cells(
    rows: Rows,
    cells: int,
    starts: int | None,
    random: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Array, float, dict[str, Any]]:
    """The support, the objective, and the arguments of ``cell_values``."""
    search = Search(rows, cells)
    best = search.run(starts, random, report)
    slopes, shares = best.support - search.target_mean, best.plan.matrix()
    costs = search.costs(slopes)
    duals = _centred_duals(costs, shares, best.plan.duals)
    costs -= duals
    support = best.shrink * best.support + (1 - best.shrink) * search.target_mean
    fitted = shares @ support

    split = np.union1d(np.flatnonzero(np.diff(shares.indptr) > 1), _on_borders(costs, support))
    keys = _keys(torch.from_numpy(rows.points[split])).numpy()
    split = split[keys.argsort(kind="stable")]
    arrays = {
        "slopes": slopes,
        "duals": duals,
        "split_keys": np.sort(keys),
        "split_points": np.vstack([rows.points[split], np.full_like(slopes[0], math.inf)]),
        "values": np.vstack([support, fitted[split]]),
    }
    return support, rows.objective(fitted), arrays


def cell_values(
    points: Tensor,
    slopes: Tensor,
    duals: Tensor,
    split_keys: Tensor,
    split_points: Tensor,
    values: Tensor,
) -> Tensor:
    """The value of each row's Laguerre cell, or the plan's barycentre for a row on a border."""
    cell = torch.addmm(duals, points, slopes.T).argmax(1)
    place = torch.bucketize(_keys(points), split_keys)
    is_split = (points.float() == split_points[place].float()).all(1)
    return values[torch.where(is_split, len(duals) + place, cell)]
