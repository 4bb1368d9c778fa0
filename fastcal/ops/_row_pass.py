"""One read of each row of scores, as it lies: its statistics, and whether it is valid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal import reference
from fastcal._core import LateProgress, Predictions
from fastcal.ops._fused import DTYPES, address, has_kernels, kernels_for

# These follow the order of csrc/score_problems.h.
_LOGITS, _PROBS, _TEMPERED_PROBS = range(3)
_FIELD_NAMES = "nll confidence entropy brier predicted maximum rest squares mean variance margin"
_FIELDS = {name: index for index, name in enumerate(_FIELD_NAMES.split())}
_MOST_ROW_AXES = 4


def describe_view(scores: Tensor, alive: list[Tensor]) -> tuple[Any, ...]:
    """A ScoreView of scores [..., C]. Any copy that it points into is added to ``alive``."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(scores.shape[-2::-1], scores.stride()[-2::-1], strict=True):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size > 1:
            axes.append((size, stride))
    if len(axes) > _MOST_ROW_AXES:
        alive.append(scores.contiguous())
        return describe_view(alive[-1], alive)
    layout = scores.shape[-1], scores.stride(-1), axes or [(1, 0)]
    return scores.data_ptr(), DTYPES.index(scores.dtype), *layout


def describe_rows(
    rows: Predictions,
    alive: list[Tensor],
    inverse_temperature: float | None = None,
    ignore_index: int = -1,
    span: tuple[int, int, int] | None = None,
) -> tuple[Any, ...]:
    """Returns the Rows of csrc/score_problems.h, which point into ``alive``.

    Without a ``span`` of classes, the rows are whole.
    """
    positive_only = rows.scores.shape[-1] < rows.classes
    scores = rows.scores.expand(*rows.scores.shape[:-1], 2) if positive_only else rows.scores
    reading = _LOGITS if rows.from_logits else _TEMPERED_PROBS if inverse_temperature else _PROBS
    labels = rows.labels.contiguous()
    first, index = (rows.rows.start, None) if isinstance(rows.rows, range) else (0, rows.rows)
    index = index if index is None else index.contiguous()
    alive += [labels] if index is None else [labels, index]
    selection = len(rows), first, address(index), labels.data_ptr(), ignore_index
    return (
        describe_view(scores, alive),
        reading,
        positive_only,
        inverse_temperature or 1,
        *selection,
        span or (0, scores.shape[-1], 0),
    )


def describe_fields(names: Sequence[str], table: Tensor) -> tuple[bool, list[tuple[int, int]]]:
    """The RowOutputs for a table whose first axis has these fields, each of them contiguous."""
    start, step = table.data_ptr(), table.stride(0) * table.element_size()
    fields = [(_FIELDS[name], start + place * step) for place, name in enumerate(names)]
    return table.dtype == torch.float64, fields


def row_pass(
    rows: Predictions, fields: Sequence[str], inverse_temperature: float | None = None
) -> Tensor:
    """Computes fields of every row, on the scores' device, without waiting for it.

    Args:
        rows: A label of -1 marks a row to ignore.
        fields: Names of the fields in csrc/score_problems.h.
        inverse_temperature: What the logits are multiplied by. Probabilities are then read as the
            logits that are their logarithms, and are otherwise taken as given.

    Returns:
        [fields, N] in float64. A row that is not valid has NaN, and the predicted class -1.
    """
    table = rows.labels.new_empty((len(fields), len(rows)), dtype=torch.float64)
    if not has_kernels(rows.scores):
        for part in rows.slices():
            chunk = rows.take(part)
            scores = chunk.gather().double() if rows.from_logits else chunk.probs()
            if inverse_temperature and not rows.from_logits:
                scores = scores.clamp(min=0).log()
            rate = inverse_temperature or (1 if rows.from_logits else None)
            found = reference.row_fields(scores, chunk.labels, -1, rate)
            table[:, part] = torch.stack([found[name] for name in fields])
        return table
    alive: list[Tensor] = []
    with LateProgress("reading scores") as progress:
        kernels, context = kernels_for(rows.scores, progress)
        problem = describe_rows(rows, alive, inverse_temperature)
        kernels.row_pass(context, problem, describe_fields(fields, table))
    return table
