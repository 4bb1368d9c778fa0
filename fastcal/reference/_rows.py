"""Twins of the row pass and of the tally of bins. Nothing here branches on a value."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# What probabilities may be off by. csrc/math/row_fields.h has the same rules.
_RANGE_SLACK = 1e-4
_SUM_SLACK = 0.01  # That is enough for bfloat16.
_LOWEST_GAP = -1e4  # It is finite, so that a masked class adds 0 and not 0 times infinity.
LADDER = tuple(2 ** (rung / 2 - 7) for rung in range(28))  # These are inverse temperatures.


class RowStats(NamedTuple):
    """What :func:`fastcal.row_stats` finds for each row. Every field has the labels' shape.

    Attributes:
        nll: -ln p[label].
        confidence: The largest probability.
        predicted: The first class that has it, as int64.
        entropy: -sum(p ln p).
        brier: The squared distance of the probabilities from the one-hot label.
    """

    nll: Tensor
    confidence: Tensor
    predicted: Tensor
    entropy: Tensor
    brier: Tensor


def _are_probabilities(probs: Tensor) -> Tensor:
    miss = (probs.sum(-1) - 1).abs()
    adds_up = miss <= _SUM_SLACK
    for scale in (1e2, 1e3, 1e4, 1e5):  # Printed decimals can lose half a digit in every class.
        units = probs * scale
        is_printed = ((units - units.round()).abs() <= 1e-6 * units).all(-1)
        adds_up |= is_printed & (miss <= min(0.501 * probs.shape[-1] / scale, 0.5))
    return adds_up & (probs.amin(-1) >= -_RANGE_SLACK)


def row_fields(
    scores: Tensor, labels: Tensor, ignore_index: int, inverse_temperature: float | None
) -> dict[str, Tensor]:
    """The row pass over logits [..., C], or without a temperature over probabilities as given.

    Its fields are those of csrc/score_problems.h.
    """
    is_ignored = labels == ignore_index
    is_valid = (labels >= 0) & (labels < scores.shape[-1]) & scores.amax(-1).isfinite()
    if inverse_temperature is None:
        is_valid = is_valid & _are_probabilities(scores)
    labels = labels.where(is_valid, 0)[..., None]
    # The product also makes the gradient of a bad row NaN.
    scores = (scores * torch.where(is_valid | is_ignored, 1, math.nan)[..., None]).to(scores.dtype)
    scores = scores.masked_fill(is_ignored[..., None], 0)
    top = scores.argmax(-1, keepdim=True)
    maximum, own = scores.gather(-1, top), scores.gather(-1, labels)
    # The predicted class stays out of the sums, so that a confident row keeps its digits.
    is_top = torch.arange(scores.shape[-1], device=scores.device) == top
    if inverse_temperature is None:
        squares = scores.masked_fill(is_top, 0).square().sum(-1, keepdim=True)
        errors = torch.where(top == labels, (1 - maximum) ** 2, 1 - 2 * own + maximum**2)
        fields = {"nll": 0 - own.clamp(min=0).log(), "confidence": maximum}
        fields["brier"] = squares + errors
    else:
        gaps = ((scores - maximum) * inverse_temperature).clamp(min=_LOWEST_GAP)
        terms = gaps.exp().masked_fill(is_top, 0)
        rest, squares, first, second = (
            (terms * factor).sum(-1, keepdim=True) for factor in (1, terms, gaps, gaps * gaps)
        )
        confidence, own_gap = 1 / (1 + rest), (own - maximum) * inverse_temperature
        mean = first * confidence
        if_wrong = 1 - 2 * own_gap.exp() * confidence + (1 + squares) * confidence**2
        fields = {
            "nll": rest.log1p() - own_gap,
            "confidence": confidence,
            "entropy": rest.log1p() - mean,
            "brier": torch.where(top == labels, (rest**2 + squares) * confidence**2, if_wrong),
            "rest": rest,
            "squares": squares,
            "mean": mean,
            "variance": second * confidence - mean**2,
            "margin": maximum - own,
        }
    fields["maximum"] = maximum
    found = {name: values[..., 0].masked_fill(is_ignored, 0) for name, values in fields.items()}
    return found | {"predicted": top[..., 0].where(is_valid & ~is_ignored, -1).to(scores.dtype)}


def row_stats(
    logits: Tensor,
    labels: Tensor,
    *,
    temperature: float = 1.0,
    class_dim: int | None = None,
    ignore_index: int = -100,
) -> RowStats:
    """Return :func:`fastcal.row_stats` in plain PyTorch, with its arguments unchecked."""
    logits = logits.movedim(-1 if class_dim is None else class_dim, -1)
    fields = row_fields(logits, labels, ignore_index, 1 / temperature)
    fields["predicted"] = fields["predicted"].long()
    return RowStats(*(fields[name] for name in RowStats._fields))


def linear_row_stats(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> RowStats:
    """Return :func:`fastcal.linear_row_stats` in plain PyTorch, with its arguments unchecked."""
    hidden = hidden.masked_fill((labels == ignore_index)[..., None], 0)
    logits = logit_scale * F.linear(hidden, weight, bias)
    if softcap is not None:
        logits = softcap * (logits / softcap).tanh()
    return row_stats(logits, labels, temperature=temperature, ignore_index=ignore_index)


def row_ladder(logits: Tensor) -> Tensor:
    """Each row's terms [rungs, 3, N] of the sums that csrc/score_problems.h defines."""
    labels, rungs = torch.zeros_like(logits[:, 0], dtype=torch.int64), []
    for rate in LADDER:
        found = row_fields(logits, labels, -1, rate)
        fields = found["rest"].log1p(), found["mean"] / rate, found["variance"] / rate**2
        rungs.append(torch.stack(fields))
    return torch.stack(rungs)


def bin_indices(forecasts: Tensor, bins: int) -> Tensor:
    """Returns the bin of equal width of each float64 forecast.

    Bins are (a, b], and the outer two are open-ended. A forecast that is an edge but for rounding,
    such as 0.2 in float32 or 1 - 0.7, is on it.
    """
    below = (forecasts * bins).nan_to_num_(0).clamp_(0, bins - 1).floor_()
    edge = below / bins
    is_on_edge = (forecasts <= edge + 2**-52) | (forecasts == edge.float())
    is_on_edge |= forecasts == 1 - (1 - edge).float().double()
    return (below.long() - is_on_edge.long()).clamp_(min=0)


def tally(
    sums: Tensor, forecasts: Tensor, outcomes: Tensor, weights: Tensor | None, sets: Tensor | None
) -> None:
    """Adds pairs [N] to sums [sets, bins, fields], as csrc/score_problems.h defines them."""
    count, bins, fields = sums.shape
    weights = torch.ones_like(forecasts) if weights is None else weights
    forecasts, hits = forecasts.where(weights != 0, 0), weights * outcomes
    cells = bin_indices(forecasts, bins)
    cells = cells if sets is None else cells + bins * sets.clamp(0, count - 1)
    terms = [hits - weights * forecasts, weights]
    if fields > 2:
        terms += [weights * forecasts, hits, weights**2, weights * hits, (weights != 0).double()]
    sums.view(-1, fields).index_put_((cells,), torch.stack(terms, 1), accumulate=True)
