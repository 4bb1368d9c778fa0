"""Histogram binning of each class against the rest."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from fastcal._core import Array, Predictions, check_choice, check_integer, check_number
from fastcal.calibrators.base import Calibrator, Map, Scores
from fastcal.calibrators.binning._one_vs_rest import (
    Ties,
    count_tables,
    join_classes,
    log_odds,
    look_up,
    odds_between,
    tie_width,
    ties_by_table,
    toward_uniform,
)
from fastcal.metrics import width_edges

_MAX_CELLS = 10**6
_ON_EDGE = 2**-23  # An edge in float32 is still this near after its row is scaled to add up to 1.


def _width_cuts(bins: int) -> Array:
    return logit(width_edges(bins)[1:-1] + _ON_EDGE)


def _mass_cuts(ties: Ties, bins: int) -> Array:
    """Does as the metrics' ``mass_edges`` in log-odds, and takes a weight of 2 as two rows."""
    through, steps = ties.weight.cumsum(), np.arange(1, bins)
    size, longer = divmod(through[-1], bins)
    rows = steps * size + np.minimum(steps, longer)
    low = ties.highest.take(through.searchsorted(rows - 0.5), mode="clip")
    high = ties.lowest.take(through.searchsorted(rows + 0.5), mode="clip")
    return np.where(high > low, odds_between(low, high), low)


def _bin(ties: Ties, bins: int, by_mass: bool) -> tuple[Array, Array, Array]:
    """The inner edges, the log-odds that stand for them, and each bin's frequency."""
    edges, cuts = width_edges(bins)[1:-1], _width_cuts(bins)
    if by_mass and len(ties.weight):
        cuts = _mass_cuts(ties, bins)
        is_on_tie = np.isin(cuts, ties.highest)
        edges, cuts = expit(cuts), np.maximum.accumulate(cuts + is_on_tie * tie_width(cuts) / 2)
    places = cuts.searchsorted(ties.lowest)
    weight, hits = (np.bincount(places, sums, bins) for sums in (ties.weight, ties.hits))
    frequencies = hits / np.where(weight > 0, weight, np.nan)
    if by_mass:  # An empty bin is then a sliver above tied scores, and belongs with them.
        frequencies = frequencies[np.maximum.accumulate(np.arange(bins) * (weight > 0))]
    return edges, cuts, frequencies


def _histogram(scores: Scores, cuts: Tensor, frequencies: Tensor, smoothing: float) -> Tensor:
    probs = scores.probs()
    values = look_up(log_odds(probs), cuts, frequencies)
    values = torch.where(values.isnan(), probs[:, -len(cuts) :], values)
    return toward_uniform(join_classes(values, probs), smoothing)


@dataclass(kw_only=True, eq=False, repr=False)
class HistogramBinning(Calibrator, name="histogram"):
    """Replaces each class's probability by how often that class was right in its bin.

    Rows are then scaled to add up to 1; two classes need only the bins of class 1. A probability
    whose bin is empty stays as it is, and so does a row in which every class maps to 0.

    It is the plainest method, and its few values are easy to audit. It keeps no order, and with
    many classes its bins hold too few rows. After Zadrozny and Elkan, "Obtaining Calibrated
    Probability Estimates from Decision Trees and Naive Bayesian Classifiers".

    Args:
        bins: For each class, up to a million in all. They are (a, b], and the first includes 0,
            as in :func:`fastcal.metrics.ece`. A score within float32 rounding of an edge of the
            equal-width bins is on it.
        binning: ``"width"`` for equal widths, or ``"mass"`` for equal numbers of rows. Equal
            scores always share a bin, and a bin that they leave empty joins the one below.
            With many classes nearly all scores are near 0, and so are the bins of equal mass.
        smoothing: The share of the uniform distribution in the output. The default only keeps
            the NLL finite; about 1 / N gives a lower one.
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        edges_: [maps, bins + 1] probabilities from 0 to 1.
        frequencies_: [maps, bins], NaN where a bin is empty.

    Example:
        >>> calibrator = fastcal.calibrators.HistogramBinning(bins=2)
        >>> calibrator.fit([0.1, 0.5, 0.9], [0, 1, 1]).predict_proba([0.3])
        array([[0.5, 0.5]])
    """

    bins: int = 15
    binning: str = "width"
    smoothing: float = 1e-09

    _saved = ("edges_", "frequencies_", "_cuts_", "_smoothing_")

    def _fit(self, examples: Predictions) -> None:
        bins, most = check_integer("bins", self.bins, 1), _MAX_CELLS // count_tables(examples)
        if bins > most:
            raise ValueError(
                f"bins must be at most {most} for {examples.classes} classes, got {bins}. "
                "Isotonic needs no bins."
            )
        check_choice("binning", self.binning, ("width", "mass"))
        self._smoothing_ = check_number("smoothing", self.smoothing, 0, 1)

        by_mass = self.binning == "mass"
        tables = [_bin(ties, bins, by_mass) for ties in ties_by_table(examples)]
        edges, cuts, self.frequencies_ = map(np.stack, zip(*tables, strict=True))
        # The padding leaves no table without a cut.
        self._cuts_ = np.pad(cuts, ((0, 0), (0, 1)), constant_values=np.inf)
        self.edges_ = np.pad(edges, ((0, 0), (1, 1)), constant_values=(0, 1))

    def _map(self) -> Map:
        return Map(
            _histogram, cuts=self._cuts_, frequencies=self.frequencies_, smoothing=self._smoothing_
        )
