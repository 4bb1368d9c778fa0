"""Lets a loss on logits serve as a classifier's objective."""

import copy
from dataclasses import dataclass

from torch import Tensor

from fastcal.losses import CWLSLoss, EvidentialLoss, Loss, NaturalPosteriorLoss
from fastcal.objectives._objectives import HeadLike, Objective
from fastcal.ops import class_indices, head_log_probs


@dataclass(frozen=True, repr=False)
class LossObjective(Objective):
    """It takes its own copy of the loss, also in ``dataclasses.replace``, so no state is shared."""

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
            scores = head.log_evidence(features)  # type: ignore[attr-defined]
        else:
            scores = head.raw(features)  # an anchored head is read at the anchor 1
            if head.family != "softmax":
                scores = head_log_probs(head.family, scores, head.t0)
        if scores.ndim > 2:  # As rows, they leave the loss in no doubt about the class axis.
            labels = class_indices(
                labels, "features", features, head.num_classes, self.ignore_index
            )
            scores, labels = scores.flatten(0, -2), labels.flatten()
        return self.loss(scores, labels)

    def __repr__(self) -> str:
        return repr(self.loss)

    def log_probs(self, head: HeadLike, features: Tensor, anchors: Tensor | None) -> Tensor:
        """What a head that was trained with the loss predicts."""
        if isinstance(self.loss, NaturalPosteriorLoss):
            return head(features)
        if isinstance(self.loss, EvidentialLoss):
            return self.loss.log_probs(head.raw(features))
        return self.loss.log_probs(head(features) if anchors is None else head(features, anchors))

    def _check_head(self, head: HeadLike) -> None:
        got, has_flow = type(head).__name__, hasattr(head, "log_evidence")
        if isinstance(self.loss, NaturalPosteriorLoss) and not has_flow:
            raise TypeError(
                f"NaturalPosteriorLoss needs head to be a NaturalPosteriorHead, got {got}"
            )
        if isinstance(self.loss, EvidentialLoss):
            needs = "EvidentialLoss reads raw outputs, so it needs"
            if has_flow or hasattr(head, "anchor"):
                raise TypeError(f"{needs} head to be a DistributionHead, got {got}")
            if head.family != "softmax":
                raise ValueError(f"{needs} family='softmax', got {head.family!r}")

    def _own_loss(self, head: HeadLike) -> Loss:
        """The loss, with its state sized for the head."""
        if isinstance(self.loss, CWLSLoss):
            self.loss._reserve(head.num_classes)
        return self.loss
