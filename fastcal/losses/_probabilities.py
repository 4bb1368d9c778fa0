"""Checks the probability rows that Psi, Bayes risks and regrets take."""

import math

import torch
from torch import Tensor

from fastcal._core import check_same_device, computable
from fastcal.ops import classes_last, is_readable


def checked_probs(
    name: str, probs: Tensor, class_dim: int | None, advice: str = "apply softmax to logits"
) -> Tensor:
    """Rows that add up to 1. Others raise where values can be read, and are NaN elsewhere."""
    probs = classes_last(name, probs, None, class_dim)
    totals = probs.sum(-1, keepdim=True)
    rounding = min(0.01 + 5e-4 * probs.shape[-1], 0.5)  # half precision, or three decimals
    bad = (probs < 0).any(-1, keepdim=True) | ((totals - 1).abs() > rounding)
    if is_readable(bad) and bad.any():
        row = int(bad.flatten().nonzero()[0])
        values = probs.detach().reshape(-1, probs.shape[-1])[row]
        raise ValueError(
            f"{name} must hold probabilities, but row {row} has the least value {values.min():.4g} "
            f"and the sum {values.sum():.4g}; {advice}"
        )
    return probs / totals.masked_fill(bad, math.nan)


def checked_pair(true_probs: Tensor, probs: Tensor, class_dim: int | None) -> list[Tensor]:
    truth = checked_probs("true_probs", true_probs, class_dim)
    forecast = checked_probs("probs", probs, class_dim)
    if probs.shape != true_probs.shape:
        raise ValueError(
            f"probs must have the shape of true_probs, {tuple(true_probs.shape)}, "
            f"got {tuple(probs.shape)}"
        )
    check_same_device("probs", probs, "true_probs", true_probs)
    return computable(truth, forecast)


def safe_log(probs: Tensor) -> Tensor:
    """The log, with a gradient of 0 in place of NaN at 0."""
    zero = probs == 0
    return torch.where(zero, -math.inf, probs.masked_fill(zero, 1).log())
