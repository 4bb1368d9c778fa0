"""The sums that give the NLL at every temperature of a ladder, from one more read of the scores."""

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import Predictions
from fastcal.ops._fused import address, has_kernels, run_with_progress
from fastcal.ops._row_pass import describe_rows
from fastcal.reference import LADDER

_SCORES_PER_SPLIT, _MOST_SPLITS = 2**14, 256


def row_ladder(rows: Predictions) -> Tensor:
    """Returns [rungs, 3] in float64, as csrc/score_problems.h defines them, without waiting.

    There must be rows, with the statistics ``maximum`` and ``predicted``. Probabilities are read as
    the logits that are their logarithms.
    """
    # The kernels may hold weights in float32, whose range is small.
    largest = 1.0 if rows.weights is None else rows.weights.max()
    weights = None if rows.weights is None else rows.weights / largest
    splits = min(len(rows) * rows.classes // _SCORES_PER_SPLIT + 1, len(rows), _MOST_SPLITS)
    sums = rows.labels.new_zeros((splits, len(LADDER), 3), dtype=torch.float64)
    if has_kernels(rows.scores):
        alive = [rows.stats[name].contiguous() for name in ("maximum", "predicted")]
        arguments = *map(address, (*alive, weights)), splits, address(sums)
        problem = describe_rows(rows, alive, 1)
        run_with_progress("row_ladder", "reading scores", sums, problem, *arguments)
    else:
        for chunk in rows.replace(weights=weights).chunks():
            logits = chunk.gather().double() if rows.from_logits else chunk.probs().relu().log()
            sums[0] += chunk.weighted_sum(reference.row_ladder(logits))
    return sums.sum(0) * largest
