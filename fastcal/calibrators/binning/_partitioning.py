"""Iterative recursive partitioning (IRP) of the simplex."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastcal._core import (
    Array,
    LateProgress,
    Predictions,
    Seed,
    check_integer,
    check_number,
    generator,
)
from fastcal.calibrators.base import Calibrator, Map, Scores, in_fixed_order
from fastcal.calibrators.binning._one_vs_rest import (
    log_odds,
    odds_between,
    outcomes,
    plateaus,
    pool_ties,
    toward_uniform,
)
from fastcal.calibrators.binning._partition_tree import grow, mask_type

_GRID_STEPS = {3: 100, 4: 50}
_SAMPLED = 2000
_MAX_CLASSES, _MAX_CANDIDATES, _MAX_BYTES = 32, 25_000, 2**29


def simplex_grid(classes: int, steps: int) -> Array:
    firsts = np.indices((steps + 1,) * (classes - 1)).reshape(classes - 1, -1).T
    points = np.column_stack([firsts, steps - firsts.sum(1)])
    return points[points[:, -1] >= 0] / steps


def _sample(probs: Array, weights: Array, count: int, random: np.random.Generator) -> Array:
    """Draws the centre and points near rows. Uniform ones would miss the crowded corners."""
    classes, through = probs.shape[1], weights.cumsum()
    rows = probs[through.searchsorted(random.random(count) * through[-1])]
    shares = random.random((count, 1)) ** 4
    points = (1 - shares) * rows + shares * random.dirichlet(np.ones(classes), count)
    points[0] = 1 / classes
    return points


def _untied(scores: Scores) -> Tensor:
    """Tilts the probabilities, so that a row on a border always goes to the first of its cells."""
    probs = scores.probs()
    return probs - 3e-7 * torch.arange(probs.shape[1], device=probs.device, dtype=probs.dtype)


def _descend(
    scores: Scores, thresholds: Tensor, branches: Tensor, values: Tensor, depth: int
) -> Tensor:
    probs = _untied(scores)
    nodes = torch.zeros_like(probs[:, 0], dtype=torch.int64)
    for _ in range(depth):
        nodes = branches[nodes, (probs - thresholds[nodes]).argmax(1)]
    return values[nodes]


def _step(scores: Scores, cuts: Tensor, values: Tensor) -> Tensor:
    return values[torch.searchsorted(cuts, log_odds(scores.probs())[:, 1].contiguous())]


@dataclass(kw_only=True, eq=False, repr=False)
class IterativePartitioning(Calibrator, name="irp"):
    """Cuts the simplex into regions, and predicts the mean label of each (IRP).

    A threshold g cuts a region into the C cells of argmax(p - g). Each round makes the cut that
    changes the fit most, among those that leave it monotone at every threshold used so far. That
    rule is all that stops it. For two classes the result is isotonic regression, which is solved
    directly, with steps midway between the scores seen.

    It suits three or four classes and thousands of rows. With more classes few cuts keep the
    rule: from about six, often only the first, which leaves one value for each predicted class.
    The limits are 32 classes and 512 MiB for a table of rows by candidates, which is about
    100,000 rows of three classes or 22,000 of four. After Berta, Bach and Jordan, "Classifier
    Calibration with ROC-Regularized Isotonic Regression".

    Args:
        n_candidates: How many thresholds to draw near the rows, up to 25,000. By default they are
            the authors' grids, of step 1/100 for three classes and 1/50 for four, and beyond
            that 2,000 draws.
        smoothing: The share of the uniform distribution in the output. The authors add 0.05 to
            each class, which is a share of C / (C + 20).
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        random_state: For the candidates that are drawn.

    Attributes:
        n_regions_: The number of regions. One that held no rows has the value of its parent.

    Example:
        >>> scores = [[0.8, 0.1, 0.1]] * 2 + [[0.1, 0.1, 0.8]] * 2
        >>> calibrator = fastcal.calibrators.IterativePartitioning(smoothing=0)
        >>> calibrator.fit(scores, [0, 1, 2, 2]).predict_proba(scores[:1]).round(2)
        array([[0.5, 0.5, 0. ]])
    """

    n_candidates: int | None = None
    smoothing: float = 0.01
    random_state: Seed = None

    _saved = ("n_regions_", "_values_", "_cuts_", "_thresholds_", "_children_", "_depth_")

    def _fit(self, examples: Predictions) -> None:
        smoothing = check_number("smoothing", self.smoothing, 0, 1)
        random, count = generator(self.random_state), self.n_candidates
        if count is not None and check_integer("n_candidates", count, 1) > _MAX_CANDIDATES:
            raise ValueError(f"n_candidates must be at most {_MAX_CANDIDATES}, got {count}")
        if examples.classes == 2:
            values = self._fit_line(examples)
        else:
            values = self._fit_tree(examples, random)
        self._values_ = toward_uniform(torch.from_numpy(values), smoothing)

    def _fit_line(self, examples: Predictions) -> Array:
        odds = log_odds(Scores.of(examples).probs())[:, 1]
        ties = pool_ties(odds.numpy(), examples.labels.numpy() == 1, examples.row_weights.numpy())
        starts, values = plateaus(ties)
        cuts = odds_between(ties.highest[starts[1:] - 1], ties.lowest[starts[1:]])
        self._cuts_, self.n_regions_ = np.append(cuts, np.inf), len(values)
        return np.stack([1 - values, values], 1)

    def _fit_tree(self, examples: Predictions, random: np.random.Generator) -> Array:
        classes = examples.classes
        if classes > _MAX_CLASSES:
            raise ValueError(
                f"IterativePartitioning takes at most {_MAX_CLASSES} classes, got {classes}. "
                "Isotonic(pooled=True) takes any number."
            )
        steps = _GRID_STEPS.get(classes) if self.n_candidates is None else None
        count = math.comb(steps + classes - 1, steps) if steps else self.n_candidates or _SAMPLED
        most = _MAX_BYTES // (int(count) * mask_type(classes).itemsize)
        if len(examples) > most:
            raise ValueError(
                f"IterativePartitioning takes at most {most} rows with {count} candidates, got "
                f"{len(examples)}. Lower n_candidates, or use Isotonic."
            )
        examples = in_fixed_order(examples)
        probs, weights = _untied(Scores.of(examples)).numpy(), examples.row_weights.numpy()
        points = simplex_grid(classes, steps) if steps else _sample(probs, weights, count, random)
        with LateProgress("Partitioning") as progress:
            tree = grow(probs, outcomes(examples).numpy() * weights[:, None], points, progress)
        self._thresholds_, self._children_ = tree.thresholds, tree.children
        self._depth_ = tree.depth
        self.n_regions_ = int((tree.children[:, 0] == np.arange(len(tree.values))).sum())
        return tree.values

    def _map(self) -> Map:
        if len(self.classes_) == 2:
            return Map(_step, cuts=self._cuts_, values=self._values_)
        tree = {"thresholds": self._thresholds_, "branches": self._children_}
        return Map(_descend, **tree, values=self._values_, depth=self._depth_)
