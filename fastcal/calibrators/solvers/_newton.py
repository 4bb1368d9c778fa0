"""Penalised NLL of a softmax whose logits are linear in the parameters, by Newton's method."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fastcal._core import LateProgress
from fastcal.calibrators.solvers._designs import Design
from fastcal.calibrators.solvers._passes import Passes

# Draws unpenalised fits to their start, so that separable rows have one finite answer.
LEAST_PENALTY = 1e-11
_MAX_STEPS, _MAX_PRODUCTS = 100, 5000
_TOLERANCE = 1e-14  # It applies to the objective.
_FIRM_PENALTY = 1e-4  # From this penalty on, float32 resolves the flattest direction.
_LAST_GAIN = 1e-7  # A firm problem is then so near a quadratic that one unchecked step ends it.


class Batch(NamedTuple):
    """A chunk of the rows."""

    features: Tensor  # [N, C]
    masked: Tensor | None  # [N, C]: the classes whose logit is -inf
    labels: Tensor  # [N, 1]
    shares: Tensor  # [N, 1]: of the weight of all the chunks


class _Point(NamedTuple):
    params: Tensor
    objective: float
    gradient: Tensor
    least_log: float  # the least log-probability of any label
    probs: list[Tensor]  # Each batch's are kept, if they are few enough.


class Solution(NamedTuple):
    params: Tensor
    converged: bool
    separates: bool  # It is true if every row is predicted right.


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


def minimise(design: Design, batches: Passes[Batch], start: Tensor, penalty: Tensor) -> Solution:
    """Minimises the design's mean NLL, plus ``sum(penalty * (params - start)**2)``."""
    ridge, keeps = 2 * penalty.clamp(min=LEAST_PENALTY), isinstance(batches(), list)
    # The gradient decides the answer and the Hessian only the way there, so it may be rough.
    is_firm = float(penalty.min()) >= _FIRM_PENALTY
    rough = torch.float32 if is_firm else torch.float64

    def log_probs(batch: Batch, params: Tensor) -> Tensor:
        logits = design.logits(batch.features, params)
        if batch.masked is not None:
            logits.masked_fill_(batch.masked, -math.inf)
        return logits.log_softmax(1)

    def evaluate(params: Tensor) -> _Point:
        gradient, kept, parts = ridge * (params - start), [], []
        objective = _dot(gradient, params - start) / 2
        for batch in batches():
            logs = log_probs(batch, params)
            own = logs.gather(1, batch.labels)
            parts.append(torch.stack([(own * batch.shares).sum(), own.min()]))
            probs = logs.clamp_(min=-200).exp_()  # Subnormal numbers are slow.
            errors = (probs * batch.shares).scatter_add_(1, batch.labels, -batch.shares)
            gradient += design.vjp(batch.features, errors)
            kept += [probs] if keeps else []
        sums, lowest = torch.stack(parts).T
        return _Point(params, objective - float(sums.sum()), gradient, float(lowest.min()), kept)

    def newton_step(point: _Point) -> tuple[Tensor, int]:
        def curvatures() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for index, batch in enumerate(batches()):
                probs = point.probs[index] if keeps else log_probs(batch, point.params).exp_()
                probs = probs.to(rough).clamp(min=1e-15 if is_firm else 1e-90)
                yield batch.features.to(rough), probs, probs * batch.shares.to(rough)

        kept, rough_ridge = list(curvatures()) if keeps else [], ridge.to(rough)

        def product(direction: Tensor) -> Tensor:
            image = rough_ridge * direction
            for features, probs, weighted in kept or curvatures():
                moved = design.logits(features, direction).mul_(weighted)
                moved.addcmul_(probs, moved.sum(1, keepdim=True), value=-1)
                image += design.vjp(features, moved)
            return image

        moments = (design.moments(x, w.addcmul(w, p, value=-1)) for x, p, w in kept or curvatures())
        precondition = design.preconditioner(sum(moments, next(moments)), rough_ridge)
        step, used = _conjugate_gradients(product, precondition, -point.gradient.to(rough))
        return step.double(), used

    def reach(step: Tensor) -> float:
        """The mean change in a logit."""
        changes = (design.logits(x.features, step).abs_().mean(1) @ x.shares for x in batches())
        return max(float(sum(changes)), 1e-300)

    point, products, converged = evaluate(start), 0, False
    with LateProgress("scaling") as progress:
        for count in range(_MAX_STEPS):
            step, used = newton_step(point)
            gain, products = -_dot(point.gradient, step), products + used
            if converged := gain < (_LAST_GAIN if is_firm else _TOLERANCE) * (1 + point.objective):
                point = point._replace(params=point.params + step) if is_firm else point
                break
            # Saturated rows have no curvature, and so ask for absurd steps.
            length = min(1.0, (10 - point.least_log) / reach(step))
            for _ in range(60):
                trial = evaluate(point.params + length * step)
                if trial.objective <= point.objective - 1e-4 * length * gain:
                    point = trial
                    break
                length /= 2
            else:
                converged = gain < 1e-9
                break
            progress(max(count / _MAX_STEPS, min(products / _MAX_PRODUCTS, 1)))
            if products > _MAX_PRODUCTS:
                break
    are_right = (log_probs(x, point.params).argmax(1) == x.labels[:, 0] for x in batches())
    return Solution(point.params, converged, all(rows.all() for rows in are_right))
