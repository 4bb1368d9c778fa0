"""A line on each class's log-odds, drawn toward a common one as far as held-out rows ask.

Slopes and intercepts have a normal prior. Its variances are those under which lines fitted on each
half of the rows predict the other half best, and may be 0. The marginal likelihood would cost less,
but Laplace's approximation of it overfits classes with one or two positives.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_NONE = 1e-12  # This variance allows no change.
# The variances to try: those of the intercepts, and then those of the slopes.
_SEARCH = {1: [0.01 * 4**step for step in range(7)], 0: [0.001 * 4**step for step in range(6)]}
_ROUNDING = 1e-9
_STEPS, _TOLERANCE, _LEAST_SLOPE = 30, 0.01, 0.01


def _total(cells: Tensor) -> Tensor:
    return cells.sum((1, 2))


class _Cells(NamedTuple):
    """Cells of rows [C, 2, cells], for the outcome 0 and for the outcome 1."""

    odds: Tensor
    levers: Tensor  # These are the log-odds less their class's centre.
    weights: Tensor

    def moved(self, changes: Tensor) -> Tensor:
        """Returns the log-odds after ``changes`` [C, 2] to the slope and to the centre's."""
        return self.odds.addcmul(self.levers, changes[:, :1, None]).add_(changes[:, 1:, None])

    def loss(self, changes: Tensor) -> float:
        margins = self.moved(changes).mul_(self.odds.new_tensor([[-1], [1]]))
        return -float((F.logsigmoid(margins) * self.weights).sum())

    def fit(self, variances: Tensor, changes: Tensor) -> Tensor:
        """Returns the likeliest changes, by Newton's method from the given ones."""
        outcomes, mean = self.odds.new_tensor([[0], [1]]), changes.mean(0)
        for count in range(_STEPS):
            probs = self.moved(changes).sigmoid_()
            residuals = (outcomes - probs).mul_(self.weights)
            curvature = (1 - probs).mul_(probs).mul_(self.weights)
            gradient = torch.stack([_total(residuals * self.levers), _total(residuals)], 1)
            levered = curvature * self.levers
            mixed = _total(levered)
            hessian = [_total(levered.mul_(self.levers)), mixed, mixed, _total(curvature)]
            inverse = torch.linalg.inv(
                torch.stack(hessian, 1).view(-1, 2, 2) + (1 / variances).diag()
            )
            step = (inverse @ (gradient - (changes - mean) / variances)[..., None])[..., 0]
            # A step is trusted up to about 1 in the log-odds, and later less, so that all settle.
            size = step.abs() @ step.new_tensor([4, 1])
            changes = changes + step * (min(0.8 ** (count - 15), 1) / size).clamp(max=1)[:, None]
            # The prior's mean is that of the classes' own estimates, by their evidence, and of 0.
            evidence = 1 - inverse.diagonal(dim1=1, dim2=2) / variances
            mean = (evidence * mean + changes - mean).sum(0) / (evidence.sum(0) + 1)
            if size.max() < _TOLERANCE:
                break
        return changes


def class_lines(odds: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the slope and the bias of each class.

    Args:
        odds: [2, C, 2, cells], the log-odds of cells of rows, by half, class and outcome.
        weights: Those of the cells.
    """
    whole_odds, whole_weights = (torch.cat([*values], 2) for values in (odds, weights))
    # About the centre of a class's information, its two estimates are all but independent.
    information = whole_weights * (whole_odds.sigmoid() * (-whole_odds).sigmoid() + 1e-30)
    centres = _total(information * whole_odds) / _total(information).clamp(min=1e-300)
    *halves, whole = (
        _Cells(x, x - centres[:, None, None], w)
        for x, w in zip((*odds, whole_odds), (*weights, whole_weights), strict=True)
    )
    variances, changes = odds.new_full((2,), _NONE), [odds.new_zeros(len(centres), 2)] * 2
    least = whole.loss(changes[0])
    for place, candidates in _SEARCH.items():
        trial, tried = changes, variances.clone()
        for variance in candidates:
            tried[place] = variance
            trial = [half.fit(tried, start) for half, start in zip(halves, trial, strict=True)]
            loss = halves[0].loss(trial[1]) + halves[1].loss(trial[0])
            if loss >= least * (1 - _ROUNDING):  # With an empty half, only rounding differs.
                break
            least, changes, variances = loss, trial, tried.clone()
    found = whole.fit(variances, (changes[0] + changes[1]) / 2)
    slopes = (1 + found[:, 0]).clamp(min=_LEAST_SLOPE)
    return slopes, found[:, 1] + (1 - slopes) * centres
