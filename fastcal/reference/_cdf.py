"""Twins of the ops that normalise one CDF per class."""

import math

import torch
from torch import Tensor

from fastcal._core import bounded
from fastcal.reference._families import FAMILIES


def cdf_log_probs(family: str, *params: Tensor, t0: float | None = None) -> Tensor:
    """Return :func:`fastcal.cdf_log_probs` in plain PyTorch, with its arguments unchecked.

    It is log(F_c(t0) / sum_j F_j(t0)), and NaN in a row with a scale that is not positive.
    """
    spec = FAMILIES[family]
    valid = [
        param * torch.where(param > 0, 1, math.nan).to(param.dtype) if positive else param
        for param, positive in zip(params, spec.positive, strict=True)
    ]
    return spec.log_cdf(*valid, spec.t0 if t0 is None else t0).log_softmax(-1)


def cdf_probs(family: str, *params: Tensor, t0: float | None = None) -> Tensor:
    """Return :func:`fastcal.cdf_probs` in plain PyTorch, with its arguments unchecked."""
    return cdf_log_probs(family, *params, t0=t0).exp()


def softmax_log_probs(logits: Tensor, scale: Tensor | None = None) -> Tensor:
    """Returns the log-softmax, or with a scale [..., 1] the Gumbel family's. Neither has a CDF."""
    if scale is not None:
        logits = logits / (scale * torch.where(scale > 0, 1, math.nan).to(scale.dtype))
    return logits.log_softmax(-1)


def anchor_gaps(log_probs: Tensor, anchors: Tensor) -> Tensor:
    """Return |confidence - anchor|. Of tied classes, the first gets the gradient."""
    return (log_probs.max(-1).values.exp() - anchors).abs()


def anchor_penalty(
    family: str, *params: Tensor, anchors: Tensor, t0: float | None = None
) -> Tensor:
    """Return :func:`fastcal.anchor_penalty` in plain PyTorch, with its arguments unchecked."""
    if family not in FAMILIES:
        return anchor_gaps(softmax_log_probs(*params), anchors).mean()
    return anchor_gaps(cdf_log_probs(family, *params, t0=t0), anchors).mean()


def head_params(family: str, raw: Tensor) -> list[Tensor]:
    """Cuts raw head outputs into parameters; a positive one is the exp of its bounded output."""
    spec = FAMILIES[family]
    blocks = raw.unflatten(-1, (len(spec.params), -1)).unbind(-2)
    return [
        bounded(block, *spec.raw_bounds).exp() if positive else block
        for block, positive in zip(blocks, spec.positive, strict=True)
    ]


def nll(log_probs: Tensor, labels: Tensor, reduction: str, ignore_index: int) -> Tensor:
    """Does as ``F.nll_loss`` over the last axis, but gives NaN for a label that is no class."""
    counted = labels != ignore_index
    known = (labels >= 0) & (labels < log_probs.shape[-1])
    picked = log_probs.gather(-1, torch.where(known, labels, 0).unsqueeze(-1)).squeeze(-1)
    losses = torch.where(
        counted, -picked * torch.where(known | ~counted, 1, math.nan).to(picked), 0
    )
    if reduction == "none":
        return losses
    return losses.sum() / counted.sum() if reduction == "mean" else losses.sum()


def head_nll(
    family: str, raw: Tensor, labels: Tensor, t0: float | None, reduction: str, ignore_index: int
) -> Tensor:
    raw = torch.where((labels != ignore_index).unsqueeze(-1), raw, 0)  # An ignored row may be NaN.
    log_probs = cdf_log_probs(family, *head_params(family, raw), t0=t0)
    return nll(log_probs, labels, reduction, ignore_index)


def ald_probs(theta: Tensor, sigma: Tensor, kappa: Tensor, t0: float = 0.5) -> Tensor:
    """Return :func:`fastcal.ald_probs` in plain PyTorch, with its arguments unchecked."""
    return cdf_probs("ald", theta, sigma, kappa, t0=t0)


def ald_log_probs(theta: Tensor, sigma: Tensor, kappa: Tensor, t0: float = 0.5) -> Tensor:
    """Return :func:`fastcal.ald_log_probs` in plain PyTorch, with its arguments unchecked."""
    return cdf_log_probs("ald", theta, sigma, kappa, t0=t0)


def ald_nll(
    raw: Tensor,
    labels: Tensor,
    t0: float = 0.5,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Return :func:`fastcal.ald_nll` in plain PyTorch, with its arguments unchecked."""
    return head_nll("ald", raw, labels, t0, reduction, ignore_index)


def icald_penalty(
    theta: Tensor, sigma: Tensor, kappa: Tensor, anchors: Tensor, t0: float = 0.5
) -> Tensor:
    """Return :func:`fastcal.icald_penalty` in plain PyTorch, with its arguments unchecked."""
    return anchor_penalty("ald", theta, sigma, kappa, anchors=anchors, t0=t0)
