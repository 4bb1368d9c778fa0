"""Brenier isotonic regression of real vectors on real vectors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from typing_extensions import Self

from fastcal._core import (
    Array,
    Data,
    Seed,
    as_numbers,
    as_tensor,
    check_devices,
    check_finite_rows,
    in_kind,
    plain_torch,
    read_weights,
    to_host,
)
from fastcal.calibrators.base import Estimator, as_counts
from fastcal.calibrators.brenier import _fit as brenier


def _read_rows(name: str, value: Data) -> tuple[Array, bool]:
    """Returns the rows as [N, D], and whether they came as [N]."""
    array = as_numbers(name, value).astype(np.float64, copy=False)
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape [N, D] or [N], got {array.shape}")
    rows = array[:, None] if array.ndim == 1 else array
    check_finite_rows(name, as_tensor(rows))
    return rows, array.ndim == 1


@dataclass(kw_only=True, eq=False, repr=False)
class BrenierIsotonicRegression(RegressorMixin, Estimator, name="brenier_regression"):
    """Least squares among the cyclically monotone maps that are constant on cells of equal mass.

    Such a map is the gradient of a convex function, so inputs and targets have the same number of
    columns. With one column and a cell for each row it is isotonic regression. With more it takes
    at most 1,024 cells, and 2^27 distinct rows times cells.

    Args:
        n_cells: A number; "auto" for about (N / D)^(1/3) for each column, or with one column
            one for each distinct row; or "cv" or a list of numbers, to choose by the squared error
            over three folds.
        n_init: How many starts to try. "auto" is 3, or 10 with under three cells for each column.
        random_state: For the starts.

    Attributes:
        support_: [n_cells, D], each cell's prediction.
        objective_: The mean squared distance of the fitted rows from their targets.
        cv_errors_: Rows of a number of cells and its held-out squared error, or None.

    Example:
        >>> regression = fastcal.calibrators.BrenierIsotonicRegression()
        >>> regression.fit([1, 2, 3, 4], [1, 3, 2, 5]).predict([0, 2.2, 9])
        array([1. , 2.5, 5. ])
    """

    n_cells: brenier.Cells = "auto"
    n_init: int | str = "auto"
    random_state: Seed = None

    _saved = ("support_", "objective_", "cv_errors_", "_is_flat_", "_frame_", "_cells_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.one_d_array = True
        return tags

    def _points(self, inputs: Array) -> Array:
        if not self._frame_:
            return inputs
        return brenier.in_frame(*map(as_tensor, (inputs, *self._frame_))).numpy()

    def _fit(self, X: Data, y: Data, sample_weight: Data | None) -> Self:
        check_devices(X=X, y=y, sample_weight=sample_weight)
        (inputs, _), (targets, self._is_flat_) = _read_rows("X", X), _read_rows("y", y)
        if targets.shape != inputs.shape:
            raise ValueError(f"y must have the shape of X, {inputs.shape}, got {targets.shape}")
        given = read_weights(sample_weight, inputs.shape[:1])
        weights = np.ones(len(inputs)) if given is None else to_host(given)
        if not weights.any():
            raise ValueError("X and y have no rows that weigh more than 0; expected at least one")
        validate_data(self, X if hasattr(X, "columns") else inputs, skip_check_array=True)
        inputs, targets, weights = (array[weights > 0] for array in (inputs, targets, weights))
        is_line = inputs.shape[1] == 1
        self._frame_: list[Array] = (
            [] if is_line else [*brenier.frame_of(as_tensor(inputs)).values()]
        )
        counts = as_counts(as_tensor(weights)).numpy()
        # A power of two loses no bits, and keeps the squares of any targets in range.
        unit = math.ldexp(0.5, math.frexp(np.abs(targets).max())[1])
        fit = brenier.fit(self._points(inputs), targets / unit, counts, **self.get_params())
        self.support_, self.objective_ = unit * fit.support, fit.objective * unit * unit
        self.cv_errors_ = None if fit.cv_errors is None else fit.cv_errors * [1, unit * unit]
        self._cells_ = fit.arrays | {"values": unit * fit.arrays["values"]}
        return self

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fits the map.

        Args:
            X, y: Inputs and targets of one shape, [N, D] or [N].
            sample_weight: How many rows each stands for. A mean below 1 is scaled up to 1.

        Returns:
            This estimator.
        """
        with plain_torch():
            self._adopt(self._blank()._fit(X, y, sample_weight))
        return self

    def predict(self, X: Data) -> Any:
        """Returns the fitted map's value at each row.

        Args:
            X: Points [N, D], or [N] if D is 1.

        Returns:
            Values in float64, shaped like the targets: a tensor for a tensor, or else an array.
        """
        check_is_fitted(self)
        inputs, _ = _read_rows("X", X)
        given = X if hasattr(X, "columns") else inputs
        validate_data(self, given, reset=False, skip_check_array=True)
        values = brenier.predict(self._points(inputs), self._cells_)
        device = X.device if isinstance(X, Tensor) else None
        return in_kind(values[:, 0] if self._is_flat_ else values, device)
