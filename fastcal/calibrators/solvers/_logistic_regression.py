"""Several small logistic regressions at once, by Newton's method over chunks of rows."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fastcal.calibrators.solvers._designs import inverse_blocks
from fastcal.calibrators.solvers._newton import LEAST_PENALTY
from fastcal.calibrators.solvers._passes import Passes

_MAX_PASSES = 200
_TOLERANCE = 1e-14  # It applies to the objective.


class Regressions(NamedTuple):
    """A chunk of the rows of K regressions, each with P parameters."""

    features: Tensor  # [K, P, N]
    signs: Tensor  # [K, N]: 1 where the outcome is true, and otherwise -1
    weights: Tensor  # [K, N]


class Regressed(NamedTuple):
    """The results of K regressions, which lie along the first axis of each field."""

    params: Tensor
    objective: Tensor
    converged: Tensor
    separates: Tensor  # It is true where every row is predicted right.


def regress(chunks: Passes[Regressions], used: Tensor, guess: Tensor) -> Regressed:
    """Minimises each mean log loss over the parameters where ``used`` [P] is 1, from ``guess``."""
    sums = [(x.weights.sum(1), x.features.square() @ x.weights[..., None]) for x in chunks()]
    totals, squares = (torch.stack(parts).sum(0) for parts in zip(*sums, strict=True))
    # The solver's parameters are those of features of unit size, on which the ridge is even.
    units = used / (squares[..., 0] / totals[:, None]).sqrt().clamp(min=1e-6)
    ridge = torch.full_like(units, 2 * LEAST_PENALTY)

    def evaluate(params: Tensor) -> list[Tensor]:
        """The objective, its gradient and Hessian, and the least margin of any row."""
        parts = []
        for features, signs, weights in chunks():
            margins = ((params * units)[:, None] @ features)[:, 0].mul_(signs)
            misses = (-margins).clamp_(min=-200).sigmoid_()  # Subnormal numbers are slow.
            pulls = weights * misses
            parts.append(
                (
                    (weights * F.logsigmoid(margins)).sum(1),
                    (features @ (pulls * signs)[..., None])[..., 0],
                    (features * pulls.mul_(1 - misses)[:, None]) @ features.mT,
                    margins.amin(1),
                )
            )
        likelihood, pull, curvature, margins = map(torch.stack, zip(*parts, strict=True))
        return [
            (ridge * params**2).sum(1) / 2 - likelihood.sum(0) / totals,
            ridge * params - pull.sum(0) * units / totals[:, None],
            curvature.sum(0) * units[:, None] * units[..., None] / totals[:, None, None],
            margins.amin(0),
        ]

    def keep_where(is_better: Tensor, new: list[Tensor], old: list[Tensor]) -> list[Tensor]:
        pairs = zip(new, old, strict=True)
        return [a.where(is_better.view(-1, *[1] * (a.ndim - 1)), b) for a, b in pairs]

    zeros, start = torch.zeros_like(units), (guess / units).where(used > 0, 0)
    state, trial = [zeros, *evaluate(zeros)], [start, *evaluate(start)]
    state, damping = keep_where(trial[1] < state[1], trial, state), torch.ones_like(totals)
    for _ in range(_MAX_PASSES):
        params, objective, gradient, hessian, margin = state
        step = -(inverse_blocks(hessian, ridge) @ gradient[..., None])[..., 0]
        gain = -(gradient * step).sum(1)
        is_stuck = damping < 1e-18  # Rounding hides whatever is left to gain.
        converged = (gain < _TOLERANCE * (1 + objective)) | (is_stuck & (gain < 1e-9))
        if (converged | is_stuck).all():
            break
        # Saturated rows have no curvature, and so ask for absurd steps.
        length = damping * ((20 - 2 * margin.clamp(max=0)) / step.abs().sum(1)).clamp(max=1)
        moved = params + length[:, None] * step
        trial = [moved, *evaluate(moved)]
        is_better = (trial[1] <= objective - 1e-4 * length * gain) & ~converged
        state, damping = keep_where(is_better, trial, state), (damping / 2).where(~is_better, 1)
    return Regressed(state[0] * units, state[1], converged, state[4] > 0)
