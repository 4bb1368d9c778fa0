"""The Brier loss."""

from torch import Tensor

from fastcal.losses._log_space import is_label
from fastcal.losses._loss import Loss
from fastcal.losses._probabilities import checked_pair, checked_probs


class BrierLoss(Loss):
    """The squared distance from the one-hot label, as in :func:`fastcal.metrics.brier`.

    It is proper, so its outputs need no transform.
    """

    def bayes_risk(self, true_probs: Tensor) -> Tensor:
        """The least expected loss of each row: its Gini index."""
        true_probs = checked_probs("true_probs", true_probs, self.class_dim)
        return (true_probs * (1 - true_probs)).sum(-1)

    def regret(self, true_probs: Tensor, probs: Tensor) -> Tensor:
        """Each row's expected loss less the Bayes risk: the squared distance."""
        true_probs, probs = checked_pair(true_probs, probs, self.class_dim)
        return (true_probs - probs).square().sum(-1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        others = logits.softmax(-1).masked_fill(is_label(logits, labels), 0)
        return others.sum(-1).square() + others.square().sum(-1)
