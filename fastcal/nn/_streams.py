"""Both streams of a DDSO step through an anchored head, as one node of the autograd graph.

On a CPU at batch sizes, the head's thirty small nodes cost more than its arithmetic. Here the
streams also share their matrix products.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fastcal.ops import differentiate


class Weights(NamedTuple):
    first: Tensor  # of the embedding's two layers
    second: Tensor
    hidden: Tensor
    output: Tensor
    to_hidden: Tensor
    to_output: Tensor
    first_bias: Tensor
    second_bias: Tensor
    hidden_bias: Tensor
    output_bias: Tensor


def _masked(gradient: Tensor, activation: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward.default(gradient, activation, 0)


def _through(
    projected: Tensor, anchors: Tensor, kept: Tensor | None, scale: float, w: Weights
) -> tuple[Tensor, ...]:
    """The raw outputs [K + 1, N, width], and what lies on the way to them."""
    inner = torch.addcmul(w.first_bias, anchors, w.first.T).relu()
    embedding = F.linear(inner, w.second, w.second_bias).exp()
    hidden = (projected + F.linear(embedding, w.to_hidden).unsqueeze(1)).relu_()
    if kept is not None:
        hidden = hidden * kept
    output = w.output * scale
    shift = F.linear(embedding, w.to_output, w.output_bias)
    return F.linear(hidden, output).add_(shift.unsqueeze(1)), inner, embedding, hidden, output


class Streams(torch.autograd.Function):
    """Gives the raw outputs at the first of ``anchors`` [K + 1, 1], and [K, N, width] at the rest.

    ``share`` of the latter's gradient reaches the features. ``kept`` is dropout's mask, of 0 and 1.
    """

    @staticmethod
    def forward(
        ctx: Any,
        share: float,
        scale: float,
        anchors: Tensor,
        kept: Tensor | None,
        features: Tensor,
        *weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        w = Weights(*weights)
        raw, *between = _through(
            F.linear(features, w.hidden, w.hidden_bias), anchors, kept, scale, w
        )
        ctx.share, ctx.scale = share, scale
        ctx.save_for_backward(anchors, kept, *between, features, *weights)
        return raw[0], raw[1:]

    @staticmethod
    def backward(ctx: Any, first: Tensor, others: Tensor) -> tuple[Tensor | None, ...]:
        anchors, kept, inner, embedding, hidden, output, features, *weights = ctx.saved_tensors
        by_raw = torch.cat([first.unsqueeze(0), others])
        if torch.is_grad_enabled():
            return (
                None,
                None,
                None,
                None,
                *_by_autograd(ctx, by_raw, anchors, kept, features, weights),
            )
        w, by_rows, by_shift = Weights(*weights), by_raw.reshape(-1, len(output)), by_raw.sum(1)
        by_hidden = _masked(by_raw @ output, hidden)
        by_projected, by_offset = by_hidden.sum(0), by_hidden.sum(1)
        by_features = None
        if ctx.needs_input_grad[4]:
            reaching = by_hidden[0].lerp(by_projected, ctx.share) if ctx.share else by_hidden[0]
            by_features = reaching @ w.hidden
        by_second = torch.addmm(by_offset @ w.to_hidden, by_shift, w.to_output) * embedding
        by_first = _masked(by_second @ w.second, inner)
        gradients = Weights(
            first=by_first.T @ anchors,
            second=by_second.T @ inner,
            hidden=by_projected.T @ features,
            output=by_rows.T @ hidden.flatten(0, 1) * ctx.scale,
            to_hidden=by_offset.T @ embedding,
            to_output=by_shift.T @ embedding,
            first_bias=by_first.sum(0),
            second_bias=by_second.sum(0),
            hidden_bias=by_offset.sum(0),
            output_bias=by_shift.sum(0),
        )
        return None, None, None, None, by_features, *gradients


def _by_autograd(
    ctx: Any,
    by_raw: Tensor,
    anchors: Tensor,
    kept: Tensor | None,
    features: Tensor,
    weights: Sequence[Tensor],
) -> Sequence[Tensor | None]:
    """The same gradients with a graph of their own, for second derivatives."""
    inputs = [tensor.view_as(tensor) for tensor in (features, *weights)]
    features, w = inputs[0], Weights(*inputs[1:])
    stream = features.detach().lerp(features, ctx.share)
    copies = torch.stack([features, *[stream] * (len(anchors) - 1)])
    raw = _through(F.linear(copies, w.hidden, w.hidden_bias), anchors, kept, ctx.scale, w)[0]
    return differentiate([raw], [by_raw], inputs, True)
