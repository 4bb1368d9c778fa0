"""The simulation of Bao's talk: does Psi recover the true probabilities of three Gaussians?"""

import warnings
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import fastcal
from studies.runner import Job, Row

LOSSES = ("log", "focal", "inverse_focal", "generalized_ce", "mae", "power", "taylor_ce")
MEANS = torch.tensor([-2.0, 0.0, 2.0])  # the variances are 1, and the classes equally likely
GRID = torch.linspace(-4, 4, 81)[:, None]
BATCH, WIDTH = 500, 32


def draw(rows: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(len(MEANS), (rows,))
    return (MEANS[labels] + torch.randn(rows))[:, None], labels


def true_probs(points: Tensor) -> Tensor:
    return (-((points.double() - MEANS) ** 2) / 2).softmax(-1)


def _simulate(loss: str, seed: int, rows: int, epochs: int) -> Iterator[Row]:
    torch.manual_seed(seed)
    train, (test, labels) = draw(rows), draw(rows)
    backbone = nn.Sequential(nn.Linear(1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
    model = fastcal.nn.Classifier(backbone, fastcal.nn.DistributionHead(WIDTH, 3, "softmax"), loss)
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    # No early stopping and no weight decay: the theory is about the loss's own minimiser.
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    trainer = fastcal.Trainer(model, scheduler=scheduler, max_epochs=epochs, progress=False)
    trainer.fit(list(zip(*(tensor.split(BATCH) for tensor in train), strict=True)))
    logits = model.head(backbone(torch.cat([test, GRID]))).detach().double()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not calm")
        outputs = {False: logits.softmax(-1), True: model.loss.psi(logits, from_logits=True)}
    for psi, probs in outputs.items():
        yield {
            "loss": loss,
            "calm": model.loss.is_calm,
            "psi": psi,
            "split": seed,
            "total_variation": (probs[:rows] - true_probs(test)).abs().sum(1).mean().item() / 2,
            "accuracy": fastcal.metrics.accuracy(probs[:rows], labels),
            "curve": probs[rows:].tolist(),
        }


def jobs(seeds: int = 5, rows: int = 10_000, epochs: int = 30) -> list[Job]:
    return [
        Job(
            f"calm/{rows}rows_{epochs}epochs/{loss}_{seed}",
            partial(_simulate, loss, seed, rows, epochs),
        )
        for seed in range(seeds)
        for loss in LOSSES
    ]
