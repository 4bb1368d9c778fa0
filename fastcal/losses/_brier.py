"""The Brier loss."""

from torch import Tensor

from fastcal.losses._log_space import is_label
from fastcal.losses._loss import Loss
from fastcal.losses._probabilities import checked_pair, checked_probs


class BrierLoss(Loss):
    """The Brier loss: the squared distance from the one-hot label, summed over classes.

    It is :func:`fastcal.metrics.brier` of the softmax. It is proper, so outputs need no transform.
    It is twice the Brier loss of Bao's talk, whose Bayes risk and regret are half of these too.

    Args:
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.BrierLoss()(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.5000)
    """

    def bayes_risk(self, true_probs: Tensor) -> Tensor:
        """Return the least expected loss, which is the Gini index.

        Args:
            true_probs: The true class probabilities, [..., C] or with the classes on ``class_dim``.

        Returns:
            A value for each row.
        """
        true_probs = checked_probs("true_probs", true_probs, self.class_dim)
        return (true_probs * (1 - true_probs)).sum(-1)

    def regret(self, true_probs: Tensor, probs: Tensor) -> Tensor:
        """Return the expected loss less the Bayes risk, which is the squared distance.

        Args:
            true_probs: The true class probabilities, [..., C] or with the classes on ``class_dim``.
            probs: The forecasts, of the same shape.

        Returns:
            A value for each row.
        """
        true_probs, probs = checked_pair(true_probs, probs, self.class_dim)
        return (true_probs - probs).square().sum(-1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        others = logits.softmax(-1).masked_fill(is_label(logits, labels), 0)
        return others.sum(-1).square() + others.square().sum(-1)

    def _per_class(self, logits: Tensor, unused: Tensor) -> Tensor:
        probs = logits.softmax(-1)
        return 1 - 2 * probs + probs.square().sum(-1, keepdim=True)
