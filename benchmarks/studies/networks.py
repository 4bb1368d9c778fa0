"""The networks that the studies train, and the stored result of training one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

import fastcal
from fastcal.nn import AnchoredHead, Classifier, DistributionHead, NaturalPosteriorHead
from fastcal.objectives import ICALD, MMD
from studies.runner import Folders, kept
from studies.tables import Split, make_split, read_table, softening_scaler
from studies.training import BATCH, train

FAMILIES = ("softmax", "ald", "normal", "logistic", "exponential", "lognormal", "weibull")
DISTORTING_LOSSES = ("cwls", "evidential", "dual_focal", "bsce_gra")


class _PaperHead(DistributionHead):
    def reset_parameters(self) -> None:
        """The paper starts from PyTorch's own biases, not from fastcal's."""


class _PaperAnchoredHead(AnchoredHead):
    def reset_parameters(self) -> None:
        """As for the plain head."""


class _ExactClassifier(Classifier):
    """It predicts what its head does, with no floor under the smallest probabilities."""

    def log_probs_from(self, features: Tensor, anchors: Tensor | None = None) -> Tensor:
        return self.head(features) if anchors is None else self.head(features, anchors)


@dataclass(frozen=True)
class Network:
    name: str
    family: str = "softmax"
    objective: str = "nll"
    options: dict[str, Any] = field(default_factory=dict)
    t0: float | None = None

    def on(
        self, backbone: nn.Module, width: int, classes: int, anchors: int, separate: bool = True
    ) -> Classifier:
        """The paper's head on ``width`` features: a hidden layer of half that, per parameter."""
        if self.objective == "natural_posterior":
            hidden = (nn.Linear(width, width // 2), nn.ReLU(), nn.Dropout(0.5))
            backbone = nn.Sequential(backbone, *hidden)
            return Classifier(backbone, NaturalPosteriorHead(width // 2, classes))
        kind = _PaperAnchoredHead if self.objective == "icald" else _PaperHead
        layers = {"hidden_features": width // 2, "separate_hidden": separate}
        head = kind(width, classes, self.family, t0=self.t0, **layers)
        if self.objective == "icald":
            return _ExactClassifier(backbone, head, ICALD(anchors=anchors, **self.options))
        if self.objective == "mmd":
            return _ExactClassifier(backbone, head, MMD(**self.options))
        if self.objective == "nll":
            return _ExactClassifier(backbone, head, "nll")
        return Classifier(backbone, head, self.objective)


NETWORKS = {
    network.name: network
    for network in (
        Network("icald", "ald", "icald"),
        Network("icald_full_gradient", "ald", "icald", {"gradient_scale": 1.0}),
        Network("natural_posterior", objective="natural_posterior"),
        Network("icsoftmax", objective="icald"),
        Network("ald_mmd", "ald", "mmd"),
        Network("softmax_mmd", objective="mmd"),
        *(Network(loss, objective=loss) for loss in DISTORTING_LOSSES),
        *(Network(family, family) for family in (*FAMILIES, "gumbel")),
    )
}


def paper_width(columns: int) -> int:
    if columns <= 16:
        return 2 * columns
    return int(1.6 * columns) if columns <= 64 else min(int(2.5 * columns), 256)


@dataclass(frozen=True)
class Task:
    """A table and the budget for it. ``wide`` takes TabularClassifier's network and scaler."""

    dataset: str
    epochs: int
    splits: int = 5
    rows: int | None = None
    wide: bool = False
    is_table: ClassVar[bool] = True

    @property
    def name(self) -> str:
        name = f"{self.dataset}_{self.epochs}epochs_{self.splits}splits"
        return name + (f"_{self.rows}rows" if self.rows else "") + ("_wide" if self.wide else "")

    def read(self, folders: Folders) -> list[Split]:
        table = read_table(folders.data, self.dataset)
        scaler = softening_scaler() if self.wide else None
        return [make_split(*table, seed, self.rows, scaler) for seed in range(self.splits)]

    def build(self, network: Network, columns: int, classes: int) -> Classifier:
        width = min(max(int(2.5 * columns), 128), 256) if self.wide else paper_width(columns)
        backbone = fastcal.nn.ResidualFeatures(columns, width)
        return network.on(backbone, width, classes, anchors=5, separate=not self.wide)


class Trained(NamedTuple):
    model: Classifier
    split: Split
    rule: str  # "plain", or for an anchored head "best", "one" or "mean"
    facts: dict[str, Any]


def _start(build: Callable[[], Classifier], split: Split, seed: int) -> Classifier:
    torch.manual_seed(seed)
    model = build()
    if isinstance(model.head, NaturalPosteriorHead):  # its flow warms up first
        batches = list(zip(*(tensor.split(BATCH) for tensor in split.train), strict=True))
        fastcal.fit_natural_posterior(
            model, batches, max_epochs=1, random_state=seed, progress=False
        )
    return model


def trained(folders: Folders, task: Task, network: Network) -> Iterator[Trained]:
    """The model of each split under each rule. Studies share the stored training."""
    splits = task.read(folders)
    inputs, labels = splits[0].train

    def build() -> Classifier:
        return task.build(network, inputs.shape[1], int(labels.max()) + 1)

    def fit() -> dict[str, Any]:
        members = [_start(build, split, seed) for seed, split in enumerate(splits)]
        return train(members, splits, task.epochs)

    run = kept(folders.runs / "weights" / task.name / f"{network.name}.pt", fit)
    for rule, found in run["rules"].items():
        for seed, (split, best) in enumerate(zip(splits, found, strict=True)):
            model = build().requires_grad_(False).eval()
            model.load_state_dict(model.state_dict() | best["weights"])
            if best["anchor"] is not None:
                model.head.anchor = best["anchor"]
            facts = {"dataset": task.dataset, "split": seed, "best_epoch": best["epoch"]}
            yield Trained(model, split, rule, facts | {"anchor": best["anchor"]})
