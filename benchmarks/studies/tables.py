"""Reads the UCI tables, and splits and standardises rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import Tensor

_FILES: dict[str, tuple[str, str | int, list[str | int], dict[str, Any]]] = {
    # The file, its label, the columns to drop, and how to read it.
    "breast_cancer": ("wdbc.data", 1, [0], {"header": None}),
    "heart_disease": ("heart_disease_uci.csv", "num", ["id", "dataset"], {}),
    "online_shoppers": ("online_shoppers_intention.csv", "Revenue", [], {}),
    "dry_bean": ("dry_bean_dataset.csv", "Class", [], {}),
    "adult": ("adult.data", 14, [], {"header": None, "skipinitialspace": True, "na_values": "?"}),
}


class Part(NamedTuple):
    inputs: Any
    labels: Tensor


class Split(NamedTuple):
    train: Part
    validation: Part
    test: Part


def read_frame(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Complete rows, and class indices."""
    file, label, dropped, options = _FILES.get(name, (f"{name}.csv", "class", [], {}))
    table = pd.read_csv(data / "uci" / file, **options).drop(columns=dropped).dropna()
    labels = pd.factorize(table.pop(label), sort=True)[0]
    return table.infer_objects(), labels


def read_table(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The same as numbers, with text columns one-hot."""
    table, labels = read_frame(data, name)
    return pd.get_dummies(table).to_numpy(np.float64), labels


def split_rows(labels: np.ndarray, seed: int, limit: int | None = None) -> list[np.ndarray]:
    """Stratified rows to train, validate and test on: 70, 10 and 20% of at most ``limit``."""
    rows = np.arange(len(labels))
    if limit is not None and limit < len(rows):
        rows = train_test_split(rows, train_size=limit, stratify=labels, random_state=seed)[0]
    rest, test = train_test_split(rows, test_size=0.2, stratify=labels[rows], random_state=seed)
    parts = train_test_split(rest, test_size=0.125, stratify=labels[rest], random_state=seed)
    return [*parts, test]


def softening_scaler() -> Pipeline:
    """As in TabularClassifier: past 3 standard deviations, values grow logarithmically."""

    def soften(scores: np.ndarray) -> np.ndarray:
        return scores.clip(-3, 3) + np.sign(scores) * np.log1p((abs(scores) - 3).clip(0))

    return make_pipeline(StandardScaler(), FunctionTransformer(soften))


def make_split(
    inputs: np.ndarray,
    labels: np.ndarray,
    seed: int,
    limit: int | None = None,
    scaler: Any = None,
) -> Split:
    """The scaler sees the training rows alone."""
    parts = split_rows(labels, seed, limit)
    scale = (StandardScaler() if scaler is None else scaler).fit(inputs[parts[0]]).transform
    return Split(
        *(Part(torch.tensor(scale(inputs[r])).float(), torch.tensor(labels[r])) for r in parts)
    )
