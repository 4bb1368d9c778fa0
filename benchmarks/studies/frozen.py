"""The reduced setting for images and text: heads and calibrators on frozen features."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from data_files import read_cifar, read_sst
from sklearn.decomposition import PCA
from torch import Tensor, nn

from fastcal.nn import Classifier
from studies.features import image_features, text_features
from studies.networks import FAMILIES, NETWORKS, Network, Task
from studies.runner import Folders, kept
from studies.tables import Part, Split, make_split

ANCHORS = {"cifar10": 10, "cifar100": 10, "sst2": 15, "sst5": 15}
EPOCHS = {"cifar10": 5, "cifar100": 15, "sst2": 5, "sst5": 5}
COMPARED = [NETWORKS[name] for name in ("icald", "icsoftmax", "ald_mmd", "softmax_mmd", *FAMILIES)]
COMPONENTS = 256


def is_text(dataset: str) -> bool:
    return dataset.startswith("sst")


def read_all(data: Path, dataset: str) -> tuple[Any, Tensor]:
    """The images or sentences of all the files, which the paper splits anew, and their labels."""
    if is_text(dataset):
        rows = [
            r for part in ("train", "dev", "test") for r in read_sst(data / "sst", dataset, part)
        ]
        return [text for text, _ in rows], torch.tensor([label for _, label in rows])
    parts = [read_cifar(data / "cifar", dataset, part) for part in ("train", "test")]
    images, labels = zip(*parts, strict=True)
    return torch.cat(images), torch.cat(labels)


class _Components(PCA):
    """The leading principal components, under one scale that gives them a mean variance of 1."""

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return super().transform(rows) / np.sqrt(self.explained_variance_.mean())


@dataclass(frozen=True)
class FrozenTask(Task):
    is_table: ClassVar[bool] = False

    def features(self, folders: Folders) -> tuple[Tensor, Tensor]:
        def extract() -> tuple[Tensor, Tensor]:
            inputs, labels = read_all(folders.data, self.dataset)
            return (text_features if is_text(self.dataset) else image_features)(inputs), labels

        return kept(folders.runs / "features" / f"{self.dataset}.pt", extract)

    def read(self, folders: Folders) -> list[Split]:
        def reduce() -> list[list[tuple[Tensor, ...]]]:
            inputs, labels = (tensor.numpy() for tensor in self.features(folders))
            count = min(COMPONENTS, inputs.shape[1])
            splits = (
                make_split(inputs, labels, seed, self.rows, _Components(count, random_state=seed))
                for seed in range(self.splits)
            )
            return [[tuple(part) for part in split] for split in splits]

        splits = kept(
            folders.runs / "features" / f"{self.dataset}_{self.splits}_{self.rows}.pt", reduce
        )
        return [Split(*(Part(*part) for part in split)) for split in splits]

    def build(self, network: Network, columns: int, classes: int) -> Classifier:
        width = 256 if classes > 64 else 128  # the head's hidden layer has half of this
        projection = [nn.Linear(columns, width), *([nn.ReLU()] if is_text(self.dataset) else [])]
        return network.on(nn.Sequential(*projection), width, classes, ANCHORS[self.dataset])


def tasks() -> Iterator[FrozenTask]:
    return (FrozenTask(*budget, splits=3) for budget in EPOCHS.items())
