"""Trains the small networks inside calibrators: in float64, on the CPU, from one generator."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import LateProgress, Predictions, row_slices

Network: TypeAlias = dict[str, Tensor]

# Held-out rows with hardly an error among them would reward any rise in confidence.
_MIN_ERRORS = 50
_PATIENCE = 8  # epochs
# Over the root of the held-out rows, this is the relative gain that counts as progress.
_TOLERANCE = 0.02


def random_weight(inputs: int, outputs: int, random: np.random.Generator) -> Tensor:
    """Draws a weight [inputs, outputs] on the scale of ``nn.Linear``."""
    return torch.from_numpy(random.uniform(-1, 1, (inputs, outputs)) / math.sqrt(inputs))


def zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float64)


def column_scales(inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each column, and 1 over its spread; or 0 if only rounding makes it vary."""
    shares = weights / weights.sum()
    mean = shares @ inputs
    spread = (shares @ (inputs - mean).square()).sqrt()
    return mean, torch.where(spread > 1e-9 * (1 + mean.abs()), 1 / spread, 0)


@dataclasses.dataclass(frozen=True)
class Descent:
    """Adam on four fifths of the rows, which stops when the other fifth no longer gains."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    max_epochs: int

    def run(
        self,
        start: Network,
        losses: Callable[[Network, Tensor], Tensor],
        held_out_losses: Callable[[Network, Tensor], Tensor],
        examples: Predictions,
        width: int,
        random: np.random.Generator,
        *,
        is_held: Tensor,
        is_wrong: Tensor,
    ) -> tuple[Network, int, int, list[Warning]]:
        """The best network and rule for predicting with it, its epochs, and what to warn of.

        Args:
            start: Given back, with rule 0, unless training beats it on both parts of the rows.
            losses: Of a network, at row indices [n]: the loss to train on, [n].
            held_out_losses: Likewise the NLL under each rule for predicting, [n, rules].
            examples: All rows, for their weights, counts and clusters.
            width: How many numbers a held-out row takes to score, which bounds memory.
            is_held: Which rows are held out.
            is_wrong: Which rows ``start`` gets wrong. With too few, it is not trained.
        """
        best = start, 0, 0
        if is_held.all() or _independent(examples.take(is_wrong)) < _MIN_ERRORS:
            return *best, []
        held, train, weights = (
            is_held.nonzero()[:, 0],
            (~is_held).nonzero()[:, 0],
            examples.row_weights,
        )
        held_out = examples.take(held)
        tolerance = _TOLERANCE / math.sqrt(_independent(held_out))
        shares = weights[held] / weights[held].sum()
        weights = weights / weights[train].mean()

        def score(network: Network, rows: Tensor = held) -> Tensor:
            parts = row_slices(len(rows), width)
            return torch.cat([held_out_losses(network, rows[part]) for part in parts])

        current = {name: value.clone().requires_grad_() for name, value in start.items()}
        params = list(current.values())
        adam = torch.optim.Adam(
            params, self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        before = score(start)[:, 0]
        after, idle = before, 0
        with LateProgress("Training") as progress:
            for epoch in range(1, self.max_epochs + 1):
                shuffled = train[torch.from_numpy(random.permutation(len(train)))]
                batches = shuffled.tensor_split(math.ceil(len(train) / self.batch_size))
                # The mean over an epoch has less of the batches' noise than any one step.
                network = {name: torch.zeros_like(value) for name, value in start.items()}
                for done, rows in enumerate(batches, 1):
                    adam.zero_grad()
                    with torch.enable_grad():
                        (weights[rows] * losses(current, rows)).mean().backward()
                    adam.step()
                    for name, value in current.items():
                        network[name].lerp_(value, 1 / done)
                    progress((epoch - 1 + done / len(batches)) / self.max_epochs)
                by_rule, least = score(network), shares @ after
                loss, rule = (shares @ by_rule).min(0)
                # With few rows held out, a small gain is noise.
                idle = 0 if loss < least * (1 - tolerance) else idle + 1
                if loss < least - 1e-9:
                    after, best = by_rule[:, rule], (network, int(rule), epoch)
                if idle == _PATIENCE:
                    break
        message = f"the held-out NLL was still falling after max_epochs={self.max_epochs}"
        troubles: list[Warning] = [] if idle else [ConvergenceWarning(message)]
        if _is_clear(before - after, held_out):
            # A gain that the training rows do not share is luck too.
            gains = score(start, train)[:, 0] - score(best[0], train)[:, best[1]]
            if weights[train] @ gains > 0:
                return *best, troubles
        return start, 0, 0, troubles


def _independent(rows: Predictions) -> int:
    """The number of clusters, or else of observations."""
    return rows.observations if rows.clusters is None else len(rows.clusters.unique())


def _is_clear(gains: Tensor, rows: Predictions) -> bool:
    """Whether the mean gain is above its standard error. The best of many tries gains by luck."""
    total = rows.row_weights @ gains
    deviations = gains - total / rows.total
    if rows.clusters is None:
        return bool(total > (rows.square_weights @ deviations.square()).sqrt())
    return bool(total > rows.clusters.bincount(rows.row_weights * deviations).norm())
