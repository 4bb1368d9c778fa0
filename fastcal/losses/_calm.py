"""The calm losses. In each, q is the probability of the label."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fastcal._core import bounded, check_number
from fastcal.losses._local import Local
from fastcal.losses._log_space import log_complements
from fastcal.losses._probabilities import checked_pair, checked_probs, safe_log


class LogLoss(Local):
    """The cross-entropy, -ln q, of the label's probability q.

    It is proper, so Psi changes nothing.

    Args:
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.LogLoss()(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.6931)
    """

    is_calm = True

    def bayes_risk(self, true_probs: Tensor) -> Tensor:
        """Return the least expected loss, which is the entropy.

        Args:
            true_probs: The true class probabilities, [..., C] or with the classes on ``class_dim``.

        Returns:
            A value for each row.
        """
        true_probs = checked_probs("true_probs", true_probs, self.class_dim)
        return -(true_probs * true_probs.masked_fill(true_probs == 0, 1).log()).sum(-1)

    def regret(self, true_probs: Tensor, probs: Tensor) -> Tensor:
        """Return the expected loss less the Bayes risk, which is the Kullback-Leibler divergence.

        Args:
            true_probs: The true class probabilities, [..., C] or with the classes on ``class_dim``.
            probs: The forecasts, of the same shape.

        Returns:
            A value for each row.
        """
        true_probs, probs = checked_pair(true_probs, probs, self.class_dim)
        log_ratios = (safe_log(true_probs) - safe_log(probs)).masked_fill(true_probs == 0, 0)
        return (true_probs * log_ratios).sum(-1)

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return -log_q

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return -log_probs


@dataclass(eq=False, repr=False)
class FocalLoss(Local):
    """The focal loss, -(1 - q)^gamma ln q, of the label's probability q.

    A model trained on it is underconfident until Psi is applied.

    From Lin et al., "Focal Loss for Dense Object Detection".

    Args:
        gamma: At least 0, which gives the cross-entropy. A larger one discounts easy rows more.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.FocalLoss(gamma=2.0).psi(torch.tensor([0.5, 0.3, 0.2]))
        tensor([0.6385, 0.2296, 0.1319])
    """

    is_calm = True
    gamma: float = 2.0

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0)

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return -(self.gamma * log_rest()).exp() * log_q

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        # -l' = (1 - q)^gamma (1 + gamma r) / q, where r = -q ln q / (1 - q) is 0 / 0 at q = 1.
        near_one = log_probs > -1e-3
        near, far = bounded(log_probs, -1e-3), bounded(log_probs, high=-1e-3)
        ratio = torch.where(near_one, 1 + near / 2 + near**2 / 12, far * far.exp() / far.expm1())
        return self.gamma * log_complements(log_probs) + (self.gamma * ratio).log1p() - log_probs


@dataclass(eq=False, repr=False)
class InverseFocalLoss(Local):
    """The inverse focal loss, -(1 + q)^gamma ln q, of the label's probability q.

    Args:
        gamma: From 0, which gives the cross-entropy, to 1.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.InverseFocalLoss(1)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(1.0397)
    """

    is_calm = True
    gamma: float = 0.5

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0, 1)

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return -((1 + log_q.exp()) ** self.gamma) * log_q

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        probs = log_probs.exp()
        correction = (self.gamma * probs * log_probs / (1 + probs)).log1p()
        return self.gamma * probs.log1p() + correction - log_probs


@dataclass(eq=False, repr=False)
class GeneralizedCELoss(Local):
    """The generalised cross-entropy, (1 - q^gamma) / gamma, of the label's probability q.

    A model trained on it is overconfident until Psi is applied.

    From Zhang and Sabuncu, "Generalized Cross Entropy Loss for Training Deep Neural Networks with
    Noisy Labels".

    Args:
        gamma: Strictly between 0 and 1, whose limits are the cross-entropy and :class:`MAELoss`.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.GeneralizedCELoss(0.5)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.5858)
    """

    is_calm = True
    gamma: float = 0.7

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma)
        if not 0 < self.gamma < 1:
            raise ValueError(
                f"gamma must be a number in (0, 1), got {self.gamma}; the limits are LogLoss and "
                "MAELoss"
            )

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        return -(self.gamma * log_q).expm1() / self.gamma

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return (self.gamma - 1) * log_probs
