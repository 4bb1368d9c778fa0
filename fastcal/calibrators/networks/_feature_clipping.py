"""Feature clipping."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from fastcal._core import Array, LateProgress, Predictions, check_choice
from fastcal.calibrators.base import Map
from fastcal.calibrators.networks._last_layer import (
    BINS,
    CRITERIA,
    KEPT_ACCURACY,
    LastLayerCalibrator,
    row_terms,
)

_STEPS = 2000
_BLOCK = 2**21  # So many features or logits are swept at once.


def _probabilities(features: Tensor, weight: Tensor, bias: Tensor, threshold: float) -> Tensor:
    return torch.addmm(bias, features.clamp(-threshold, threshold), weight.T).softmax(-1)


def _thresholds(examples: Predictions, grid: str) -> Array:
    lowest, highest = examples.gather().aminmax(dim=1)
    largest, steps = highest.maximum(-lowest).double().numpy(), np.arange(1, _STEPS + 1)
    if grid == "scaled":
        return steps / _STEPS * (largest.max() or 1)
    if grid == "fixed" or not (counted := largest > 0).any():
        return steps / 100
    weights = examples.row_weights.numpy()[counted]
    return steps / 100 * 10 ** np.average(np.log10(largest[counted] / 3), weights=weights).round()


def _sweep(
    examples: Predictions,
    weight: Array,
    bias: Array,
    thresholds: Array,
    criterion: str,
    progress: Callable[[float], None],
) -> Array:
    """At each threshold and then at infinity: the weight of the right rows, and each bin's sum.

    At c the logits are ``free + c * slope``, where ``free`` sums the features inside [-c, c] and
    ``slope`` the signs of the rest. Each feature moves from one to the other once, so the whole
    grid costs three products with the layer, not one for each threshold.
    """
    # With the largest rows first, those that are still clipped are always a prefix.
    examples = examples.take(examples.gather().abs().amax(1).argsort(descending=True, stable=True))
    features, weights = examples.gather().double().numpy(), examples.row_weights.numpy()
    columns = np.ascontiguousarray(weight.T)
    free, slope = np.tile(bias, (len(features), 1)), np.sign(features) @ columns

    rows, places = np.nonzero(features)
    values = features[rows, places]
    # NumPy sorts int16 by radix.
    freed_at = thresholds.searchsorted(np.abs(values)).astype(np.int16)
    order = freed_at.argsort(kind="stable")
    rows, places, values = rows[order], places[order], values[order]
    ends = np.bincount(freed_at, minlength=1).cumsum()
    last_steps = thresholds.searchsorted(np.abs(features).max(1))

    totals = np.empty((len(thresholds) + 1, 1 + BINS))
    right, bins, terms = np.zeros(len(free)), np.zeros(len(free), np.intp), np.zeros(len(free))
    for step, end in enumerate(ends):
        count, part = int((last_steps >= step).sum()), slice(ends[step - 1] if step else 0, end)
        if part.start < end:
            starts = rows[part].searchsorted(np.arange(count + 1))
            freed = csr_array((values[part], places[part], starts), (count, len(columns)))
            free[:count] += freed @ columns
            freed.data = np.sign(freed.data)
            slope[:count] -= freed @ columns
        slope[(last_steps > step).sum() : count] = 0  # But for rounding, these are already 0.
        threshold = thresholds[min(step, len(thresholds) - 1)]
        logits = torch.from_numpy(free[:count] + threshold * slope[:count])
        right[:count], bins[:count], terms[:count] = row_terms(
            criterion, logits, examples.labels[:count]
        )
        totals[step] = weights @ right, *np.bincount(bins, weights * terms, BINS)
        progress((step + 1) / len(ends))
    totals[len(ends) :] = totals[len(ends) - 1]
    return totals


@dataclass(kw_only=True, eq=False, repr=False)
class FeatureClipping(LastLayerCalibrator, name="feature_clipping"):
    """Clips every feature to [-c, c] before the network's last layer.

    ``fit`` and ``predict_proba`` take the features [N, D] that the layer reads. Of 2,000 thresholds
    and no clipping, the fit takes the best among those that keep above 99% of the accuracy on its
    rows, and the smallest on a tie. It suits overconfident networks, and can change the predicted
    class. From Tao, Dong and Xu, "Feature Clipping for Uncertainty Calibration".

    Args:
        layer: An ``nn.Linear``, or a tuple of its weight [C, D] and bias [C] or None. It is copied
            and never changed. A single output is the logit of class 1.
        criterion: ``"nll"``, or ``"ece"`` for the top-label ECE with 15 bins.
        grid: ``"fixed"`` is the authors' 0.01, 0.02, ..., 20. ``"auto"`` multiplies it by the power
            of ten that suits the features, which is 1 if a typical row's largest is from 1 to 9.
            ``"scaled"`` takes equal steps up to the largest feature of all.

    Attributes:
        threshold_: c. It is infinite if no threshold is as good as none.

    Example:
        >>> layer = ([[1.0]], None)
        >>> clipping = fastcal.calibrators.FeatureClipping(layer).fit([[5.0]] * 4, [1, 1, 1, 0])
        >>> clipping.threshold_, clipping.predict_proba([[5.0]]).round(2)
        (1.1, array([[0.25, 0.75]]))
    """

    criterion: str = "nll"
    grid: str = "auto"

    _saved = ("threshold_", "_weight_", "_bias_")

    def _fit(self, examples: Predictions) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("grid", self.grid, ("auto", "fixed", "scaled"))
        weight, bias = self._weight_and_bias()
        thresholds = _thresholds(examples, self.grid)

        size = max(_BLOCK // max(weight.shape), 1)
        totals = np.zeros((_STEPS + 1, 1 + BINS))
        with LateProgress("Clipping features") as progress:
            for start in range(0, len(examples), size):
                block = examples.take(slice(start, start + size))

                def report(share: float, start: int = start, rows: int = len(block)) -> None:
                    progress((start + share * rows) / len(examples))

                totals += _sweep(block, weight, bias, thresholds, self.criterion, report)

        right, errors = totals[:, 0], np.abs(totals[:, 1:]).sum(1)
        admissible = right > KEPT_ACCURACY * right[-1]
        admissible[-1] = True
        is_best = admissible & (errors <= errors[admissible].min() * (1 + 1e-12))
        self.threshold_ = float(np.append(thresholds, math.inf)[is_best.argmax()])
        self._weight_, self._bias_ = weight, bias

    def _map(self) -> Map:
        return Map(
            _probabilities, weight=self._weight_, bias=self._bias_, threshold=self.threshold_
        )
