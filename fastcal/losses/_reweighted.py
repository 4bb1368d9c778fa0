"""Cross-entropy times a weight that reads the whole row. These are not local, so have no Psi."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastcal._core import check_number
from fastcal.losses._log_space import LOG_ZERO, is_label, log_rest, pick
from fastcal.losses._loss import Loss


@dataclass(eq=False, repr=False)
class DualFocalLoss(Loss):
    """The dual focal loss, -(1 - p_y + q)^gamma ln p_y.

    Here p_y is the label's probability, and q the largest probability below it, or 0.

    From Tao, Dong and Xu, "Dual Focal Loss for Calibration".

    Args:
        gamma: At least 0, which gives the cross-entropy.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.DualFocalLoss(1)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.3466)
    """

    gamma: float = 5.0

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        own = pick(log_probs, labels)
        below = log_probs.clamp(min=LOG_ZERO).masked_fill(log_probs >= own.unsqueeze(-1), LOG_ZERO)
        log_base = torch.logaddexp(log_rest(log_probs, labels), below.amax(-1))
        return -(self.gamma * log_base).exp() * own


@dataclass(eq=False, repr=False)
class BSCEGRALoss(Loss):
    """The cross-entropy, weighted by each row's generalised Brier score.

    It is -u ln p_y, where u is the beta-norm of e_y - p to the power gamma and carries no gradient.

    The gradient is therefore not that of the value: use an optimiser without a line search.
    From Lin, Tao, Dong and Xu, "Uncertainty Weighted Gradients for Model Calibration".

    Args:
        gamma: At least 0, which gives the cross-entropy.
        beta: The order of the norm, above 0.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.BSCEGRALoss(2, 2)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.3466)
    """

    gamma: float = 4.0
    beta: float = 2.0

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0)
        self.beta = check_number("beta", self.beta, 0, strict=True)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        fixed = log_probs.detach()
        log_gaps = torch.where(
            is_label(fixed, labels), log_rest(fixed, labels).unsqueeze(-1), fixed
        )
        weights = (self.gamma / self.beta * (self.beta * log_gaps).logsumexp(-1)).exp()
        return -weights * pick(log_probs, labels)
