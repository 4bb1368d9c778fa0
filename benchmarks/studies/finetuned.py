"""The ALD paper's full setting for images and text, which trains the backbone and needs a GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import fastcal
from studies.features import normalised
from studies.frozen import ANCHORS, COMPARED, is_text, read_all
from studies.networks import NETWORKS, Network, Task
from studies.runner import Folders, Job, Row
from studies.tables import Part, split_rows
from studies.tabular import method_name, score_methods
from studies.training import BATCH, LEARNING_RATE, PATIENCE, WEIGHT_DECAY

PAPER_EPOCHS = {"cifar10": 150, "cifar100": 250, "sst2": 50, "sst5": 50}
# The paper names one rate for everything, which would wipe out what BERT has learnt.
ENCODER_LEARNING_RATE = 2e-5


def paper_backbone(dataset: str) -> nn.Module:
    if is_text(dataset):
        from fastcal.text import BertFeatures

        return BertFeatures()
    from fastcal.vision import ResNet50Features

    return ResNet50Features()


def _collate_images(rows: Sequence[tuple[Tensor, int]]) -> tuple[Tensor, Tensor]:
    images, labels = torch.utils.data.default_collate(rows)
    return normalised(images / 255), labels


def _optimizer(model: fastcal.nn.Classifier) -> torch.optim.Adam:
    groups: dict[float, list[nn.Parameter]] = {LEARNING_RATE: [], ENCODER_LEARNING_RATE: []}
    for name, weight in model.named_parameters():
        pretrained = name.startswith("backbone.encoder.") and hasattr(model.backbone, "collate")
        groups[ENCODER_LEARNING_RATE if pretrained else LEARNING_RATE].append(weight)
    rates = [{"params": weights, "lr": rate} for rate, weights in groups.items() if weights]
    return torch.optim.Adam(rates, weight_decay=WEIGHT_DECAY, fused=True)


@torch.no_grad()
def _features(backbone: nn.Module, loader: DataLoader, device: str) -> Part:
    def moved(x: Any) -> Any:
        return x.to(device) if hasattr(x, "to") else {k: v.to(device) for k, v in x.items()}

    features, labels = zip(*((backbone(moved(x)).cpu(), y) for x, y in loader), strict=True)
    return Part(torch.cat(features), torch.cat(labels))


def _train(
    folders: Folders,
    task: Task,
    network: Network,
    rule: str,
    seed: int,
    make_backbone: Callable[[str], nn.Module],
) -> Iterator[Row]:
    inputs, labels = read_all(folders.data, task.dataset)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    backbone, classes = make_backbone(task.dataset), int(labels.max()) + 1
    model = network.on(backbone, backbone.out_features, classes, ANCHORS[task.dataset]).to(device)
    if rule == "mean":
        model.head.anchor = "mean"
    collate = backbone.collate if is_text(task.dataset) else _collate_images
    train, validation, test = (
        DataLoader([(inputs[r], int(labels[r])) for r in rows], BATCH, not part, collate_fn=collate)
        for part, rows in enumerate(split_rows(labels.numpy(), seed, task.rows))
    )
    checkpoint = folders.runs / "weights" / task.name / f"{network.name}_{rule}_{seed}.ckpt"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    trainer = fastcal.Trainer(
        model,
        optimizer=_optimizer(model),
        max_epochs=task.epochs,
        patience=PATIENCE,
        random_state=seed,
    ).fit(train, validation, checkpoint=checkpoint)
    parts = [_features(backbone, loader, device) for loader in (validation, test)]
    facts = {"dataset": task.dataset, "split": seed, "best_epoch": trainer.best_epoch}
    model.requires_grad_(False).cpu()
    yield from score_methods(model, network.name, rule, facts, *parts)
    checkpoint.unlink()  # each is hundreds of megabytes


def jobs(
    folders: Folders,
    budget: Sequence[Task] = tuple(Task(*budget) for budget in PAPER_EPOCHS.items()),
    networks: Sequence[Network] = (*COMPARED, NETWORKS["icald_full_gradient"]),
    make_backbone: Callable[[str], nn.Module] = paper_backbone,
) -> list[Job]:
    return [
        Job(
            f"finetuned/{task.name}/{method_name(network.name, rule)}_{seed}",
            partial(_train, folders, task, network, rule, seed, make_backbone),
        )
        for task in budget
        for seed in range(task.splits)
        for network in networks
        for rule in (("best", "mean") if network.objective == "icald" else ("plain",))
    ]
