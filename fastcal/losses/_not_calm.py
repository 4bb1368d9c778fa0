"""Local losses whose slope is finite at 0. In each, q is the probability of the label."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fastcal._core import check_integer, check_number
from fastcal.losses._local import Local
from fastcal.losses._log_space import log_complements


class MAELoss(Local):
    """The mean absolute error, 1 - q, of the label's probability q.

    It is not calm: its minimiser puts everything on the likeliest class.

    Args:
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.MAELoss()(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.5000)
    """

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return log_rest().exp()

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return 0 * log_probs  # A row of NaN stays NaN.


@dataclass(eq=False, repr=False)
class PowerLoss(Local):
    """The power loss, (1 - q)^gamma, of the label's probability q. It is not calm.

    Args:
        gamma: The exponent, above 0.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.PowerLoss(2)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.2500)
    """

    gamma: float = 2.0

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0, strict=True)

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return (self.gamma * log_rest()).exp()

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return (self.gamma - 1) * log_complements(log_probs)


@dataclass(eq=False, repr=False)
class TaylorCELoss(Local):
    """The cross-entropy's Taylor series in the label's probability q, cut short.

    It is the sum of (1 - q)^i / i for i = 1, ..., ``terms``, and is not calm.

    Args:
        terms: How many terms to keep, at least 1.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.TaylorCELoss(2)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.6250)
    """

    terms: int = 2

    def _configure(self) -> None:
        self.terms = check_integer("terms", self.terms, 1)

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        powers = torch.arange(1, self.terms + 1, dtype=log_q.dtype, device=log_q.device)
        log_base = log_rest().unsqueeze(-1)
        return ((powers * log_base).exp() / powers).sum(-1)

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        rest, slopes = -log_probs.expm1(), 0 * log_probs + 1
        for _ in range(self.terms - 1):
            slopes = 1 + rest * slopes
        return slopes.log()
