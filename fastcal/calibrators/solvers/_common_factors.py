"""The factors that all rows share, from which the networks inside calibrators start."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

_MAX_LOG_FACTOR = 16
_MAX_MOVES = 64  # at each size of step
# Powers of two, so that inputs that differ by rounding give the very same answer.
_STEPS = [0.5**power for power in range(11)]


class CommonFactors(NamedTuple):
    logs: Tensor
    all_right: bool  # then training could only make every row surer


def _search(nll: Callable[[Tensor], float], count: int) -> tuple[Tensor, float]:
    """Hooke and Jeeves's, from 0. Its strides follow the valleys that coupled parameters make."""
    known: dict[tuple[float, ...], float] = {}

    def loss(point: Tensor) -> float:
        if (key := tuple(point.tolist())) not in known:
            known[key] = nll(point) if point.abs().max() <= _MAX_LOG_FACTOR else math.inf
        return known[key]

    def explore(point: Tensor, step: float) -> Tensor:
        for move in step * torch.eye(count, dtype=torch.float64):
            trials = (point + move, point - move)
            point = next((x for x in trials if loss(x) < loss(point) - 1e-9), point)
        return point

    point = torch.zeros(count, dtype=torch.float64)
    for step in _STEPS:
        stride = torch.zeros_like(point)
        for _ in range(_MAX_MOVES):
            trial = explore(point + stride, step)
            if loss(trial) < loss(point) - 1e-9:
                point, stride = trial, trial - point
            elif stride.any():
                stride = torch.zeros_like(point)
            else:
                break
    return point, loss(point)


def _drawn_back(nll: Callable[[Tensor], float], point: Tensor, least: float) -> Tensor:
    """As far from 0 toward ``point`` as keeps the NLL above ``least``."""
    share = 0.0
    for step in _STEPS[1:]:
        if nll((share + step) * point) > least:
            share += step
    return share * point


def common_factors(nll: Callable[[Tensor], float], count: int, weights: Tensor) -> CommonFactors:
    """The ``count`` factors whose logarithms minimise ``nll``, a mean under ``weights``."""
    point, least = _search(nll, count)
    total = float(weights.sum())
    # One wrong row alone would add more than this.
    all_right = least < max(math.log(2) * float(weights.min()) / total, 1e-7)
    if all_right:
        trouble = "every row is right, so the result is only as sure as that many rows allow"
        point = _drawn_back(nll, point, 1 / (total + 1))
    elif point.abs().max() == _MAX_LOG_FACTOR:
        trouble = "the scores say nothing of the labels, or barely separate them"
    else:
        return CommonFactors(point, False)
    message = f"no finite scale is best: {trouble}. Fit on more rows that the model has not seen."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return CommonFactors(point, all_right)
