"""Tests of the hypothesis that a model is calibrated."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from typing_extensions import Unpack

from fastcal._core import Array, Data, Predictions, Seed, check_choice, check_integer, generator
from fastcal.metrics._kce import check_pairs, read_block_size
from fastcal.metrics._kernel_problem import (
    MOST_WIDENED,
    Bandwidth,
    KernelProblem,
    is_line,
    kernel_problem,
)
from fastcal.metrics._reading import LabelOptions, metric, read
from fastcal.metrics._redraw import redraw_work, redrawn_statistics
from fastcal.ops import LEVELS, MAX_WORK, check_work, work_limit

_QUICK_WORK = 1e11  # some five seconds, for the pairs and again for the lines
TEST_DRAWS, FEWEST_TEST_DRAWS = 999, 199


@dataclasses.dataclass(frozen=True)
class CalibrationTest:
    """A small ``pvalue`` is evidence of miscalibration. A large one is not evidence of calibration.

    Attributes:
        statistic: The unbiased SKCE, or at the combined level the larger of the two, each in its
            own standard deviations.
        method: ``"redraw"`` or ``"block"``.
        skce: The estimate at each level that was tested.
        rows: How many rows each level used.
        draws: How often the labels were redrawn.
    """

    statistic: float
    pvalue: float
    method: str
    skce: dict[str, float]
    rows: dict[str, int]
    draws: int


class _Verdict(NamedTuple):
    estimates: list[float]
    score: float
    pvalue: float


def _redraw_verdict(values: Array, problems: list[KernelProblem]) -> _Verdict:
    values = values - values[:, :1]
    # The real labels count in mean and spread, so that all columns stay exchangeable.
    spread = values.std(1, keepdims=True)
    largest = ((values - values.mean(1, keepdims=True)) / np.where(spread > 0, spread, 1)).max(0)
    pvalue = float((largest >= largest[0] - 1e-9).mean())  # ties count against rejection
    drawn = values[:, 1:]  # without the real labels, which would cap the score that is reported
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(spread[:, 0] > 0, -drawn.mean(1) / drawn.std(1), 0)
    return _Verdict([problem.unbiased() for problem in problems], float(scores.max()), pvalue)


def _block_verdict(problems: list[KernelProblem], size: int) -> _Verdict:
    means, scores, is_certain = [], [], True
    for problem in problems:
        sums, weights = problem.block_estimates(size)
        mean = float(sums.sum() / weights.sum())
        observed = np.std(sums / weights, ddof=1) / math.sqrt(len(sums))
        error = max(observed, problem.null_sd(size) / weights.sum())
        means.append(mean)
        scores.append(mean / error if error > 0 else math.inf if mean > 0 else 0.0)
        is_certain &= error == 0
    score = float(max(scores))
    if is_certain:  # of forecasts that are all 0 or 1, which a single wrong one refutes
        return _Verdict(means, score, float(score <= 0))
    return _Verdict(means, score, min(len(problems) * float(ndtr(-score)), 1.0))


def _quick_draws(predictions: Predictions, levels: list[str], budget: float) -> int:
    """The most draws that the levels on a line can afford."""
    work = sum(
        redraw_work(predictions, level, 1) for level in levels if is_line(predictions, level)
    )
    return min(int(budget / max(work, 1)) // 100 * 100 - 1, TEST_DRAWS)


@metric
def calibration_test(
    probs: Data,
    labels: Data,
    *,
    level: str = "combined",
    kernel: str = "rbf",
    bandwidth: Bandwidth = "median",
    method: str = "auto",
    draws: int | None = None,
    block_size: int | None = None,
    random_state: Seed = None,
    max_work: float | None = MAX_WORK,
    **options: Unpack[LabelOptions],
) -> CalibrationTest:
    """Asks whether the :func:`skce` is larger than a calibrated model's would be by chance.

    Rows must be independent, and must not have been used to fit the model or its calibrator.

    Args:
        level: A level of :func:`skce`, or ``"combined"`` for the canonical and the top-label one
            together. With many classes the canonical one alone sees little.
        method: ``"redraw"`` draws new labels from the forecasts, and is exact at any N. ``"block"``
            shuffles the rows into blocks and uses a normal approximation, with Bonferroni's
            correction for two levels; it is far cheaper, and less powerful. ``"auto"`` redraws in
            some 20 seconds at most: past about 15,000 rows the canonical level takes a sample of
            them, and past 100,000 there are fewer draws. Past a million rows, or half a million of
            two classes, it turns to blocks.
        draws: By default 999. The smallest p-value from redrawing is 1 / (draws + 1).
        block_size: As in :func:`skce`. With it, ``"auto"`` means ``"block"``.
        kernel, bandwidth, max_work: As in :func:`skce`.
        random_state: A seed or a generator for the labels, samples and blocks that are drawn.

    Returns:
        A :class:`CalibrationTest`, with the ``pvalue`` and the estimates behind it.

    Example:
        >>> fastcal.metrics.calibration_test([0.9] * 40, [0, 1] * 20, random_state=0).pvalue
        0.001
    """
    check_choice("level", level, ("combined", *LEVELS))
    check_choice("method", method, ("auto", "redraw", "block"))
    draws = None if draws is None else check_integer("draws", draws, 1)
    random, limit = generator(random_state), work_limit(max_work)
    predictions = read(probs, labels, options, weighted=False)
    check_pairs(predictions)
    levels = ["canonical", "top_label"] if level == "combined" else [level]
    rows = dict.fromkeys(levels, len(predictions))
    budget = min(_QUICK_WORK, limit / 2)
    affordable = _quick_draws(predictions, levels, budget)
    if method == "redraw":
        if block_size is not None:
            raise ValueError("block_size needs method='block', got method='redraw'")
        draws = draws or TEST_DRAWS
        work = sum(redraw_work(predictions, each, draws) for each in levels)
        check_work(work, limit, 'Use the block estimator, with method="block"')
    elif (
        method == "block"
        or block_size is not None
        or affordable < min(draws or TEST_DRAWS, FEWEST_TEST_DRAWS)
    ):
        method, draws = "block", 0
        block_size = read_block_size(block_size, predictions, levels[0], 2)
        rows = dict.fromkeys(levels, len(predictions) // block_size * block_size)
    else:
        method, draws = "redraw", draws or affordable
        if not is_line(predictions, levels[0]):
            share = math.sqrt(budget / redraw_work(predictions, "canonical", draws))
            most = min(int(len(predictions) * min(share, 1)), MOST_WIDENED // predictions.classes)
            rows["canonical"] = max(most, 2)
    if method == "block" or min(rows.values()) < len(predictions):
        predictions = predictions.take(random.permutation(len(predictions)))

    problems = {
        each: kernel_problem(
            predictions.take(slice(count)), each, kernel, bandwidth, max_work, block_size
        )
        for each, count in rows.items()
    }
    if block_size is None:
        values = redrawn_statistics(list(problems.values()), draws, random)
        verdict = _redraw_verdict(values, list(problems.values()))
    else:
        verdict = _block_verdict(list(problems.values()), block_size)
    statistic = verdict.score if level == "combined" else verdict.estimates[0]
    estimates = dict(zip(levels, verdict.estimates, strict=True))
    return CalibrationTest(statistic, verdict.pvalue, method, estimates, rows, draws)
