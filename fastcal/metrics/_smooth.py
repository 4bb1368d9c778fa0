"""The smooth ECE, which needs no bins."""

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import brentq
from typing_extensions import Unpack

from fastcal._core import Data, Pairs, Predictions
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read
from fastcal.metrics._totals import Totals
from fastcal.ops import new_sums, tally

_LEAST_SIGMA = 1e-3
_STEPS = 8192  # The grid then has eight steps to the narrowest kernel's standard deviation.


def _smooth_error(pairs: Pairs) -> float:
    # Each residual is shared between the two nodes of the grid that its forecast lies between.
    places = pairs.forecasts.clamp(0, 1).mul_(_STEPS)
    nodes = places.long().clamp_(max=_STEPS - 1)
    upper, weights = places.sub_(nodes), 1 if pairs.weights is None else pairs.weights
    sums = new_sums(nodes, _STEPS + 1, 1, brief=True)
    tally(sums[1:], pairs._replace(weights=upper * weights), nodes)
    totals = Totals.of(tally(sums, pairs._replace(weights=(1 - upper) * weights), nodes))
    masses = totals.gap[:, 0] / totals.weight.sum()
    # An end node is its own mirror image. Smoothing with reflection then damps each cosine.
    masses[[0, -1]] *= 2
    cosines, frequencies = dct(masses, 1), np.pi * np.arange(_STEPS + 1)

    def error(sigma: float) -> float:
        damping = np.exp(-0.5 * np.minimum(frequencies * sigma, 12) ** 2)
        smoothed = np.abs(idct(cosines * damping, 1))
        return float(smoothed.sum() - (smoothed[0] + smoothed[-1]) / 2)

    least = error(_LEAST_SIGMA)
    if least <= _LEAST_SIGMA:
        return least
    return error(brentq(lambda sigma: error(sigma) - sigma, _LEAST_SIGMA, 2, xtol=1e-10))


def smooth_error(predictions: Predictions, level: str | None) -> float:
    sets = predictions.pairs(predictions.level(level))
    return float(np.mean([_smooth_error(pairs) for pairs in sets]))


@metric
def smooth_ece(
    probs: Data, labels: Data, *, level: str | None = None, **options: Unpack[Options]
) -> float:
    """The mean absolute residual after Gaussian smoothing, reflected at 0 and 1.

    The kernel's width is the one that equals the error itself, or 0.001 if that is wider. From
    Błasiok and Nakkiran, "Smooth ECE: Principled Reliability Diagrams via Kernel Smoothing".
    Their package relplot differs where many forecasts are within about 0.001 of 0 or 1, since it
    gives those only half their weight.

    Args:
        level: As in :func:`ece`.

    Returns:
        A number from 0 (perfect) to 1.

    Example:
        >>> round(fastcal.metrics.smooth_ece([0.9] * 4, [1, 1, 1, 0]), 6)
        0.15
    """
    return smooth_error(read(probs, labels, options, soft=True), level)
