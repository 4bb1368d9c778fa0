"""Spline calibration of each class against the rest."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.optimize import isotonic_regression
from scipy.special import expit
from torch import Tensor

from fastcal._core import Array, Predictions, check_flag
from fastcal.calibrators.base import Calibrator, Map, Scores, log_floor, masked_classes
from fastcal.calibrators.binning import log_odds
from fastcal.calibrators.solvers import KNOTS, Curve, smoothing_spline

_KNOWN_SLOPE = 4  # This is the precision of a slope with a standard error of a half.


def _odds(scores: Scores, floor: float) -> Tensor:
    """Return log-odds [maps, N]: those of class 1 of two, or else of each class."""
    odds = log_odds(scores.log_probs(floor).exp())
    return (odds[:, 1:] if odds.shape[1] == 2 else odds).T


def _spline(scores: Scores, knots: Tensor, coefficients: Tensor, floor: float) -> Tensor:
    odds = _odds(scores, floor)
    # A binary search in plain ops counts the knots below each score, so that the map exports.
    piece = torch.zeros_like(odds, dtype=torch.int64)
    for bit in reversed(range(KNOTS.bit_length())):
        piece = piece + 2**bit * (odds >= knots.gather(1, piece + (2**bit - 1))).long()
    past = odds - knots.gather(1, (piece - 1).clamp(min=0))
    logits = coefficients[0].gather(1, piece)
    for power in range(1, 4):
        logits = logits * past + coefficients[power].gather(1, piece)
    if len(knots) == 1:
        return torch.cat([-logits.T, logits.T], 1).sigmoid()
    return torch.nn.functional.logsigmoid(logits.T).softmax(-1)


def _pieces(curve: Curve, rising: bool) -> Array:
    """Return cubics [4, K + 1], highest power first. The first and the last are lines."""
    if rising:
        values = isotonic_regression(curve.values, weights=curve.precisions).x
        spline = PchipInterpolator(curve.knots, values)
    else:
        spline = CubicSpline(curve.knots, curve.values, bc_type="natural")
    ends = curve.knots[[0, -1]]
    centred = curve.knots - np.average(curve.knots, weights=curve.precisions)
    # Scores that hardly vary say little of a slope, so beyond them it stays near the identity's.
    trust = min(curve.precisions @ centred**2 / _KNOWN_SLOPE, 1)
    slopes = trust * spline(ends, 1) + (1 - trust)
    # A few rows can bend an end back, and a line must not carry that on to the opposite label.
    if rising or curve.precisions @ (centred * curve.values) > 0:
        slopes = slopes.clip(min=0)
    lines = np.stack([[0, 0], [0, 0], slopes, spline(ends)])
    return np.concatenate([lines[:, :1], spline.c, lines[:, 1:]], 1)


def _fit_curve(odds: Array, hits: Array, weights: Array, clusters: Array | None) -> Curve:
    curve = smoothing_spline(odds, hits, weights)
    if clusters is None:
        return curve
    # Rows whose errors go together say less, so they count for less against the penalty.
    errors = weights * (hits - expit(np.interp(odds, curve.knots, curve.values)))
    effect = np.square(np.bincount(clusters, errors)).sum() / (errors**2 @ (1 / weights) + 1e-300)
    return smoothing_spline(odds, hits, weights / effect) if effect > 1 else curve


@dataclass(kw_only=True, eq=False, repr=False)
class SplineCalibration(Calibrator, name="spline"):
    """sigmoid(f(x)) of each class's log-odds x, where f is a natural cubic spline.

    f has 31 knots at quantiles of x. It has the least NLL plus a multiple of the integral of f''²,
    and approximate leave-one-out cross-validation chooses that multiple. So it stays near Platt's
    line unless the labels ask for a bend. With more than two classes, each is fitted against the
    rest, and rows are then normalised. After Lucena, "Spline-Based Probability Calibration".

    Args:
        rising: Whether each map is kept from falling, by an isotonic regression of its values at
            the knots. With two classes, no two scores then change their order.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        knots_: [maps, 31] log-odds. Two classes need only the map of class 1.
        coefficients_: [4, maps, 32] cubics in the distance past the knot below, highest power
            first. Beyond the outer knots they are lines, which never fall if f mostly rises.

    Example:
        >>> scores, labels = [0.1] * 500 + [0.9] * 500, [0, 0, 0, 1] * 125 + [0, 1, 1, 1] * 125
        >>> fastcal.calibrate(scores, labels, "spline").predict_proba([0.9]).round(2)
        array([[0.25, 0.75]])
    """

    rising: bool = False

    _saved = ("knots_", "coefficients_", "_floor_")
    _takes_soft_labels = True

    def _fit(self, examples: Predictions) -> None:
        check_flag("rising", self.rising)
        self._floor_, masked = log_floor(examples), masked_classes(examples)
        odds = _odds(Scores.of(examples), self._floor_).contiguous().numpy()
        labels, weights = examples.labels.numpy(), examples.row_weights.numpy()
        if masked is not None:
            masked = masked | ((~masked).sum(1, keepdim=True) == 1)
        curves = []
        for label, own in enumerate(odds, examples.classes - len(odds)):
            # Rows that a mask decides teach nothing, unless there are no others.
            kept: slice | Array = slice(None)
            if masked is not None and not masked[:, label].all():
                kept = ~masked[:, label].numpy()
            clusters = None if examples.clusters is None else examples.clusters.numpy()[kept]
            curves.append(_fit_curve(own[kept], labels[kept] == label, weights[kept], clusters))
        self.knots_ = np.stack([curve.knots for curve in curves])
        self.coefficients_ = np.stack([_pieces(curve, self.rising) for curve in curves], 1)

    def _map(self) -> Map:
        return Map(_spline, knots=self.knots_, coefficients=self.coefficients_, floor=self._floor_)
