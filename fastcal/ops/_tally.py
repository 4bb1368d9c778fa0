"""Adds pairs of forecast and outcome to totals by bin, on their device and without waiting."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import LateProgress, Pairs, Predictions, row_slices
from fastcal.ops._fused import address, has_kernels, kernels_for
from fastcal.ops._row_pass import describe_rows

# In the order of csrc/score_problems.h.
# The first two are enough for the errors that are not debiased.
BIN_FIELDS = ("gap", "weight", "forecast", "outcome", "square", "square_outcome", "rows")


def new_sums(like: Tensor, sets: int, bins: int, brief: bool = False) -> Tensor:
    """Zeros [sets, bins, fields] on a tensor's device, with two fields if ``brief``."""
    return like.new_zeros((sets, bins, 2 if brief else len(BIN_FIELDS)), dtype=torch.float64)


def _describe_sums(sums: Tensor) -> tuple[Any, ...]:
    return *sums.shape, sums.data_ptr()


def _counted(
    sums: Tensor, weights: Tensor | None, counts: Tensor, add: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Tallies counted rows in three passes, since their squares and numbers need other weights."""
    weights = counts if weights is None else weights
    counts = counts.where(weights != 0, 0)
    plain, squares, rows = (
        add(torch.zeros_like(sums), each)
        for each in (weights, weights.square() / counts.clamp(min=1), counts)
    )
    return sums.add_(torch.cat([plain[..., :4], squares[..., 1:4:2], rows[..., 1:2]], -1))


def tally(sums: Tensor, pairs: Pairs, sets: Tensor | None = None) -> Tensor:
    """Adds each pair to its bin of equal width, in its set or else the first, and returns ``sums``.

    Pairs of weight 0 are left out, whatever they hold.
    """
    if pairs.counts is not None and sums.shape[-1] > 2:
        return _counted(
            sums, pairs.weights, pairs.counts, lambda to, w: tally(to, Pairs(*pairs[:2], w), sets)
        )
    if not has_kernels(sums):
        for part in row_slices(len(pairs.forecasts), len(BIN_FIELDS), sums.is_cpu):
            optional = (x if x is None else x[part] for x in (pairs.weights, sets))
            reference.tally(sums, pairs.forecasts[part], pairs.outcomes[part], *optional)
        return sums
    dtypes = torch.float64, torch.bool, torch.float64, torch.int64
    alive = [
        x if x is None else x.to(sums.device, dtype).contiguous()
        for x, dtype in zip((*pairs[:3], sets), dtypes, strict=True)
    ]
    kernels, context = kernels_for(sums)
    kernels.tally(context, len(pairs.forecasts), *map(address, alive), _describe_sums(sums))
    return sums


def class_tally(sums: Tensor, rows: Predictions) -> Tensor:
    """Does as ``tally`` for each class's probability, in one read of the scores.

    Each class is a set of its own. The rows need the statistics ``maximum`` and ``confidence``.
    """
    if rows.counts is not None and sums.shape[-1] > 2:
        single = rows.replace(counts=None)
        return _counted(
            sums,
            rows.weights,
            rows.counts,
            lambda to, weights: class_tally(to, single.replace(weights=weights)),
        )
    if rows.classes == 2:
        for index, pairs in enumerate(rows.pairs("marginal")):
            tally(sums[index : index + 1], pairs)
    elif not has_kernels(rows.scores):
        classes = torch.arange(rows.classes, device=sums.device)
        for chunk in rows.chunks():
            probs = chunk.probs()
            columns = chunk.labels[:, None] == classes, chunk.row_weights[:, None], classes
            outcomes, weights, sets = (x.expand_as(probs).flatten() for x in columns)
            tally(sums, Pairs(probs.flatten(), outcomes, weights), sets)
    else:
        by_row = [rows.stats["maximum"], rows.stats["confidence"], rows.weights]
        alive = [x.contiguous() for x in by_row if x is not None]
        addresses = *map(address, alive), 0
        with LateProgress("binning classes") as progress:
            kernels, context = kernels_for(sums, progress)
            problem = describe_rows(rows, alive)
            kernels.class_tally(context, problem, *addresses[:3], _describe_sums(sums))
    return sums
