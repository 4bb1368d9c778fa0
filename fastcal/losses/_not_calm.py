"""Local losses whose slope is finite at 0. In each, q is the probability of the label."""

import torch
from torch import Tensor

from fastcal._core import IGNORE_INDEX, check_integer, check_number
from fastcal.losses._local import Local
from fastcal.losses._log_space import log_complements, log_rest


class MAELoss(Local):
    """1 - q. Not calm: its minimiser puts everything on the likeliest class."""

    is_calm = False

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        return log_rest(logits.log_softmax(-1), labels).exp()

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return 0 * log_probs  # a row of NaN stays one


class PowerLoss(Local):
    """(1 - q)^gamma, for gamma > 0. Not calm."""

    is_calm = False

    def __init__(
        self,
        gamma: float = 2.0,
        *,
        reduction: str = "mean",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int | None = None,
    ) -> None:
        super().__init__(reduction=reduction, ignore_index=ignore_index, class_dim=class_dim)
        self.gamma = check_number("gamma", gamma, 0, strict=True)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        return (self.gamma * log_rest(logits.log_softmax(-1), labels)).exp()

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return (self.gamma - 1) * log_complements(log_probs)


class TaylorCELoss(Local):
    """The sum of (1 - q)^i / i for i = 1, ..., ``terms``, which tends to -ln q. Not calm."""

    is_calm = False

    def __init__(
        self,
        terms: int = 2,
        *,
        reduction: str = "mean",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int | None = None,
    ) -> None:
        super().__init__(reduction=reduction, ignore_index=ignore_index, class_dim=class_dim)
        self.terms = check_integer("terms", terms, 1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        powers = torch.arange(1, self.terms + 1, dtype=logits.dtype, device=logits.device)
        log_base = log_rest(logits.log_softmax(-1), labels).unsqueeze(-1)
        return ((powers * log_base).exp() / powers).sum(-1)

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        rest, slopes = -log_probs.expm1(), 0 * log_probs + 1
        for _ in range(self.terms - 1):
            slopes = 1 + rest * slopes
        return slopes.log()
