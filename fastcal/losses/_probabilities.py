"""Checks the probability rows that Psi, Bayes risks and regrets take."""

import math

import torch
from torch import Tensor

from fastcal._core import bounded, check_same_device, computable
from fastcal.ops import check_probabilities, classes_last, is_readable
from fastcal.reference import not_probabilities


def checked_probs(
    name: str, probs: Tensor, class_dim: int | None, advice: str = "apply softmax to logits"
) -> Tensor:
    """Rescales rows to add up to 1.

    A row that is no distribution raises if values can be read, and otherwise becomes NaN.
    """
    probs = classes_last(name, probs, None, class_dim)
    bad = not_probabilities(probs)
    if is_readable(bad) and bad.any():
        check_probabilities(name, probs, advice, True)
    return bounded(probs, 0) / probs.sum(-1).masked_fill(bad, math.nan).unsqueeze(-1)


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
