"""Lets a loss on logits serve as a classifier's objective."""

import copy
from dataclasses import dataclass

from torch import Tensor

from fastcal.losses import CWLSLoss, EvidentialLoss, Loss, NaturalPosteriorLoss
from fastcal.objectives._objectives import HeadLike, Objective, is_anchored, training_log_probs


@dataclass(frozen=True, repr=False)
class LossObjective(Objective):
    """An objective made of a loss on logits.

    It takes its own copy of the loss, also in ``dataclasses.replace``, so no state is shared.
    """

    loss: Loss

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss.reduction != "mean":
            raise ValueError(
                f"a loss given as objective must have reduction='mean', got {self.loss.reduction!r}"
            )
        loss = copy.deepcopy(self.loss).train()
        loss.ignore_index = self.ignore_index
        loss.class_dim = None  # A head always puts the classes last.
        object.__setattr__(self, "loss", loss)

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        if isinstance(self.loss, NaturalPosteriorLoss):
            scores = head(features, output="log_evidence")
        elif isinstance(self.loss, EvidentialLoss):
            scores = head(features, output="raw")
        else:
            scores = training_log_probs(head, features)
        if scores.ndim > 2:  # As rows, they leave the loss in no doubt about the class axis.
            scores, labels = self._rows(scores, labels)
        return self.loss(scores, labels)

    def __repr__(self) -> str:
        return repr(self.loss)

    def log_probs(self, head: HeadLike, features: Tensor, anchors: Tensor | None) -> Tensor:
        """What a head that was trained with the loss predicts."""
        if isinstance(self.loss, NaturalPosteriorLoss):
            return head(features)
        if isinstance(self.loss, EvidentialLoss):
            return self.loss.log_probs(head(features, output="raw"))
        scores = head(features) if anchors is None else head(features, anchors=anchors)
        return self.loss.log_probs(scores)

    def _check_head(self, head: HeadLike) -> None:
        got, has_flow = type(head).__name__, hasattr(head, "log_evidence")
        if isinstance(self.loss, NaturalPosteriorLoss) and not has_flow:
            raise TypeError(
                f"NaturalPosteriorLoss needs head to be a NaturalPosteriorHead, got {got}"
            )
        if isinstance(self.loss, EvidentialLoss):
            needs = "EvidentialLoss reads raw outputs, so it needs"
            if has_flow or is_anchored(head):
                raise TypeError(f"{needs} head to be a DistributionHead, got {got}")
            if head.family != "softmax":
                raise ValueError(f"{needs} family='softmax', got {head.family!r}")

    def _own_loss(self, head: HeadLike) -> Loss:
        """The loss, with its state sized for the head."""
        if isinstance(self.loss, CWLSLoss):
            self.loss._reserve(head.num_classes)
        return self.loss
