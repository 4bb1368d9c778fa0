"""What the scores themselves say about how labels were meant."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr

from fastcal._core import Array

_MOST_SCORES, _MOST_CLASSES = 2_000_000, 2000
_STANDARD_ERRORS = 4


def clearly_better(hits: Array, other_hits: Array) -> bool:
    """A sign test at 1%, and by a margin that a biased model would not give."""
    wins, losses = int((hits & ~other_hits).sum()), int((other_hits & ~hits).sum())
    return wins > 2 * losses and bdtr(losses, wins + losses, 0.5) < 0.01


def looks_misordered(values: Array, labels: Array) -> bool:
    """Whether another order of the classes, found on half of the rows, fits the rest far better."""
    count = values.shape[1]
    if count > _MOST_CLASSES or len(values) < 20:
        return False
    rows = np.random.default_rng(0).permutation(len(values))[: _MOST_SCORES // count]
    values, labels = values[rows], labels[rows]
    # Whether each score is high for its class: a model's bias and scale then do not matter.
    if count == 2:
        values = values - values[:, ::-1] if np.isfinite(values).all() else values
        high = (values > np.median(values, axis=0)).astype(float)
    else:
        high = np.eye(count)[values.argmax(1)]
    high -= high.mean(0)
    half = len(rows) // 2
    affinity = 1e-9 * np.eye(count)
    np.add.at(affinity, labels[:half], high[:half])
    order = linear_sum_assignment(affinity, maximize=True)[1]
    held_out = np.arange(half, len(rows))
    gains = high[held_out, order[labels[half:]]] - high[held_out, labels[half:]]
    return bool(gains.mean() > max(_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5, 0.02))


def looks_unrelated(probs: Array, labels: Array) -> bool:
    """Whether there are rows enough to see a class's score rise with its label, and it does not."""
    lifts = (probs - probs.mean(0))[np.arange(len(labels)), labels]
    return len(labels) >= 30 and bool(lifts.mean() <= 2 * lifts.std() / len(labels) ** 0.5)
