"""The calm losses. In each, q is the probability of the label."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastcal._core import check_number
from fastcal.losses._local import Local
from fastcal.losses._log_space import log_complements, log_rest, pick
from fastcal.losses._probabilities import checked_pair, checked_probs, safe_log


class LogLoss(Local):
    """-ln q, the cross-entropy. It is proper, so Psi changes nothing."""

    is_calm = True

    def bayes_risk(self, true_probs: Tensor) -> Tensor:
        """The least expected loss of each row: its entropy."""
        true_probs = checked_probs("true_probs", true_probs, self.class_dim)
        return -(true_probs * true_probs.masked_fill(true_probs == 0, 1).log()).sum(-1)

    def regret(self, true_probs: Tensor, probs: Tensor) -> Tensor:
        """Each row's expected loss less the Bayes risk: the Kullback-Leibler divergence."""
        true_probs, probs = checked_pair(true_probs, probs, self.class_dim)
        log_ratios = (safe_log(true_probs) - safe_log(probs)).masked_fill(true_probs == 0, 0)
        return (true_probs * log_ratios).sum(-1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        return -pick(logits.log_softmax(-1), labels)

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return -log_probs


@dataclass(eq=False, repr=False)
class FocalLoss(Local):
    """-(1 - q)^gamma ln q, for gamma >= 0. Its outputs are underconfident until Psi is applied.

    From Lin et al., "Focal Loss for Dense Object Detection".

    Example:
        >>> fastcal.losses.FocalLoss(gamma=2.0).psi(torch.tensor([0.5, 0.3, 0.2]))
        tensor([0.6385, 0.2296, 0.1319])
    """

    is_calm = True
    gamma: float = 2.0

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        return -(self.gamma * log_rest(log_probs, labels)).exp() * pick(log_probs, labels)

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        # -l' = (1 - q)^gamma (1 + gamma r) / q, where r = -q ln q / (1 - q) is 0 / 0 at q = 1.
        near_one = log_probs > -1e-3
        near, far = log_probs.clamp(min=-1e-3), log_probs.clamp(max=-1e-3)
        ratio = torch.where(near_one, 1 + near / 2 + near**2 / 12, far * far.exp() / far.expm1())
        return self.gamma * log_complements(log_probs) + (self.gamma * ratio).log1p() - log_probs


@dataclass(eq=False, repr=False)
class InverseFocalLoss(Local):
    """-(1 + q)^gamma ln q, for gamma in [0, 1]."""

    is_calm = True
    gamma: float = 0.5

    def _configure(self) -> None:
        self.gamma = check_number("gamma", self.gamma, 0, 1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        log_q = pick(logits.log_softmax(-1), labels)
        return -((1 + log_q.exp()) ** self.gamma) * log_q

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        probs = log_probs.exp()
        correction = (self.gamma * probs * log_probs / (1 + probs)).log1p()
        return self.gamma * probs.log1p() + correction - log_probs


@dataclass(eq=False, repr=False)
class GeneralizedCELoss(Local):
    """(1 - q^gamma) / gamma, for gamma in (0, 1). Its outputs are overconfident without Psi.

    From Zhang and Sabuncu, "Generalized Cross Entropy Loss for Training Deep Neural Networks with
    Noisy Labels".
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

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        return -(self.gamma * pick(logits.log_softmax(-1), labels)).expm1() / self.gamma

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        return (self.gamma - 1) * log_probs
