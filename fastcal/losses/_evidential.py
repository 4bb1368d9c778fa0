"""Evidential deep learning."""

import math
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import torch
from torch import Tensor

from fastcal._core import check_choice, check_number
from fastcal.losses._dirichlet import entropy, expected_log_loss
from fastcal.losses._initialising import SelfInitialising
from fastcal.losses._log_space import is_label, pick
from fastcal.losses._loss import Loss
from fastcal.losses._probabilities import safe_log
from fastcal.reference import widest


def _expected_squared_error(concentrations: Tensor, labels: Tensor) -> Tensor:
    total = concentrations.sum(-1, keepdim=True)
    means = concentrations / total
    errors = means - is_label(means, labels).to(means.dtype)
    return (errors.square() + means * (1 - means) / (total + 1)).sum(-1)


def _log_loss_of_mean(concentrations: Tensor, labels: Tensor) -> Tensor:
    return concentrations.sum(-1).log() - pick(concentrations, labels).log()


_DATA_TERMS = {
    "squared": _expected_squared_error,
    "digamma": expected_log_loss,
    "log": _log_loss_of_mean,
}
_EVIDENCE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "softplus": torch.nn.functional.softplus,
    "exp": lambda outputs: (outputs / 10).clamp(-10, 10).exp(),
}


@dataclass(eq=False, repr=False)
class EvidentialLoss(Loss, SelfInitialising):
    """The evidential loss: a Dirichlet data term, plus a penalty on evidence for wrong classes.

    It reads raw outputs z, not log-probabilities, as Dirichlet(a) with a = 1 + evidence(z). The
    prediction is a / S, where S is the sum of a, from :meth:`log_probs`. The penalty's weight is 0
    until :meth:`set_progress` is called, as ``Trainer`` does. From Sensoy, Kaplan and Kandemir,
    "Evidential Deep Learning to Quantify Classification Uncertainty".

    Args:
        data_term: ``"squared"`` is the expected squared error, ``"digamma"`` the expected log
            loss, and ``"log"`` the log loss of a / S.
        evidence: ``"relu"``, ``"softplus"``, or ``"exp"`` for exp(z / 10) with z kept within 100
            of 0. By default softplus for the squared error and otherwise exp. The paper's ReLU
            passes no gradient to a negative output, and can lose whole classes for good.
        annealing_epochs: The penalty's weight rises from 0 to 1 over this many epochs.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.EvidentialLoss(evidence="relu")(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.6667)
    """

    data_term: str = "squared"
    _: KW_ONLY
    evidence: str | None = None
    annealing_epochs: float = 10.0
    epochs_done: Tensor = field(init=False)

    def _configure(self) -> None:
        check_choice("data_term", self.data_term, _DATA_TERMS)
        if self.evidence is None:
            self.evidence = "softplus" if self.data_term == "squared" else "exp"
        check_choice("evidence", self.evidence, _EVIDENCE)
        self.annealing_epochs = check_number("annealing_epochs", self.annealing_epochs, 0)
        self.register_buffer("epochs_done", torch.tensor(0.0))

    def set_progress(self, epochs_done: float) -> None:
        """Move the penalty's schedule. In evaluation mode this warns and does nothing.

        Args:
            epochs_done: The number of epochs so far, which may be fractional.
        """
        epochs_done = check_number("epochs_done", epochs_done, 0)
        if self.training:
            self.epochs_done.fill_(epochs_done)
        else:
            warnings.warn(
                "set_progress does nothing in evaluation mode; call train() first.", stacklevel=2
            )

    def uncertainty(self, logits: Tensor) -> Tensor:
        """Return the uncertainty mass, C / S.

        Args:
            logits: Raw outputs, [..., C] or with the classes on ``class_dim``.

        Returns:
            A value for each row: 1 without evidence, and toward 0 with much of it.
        """
        concentrations = self._concentrations(self._moved("logits", logits))
        return (concentrations != 0).sum(-1) / concentrations.sum(-1)

    def _initial_values(self) -> list[tuple[Tensor, Tensor | float]]:
        return [(self.epochs_done, 0.0)]

    def _log_probs(self, logits: Tensor) -> Tensor:
        return safe_log(self._concentrations(logits)).log_softmax(-1)

    def _concentrations(self, logits: Tensor) -> Tensor:
        return (1 + _EVIDENCE[str(self.evidence)](logits)).masked_fill(logits == -math.inf, 0)

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        concentrations = self._concentrations(widest(logits))
        misleading = concentrations.masked_fill(is_label(logits, labels), 1)
        classes = (misleading != 0).sum(-1).to(misleading.dtype)
        # This is the KL divergence from the uniform Dirichlet.
        divergence = -entropy(misleading) - classes.lgamma()
        if self.annealing_epochs:
            weight = (self.epochs_done.to(divergence) / self.annealing_epochs).clamp(max=1)
            divergence = weight * divergence
        return _DATA_TERMS[self.data_term](concentrations, labels) + divergence
