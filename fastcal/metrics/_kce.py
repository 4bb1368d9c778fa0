"""The kernel calibration errors."""

import math

import numpy as np
from typing_extensions import Unpack

from fastcal._core import (
    Data,
    Predictions,
    Seed,
    check_choice,
    check_confidence,
    check_integer,
    check_number,
    generator,
    to_host,
)
from fastcal.metrics._copies import read_units
from fastcal.metrics._kernel_problem import Bandwidth, kernel_problem, quick_block_size
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import USUAL_STATS, LabelOptions, Options, read, with_stats
from fastcal.ops import MAX_WORK

_TERM_BOUND = 2  # No |h_ij| is larger, with any of the kernels.


def check_pairs(predictions: Predictions, least: int = 2) -> None:
    if (units := predictions.units) < least:
        kind = "rows" if predictions.clusters is None else "clusters"
        raise ValueError(f"probs must have at least {least} {kind} for this, got {units}")


def read_block_size(
    block_size: int | None, predictions: Predictions, level: str, blocks: int
) -> int:
    """Checks ``block_size``, or chooses the larger of N / 100 and sqrt(N), within seconds' work."""
    rows = len(predictions)
    check_pairs(predictions, 2 * blocks)
    # Blocks are made of the table's rows, however few those are.
    if predictions.counts is not None:
        size = quick_block_size(predictions, level) if block_size is None else block_size
        return min(check_integer("block_size", size, min(rows, 2)), rows)
    if block_size is None:
        return max(min(max(math.isqrt(rows), rows // 100), quick_block_size(predictions, level)), 2)
    if check_integer("block_size", block_size, 2) > rows // blocks:
        raise ValueError(f"block_size must be from 2 to {rows // blocks} here, got {block_size}")
    return int(block_size)


def _read(probs: Data, labels: Data, options: Options, is_biased: bool) -> Predictions:
    """Reads the rows. Probabilities of two classes need no statistics, except one to check them."""
    rows = (read if is_biased else read_units)(probs, labels, options, ())
    is_plain = rows.classes == 2 and not rows.from_logits
    return with_stats(rows, ["confidence"] if is_plain else USUAL_STATS)


def _looks_sorted(predictions: Predictions) -> bool:
    for column in map(to_host, (predictions.labels, predictions.stats["confidence"])):
        centred = column - column.mean()
        spread = np.square(centred).sum()
        if np.ptp(column) and (centred[1:] * centred[:-1]).sum() > 8 * spread / len(column) ** 0.5:
            return True
    return False


@metric
def skce(
    probs: Data,
    labels: Data,
    *,
    level: str = "canonical",
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    estimator: str = "unbiased",
    block_size: int | None = None,
    random_state: Seed = None,
    max_work: float | None = MAX_WORK,
    **options: Unpack[Options],
) -> float:
    """The squared kernel calibration error: a mean of h_ij = k(p_i, p_j) <e_yi - p_i, e_yj - p_j>.

    From Widmann, Lindsten and Zachariah, "Calibration tests in multi-class classification: A
    unifying framework".

    Args:
        level: ``"canonical"`` for whole rows, in O(N^2 C) time; ``"top_label"`` for the largest
            probability; or ``"marginal"`` for the mean over classes, each with its own median.
            The last two, and any level with two classes, take O(N log N) for each column used.
        kernel: ``"rbf"``, exp(-d^2 / (2 bandwidth^2)), or ``"laplacian"``, exp(-d / bandwidth), of
            the Euclidean distance; or ``"laplacian_tv"``, the latter of half the L1 distance.
        bandwidth: A number above 0, or ``"median"`` for the exact median distance, which takes no
            notice of weights. To compare two models, give both the same number.
        estimator: ``"unbiased"`` is the mean over i != j, or over different clusters. It is 0 on
            average for a calibrated model, and can be negative. ``"biased"`` includes i = j.
            ``"block"`` is the unbiased one within runs of consecutive rows, in O(N block_size C)
            time; rows left over are dropped, and a canonical median is that of at most 4,096 rows.
        block_size: By default N / 100 or the root of N if that is more, but within seconds of work.
        random_state: If given, the rows are shuffled with it before blocks are cut. Rows that look
            sorted, and those with counts or clusters, are shuffled in any case.
        max_work: More pairs times classes than this are refused. None lifts the limit.

    Returns:
        The estimate. Only the biased one cannot be negative.

    Example:
        >>> round(fastcal.metrics.skce([[1, 0], [0, 1]], [1, 0], bandwidth=1), 4)
        -0.7358
    """
    check_choice("estimator", estimator, ("unbiased", "biased", "block"))
    predictions = _read(probs, labels, options, estimator == "biased")
    if estimator == "block":
        block_size = read_block_size(block_size, predictions, level, 1)
        # Neighbouring rows must be unrelated, or else their blocks are biased.
        is_related = not (predictions.counts is predictions.clusters is None)
        if (
            random_state is not None
            or is_related
            or (block_size < len(predictions) and _looks_sorted(predictions))
        ):
            random = generator(0 if random_state is None else random_state)
            predictions = predictions.take(random.permutation(len(predictions)))
    elif block_size is not None:
        raise ValueError(f"block_size needs estimator='block', got estimator={estimator!r}")
    elif estimator == "unbiased":
        check_pairs(predictions)
    problem = kernel_problem(predictions, level, kernel, bandwidth, max_work, block_size)
    return problem.biased() if estimator == "biased" else problem.unbiased(block_size)


@metric
def kce(
    probs: Data,
    labels: Data,
    *,
    level: str = "canonical",
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    max_work: float | None = MAX_WORK,
    **options: Unpack[Options],
) -> float:
    """The kernel calibration error: the root of the biased :func:`skce`, whose options it takes.

    Its terms i = j keep it near sqrt(Brier / N) for a calibrated model, and with many classes they
    are most of it. The figure to compare with 0 is the unbiased :func:`skce`.

    Args:
        level, kernel, bandwidth, max_work: As in :func:`skce`.

    Returns:
        A number from 0 to sqrt(2).

    Example:
        >>> round(fastcal.metrics.kce([0.75, 0.75], [0, 0], bandwidth=1.0), 3)
        1.061
    """
    predictions = _read(probs, labels, options, True)
    return math.sqrt(kernel_problem(predictions, level, kernel, bandwidth, max_work).biased())


def sampling_margin(rows: float, confidence: float) -> float:
    """Returns how far a sample's :func:`kce` may be from the population's, at this confidence."""
    return math.sqrt(_TERM_BOUND / rows) * (2 + math.sqrt(-2 * math.log1p(-confidence)))


@metric
def kce_upper_bound(
    probs: Data,
    labels: Data,
    *,
    bandwidth: float,
    confidence: float = 0.95,
    level: str = "canonical",
    kernel: str = "rbf",
    max_work: float | None = MAX_WORK,
    **options: Unpack[LabelOptions],
) -> float:
    """A number that the true KCE stays under with at least this confidence, at any N.

    It is :func:`kce` + sqrt(2 / N) (2 + sqrt(2 ln(1 / (1 - confidence)))). With clusters, N is
    the square of the sum of their sizes over the sum of the squares. The rows must have played no
    part in fitting the model or in choosing the bandwidth, so there is no ``"median"``. Weights are
    refused, since a guarantee would need the largest that any row might have had.

    Args:
        bandwidth: The kernel's width, a number above 0.
        confidence: The least probability that the bound holds, between 0 and 1.
        level, kernel, max_work: As in :func:`skce`.

    Returns:
        The bound, on the scale of :func:`kce`.

    Example:
        >>> probs, labels = [0.75] * 10_000, [1, 1, 1, 0] * 2500
        >>> round(fastcal.metrics.kce_upper_bound(probs, labels, bandwidth=0.5), 3)
        0.063
    """
    check_confidence(confidence)
    check_number("bandwidth", bandwidth, 0, strict=True)
    predictions = read_units(probs, labels, options, weighted=False)
    estimate = kernel_problem(predictions, level, kernel, bandwidth, max_work).biased()
    units: float = predictions.observations
    if predictions.clusters is not None:
        sizes = np.bincount(to_host(predictions.clusters), to_host(predictions.row_weights))
        units = sizes.sum() ** 2 / (sizes @ sizes)
    return math.sqrt(estimate) + sampling_margin(units, confidence)
