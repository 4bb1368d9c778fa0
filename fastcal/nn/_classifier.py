"""A backbone, a head and an objective as one module."""

import math
from typing import Any

from torch import Tensor, nn

from fastcal._core import bounded
from fastcal.losses import EvidentialLoss, Loss
from fastcal.nn._head import Head
from fastcal.nn._natural_posterior import NaturalPosteriorHead
from fastcal.objectives import LossObjective, Objective, is_anchored, resolve


class Classifier(nn.Module):
    """A backbone, a head and a training objective as one module.

    ``model(x)`` gives log-probabilities, and ``model(x, labels)`` the training loss.
    Both go through ``forward``, so DistributedDataParallel and ``torch.compile`` see all of it.
    The probabilities are the ones to deploy: with a calm loss, Psi is already applied. In
    evaluation mode, those of any family but softmax level off below 1e-5 / C.

    Args:
        backbone: Any module from inputs to features [..., in_features]. It runs once per call.
        head: A :class:`DistributionHead`, :class:`AnchoredHead` or :class:`NaturalPosteriorHead`.
        objective: One from :mod:`fastcal.objectives` or :mod:`fastcal.losses`, or its name, such as
            ``"nll"``, ``"mmd"``, ``"icald"`` or ``"focal"``. The default is ICALD for an anchored
            head, the natural posterior loss for that head, and otherwise NLL.

    Attributes:
        loss: The model's own copy of a loss given as ``objective``, and otherwise None.

    Example:
        >>> model = fastcal.nn.Classifier(torch.nn.Linear(4, 16), fastcal.nn.AnchoredHead(16, 3))
        >>> model(torch.zeros(8, 4), torch.zeros(8, dtype=torch.long)).backward()
    """

    def __init__(
        self, backbone: nn.Module, head: Head, objective: Objective | Loss | str | None = None
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone must be a torch.nn.Module, got {type(backbone).__name__}")
        if not isinstance(head, Head):
            raise TypeError(
                "head must be a DistributionHead, an AnchoredHead or a NaturalPosteriorHead, "
                f"got {type(head).__name__}"
            )
        if objective is None:
            objective = _default_objective(head)
        self.backbone, self.objective = backbone, resolve(objective)
        self.head = head  # type: ignore[misc]  # nn.Module stores it, so there is no setter.
        self.objective._check_head(head)
        # As a submodule, the loss follows the model's mode and device, and is in its state_dict.
        self.loss: Loss | None = None
        if isinstance(self.objective, LossObjective):
            self.loss = self.objective._own_loss(head).to(next(head.parameters()).device)

    @property
    def head(self) -> Any:
        """The head, or the wrapper that has since been put around it."""
        head: Any = self._modules["head"]
        # A wrapper such as PEFT's passes reads on to the head, but keeps what is assigned to it.
        if "anchor" in head.__dict__ and is_anchored(head):
            head.set_anchor(head.__dict__.pop("anchor"))
        return head

    def forward(self, x: Any, labels: Tensor | None = None) -> Tensor:
        """Return the predicted log-probabilities or, given labels, the training loss.

        Args:
            x: Whatever the backbone takes.
            labels: Class indices, one for each row of features.

        Returns:
            [..., C] without labels, and a scalar with them.
        """
        features = self.backbone(x)
        if labels is None:
            return self.log_probs_from(features)
        return self.objective(self.head, features, labels)

    def log_probs_from(self, features: Tensor, anchors: Tensor | None = None) -> Tensor:
        """Return what ``model(x)`` does, from features that the backbone has already given.

        Args:
            features: Of shape [..., in_features].
            anchors: For an anchored head, [K] or [..., K]; by default its own anchor.

        Returns:
            Log-probabilities [..., C], or [..., K, C] at ``anchors``.
        """
        head = self.head
        if anchors is not None and not is_anchored(head):
            raise TypeError(f"anchors need an AnchoredHead, got {type(head).__name__}")
        if isinstance(self.objective, LossObjective):
            log_probs = self.objective.log_probs(head, features, anchors)
        else:
            log_probs = head(features) if anchors is None else head(features, anchors=anchors)
        # The floor comes after Psi, which would magnify it. Training keeps the exact gradient.
        is_exact = self.training or head.family == "softmax"
        return log_probs if is_exact else _soft_floor(log_probs, head.num_classes)

    def set_progress(self, epochs_done: float) -> None:
        """Move the schedule of a loss that has one. ``Trainer`` calls this before each step.

        Args:
            epochs_done: The number of epochs so far, which may be fractional.
        """
        if isinstance(self.loss, EvidentialLoss):
            self.loss.set_progress(epochs_done)

    def extra_repr(self) -> str:
        return f"objective={self.objective}" if self.loss is None else ""

    def _save_to_state_dict(self, *arguments: Any) -> None:
        _ = self.head  # This hands it an anchor that its wrapper holds, in time to be saved.
        super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        _ = self.head  # Otherwise such an anchor would later replace the one that is loaded.
        super()._load_from_state_dict(*arguments)


def _soft_floor(log_probs: Tensor, classes: int) -> Tensor:
    """Make values under ln(1e-5 / C) fall logarithmically. No probability moves by 5e-6.

    A learned scale makes log-probabilities exponential in the features, and no data supports
    their depth. One stray row at -300 would outweigh the NLL of a thousand others.
    """
    floor = math.log(1e-5 / classes)
    depth = (floor - log_probs).relu()
    return (bounded(log_probs, floor) - (4 * depth).log1p() / 4).log_softmax(-1)


def _default_objective(head: Head) -> str:
    if isinstance(head, NaturalPosteriorHead):
        return "natural_posterior"
    return "icald" if is_anchored(head) else "nll"
