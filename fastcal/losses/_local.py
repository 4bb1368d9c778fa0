"""Losses l(q) of the label's probability alone, and their Psi transform."""

import math
import warnings
from collections.abc import Callable

from torch import Tensor

from fastcal._core import check_flag
from fastcal.losses._log_space import LOG_ZERO, log_complements, log_rest, pick
from fastcal.losses._loss import Loss
from fastcal.losses._probabilities import checked_probs, safe_log


class Local(Loss):
    """The base of the losses l(q) that depend only on the label's probability q.

    From Bao and Charoenphakdee, "Calm Composite Losses: Being Improper Yet Proper Composite".

    Attributes:
        is_calm: Whether l' < 0, l'' > 0 and l' tends to -infinity at 0. Psi is then a bijection.
    """

    is_calm = False

    def psi(self, probs: Tensor, *, from_logits: bool = False) -> Tensor:
        """Return the class probabilities behind the outputs of a model trained with this loss.

        Psi(p)_y is 1 / l'(p_y), normalised over the classes. It warns if the loss is not calm.

        Args:
            probs: The model's softmax, of shape [..., C] or with the classes on ``class_dim``.
            from_logits: Whether ``probs`` holds logits instead.

        Returns:
            Probabilities of the same shape.

        Example:
            >>> fastcal.losses.GeneralizedCELoss(gamma=0.5).psi(torch.tensor([0.9, 0.1]))
            tensor([0.7500, 0.2500])
        """
        check_flag("from_logits", from_logits)
        if from_logits:
            log_probs = self._moved("probs", probs).log_softmax(-1)
        else:
            advice = "pass from_logits=True for logits"
            log_probs = safe_log(checked_probs("probs", probs, self.class_dim, advice))
        if not self.is_calm:
            warnings.warn(
                f"{self!r} is not calm, so Psi is not a bijection and need not recover the class "
                "probabilities.",
                stacklevel=2,
            )
        return self._moved_back(self._log_psi(log_probs).exp())

    def _loss(self, log_q: Tensor, log_rest: Callable[[], Tensor]) -> Tensor:
        """l(q), element by element. ``log_rest`` gives ln(1 - q) with all its digits."""
        raise NotImplementedError

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        return self._loss(pick(log_probs, labels), lambda: log_rest(log_probs, labels))

    def _per_class(self, logits: Tensor, unused: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        return self._loss(log_probs.masked_fill(unused, -1), lambda: log_complements(log_probs))

    def _log_probs(self, logits: Tensor) -> Tensor:
        """ln Psi(softmax(logits)) for a calm loss, and otherwise the plain log-softmax."""
        log_probs = logits.log_softmax(-1)
        return self._log_psi(log_probs) if self.is_calm else log_probs

    def _log_psi(self, log_probs: Tensor) -> Tensor:
        weights = -self._log_slopes(log_probs.clamp(min=LOG_ZERO))
        if self.is_calm:
            weights = weights.masked_fill(log_probs == -math.inf, -math.inf)
        return weights.log_softmax(-1).to(log_probs.dtype)

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        """ln(-l'(p)) for every class, up to a constant, from finite log-probabilities."""
        raise NotImplementedError
