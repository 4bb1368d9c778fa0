"""What the calibrators that rework a network's last layer share."""

import copy
import os
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from fastcal._core import Array, Data, as_floats
from fastcal.calibrators.base import Estimator, FeatureCalibrator
from fastcal.metrics import width_bins

Layer: TypeAlias = nn.Linear | tuple[Data, Data | None]

CRITERIA = ("nll", "ece")
BINS = 15
KEPT_ACCURACY = 0.99  # Neither criterion sees accuracy, so a search must keep this share of it.


def _read_layer(layer: object) -> tuple[Array, Array]:
    """Copies of the weight and the bias, in float64."""
    pair = (layer.weight, layer.bias) if isinstance(layer, nn.Linear) else layer
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise TypeError(
            f"layer must be an nn.Linear or a tuple (weight, bias), got {type(layer).__name__}"
        )
    weight = as_floats("layer's weight", pair[0]).astype(np.float64, order="C")
    if weight.ndim != 2 or weight.size == 0:
        raise ValueError(f"layer's weight must have shape [C, D], got {weight.shape}")
    bias = np.zeros(len(weight)) if pair[1] is None else as_floats("layer's bias", pair[1])
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"layer's bias must have shape {weight.shape[:1]}, got {bias.shape}")
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise ValueError("layer must be finite, got NaN or infinity in its weight or bias")
    return weight, bias.astype(np.float64)


@dataclass(kw_only=True, eq=False, repr=False)
class LastLayerCalibrator(FeatureCalibrator):
    layer: Layer = field(kw_only=False)

    def _weight_and_bias(self) -> tuple[Array, Array]:
        """Returns the weight [C, D] and bias [C]. A single output is the logit of class 1."""
        weight, bias = _read_layer(self.layer)
        if len(weight) == 1:
            return np.concatenate([0 * weight, weight]), np.concatenate([[0], bias])
        return weight, bias

    def _class_count(self, width: int) -> int:
        classes, expected = self._weight_and_bias()[0].shape
        if width != expected:
            raise ValueError(
                f"features must have the {expected} columns that layer reads, got {width}"
            )
        return classes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for :func:`fastcal.load`, in which ``layer`` becomes a tuple of arrays.

        Args:
            path: The file. It is replaced at once or not at all.
        """
        check_is_fitted(self)
        plain = copy.copy(self)
        plain.layer = _read_layer(self.layer)
        Estimator.save(plain, path)


def row_terms(criterion: str, logits: Tensor, labels: Tensor) -> tuple[Array, Array, Array]:
    """For each row: whether it is right, its bin, and its term.

    Either criterion is the sum over bins of |the weighted sum of their terms|, over N. The NLL has
    all rows in the first bin.
    """
    # NumPy's argmax is several times quicker than torch's.
    winners = torch.from_numpy(logits.numpy().argmax(1))
    logs, right = logits.log_softmax(1), (winners == labels).numpy()
    if criterion == "nll":
        return right, np.zeros(len(logs), np.intp), -logs.gather(1, labels[:, None]).numpy()[:, 0]
    confidences = logs.gather(1, winners[:, None]).exp().numpy()[:, 0]
    return right, width_bins(confidences, BINS), confidences - right
