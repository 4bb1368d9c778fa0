"""The ALD paper's setting for images and text, which trains the backbone and needs a GPU."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader

import fastcal
from studies.frozen import ANCHORS, COMPARED, is_text, read_all
from studies.images import ImageBatches
from studies.networks import NETWORKS, Network, Task
from studies.runner import Folders, Job, Row
from studies.tables import Part, split_rows
from studies.tabular import method_name, score_methods
from studies.training import BATCH, LEARNING_RATE, PATIENCE, WEIGHT_DECAY

PAPER_EPOCHS = {"cifar10": 150, "cifar100": 250, "sst2": 50, "sst5": 50}
# The paper names one rate for everything, which would wipe out what BERT has learnt.
ENCODER_LEARNING_RATE = 2e-5


@dataclass(frozen=True)
class Setting:
    """What to train, and how. The defaults are the full study."""

    datasets: Sequence[str] = tuple(PAPER_EPOCHS)
    networks: Sequence[str] = (*(network.name for network in COMPARED), "icald_full_gradient")
    rules: Sequence[str] = ("best", "mean")  # Each takes an anchored head's training of its own.
    splits: int = 5
    rows: int | None = None
    epochs: int | None = None  # None takes the paper's for each data set.
    batch: int = BATCH
    augment: bool = True
    precision: str = "bfloat16"
    one_cycle: bool = False  # Whether the learning rate rises to its usual value and falls again.
    checkpoints: bool = True

    def task(self, dataset: str) -> Task:
        return Task(dataset, self.epochs or PAPER_EPOCHS[dataset], self.splits, self.rows)

    def describe(self, dataset: str) -> str:
        words = [f"batch{self.batch}", self.precision]
        words += ["augmented"] * (self.augment and not is_text(dataset))
        return "_".join([self.task(dataset).name, *words, *["onecycle"] * self.one_cycle])


# Sized for five minutes of an H100, so it spends none on checkpoints.
SHORT = Setting(
    datasets=["cifar10"],
    networks=["softmax", "ald", "ald_mmd", "icald"],
    rules=["best"],
    splits=1,
    epochs=18,
    batch=512,
    one_cycle=True,
    checkpoints=False,
)


def paper_backbone(dataset: str) -> nn.Module:
    if is_text(dataset):
        from fastcal.text import BertFeatures

        return BertFeatures()
    from fastcal.vision import ResNet50Features

    return ResNet50Features()


def _loaders(
    inputs: Any, labels: Tensor, setting: Setting, seed: int, backbone: nn.Module, device: str
) -> list[Any]:
    """Returns the loaders to train, validate and test on."""

    def loader(rows: Any, training: bool) -> Any:
        if not isinstance(inputs, Tensor):
            pairs = [(inputs[row], int(labels[row])) for row in rows]
            return DataLoader(pairs, setting.batch, training, collate_fn=backbone.collate)
        augment = training and setting.augment
        return ImageBatches(inputs[rows], labels[rows], setting.batch, device, training, augment)

    parts = split_rows(labels.numpy(), seed, setting.rows)
    return [loader(rows, part == 0) for part, rows in enumerate(parts)]


def _optimizer(model: fastcal.nn.Classifier) -> torch.optim.Adam:
    groups: dict[float, list[nn.Parameter]] = {LEARNING_RATE: [], ENCODER_LEARNING_RATE: []}
    for name, weight in model.named_parameters():
        pretrained = name.startswith("backbone.encoder.") and hasattr(model.backbone, "collate")
        groups[ENCODER_LEARNING_RATE if pretrained else LEARNING_RATE].append(weight)
    rates = [{"params": weights, "lr": rate} for rate, weights in groups.items() if weights]
    return torch.optim.Adam(rates, weight_decay=WEIGHT_DECAY, fused=True)


@torch.no_grad()
def _features(trainer: fastcal.Trainer, loader: Iterable[Any]) -> Part:
    device, half = trainer.device, trainer.mixed_precision

    def read(x: Any) -> Tensor:
        x = x.to(device) if hasattr(x, "to") else {k: v.to(device) for k, v in x.items()}
        with torch.autocast(device.type, half, enabled=half is not None):
            return trainer.model.backbone(x).float().cpu()

    features, labels = zip(*((read(x), y) for x, y in loader), strict=True)
    return Part(torch.cat(features), torch.cat(labels))


def _train(
    folders: Folders,
    setting: Setting,
    dataset: str,
    network: Network,
    rule: str,
    seed: int,
    make_backbone: Callable[[str], nn.Module],
) -> Iterator[Row]:
    inputs, labels = read_all(folders.data, dataset)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    backbone, classes = make_backbone(dataset), int(labels.max()) + 1
    train, *held_out = _loaders(inputs, labels, setting, seed, backbone, device)
    model = network.on(backbone, backbone.out_features, classes, ANCHORS[dataset])
    model.to(device, memory_format=torch.channels_last)
    if rule == "mean":
        model.head.anchor = "mean"
    optimizer, scheduler, epochs = _optimizer(model), None, setting.task(dataset).epochs
    if setting.one_cycle:
        rates = [group["lr"] for group in optimizer.param_groups]
        scheduler = OneCycleLR(optimizer, rates, epochs * len(train), cycle_momentum=False)
    trainer = fastcal.Trainer(
        model,
        optimizer=optimizer,
        scheduler=scheduler,
        scheduler_interval="batch",
        max_epochs=epochs,
        patience=PATIENCE,
        mixed_precision=None if setting.precision == "float32" else setting.precision,
        random_state=seed,
    )
    name = setting.describe(dataset)
    checkpoint = folders.runs / "weights" / name / f"{network.name}_{rule}_{seed}.ckpt"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    trainer.fit(train, held_out[0], checkpoint=checkpoint if setting.checkpoints else None)
    facts = {
        "dataset": dataset,
        "split": seed,
        "best_epoch": trainer.best_epoch,
        "setting": name,
        "device": torch.cuda.get_device_name() if device == "cuda" else "CPU",
        "training_seconds": time.perf_counter() - start,
    }
    parts = [_features(trainer, loader) for loader in held_out]
    model.requires_grad_(False).cpu()
    yield from score_methods(model, network.name, rule, facts, *parts)
    checkpoint.unlink(missing_ok=True)  # Each is hundreds of megabytes.


def jobs(
    folders: Folders, setting: Setting, make_backbone: Callable[[str], nn.Module] = paper_backbone
) -> list[Job]:
    return [
        Job(
            f"finetuned/{setting.describe(dataset)}/{method_name(network.name, rule)}_{seed}",
            partial(_train, folders, setting, dataset, network, rule, seed, make_backbone),
        )
        for dataset in setting.datasets
        for seed in range(setting.splits)
        for network in (NETWORKS[name] for name in setting.networks)
        for rule in (setting.rules if network.objective == "icald" else ["plain"])
    ]
