"""The three phases that train a natural posterior network."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fastcal._core import check_integer, check_number
from fastcal.nn import Classifier, NaturalPosteriorHead
from fastcal.objectives import HeadLike, Objective
from fastcal.ops import class_indices
from fastcal.training._ranks import local_device
from fastcal.training._trainer import Trainer


@dataclass(frozen=True)
class _FlowLikelihood(Objective):
    """Minus the mean log-density of the latent vectors."""

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        labels = class_indices(labels, "features", features, head.num_classes, self.ignore_index)
        return -head(features[labels != self.ignore_index], output="log_density").mean()


class _Frozen(nn.Module):
    """Keeps a backbone in evaluation mode, so the flow sees the features that it will be given."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def train(self, mode: bool = True) -> "_Frozen":
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Any) -> Tensor:
        return self.backbone(x)


def fit_natural_posterior(
    model: Classifier,
    train_loader: Iterable[Any],
    val_loader: Iterable[Any] | None = None,
    *,
    warmup_epochs: int = 3,
    max_epochs: int = 100,
    finetune_epochs: int | None = 0,
    patience: int | None = 50,
    learning_rate: float = 1e-3,
    device: str | torch.device | None = None,
    random_state: int | None = None,
    progress: bool | None = None,
) -> dict[str, Trainer]:
    """Train a model with a :class:`fastcal.nn.NaturalPosteriorHead` in place, with Adam.

    First the flow alone maximises the density of the latent vectors, and then the whole model
    trains on its objective. On request the flow then trains alone again, as in the paper, which
    improves the density at the cost of the probabilities.

    Args:
        model: The classifier.
        train_loader: Yields ``(inputs, labels)``.
        val_loader: The same, to stop the second phase early.
        warmup_epochs: The epochs of the first phase; 0 skips it.
        max_epochs: The most epochs of the second.
        finetune_epochs: The epochs of the third, which is skipped by default. None is
            ``max_epochs``.
        learning_rate: Adam's, in every phase.
        patience, device, random_state, progress: As in :class:`fastcal.Trainer`.

    Returns:
        The trainer of each phase that ran, under ``"warmup"``, ``"joint"`` and ``"finetune"``.

    Example:
        >>> head = fastcal.nn.NaturalPosteriorHead(8, 3)
        >>> model = fastcal.nn.Classifier(torch.nn.Linear(4, 8), head)
        >>> batches = [(torch.randn(6, 4), torch.arange(6) % 3)]
        >>> list(fastcal.fit_natural_posterior(model, batches, max_epochs=1))
        ['warmup', 'joint']
    """
    if not isinstance(model, Classifier):
        raise TypeError(f"model must be a fastcal.nn.Classifier, got {type(model).__name__}")
    head = model.head
    if not isinstance(head, NaturalPosteriorHead):
        raise TypeError(f"model.head must be a NaturalPosteriorHead, got {type(head).__name__}")
    check_integer("warmup_epochs", warmup_epochs, 0)
    check_integer("max_epochs", max_epochs, 1)
    if finetune_epochs is None:
        finetune_epochs = max_epochs
    check_integer("finetune_epochs", finetune_epochs, 0)
    check_number("learning_rate", learning_rate, 0, strict=True)
    if device is not None:
        model.to(local_device(device))

    likelihood = _FlowLikelihood(ignore_index=model.objective.ignore_index)
    flow_model = Classifier(_Frozen(model.backbone), head, likelihood)
    # The flow's phases get no validation data: Trainer would judge them by the classes' NLL.
    phases = {
        "warmup": (flow_model, head.flow, warmup_epochs, None),
        "joint": (model, model, max_epochs, val_loader),
        "finetune": (flow_model, head.flow, finetune_epochs, None),
    }
    trainers = {}
    for name, (network, trained, epochs, validation) in phases.items():
        if not epochs:
            continue
        trainer = Trainer(
            network,
            optimizer=torch.optim.Adam(trained.parameters(), learning_rate),
            max_epochs=epochs,
            patience=patience,
            random_state=random_state,
            progress=progress,
        )
        try:
            trainers[name] = trainer.fit(train_loader, validation)
        finally:
            model.zero_grad()  # The flow's optimiser does not clear the latent layer's gradient.
            model.eval()
    return trainers
