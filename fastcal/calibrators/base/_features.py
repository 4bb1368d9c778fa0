"""The base of calibrators whose input is rows of numbers other than scores."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from fastcal._core import (
    Data,
    Predictions,
    as_float_tensor,
    check_finite_rows,
    check_floats,
    read_scores,
)
from fastcal.calibrators.base._calibrator import Calibrator
from fastcal.calibrators.base._modules import Calibration, widest_float


def _check_width(name: str, shape: tuple[int, ...], width: int) -> None:
    if shape[-1:] != (width,):
        raise ValueError(
            f"{name} must have the {width} columns of the fit on their last axis, got shape {shape}"
        )


def with_finite_scores(name: str, rows: Predictions) -> Predictions:
    """Gives the rows back, unless one holds NaN or an infinity."""
    for chunk in rows.chunks():
        check_finite_rows(name, chunk.gather(), chunk.rows)
    return rows


class FeatureCalibration(Calibration):
    """Maps rows [..., D] to probabilities [..., C]. A row that is not finite gives NaN."""

    def __init__(
        self, map: nn.Module, name: str, in_features: int, classes: int, log: bool
    ) -> None:
        super().__init__(map, classes, log=log)
        self.name, self.in_features = name, in_features

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, classes={self.classes}, log={self.log}"

    def forward(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        check_floats(self.name, inputs)
        _check_width(self.name, tuple(inputs.shape), self.in_features)
        rows = inputs.to(widest_float(inputs.device)).reshape(-1, self.in_features)
        valid = rows.isfinite().all(-1, keepdim=True)
        output = self._output(self.map(torch.where(valid, rows, 0)), inputs)
        return output.masked_fill(~valid, math.nan).reshape(*inputs.shape[:-1], self.classes)


@dataclass(kw_only=True, eq=False, repr=False)
class FeatureCalibrator(Calibrator):
    """A calibrator whose ``_map`` reads a tensor [N, D] of finite numbers."""

    from_logits: bool = field(default=False, init=False)
    class_dim: int | None = field(default=None, init=False)

    _takes_scores = False
    _vector_classes = None
    _input_name: ClassVar[str] = "features"

    def _class_count(self, width: int) -> int:
        """Returns the number of classes for rows of this width, or raises if none fits."""
        raise NotImplementedError

    def _read(self, scores: Data, labels: Data | None, class_dim: int | None) -> Predictions:
        name = self._input_name
        if class_dim is not None:
            raise TypeError(f"{type(self).__name__} reads {name} [..., D], and takes no class_dim")
        table = as_float_tensor(name, scores)
        if table.ndim < 2 or table.shape[-1] == 0:
            raise ValueError(f"{name} must have shape [N, D], got {tuple(table.shape)}")
        if labels is None:
            _check_width(name, tuple(table.shape), self.n_features_in_)
        classes = len(self.classes_) if labels is None else self._class_count(table.shape[-1])
        device = scores.device if isinstance(scores, Tensor) else None
        return read_scores(name, table, False).replace(classes=classes, device=device)

    def _checked(self, rows: Predictions) -> Predictions:
        return with_finite_scores(self._input_name, rows)

    def _module(self, log: bool) -> Calibration:
        widths = self.n_features_in_, len(self.classes_)
        return FeatureCalibration(self._map(), self._input_name, *widths, log)
