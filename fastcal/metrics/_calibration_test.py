"""Tests of the hypothesis that a model is calibrated."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from typing_extensions import Unpack

from fastcal._core import (
    Array,
    Data,
    Predictions,
    Seed,
    check_choice,
    check_integer,
    generator,
    to_host,
)
from fastcal.metrics._copies import read_units
from fastcal.metrics._kce import check_pairs, read_block_size
from fastcal.metrics._kernel_problem import (
    MOST_WIDENED,
    Bandwidth,
    KernelProblem,
    is_line,
    kernel_problem,
    sampled,
)
from fastcal.metrics._metric import metric
from fastcal.metrics._multipliers import MOST_UNITS, multiplied_statistics
from fastcal.metrics._pairwise import MOST_EXPANDED
from fastcal.metrics._reading import Options
from fastcal.metrics._redraw import redraw_work, redrawn_statistics
from fastcal.ops import LEVELS, MAX_WORK, check_work, work_limit

_QUICK_WORK = 1e11  # This takes some five seconds for the pairs, and as long again for the lines.
TEST_DRAWS, FEWEST_TEST_DRAWS = 999, 199


@dataclasses.dataclass(frozen=True)
class CalibrationTest:
    """The result of :func:`calibration_test`.

    Attributes:
        statistic: The unbiased SKCE, or at the combined level the larger of the two, each in its
            own standard deviations.
        pvalue: A small one is evidence of miscalibration. A large one is not evidence of
            calibration.
        method: ``"redraw"``, ``"block"`` or ``"multiplier"``.
        skce: The estimate at each level that was tested.
        rows: How many observations each level used.
        draws: How often the labels were redrawn.
        clusters: How many there were, given or found as copies of a row. None if there were none.
    """

    statistic: float
    pvalue: float
    method: str
    skce: dict[str, float]
    rows: dict[str, int]
    draws: int
    clusters: int | None = None


class _Verdict(NamedTuple):
    estimates: list[float]
    score: float
    pvalue: float


def _level_pvalues(values: Array) -> Array:
    """Returns each level's p-value, adjusted for testing several levels at once.

    ``values`` is [levels, 1 + draws], with the real labels' statistic first. The p-value is the
    share of columns whose largest standardised statistic reaches the level's real one.
    """
    values = values - values[:, :1]
    # The real labels count in mean and spread, so that all columns stay exchangeable.
    spread = values.std(1, keepdims=True)
    scores = (values - values.mean(1, keepdims=True)) / np.where(spread > 0, spread, 1)
    return (scores.max(0) >= scores[:, :1] - 1e-9).mean(1)  # Ties count against rejection.


def _drawn_verdict(values: Array, pvalues: Array, problems: list[KernelProblem]) -> _Verdict:
    # This is without the real labels, which would cap the score that is reported.
    drawn = values[:, 1:] - values[:, :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(drawn.any(1), -drawn.mean(1) / drawn.std(1), 0)
    estimates = [problem.unbiased() for problem in problems]
    return _Verdict(estimates, float(scores.max()), float(pvalues.min()))


def _multiplier_verdict(problems: list[KernelProblem], draws: int, seed: int) -> _Verdict:
    """Tests by skewed multipliers. Where their skew is a guess, random signs must reject too."""
    found = [multiplied_statistics(problem, draws, seed) for problem in problems]
    flipped, signed, is_enough = map(np.array, zip(*found, strict=True))
    pvalues = np.maximum(_level_pvalues(flipped), np.where(is_enough, 0, _level_pvalues(signed)))
    return _drawn_verdict(flipped, pvalues, problems)


def _as_rows(rows: Predictions) -> Predictions | None:
    """Expands counts into single rows. Returns None for weights, clusters or too many rows."""
    if not rows.is_plain or rows.observations > max(len(rows), MOST_EXPANDED):
        return None
    if rows.counts is not None:
        rows = rows.take(np.arange(len(rows)).repeat(to_host(rows.counts.long())))
    return rows.replace(weights=None, counts=None)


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
    if is_certain:  # Every forecast is 0 or 1, so a single wrong one refutes calibration.
        return _Verdict(means, score, float(score <= 0))
    return _Verdict(means, score, min(len(problems) * float(ndtr(-score)), 1.0))


def _quick_draws(predictions: Predictions, levels: list[str], budget: float) -> int:
    """The most draws that the levels on a line can afford."""
    work = sum(
        redraw_work(predictions, level, 1) for level in levels if is_line(predictions, level)
    )
    return min(int(budget / max(work, 1)) // 100 * 100 - 1, TEST_DRAWS)


def _result(
    verdict: _Verdict, method: str, rows: dict[str, int], draws: int, clusters: int | None
) -> CalibrationTest:
    statistic = verdict.score if len(rows) > 1 else verdict.estimates[0]
    estimates = dict(zip(rows, verdict.estimates, strict=True))
    return CalibrationTest(statistic, verdict.pvalue, method, estimates, rows, draws, clusters)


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
    **options: Unpack[Options],
) -> CalibrationTest:
    """Asks whether the :func:`skce` is larger than a calibrated model's would be by chance.

    The rows must not have been used to fit the model or its calibrator. With unequal weights,
    clusters, or counts of more than 4,096 observations, whatever the ``method``, it redraws a
    multiplier for the residuals of each observation or cluster.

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
    if method == "redraw" and block_size is not None:
        raise ValueError("block_size needs method='block', got method='redraw'")
    predictions = read_units(probs, labels, options)
    check_pairs(predictions)
    levels = ["canonical", "top_label"] if level == "combined" else [level]
    budget = min(_QUICK_WORK, limit / 2)
    if (plain := _as_rows(predictions)) is None:
        # Rows without counts are bundled, so their draws cost little.
        if predictions.counts is not None:
            draws = draws or max(_quick_draws(predictions, levels, budget), FEWEST_TEST_DRAWS)
        draws, each_rows = draws or TEST_DRAWS, dict.fromkeys(levels, predictions)
        if not is_line(predictions, levels[0]):
            most = min(math.isqrt(int(budget / (4 * predictions.classes))), MOST_UNITS)
            most = max(min(most, MOST_WIDENED // predictions.classes), 100)
            each_rows["canonical"] = sampled(predictions, most, random)
        tested = [kernel_problem(x, y, kernel, bandwidth, max_work) for y, x in each_rows.items()]
        verdict = _multiplier_verdict(tested, draws, int(random.integers(2**62)))
        used = {each: some.observations for each, some in each_rows.items()}
        clusters = None if predictions.clusters is None else predictions.units
        return _result(verdict, "multiplier", used, draws, clusters)
    predictions, rows = plain, dict.fromkeys(levels, len(plain))
    affordable = _quick_draws(predictions, levels, budget)
    if method == "redraw":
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
        verdict = _drawn_verdict(values, _level_pvalues(values), list(problems.values()))
    else:
        verdict = _block_verdict(list(problems.values()), block_size)
    return _result(verdict, method, rows, draws, None)
