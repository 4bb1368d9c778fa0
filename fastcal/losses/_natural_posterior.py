"""The Bayesian loss of the natural posterior network."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fastcal._core import check_number
from fastcal.losses._dirichlet import entropy, expected_log_loss
from fastcal.losses._log_space import clamp_value
from fastcal.losses._loss import Loss
from fastcal.reference import widest

LOG_EVIDENCE_BOUND = 30.0


@dataclass(eq=False, repr=False)
class NaturalPosteriorLoss(Loss):
    """The expected log loss under Dirichlet(a), less ``entropy_weight`` times its entropy.

    Its logits are each class's log-evidence, from
    :meth:`fastcal.nn.NaturalPosteriorHead.log_evidence`, and a = 1 + exp(logits). A row's total
    evidence is capped at exp(30). From Charpentier, Borchert, Zügner, Geisler and Günnemann,
    "Natural Posterior Network".

    Args:
        entropy_weight: At least 0. A larger one favours flatter Dirichlet distributions.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.NaturalPosteriorLoss(0)(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.8333)
    """

    entropy_weight: float = 1e-5

    def _configure(self) -> None:
        self.entropy_weight = check_number("entropy_weight", self.entropy_weight, 0)

    def _log_probs(self, logits: Tensor) -> Tensor:
        """ln(a / S), where S is the sum of a."""
        return _log_concentrations(logits).log_softmax(-1)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        concentrations = _log_concentrations(widest(logits)).exp()
        bonus = self.entropy_weight * entropy(concentrations)
        return expected_log_loss(concentrations, labels) - bonus


def _log_concentrations(logits: Tensor) -> Tensor:
    log_total = clamp_value(logits.logsumexp(-1, keepdim=True), -math.inf, LOG_EVIDENCE_BOUND)
    log_evidence = log_total + logits.log_softmax(-1)
    log_concentrations = -torch.nn.functional.logsigmoid(-log_evidence)
    return log_concentrations.masked_fill(logits == -math.inf, -math.inf)
