"""Checking, splitting, scaling and batching a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import Tensor

_USUAL_SCORE = 3.0


def soften_outliers(scores: np.ndarray) -> np.ndarray:
    """Makes standardised values grow only logarithmically past 3.

    One stray value could otherwise make a row certain and wrong, and ruin the validation NLL.
    """
    usual = scores.clip(-_USUAL_SCORE, _USUAL_SCORE)
    return usual + np.sign(scores) * np.log1p(np.abs(scores - usual))


def make_scaler() -> Pipeline:
    softener = FunctionTransformer(soften_outliers, feature_names_out="one-to-one")
    return make_pipeline(StandardScaler(), softener).set_output(transform="default")


def hold_out(labels: np.ndarray, fraction: float, random: np.random.Generator) -> np.ndarray:
    """A stratified mask. Unlike scikit-learn's splitters, it accepts a class with one row."""
    held_out = np.zeros(len(labels), dtype=bool)
    for label in range(labels.max() + 1):
        rows = random.permutation(np.flatnonzero(labels == label))
        held_out[rows[: min(round(fraction * len(rows)), len(rows) - 1)]] = True
    return held_out


def reject_text_columns(X: Any) -> None:
    if not (hasattr(X, "columns") and hasattr(X, "iloc")):
        return
    for position, name in enumerate(X.columns):
        try:
            X.iloc[:, position].astype(float)
        except (TypeError, ValueError):
            raise ValueError(
                f"X must hold numbers, got other values in column {name!r}. Encode it first, for "
                "example with sklearn.preprocessing.OneHotEncoder in a ColumnTransformer."
            ) from None


def reject_missing(X: np.ndarray) -> None:
    bad = np.argwhere(~np.isfinite(X))
    if len(bad):
        raise ValueError(
            f"X must not hold NaN or infinity, got {X[tuple(bad[0])]} in row {bad[0, 0]}, column "
            f"{bad[0, 1]}. Fill missing values first, say with sklearn.impute.SimpleImputer."
        )


def reject_missing_labels(y: Any) -> None:
    if hasattr(y, "isna"):
        missing = np.asarray(y.isna())
    elif isinstance(y, (list, tuple, np.ndarray)):
        labels = np.asarray(y, dtype=object)
        missing = (labels != labels) | (labels == None)  # noqa: E711  Compared element by element.
    else:
        return
    if missing.any():
        raise ValueError(
            f"y must not hold NaN or None, got one in row {np.argwhere(missing)[0, 0]}"
        )


@dataclass
class TensorBatches:
    """Batches of tensors. A DataLoader fetches row by row, which is slower than a small step."""

    inputs: Tensor
    labels: Tensor
    batch_size: int
    shuffle: bool = False

    def __len__(self) -> int:
        return -(-len(self.labels) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        inputs, labels = self.inputs, self.labels
        if self.shuffle:
            order = torch.randperm(len(labels), device=labels.device)
            inputs, labels = inputs[order], labels[order]
        return zip(inputs.split(self.batch_size), labels.split(self.batch_size), strict=True)
