"""Dirichlet distributions over the classes. A concentration of 0 marks a masked class."""

import math

import torch
from torch import Tensor

from fastcal._core import bounded
from fastcal.losses._log_space import pick

_SERIES_FROM = 50.0
# These are the coefficients of a^-5 to a^-1.
_SERIES = (1 / 210, 1 / 120, -1 / 90, -1 / 12, -1 / 3)


def expected_log_loss(concentrations: Tensor, labels: Tensor) -> Tensor:
    return concentrations.sum(-1).digamma() - pick(concentrations, labels).digamma()


def entropy(concentrations: Tensor) -> Tensor:
    """Returns the Dirichlet's entropy, from gamma entropies that grow like ln a.

    The usual formula's terms grow like a ln a, and cancel.
    """
    masked, total = concentrations == 0, concentrations.sum(-1)
    parts = _gamma_entropy(concentrations.masked_fill(masked, 1)).masked_fill(masked, 0)
    return parts.sum(-1) - _gamma_entropy(total) - ((~masked).sum(-1) - 1) * total.digamma()


def _gamma_entropy(shape: Tensor) -> Tensor:
    small, large = bounded(shape, high=_SERIES_FROM), bounded(shape, _SERIES_FROM)
    direct = small + small.lgamma() + (1 - small) * small.digamma()
    series = torch.zeros_like(large)
    for coefficient in _SERIES:
        series = (series + coefficient) / large
    stirling = (large.log() + 1 + math.log(2 * math.pi)) / 2 + series
    return torch.where(shape < _SERIES_FROM, direct, stirling)
