"""Arithmetic on log-probabilities that keeps its digits and gradients at saturated rows."""

import torch
from torch import Tensor

# Stands for ln 0 where -inf would give 0 * inf. Multiples of it are still finite in float32.
LOG_ZERO = -1e30


def pick(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(-1, labels.unsqueeze(-1)).squeeze(-1)


def is_label(values: Tensor, labels: Tensor) -> Tensor:
    """One-hot booleans in the shape of ``values``."""
    return torch.arange(values.shape[-1], device=values.device) == labels.unsqueeze(-1)


def log_rest(log_probs: Tensor, labels: Tensor) -> Tensor:
    """ln(1 - p_y), summed over the other classes since p_y itself may have rounded to 1."""
    others = log_probs.clamp(min=LOG_ZERO).masked_fill(is_label(log_probs, labels), LOG_ZERO)
    return others.logsumexp(-1)


def log_complements(log_probs: Tensor) -> Tensor:
    """Returns ln(1 - p) for every class, with care for the likeliest, which can be close to 1."""
    top = log_probs.argmax(-1)
    is_top = is_label(log_probs, top)
    others = (-log_probs.masked_fill(is_top, LOG_ZERO).exp()).log1p()
    return torch.where(is_top, log_rest(log_probs, top).unsqueeze(-1), others)


def clamp_value(logs: Tensor, low: float, high: float) -> Tensor:
    """Clamps the value and passes the gradient unchanged."""
    logs = logs.clamp(min=LOG_ZERO)
    return logs.detach().clamp(low, high) + (logs - logs.detach())
