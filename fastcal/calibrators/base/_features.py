"""The base of calibrators whose input is rows of numbers other than scores."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fastcal._core import (
    Array,
    Data,
    as_floats,
    check_devices,
    check_finite_rows,
    check_floats,
    read_weights,
)
from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._modules import KeepsPrecision, finish, widest_float
from fastcal.calibrators.base._scores import Examples, as_tensor
from fastcal.metrics import check_has_rows, read_labels


def _check_width(name: str, shape: tuple[int, ...], width: int) -> None:
    if shape[-1:] != (width,):
        raise ValueError(
            f"{name} must have the {width} columns of the fit on their last axis, got shape {shape}"
        )


class FeatureCalibration(KeepsPrecision):
    """Rows [..., D] to calibrated probabilities [..., C]. A row that is not finite gives NaN."""

    def __init__(self, map: nn.Module, name: str, in_features: int, classes: int) -> None:
        super().__init__()
        self.map, self.name, self.in_features, self.classes = map, name, in_features, classes

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, classes={self.classes}"

    def forward(self, inputs: Tensor) -> Tensor:
        check_floats(self.name, inputs)
        _check_width(self.name, tuple(inputs.shape), self.in_features)
        rows = inputs.to(widest_float(inputs.device)).reshape(-1, self.in_features)
        valid = rows.isfinite().all(-1, keepdim=True)
        probs = finish(self.map(torch.where(valid, rows, 0)), inputs)
        return probs.masked_fill(~valid, math.nan).reshape(*inputs.shape[:-1], self.classes)


@dataclass(kw_only=True, eq=False, repr=False)
class FeatureCalibrator(Calibrator):
    """Here ``_map`` reads a tensor [N, D] of finite numbers."""

    from_logits: bool = field(default=False, init=False)
    class_dim: int | None = field(default=None, init=False)

    _takes_scores = False
    _input_name: ClassVar[str] = "features"

    def _class_count(self, width: int) -> int:
        """C for rows of this width. Raises if they cannot be right."""
        raise NotImplementedError

    def _rows(self, inputs: Data) -> tuple[Array, tuple[int, ...]]:
        array = as_floats(self._input_name, inputs)
        if array.ndim < 2 or array.shape[-1] == 0:
            raise ValueError(f"{self._input_name} must have shape [N, D], got {array.shape}")
        return array.reshape(-1, array.shape[-1]), array.shape[:-1]

    def _examples(
        self, scores: Data, labels: Data, **options: Any
    ) -> tuple[Examples, list[Any] | None]:
        name, sample_weight = self._input_name, options.pop("sample_weight")
        check_devices(**{name: scores}, labels=labels, sample_weight=sample_weight)
        rows, shape = self._rows(scores)
        count = self._class_count(rows.shape[1])
        indices, names = read_labels(labels, shape, count, **options)
        weights = read_weights(sample_weight, shape)
        kept = indices >= 0
        check_finite_rows(name, rows, kept)
        if weights is not None:
            kept &= weights > 0
            weights = weights[kept]
        check_has_rows(name, int(kept.sum()), not kept.all())
        given = as_tensor(rows if kept.all() else rows[kept])
        return Examples.make(given, indices[kept], weights, count), names

    def _inputs(self, scores: Data) -> tuple[Array, tuple[int, ...]]:
        rows, shape = self._rows(scores)
        _check_width(self._input_name, (*shape, rows.shape[1]), self.n_features_in_)
        check_finite_rows(self._input_name, rows)
        return rows, shape

    def _module(self) -> nn.Module:
        classes = len(self.classes_)
        return FeatureCalibration(self._map(), self._input_name, self.n_features_in_, classes)
