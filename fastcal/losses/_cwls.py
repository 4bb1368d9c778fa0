"""Class-wise loss scaling."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.module_tracker import ModuleTracker

from fastcal._core import check_flag, check_number
from fastcal.losses._initialising import SelfInitialising
from fastcal.losses._log_space import is_label, pick
from fastcal.losses._loss import Loss

_ABSENT = -1.0  # It stands for the loss of a class with no rows.


@dataclass(eq=False, repr=False)
class CWLSLoss(Loss, SelfInitialising):
    """Class-wise loss scaling: a weighted sum of each class's mean cross-entropy L_c.

    It is the sum over classes of (1 + w_c) L_c. Here w_c = beta (sigmoid(u_c / alpha) - 1/2)
    carries no gradient, and u is L standardised over the classes in the batch. That sum is the
    ``"mean"`` reduction; ``"none"`` gives rows that average to it. Every class counts alike, which
    shifts probabilities toward the rare ones.

    From Jung, Seo, Jeong and Choi, "Scaling of Class-wise Training Losses for Post-hoc
    Calibration".

    Args:
        alpha: The starting width of the sigmoid.
        beta: The starting range of the weights, at most 2.
        fit: Whether to fit both, once, from the first two successive batches in training mode
            that have two classes in common.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: It must be None, since this loss sets the weights of the classes itself.

    Attributes:
        alpha_: The alpha in use, a buffer.
        beta_: The beta in use, a buffer.

    Example:
        >>> loss = fastcal.losses.CWLSLoss(fit=False)
        >>> loss(torch.zeros(2, 2), torch.tensor([0, 1]))  # Each class adds ln 2.
        tensor(1.3863)
    """

    alpha: float = 1.0
    beta: float = 1.5
    _: KW_ONLY
    fit: bool = True
    alpha_: Tensor = field(init=False)
    beta_: Tensor = field(init=False)
    fitted: Tensor = field(init=False)
    last_losses: Tensor = field(init=False)
    _has_grown = False  # It says whether last_losses is longer than in a new loss.

    def _configure(self) -> None:
        if self.weight is not None:
            raise ValueError("CWLSLoss sets the classes' weights itself, and takes no weight")
        check_flag("fit", self.fit)
        self.alpha = check_number("alpha", self.alpha, 0, strict=True)
        self.beta = check_number("beta", self.beta, 0, 2)
        self.fit = bool(self.fit)
        self.register_buffer("alpha_", torch.tensor(self.alpha))
        self.register_buffer("beta_", torch.tensor(self.beta))
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("last_losses", torch.empty(0))
        self._known_fitted = False  # It spares later steps a read from the device.

    def _initial_values(self) -> list[tuple[Tensor, Tensor | float]]:
        scaling = [(self.alpha_, self.alpha), (self.beta_, self.beta)]
        return [*scaling, (self.fitted, False), (self.last_losses, _ABSENT)]

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        losses = -pick(logits.log_softmax(-1), labels)
        # The sum is masked, since index_add on a GPU adds in no fixed order.
        members = (is_label(logits, labels) & counted.unsqueeze(-1)).reshape(-1, logits.shape[-1])
        sizes = members.sum(0)
        present, sizes = sizes > 0, sizes.clamp(min=1)
        class_losses = torch.where(members, losses.detach().reshape(-1, 1), 0).sum(0) / sizes
        observed = class_losses.masked_fill(~present, _ABSENT)
        is_compiling = torch.compiler.is_compiling()
        # Activation checkpointing runs a batch again during the backward pass. It is no new batch.
        is_replay = not is_compiling and ModuleTracker().is_bw
        if self.training and self.fit and not (self._known_fitted or is_replay):
            (torch.compiler.disable(self._observe) if is_compiling else self._observe)(observed)
        alpha, beta = self.alpha_.to(losses), self.beta_.to(losses)
        if is_replay and observed.shape == self.last_losses.shape:
            # The first batch had the starting values, even if the second has been fitted since.
            is_first = (observed.to(self.last_losses) == self.last_losses).all()
            alpha, beta = alpha.where(~is_first, self.alpha), beta.where(~is_first, self.beta)
        weights = 1 + beta * ((_standardise(class_losses, present) / alpha).sigmoid() - 0.5)
        return losses * pick((weights * counted.sum() / sizes).expand_as(logits), labels)

    def _observe(self, losses: Tensor) -> None:
        self._known_fitted = bool(self.fitted)
        if self._known_fitted or not losses.isfinite().all() or (losses == _ABSENT).all():
            return
        self._has_grown |= not len(self.last_losses)
        self._reserve(len(losses))
        before, after = self.last_losses.cpu().double(), losses.cpu().double()
        if ((before != _ABSENT) & (after != _ABSENT)).sum() < 2:
            self.last_losses.copy_(losses)
            return
        alpha, beta = _fit_scaling(before, after, self.alpha, self.beta)
        self.alpha_.fill_(alpha)
        self.beta_.fill_(beta)
        self.fitted.fill_(True)
        self._known_fitted = True

    def _reserve(self, classes: int) -> None:
        """Sizes the state. ``Classifier`` does so at once, so that its shapes never change."""
        if len(self.last_losses) != classes:
            self.last_losses = self.last_losses.new_full((classes,), _ABSENT)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        if self._has_grown and self._known_fitted:  # from_pretrained expects a new loss's shapes.
            destination[f"{prefix}last_losses"] = self.last_losses.new_empty(0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._reserve(len(state_dict.get(f"{prefix}last_losses", self.last_losses)))
        self._known_fitted = False
        super()._load_from_state_dict(state_dict, prefix, *args)


def _standardise(losses: Tensor, present: Tensor) -> Tensor:
    """Standardises the losses of the classes present. Ones that differ only by rounding give 0."""
    count = present.sum()
    mean = torch.where(present, losses, 0).sum() / count.clamp(min=1)
    deviations = torch.where(present, losses - mean, 0)
    spread = (deviations.square().sum() / (count - 1).clamp(min=1)).sqrt()
    return torch.where(spread > 8 * torch.finfo(losses.dtype).eps * mean, deviations / spread, 0)


def _fit_scaling(before: Tensor, after: Tensor, alpha: float, beta: float) -> tuple[float, float]:
    """The alpha and beta whose weights best level the class losses, given one step's change."""
    from scipy.optimize import minimize  # Importing fastcal should not wait for SciPy.

    present = after != _ABSENT
    both = present & (before != _ABSENT)
    scores = _standardise(after, present)[both].numpy()
    offsets, changes = (
        (before - after[present].mean())[both].numpy(),
        (after - before)[both].numpy(),
    )

    def unevenness(point: np.ndarray) -> float:
        weights = point[1] / 2 * np.tanh(scores / point[0] / 2)
        return float(np.linalg.norm(offsets - weights * changes))

    box = np.array([[0.1, math.log(len(after)) / 2], [1.5, 2.0]])
    start = np.clip([alpha, beta], *box.T)
    # One step changes the losses little, and the default tolerance would stop at the start.
    found = minimize(unevenness, start, method="SLSQP", bounds=box, tol=1e-12).x.clip(*box.T)
    alpha, beta = min(start, found, key=unevenness).tolist()
    return alpha, beta
