"""A user's own local loss, differentiated by autograd."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fastcal._core import IGNORE_INDEX
from fastcal.losses._local import Local
from fastcal.losses._log_space import clamp_value, pick
from fastcal.reference import widest

_NEAR_ZERO = (1e-36, 1e-72, 1e-144)  # Each is the square of the last.


class LocalLoss(Local):
    """Any loss l(q) of the label's probability q, with Psi and ``is_calm`` found by autograd.

    ``is_calm`` is a numerical check, not a proof: l' < 0 and l'' > 0 on a grid, and a slope that
    does not level off toward 0.

    Args:
        function: Maps a tensor of probabilities to their losses, element by element, with torch
            operations. It gets float64 values from 1e-154 to 1 - 2e-16, so it need not guard
            against 0 and 1.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as in ``F.cross_entropy``.
        ignore_index: Rows with this label are left out.
        class_dim: The axis of the classes, such as 1 for [B, C, H, W]; by default the last.
        weight: A factor for each class, as in ``F.cross_entropy``.

    Example:
        >>> fastcal.losses.LocalLoss(lambda q: 1 - q.sqrt()).is_calm
        True
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        *,
        reduction: str = "mean",
        ignore_index: int = IGNORE_INDEX,
        class_dim: int | None = None,
        weight: Tensor | Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            reduction=reduction, ignore_index=ignore_index, class_dim=class_dim, weight=weight
        )
        if not callable(function):
            raise TypeError(f"function must be callable, got {type(function).__name__}")
        self.function = function
        self.is_calm = self._looks_calm()

    def _per_row(self, logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        return self.function(_inside(pick(widest(logits).log_softmax(-1), labels)))

    def _per_class(self, logits: Tensor, unused: Tensor) -> Tensor:
        return self.function(_inside(widest(logits).log_softmax(-1)))

    def _log_slopes(self, log_probs: Tensor) -> Tensor:
        slopes = -_derivative(self.function, _inside(widest(log_probs)))
        # A slope may underflow near q = 1. One of the wrong sign has no Psi, and gives NaN.
        return slopes.masked_fill(slopes == 0, torch.finfo(slopes.dtype).tiny).log()

    def _looks_calm(self) -> bool:
        def slope(q: Tensor) -> Tensor:
            return _derivative(self.function, q)

        with torch.inference_mode(False), torch.enable_grad():
            grid = torch.linspace(-28, 7, 2048, dtype=torch.float64, device="cpu").sigmoid()
            losses = self.function(grid.clone().requires_grad_())
            if not (isinstance(losses, Tensor) and losses.shape == grid.shape):
                got = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
                raise TypeError(
                    f"function must return a tensor of its input's shape, (2048,), got {got}"
                )
            if not losses.requires_grad:
                raise TypeError("function must be differentiable by autograd, got a constant")
            if not ((slope(grid) < 0).all() and (_derivative(slope, grid) > 0).all()):
                return False
            first, second, third = (-slope(grid.new_tensor(_NEAR_ZERO))).tolist()
        # Toward a finite limit the steps would shrink.
        return third == math.inf or (third > second and third - second > 0.9 * (second - first))


def _inside(log_probs: Tensor) -> Tensor:
    """Probabilities off 0 and 1. The gradient passes, so a confidently wrong row still learns."""
    limits = torch.finfo(log_probs.dtype)
    return clamp_value(log_probs, math.log(limits.tiny) / 2, -limits.eps).exp()


def _derivative(function: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """Differentiates element by element, also under ``no_grad`` and ``inference_mode``.

    The result is differentiable if ``points`` is.
    """
    tracked = points.requires_grad
    with torch.inference_mode(False), torch.enable_grad():
        points = points if tracked else points.clone().requires_grad_()
        total = function(points).sum()
        if not total.requires_grad:
            return torch.zeros_like(points)
        return torch.autograd.grad(total, points, create_graph=tracked, materialize_grads=True)[0]
