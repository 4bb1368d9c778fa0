"""The binned calibration errors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from fastcal import reference
from fastcal._core import (
    Array,
    Data,
    check_choice,
    check_confidence,
    check_flag,
    check_integer,
    in_kind,
    to_host,
)
from fastcal.metrics._bins import (
    NORMS,
    bin_pairs,
    bin_totals,
    check_bins,
    over_sets,
    pair_totals,
)
from fastcal.metrics._copies import read_units
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import Options, read
from fastcal.ops import new_sums, tally


@metric
def ece(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    binning: str = "width",
    norm: str = "l1",
    debiased: bool = False,
    **options: Unpack[Options],
) -> float:
    """The expected calibration error: the gap between forecast and frequency, bin by bin.

    Noise alone makes it positive, so read it beside :func:`ece_noise_floor`.

    Args:
        bins: Their number. They are (a, b], and the first includes 0.
        level: The forecast that is judged. ``"positive"``, the default with two classes, is that of
            class 1. ``"top_label"``, the default otherwise, is the largest. ``"marginal"`` takes
            each class in turn, and joins their errors under the same norm.
        binning: ``"width"`` for equal widths, or ``"mass"`` for equal numbers of rows. Equal
            forecasts always share a bin.
        norm: ``"l1"`` for the mean gap, ``"l2"`` for the root mean square, or ``"max"``.
        debiased: With ``norm="l2"``, subtracts each bin's sampling variance, after Kumar, Liang and
            Ma, "Verified Uncertainty Calibration".

    Returns:
        A number from 0 (perfect) to 1.

    Example:
        >>> fastcal.metrics.ece([0.95, 1.0], [1, 0], bins=10)
        0.475
    """
    check_choice("norm", norm, NORMS)
    check_flag("debiased", debiased)
    if debiased and norm != "l2":
        raise ValueError(f"debiased=True needs norm='l2', got norm={norm!r}")
    if debiased:
        rows = read_units(probs, labels, options, ())
    else:
        rows = read(probs, labels, options, (), soft=True)
    totals = bin_totals(rows, level, bins, binning, not debiased)
    return float(over_sets(totals.debiased_squares() if debiased else totals.errors(norm), norm))


@metric
def squared_ece(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    binning: str = "width",
    **options: Unpack[Options],
) -> float:
    """The debiased L2 :func:`ece` before it is clamped at 0 and rooted, which bring bias back.

    It is about 0 on average for a calibrated model, and so is the one to average over runs.

    Args:
        bins, level, binning: As in :func:`ece`.

    Returns:
        A number that is at most 1, and can be negative.

    Example:
        >>> round(fastcal.metrics.squared_ece([0.9] * 4, [1, 1, 0, 0]), 4)
        0.0767
    """
    totals = bin_totals(read_units(probs, labels, options, ()), level, bins, binning)
    return float(totals.debiased_squares().mean())


@metric
def ece_by_class(
    probs: Data, labels: Data, *, bins: int = 15, binning: str = "width", **options: Unpack[Options]
) -> Array | Tensor:
    """The ECE of each class's probability, over all rows. It shows which classes are off.

    For class c it is :func:`ece` of ``probs[:, c]`` against ``labels == c``.

    Args:
        bins, binning: As in :func:`ece`.

    Returns:
        [C] in float64, each from 0 to 1: a tensor if ``probs`` is one, and otherwise an array.

    Example:
        >>> fastcal.metrics.ece_by_class([[0.5, 0.25, 0.25]] * 2, [0, 1])
        array([0.  , 0.25, 0.25])
    """
    predictions = read(probs, labels, options, (), soft=True)
    errors = bin_totals(predictions, "marginal", bins, binning, brief=True).errors("l1")
    return in_kind(errors, predictions.device)


@metric
def classwise_ece(
    probs: Data, labels: Data, *, bins: int = 15, binning: str = "width", **options: Unpack[Options]
) -> float:
    """The mean of :func:`ece_by_class`, which is :func:`ece` at the marginal level.

    Args:
        bins, binning: As in :func:`ece`.

    Returns:
        A number from 0 (perfect) to 1.

    Example:
        >>> round(fastcal.metrics.classwise_ece([[0.5, 0.25, 0.25]] * 2, [0, 1]), 3)
        0.167
    """
    return ece(probs, labels, bins=bins, level="marginal", binning=binning, **options)


@metric
def simplex_ece(probs: Data, labels: Data, *, edges: int = 15, **options: Unpack[Options]) -> float:
    """The L1 gap between mean forecast and mean one-hot label, over cells of the simplex.

    A constant forecast of the class shares scores about 0, so show :func:`brier` beside it. With
    many classes few rows share a cell, and noise dominates.

    Args:
        edges: Every coordinate is cut at this many equally spaced edges, 0 and 1 among them.

    Returns:
        A number from 0 to 2.

    Example:
        >>> fastcal.metrics.simplex_ece([[0.5, 0.25, 0.25]] * 2, [0, 1])
        0.5
    """
    if check_integer("edges", edges, 2) > 10**6:
        raise ValueError(f"edges must be at most 1000000, got {edges}")
    predictions = read(probs, labels, options, soft=True)
    # A cell is named by two random sums of its coordinates, modulo 2^64. The chance that two cells
    # share both is under 2^-88.
    draws = np.random.default_rng(0).integers(-(2**63), 2**63, (2, predictions.classes))
    factors = torch.from_numpy(draws).to(predictions.labels.device)
    cells = (reference.bin_indices(chunk.probs(), edges - 1) for chunk in predictions.chunks())
    keys = torch.cat([(cell[:, None] * factors).sum(2) for cell in cells])
    names, codes = np.unique(to_host(keys).view("V16")[:, 0], return_inverse=True)
    sets = torch.from_numpy(codes).to(keys.device)
    gaps = (
        tally(new_sums(sets, len(names), 1, brief=True), pairs, sets)[..., 0].abs().sum()
        for pairs in predictions.pairs("marginal")
    )
    return float(sum(gaps)) / predictions.total


class ReliabilityBins(NamedTuple):
    """The result of :func:`reliability_bins`, with one entry for each bin that holds a row.

    Attributes:
        left, right: The bin's edges.
        rows: The number of its rows.
        forecast: Their mean forecast.
        frequency: How often the event happened in them.
        low, high: The ends of that frequency's interval.
    """

    left: Array | Tensor
    right: Array | Tensor
    rows: Array | Tensor
    forecast: Array | Tensor
    frequency: Array | Tensor
    low: Array | Tensor
    high: Array | Tensor


@metric
def reliability_bins(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    binning: str = "width",
    confidence: float = 0.95,
    **options: Unpack[Options],
) -> ReliabilityBins:
    """The bins behind :func:`ece`, with an exact binomial interval for each frequency.

    With weights or clusters it is that of the binomial which the bin amounts to.

    Args:
        bins, binning: As in :func:`ece`.
        level: ``"positive"`` or ``"top_label"``, as in :func:`ece`. For class c, pass ``probs[:,
            c], labels == c``.
        confidence: Each interval's coverage, between 0 and 1.

    Returns:
        For each bin that holds a row: its edges ``left`` and ``right``, its number of ``rows``,
        their mean ``forecast``, and the event's ``frequency`` with its interval from ``low`` to
        ``high``. They are tensors if ``probs`` is one, and otherwise arrays.

    Example:
        >>> fastcal.metrics.reliability_bins([0.1, 0.1, 0.1], [0, 0, 0]).high.round(3)
        array([0.708])
    """
    check_bins(bins)
    check_confidence(confidence)
    if level is not None:
        check_choice("level", level, ("positive", "top_label"))
    predictions = read_units(probs, labels, options)
    (pairs,) = predictions.pairs(predictions.level(level))
    indices, edges = bin_pairs(pairs, bins, binning)
    totals = pair_totals(pairs, indices, bins)
    filled = totals.rows > 0
    frequency = totals.frequencies[filled]
    columns = (
        edges[:-1][filled[0]],
        edges[1:][filled[0]],
        totals.rows[filled].astype(np.int64),
        totals.forecast[filled] / totals.weight[filled],
        frequency,
        *(ends[filled] for ends in totals.intervals(confidence)),
    )
    return ReliabilityBins(*(in_kind(column, predictions.device) for column in columns))
