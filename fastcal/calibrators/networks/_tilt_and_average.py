"""Tilt-and-Average."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastcal._core import (
    Array,
    LateProgress,
    Predictions,
    Seed,
    check_choice,
    check_integer,
    check_number,
    generator,
)
from fastcal.calibrators.base import Map
from fastcal.calibrators.networks._last_layer import (
    BINS,
    CRITERIA,
    KEPT_ACCURACY,
    LastLayerCalibrator,
    row_terms,
)

_LARGEST_TURN = 0.9  # radians
_TURN_SHAPE = (5, 1)  # Each turn is scaled by a draw from this beta distribution.
# The mean rotation levels off at 90 degrees, and has reached 89.99 by then.
_TURNS_PER_FEATURE = 16


def _draw_turns(width: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Plane rotations: ordered pairs of distinct coordinates [T, 2], and angles [T]."""
    count = _TURNS_PER_FEATURE * width
    first = random.integers(width, size=count)
    second = (first + random.integers(1, width, size=count)) % width
    return np.stack([first, second], 1), _LARGEST_TURN * random.beta(*_TURN_SHAPE, count)


def _disjoint_run(pairs: Array, start: int) -> slice:
    """The turns from ``start`` that share no coordinate, and so can be made at once."""
    seen: set[int] = set()
    for count, pair in enumerate(pairs[start : start + 64].tolist(), 1):
        seen.update(pair)
        if len(seen) < 2 * count:
            return slice(start, start + count - 1)
    return slice(start, start + 64)


def _duals(weight: Array) -> Array:
    """Returns columns [D, C] whose product with a rotated class vector is its angle's cosine."""
    squares = np.square(weight).sum(1)
    return np.ascontiguousarray(weight.T / np.where(squares > 0, squares, 1))


def _tilts(
    weight: Array, duals: Array, pairs: Array, turns: Array, angles: Array
) -> Iterator[Array]:
    """For each of the rising angles, weight.T after the turn whose mean rotation first exceeds it.

    It is the same array each time, turned further in place.
    """
    tilted = weight.T.copy()
    counted = weight.any(1)  # A row of zeros has no direction.
    shares = counted / max(counted.sum(), 1)
    sines, cosines = np.sin(turns)[:, None], np.cos(turns)[:, None]
    alignment, reached, done = counted.astype(float), 0.0, 0
    for angle in np.radians(angles):
        while reached <= angle and done < len(turns):
            run = _disjoint_run(pairs, done)
            i, j = pairs[run].T
            x, y = tilted[i], tilted[j]
            new_x, new_y = cosines[run] * x - sines[run] * y, sines[run] * x + cosines[run] * y
            alignments = alignment + ((new_x - x) * duals[i] + (new_y - y) * duals[j]).cumsum(0)
            rotations = np.arccos(alignments.clip(-1, 1)) @ shares
            is_past = rotations > angle
            count = int(is_past.argmax()) + 1 if is_past.any() else len(i)
            tilted[i[:count]], tilted[j[:count]] = new_x[:count], new_y[:count]
            alignment, reached, done = alignments[count - 1], rotations[count - 1], done + count
        yield tilted


def _mean(arrays: Iterator[Array]) -> Array:
    total, count = next(arrays).copy(), 1
    for array in arrays:
        total += array
        count += 1
    return total / count


def _probabilities(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, features, weight.T).softmax(-1)


@dataclass(kw_only=True, eq=False, repr=False)
class TiltAndAverage(LastLayerCalibrator, name="tilt_and_average"):
    """Replaces the last layer's weight by the mean of several randomly rotated copies.

    ``fit`` and ``predict_proba`` take the features [N, D] that the layer reads. A copy is turned in
    random coordinate planes until its class vectors have moved by more than an angle on average.
    The mean of many is about cos(angle) times the weight, so this only lowers confidence. It can
    change the predicted class, and is coarse with few features, where one turn is many degrees.

    After Cho and Youn, "Tilt and Average: Geometric Adjustment of the Last Layer for
    Recalibration". **The details are unverified**: the authors' repository holds no code, and
    summaries of the paper confirm only plane rotations, the mean rotation over classes, and
    averaging. The size of a turn (0.9 radians times a Beta(5, 1) draw) and the 10 copies have
    not been checked against it, and the search is fastcal's own.

    Args:
        layer: An ``nn.Linear``, or a tuple of its weight [C, D] and bias [C] or None. It is copied
            and never changed. A single output is the logit of class 1.
        angle: In degrees, from 0 to 90. ``"auto"`` tries every whole degree. Where the copies'
            mean loses over 1% of the accuracy on the rows of the fit, it tries cos(angle) times
            the weight and the bias instead, which changes no prediction.
        n_tilts: How many copies to average. More of them change fewer predictions.
        criterion: What the search lowers: ``"nll"``, or ``"ece"`` at the top label with 15 bins.
        random_state: For the rotations.

    Attributes:
        angle_: In degrees.
        weight_: The new weight [C, D]. A single output comes second, after a row of zeros.
        bias_: The bias [C] that goes with it.

    Example:
        >>> layer, features = torch.nn.Linear(64, 3), torch.randn(20, 64)
        >>> tilt = fastcal.calibrators.TiltAndAverage(layer, random_state=0)
        >>> tilt.fit(features, torch.arange(20) % 3).predict_proba(features).shape
        torch.Size([20, 3])
    """

    angle: float | str = "auto"
    n_tilts: int = 10
    criterion: str = "nll"
    random_state: Seed = None

    _saved = ("angle_", "weight_", "bias_")

    def _angles(self) -> Array:
        if not isinstance(self.angle, str):
            return np.array([check_number("angle", self.angle, 0, 90)])
        if self.angle != "auto":
            raise ValueError(f"angle must be a number in [0, 90] or 'auto', got {self.angle!r}")
        return np.arange(91.0)

    def _fit(self, examples: Predictions) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        angles, count = self._angles(), check_integer("n_tilts", self.n_tilts, 1)
        weight, bias = self._weight_and_bias()
        if weight.shape[1] < 2:
            raise ValueError("features must have at least 2 columns to be rotated, got 1")
        random = generator(self.random_state)
        width, duals, turned = weight.shape[1], _duals(weight), angles[angles > 0]
        copies = [_tilts(weight, duals, *_draw_turns(width, random), turned) for _ in range(count)]

        # The search is nearly all matrix products, and float32 halves their time.
        features, weights = examples.gather().float(), examples.row_weights.numpy()

        def judged(logits: Tensor) -> tuple[float, float]:
            """The weight of the right rows, and the criterion."""
            if not logits.isfinite().all():
                raise ValueError("features times layer's weight must stay within float32")
            right, bins, terms = row_terms(self.criterion, logits, examples.labels)
            return weights @ right, np.abs(np.bincount(bins, weights * terms, BINS)).sum()

        def logits_of(columns: Array) -> Tensor:
            return features @ torch.from_numpy(columns).float() + torch.from_numpy(bias)

        own, least = logits_of(weight.T), np.inf
        needed = KEPT_ACCURACY * judged(own)[0] if len(angles) > 1 else 0
        with LateProgress("Tilting") as progress:
            for done, angle in enumerate(angles, 1):
                mean, offsets = _mean(map(next, copies)) if angle else weight.T, bias
                right, error = judged(logits_of(mean))
                if right < needed:  # The mean of endless copies has none of their noise.
                    factor = np.cos(np.radians(angle)).round(12)
                    mean, offsets = factor * weight.T, factor * bias
                    right, error = judged(factor * own)
                if right >= needed and error < least * (1 - 1e-12):
                    least, self.angle_ = error, float(angle)
                    self.weight_, self.bias_ = mean.T.copy(), offsets
                progress(done / len(angles))

    def _map(self) -> Map:
        return Map(_probabilities, weight=self.weight_, bias=self.bias_)
