"""The factors that all rows share, from which the networks inside calibrators start."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

_MAX_LOG_FACTOR = 16
# The answer is rounded to a multiple of this, so that inputs that differ by rounding share it.
_STEP = 0.5**10


class CommonFactors(NamedTuple):
    logs: Tensor
    troubles: list[Warning]


def _search(nll: Callable[[Tensor], float], count: int) -> Tensor:
    """Minimises by Nelder and Mead's method, since a head's bounds can flatten the gradient."""
    found = minimize(
        lambda point: nll(torch.tensor(point)),
        np.zeros(count),
        method="Nelder-Mead",
        bounds=[(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)] * count,
        options={
            "initial_simplex": np.eye(count + 1, count, -1),
            "xatol": _STEP / 4,
            "fatol": 1e-9,
        },
    )
    return torch.tensor((found.x / _STEP).round() * _STEP)


def _drawn_back(nll: Callable[[Tensor], float], point: Tensor, least: float) -> Tensor:
    """Goes as far from 0 toward ``point`` as keeps the NLL above ``least``."""
    share = 0.0
    for power in range(1, 11):
        if nll((share + 0.5**power) * point) > least:
            share += 0.5**power
    return share * point


def common_factors(nll: Callable[[Tensor], float], count: int, weights: Tensor) -> CommonFactors:
    """The ``count`` factors whose logarithms minimise ``nll``, a mean under ``weights``."""
    point, total = _search(nll, count), float(weights.sum())
    # One wrong row alone would add more than this.
    all_right = nll(point) < max(math.log(2) * float(weights.min()) / total, 1e-7)
    if all_right:
        trouble = "every row is right, so the result is only as sure as that many rows allow"
        point = _drawn_back(nll, point, 1 / (total + 1))
    elif point.abs().max() == _MAX_LOG_FACTOR:
        trouble = "the scores say nothing of the labels, or barely separate them"
    else:
        return CommonFactors(point, [])
    message = f"no finite scale is best: {trouble}. Fit on more rows that the model has not seen."
    return CommonFactors(point, [ConvergenceWarning(message)])
