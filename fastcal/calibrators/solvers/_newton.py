"""Penalised NLL of a softmax whose logits are linear in the parameters, by Newton's method."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fastcal._core import LateProgress

# Draws unpenalised fits to their start, so that separable rows have one finite answer.
LEAST_PENALTY = 1e-11
_MAX_STEPS, _MAX_PRODUCTS = 100, 5000
_TOLERANCE = 1e-14  # of the objective
_FIRM_PENALTY = 1e-4  # from here on, float32 resolves the flattest direction
_LAST_GAIN = 1e-7  # a firm problem is then so near a quadratic that one unchecked step ends it


class Design(Protocol):
    features: Tensor

    def __init__(self, features: Tensor) -> None: ...

    def logits(self, params: Tensor) -> Tensor:
        """A new [N, C] tensor."""

    def pull_back(self, upstream: Tensor) -> Tensor:
        """The transpose of ``logits``."""

    def preconditioner(self, curvature: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        """Near the Hessian's inverse, given its diagonal in the logits and in the penalty."""


class Solution(NamedTuple):
    params: Tensor
    objective: float
    converged: bool
    separates: bool  # every row is predicted right


def _dot(first: Tensor, second: Tensor) -> float:
    return float(torch.dot(first.reshape(-1), second.reshape(-1)))


def _conjugate_gradients(
    product: Callable[[Tensor], Tensor], precondition: Callable[[Tensor], Tensor], target: Tensor
) -> tuple[Tensor, int]:
    """Stops by the preconditioned residual, which unlike SciPy's rule ignores features' scales."""
    solution, residual = torch.zeros_like(target), target.clone()
    direction = precondition(residual)
    size = _dot(residual, direction)
    enough, count = size * min(0.1, max(math.sqrt(size), 1e-4)), 0
    while size > enough and count < 2 * target.numel() + 10 and count < _MAX_PRODUCTS // 10:
        image, count = product(direction), count + 1
        curvature = _dot(direction, image)
        if not curvature > 0:
            break
        solution.add_(direction, alpha=size / curvature)
        residual.sub_(image, alpha=size / curvature)
        steepest = precondition(residual)
        size, before = _dot(residual, steepest), size
        direction = steepest.add_(direction, alpha=size / before)
    return solution, count


def minimise(
    design: Design, offset: Tensor, labels: Tensor, weights: Tensor, penalty: Tensor
) -> Solution:
    """Of the mean NLL at ``offset + design.logits(params)``, plus ``sum(penalty * params**2)``."""
    shares, labels = (weights / weights.sum())[:, None], labels[:, None]
    ridge = 2 * penalty.clamp(min=LEAST_PENALTY)
    # The gradient decides the answer and the Hessian only the way there, so it may be rough.
    is_firm = float(penalty.min()) >= _FIRM_PENALTY
    rough = type(design)(design.features.float()) if is_firm else design
    rough_ridge, rough_shares = ridge.to(rough.features.dtype), shares.to(rough.features.dtype)

    def evaluate(params: Tensor, logits: Tensor) -> tuple[float, Tensor]:
        logs = logits.log_softmax(1)
        return _dot(ridge * params, params) / 2 - _dot(logs.gather(1, labels), shares), logs

    def newton_step(probs: Tensor, gradient: Tensor) -> tuple[Tensor, int]:
        probs = probs.float().clamp_(min=1e-15) if is_firm else probs
        weighted = probs * rough_shares

        def product(direction: Tensor) -> Tensor:
            moved = rough.logits(direction).mul_(weighted)
            moved.addcmul_(probs, moved.sum(1, keepdim=True), value=-1)
            return rough.pull_back(moved).addcmul_(rough_ridge, direction)

        precondition = rough.preconditioner(
            weighted.addcmul(weighted, probs, value=-1), rough_ridge
        )
        step, used = _conjugate_gradients(product, precondition, -gradient.to(probs.dtype))
        return step.double(), used

    params, products, converged = torch.zeros_like(ridge), 0, False
    objective, logs = evaluate(params, offset)
    with LateProgress("scaling") as progress:
        for count in range(_MAX_STEPS):
            probs = logs.clamp(min=-200).exp_()  # subnormal numbers are slow
            errors = (probs * shares).scatter_add_(1, labels, -shares)
            gradient = design.pull_back(errors) + ridge * params
            step, used = newton_step(probs, gradient)
            gain, products = -_dot(gradient, step), products + used
            if converged := gain < (_LAST_GAIN if is_firm else _TOLERANCE) * (1 + objective):
                params = params + step if is_firm else params
                break
            # Saturated rows have no curvature, and so ask for absurd steps.
            moved = design.logits(step)
            reach = max(float(moved.abs().mean()), 1e-300)
            length = min(1.0, (10 - float(logs.gather(1, labels).min())) / reach)
            for _ in range(60):
                trial = evaluate(params + length * step, logs.add(moved, alpha=length))
                if trial[0] <= objective - 1e-4 * length * gain:
                    params, (objective, logs) = params + length * step, trial
                    break
                length /= 2
            else:
                converged = gain < 1e-9
                break
            progress(max(count / _MAX_STEPS, min(products / _MAX_PRODUCTS, 1)))
            if products > _MAX_PRODUCTS:
                break
    return Solution(params, objective, converged, bool((logs.argmax(1) == labels[:, 0]).all()))
