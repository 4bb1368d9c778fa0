"""The views of a model's scores that calibrators read, the same when fitting and predicting."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array

_MOST_WEIGHT = 1e15  # past it, float64 cannot count one row more


def as_tensor(array: Array) -> Tensor:
    """Shares memory if the array is contiguous, so the result must not be written to."""
    array = np.ascontiguousarray(array)
    if not array.flags.writeable:  # torch would warn
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        owner = type("Owner", (), {"__array_interface__": interface, "array": array})
        array = np.asarray(owner())
    return torch.from_numpy(array)


def as_counts(weights: Array) -> Array:
    """With a mean of at least 1."""
    mean = (weights / weights.max()).mean() * weights.max()
    if mean > _MOST_WEIGHT / len(weights):
        raise ValueError(
            f"sample_weight counts rows, and must add up to at most {_MOST_WEIGHT:g}, got a mean "
            f"of {mean:g}. Divide it by its mean."
        )
    return weights / min(mean, 1)


def two_columns(vector: Tensor, from_logits: bool) -> Tensor:
    """P(class 1), or its logit, as a row of scores."""
    if from_logits:  # as (0, z), but infinities are welcome
        return torch.stack([-vector, vector], -1).clamp(max=0)
    return torch.stack([1 - vector, vector], -1)


@dataclasses.dataclass(frozen=True)
class Scores:
    """Each view but ``raw`` is the same for logits, shifted logits and their probabilities."""

    raw: Tensor  # [N, C] as given
    from_logits: bool

    def probs(self) -> Tensor:
        if self.from_logits:
            return self.raw.softmax(-1)
        shares = self.raw.clamp(min=0)
        return shares / shares.sum(-1, keepdim=True)

    def _logs(self) -> Tensor:
        if self.from_logits:
            return self.raw.log_softmax(-1)
        probs = self.probs()
        if not probs.requires_grad:
            return probs.log()
        is_zero = probs == 0  # whose gradient would be 0 / 0
        return probs.masked_fill(is_zero, 1).log().masked_fill(is_zero, -math.inf)

    def log_probs(self, floor: float | None = None) -> Tensor:
        """Given a ``floor``, -inf becomes that, or less if its row holds less."""
        logs = self._logs()
        if floor is None:
            return logs
        is_zero = logs == -math.inf
        least = (logs.masked_fill(is_zero, 0).amin(-1, keepdim=True) - math.log(2)).clamp(max=floor)
        return torch.where(is_zero, least, logs)


@dataclasses.dataclass(frozen=True)
class Examples:
    """Checked rows to fit on. None is ignored or weighs 0, and there is at least one."""

    given: Tensor  # [N, D] on the CPU, float32 or float64; it may be the user's own memory
    labels: Tensor  # [N] int64
    weights: Tensor  # [N] float64: how many rows each stands for, at least 1 on average
    classes: int
    from_logits: bool = False

    @staticmethod
    def make(
        given: Tensor, labels: Array, weights: Array | None, classes: int, from_logits: bool = False
    ) -> "Examples":
        counts = torch.from_numpy(np.ones(len(labels)) if weights is None else as_counts(weights))
        return Examples(given, torch.from_numpy(labels.copy()), counts, classes, from_logits)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def total(self) -> float:
        """The N of penalties and of smoothing."""
        return float(self.weights.sum())

    def scores(self) -> Scores:
        return Scores(self.given.double(), self.from_logits)

    def take(self, rows: Any) -> "Examples":
        return dataclasses.replace(
            self, given=self.given[rows], labels=self.labels[rows], weights=self.weights[rows]
        )

    def has_label_on_zero(self) -> bool:
        chosen = self.given.gather(1, self.labels[:, None])
        return bool((chosen == -math.inf if self.from_logits else chosen <= 0).any())

    def masked(self) -> Tensor | None:
        """Where the output will be 0 whatever the map says, or None if nowhere."""
        if not self.from_logits or self.has_label_on_zero():
            return None
        masked = self.given == -math.inf
        return masked if masked.any() else None

    def floor(self) -> float:
        """A log-probability for zeros: they were rounded from less than anything else seen."""
        logs = self.scores().log_probs()
        return float(logs.masked_fill(logs == -math.inf, 0).min()) - math.log(2)

    def in_fixed_order(self, values: Tensor | None = None) -> "Examples":
        """By label and then by content, so that folds and batches ignore the order given.

        The content is ``values`` [N, D], by default the log-probabilities.
        """
        values = self.scores().log_probs(self.floor()) if values is None else values.double()
        direction = torch.arange(1, values.shape[1] + 1, dtype=torch.float64).sin()
        keys = self.weights, (values * direction).sum(1), self.labels
        return self.take(torch.from_numpy(np.lexsort([key.numpy() for key in keys])))
