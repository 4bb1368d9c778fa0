"""Trains the small networks inside calibrators: in float64, on the CPU, from one generator."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import LateProgress
from fastcal.metrics import row_slices

Network: TypeAlias = dict[str, Tensor]

_HELD_OUT = 0.2
_MIN_ROWS = 20  # fewer say nothing about when to stop
_PATIENCE = 8  # epochs
_TOLERANCE = 0.02  # over the root of the held-out rows: the relative gain that counts as progress


def random_weight(inputs: int, outputs: int, random: np.random.Generator) -> Tensor:
    """[inputs, outputs], on the scale of ``nn.Linear``."""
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
        weights: Tensor,
        width: int,
        random: np.random.Generator,
        *,
        all_right: bool,
    ) -> tuple[Network, int, int]:
        """The best network, the best rule for predicting with it, and the epochs that made it.

        Args:
            start: Given back, with rule 0, unless training beats it on both parts of the rows.
            losses: Of a network, at row indices [n]: the loss to train on, [n].
            held_out_losses: Likewise the NLL under each rule for predicting, [n, rules].
            weights: Of all rows.
            width: How many numbers a held-out row takes to score, which bounds memory.
            all_right: Whether ``start`` gets every row right, which leaves nothing to learn.
        """
        best = start, 0, 0
        if all_right or len(weights) < _MIN_ROWS:
            return best
        order = torch.from_numpy(random.permutation(len(weights)))
        held, train = order.tensor_split([round(_HELD_OUT * len(order))])
        shares = weights[held] / weights[held].sum()
        weights = weights / weights[train].mean()

        def score(network: Network, rows: Tensor = held) -> Tensor:
            parts = row_slices(len(rows), width)
            return torch.cat([held_out_losses(network, rows[part]) for part in parts])

        adam = _Adam(start, self.learning_rate, self.weight_decay)
        before = score(start)[:, 0]
        after, idle = before, 0
        with LateProgress("Training") as progress:
            for epoch in range(1, self.max_epochs + 1):
                shuffled = train[torch.from_numpy(random.permutation(len(train)))]
                batches = shuffled.tensor_split(math.ceil(len(train) / self.batch_size))
                for done, rows in enumerate(batches, 1):
                    with torch.enable_grad():
                        adam.step((weights[rows] * losses(adam.network, rows)).mean())
                    progress((epoch - 1 + done / len(batches)) / self.max_epochs)
                network = adam.take_average()
                by_rule, least = score(network), shares @ after
                loss, rule = (shares @ by_rule).min(0)
                # With few rows held out, a small gain is noise.
                idle = 0 if loss < least * (1 - _TOLERANCE / math.sqrt(len(held))) else idle + 1
                if loss < least - 1e-9:
                    after, best = by_rule[:, rule], (network, int(rule), epoch)
                if idle == _PATIENCE:
                    break
        if idle == 0:
            warnings.warn(
                f"the held-out NLL was still falling after max_epochs={self.max_epochs}",
                ConvergenceWarning,
                stacklevel=2,
            )
        if _is_clear(before - after, shares):
            # A gain that the training rows do not share is luck too.
            gains = score(start, train)[:, 0] - score(best[0], train)[:, best[1]]
            if weights[train] @ gains > 0:
                return best
        return start, 0, 0


def _is_clear(gains: Tensor, shares: Tensor) -> bool:
    """Whether the mean gain is above its standard error. The best of many tries gains by luck."""
    mean = shares @ gains
    return bool(mean > (shares * (gains - mean)).norm())


class _Adam:
    """On one flat vector: for networks this small, torch.optim's overhead exceeds the work."""

    def __init__(self, start: Network, learning_rate: float, weight_decay: float) -> None:
        self._shapes = {name: value.shape for name, value in start.items()}
        self._flat = torch.cat([value.flatten() for value in start.values()])
        self._mean, self._square, self._total = zeros(3, len(self._flat))
        self._rate, self._decay = learning_rate, weight_decay
        self._steps = self._averaged = 0
        self.network = {k: v.detach().requires_grad_() for k, v in self._cut(self._flat).items()}

    def _cut(self, flat: Tensor) -> Network:
        parts = flat.split([shape.numel() for shape in self._shapes.values()])
        return {k: x.view(shape) for (k, shape), x in zip(self._shapes.items(), parts, strict=True)}

    def step(self, loss: Tensor) -> None:
        parts = torch.autograd.grad(loss, list(self.network.values()))
        gradient = torch.cat([part.flatten() for part in parts]).add_(self._flat, alpha=self._decay)
        self._steps += 1
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(gradient.square_(), 0.001)
        size = (self._square / (1 - 0.999**self._steps)).sqrt_().add_(1e-8)
        self._flat.addcdiv_(self._mean, size, value=-self._rate / (1 - 0.9**self._steps))
        self._total += self._flat
        self._averaged += 1

    def take_average(self) -> Network:
        """Of the steps since the last call. It has less of the batches' noise than any one."""
        average = self._cut(self._total / self._averaged)
        self._total.zero_()
        self._averaged = 0
        return average
