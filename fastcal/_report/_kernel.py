"""Computes the kernel error and its test at one bandwidth, on samples if all rows take long."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastcal import metrics
from fastcal._core import Predictions
from fastcal._report._rows import measure
from fastcal.metrics import (
    FEWEST_TEST_DRAWS,
    MOST_WIDENED,
    TEST_DRAWS,
    Bandwidth,
    kernel_problem,
    redraw_work,
    sampled,
)

_PAIR_WORK = 7.5e8  # This counts pairs times (classes + 8). The report takes several such sums.
_LINE_TEST_WORK, _PAIR_TEST_WORK = 2e10, 4e9  # Each is about a second, in the test's `max_work`.
_MOST_TESTED = 100_000  # On more rows the test would turn to blocks, which have less power.
LEAST_ROWS = 4


def pair_sample(rows: Predictions, seed: int) -> Predictions:
    """Return as many rows as a kernel sum can afford. With two classes that is all of them."""
    if rows.classes == 2:
        return rows
    most = math.isqrt(int(2 * _PAIR_WORK / (rows.classes + 8)))
    most = min(most, max(MOST_WIDENED // rows.classes, LEAST_ROWS))
    return sampled(rows, most, np.random.default_rng(seed))


def resolve_bandwidth(rows: Predictions, bandwidth: Bandwidth, seed: int) -> float:
    if not isinstance(bandwidth, str):
        return float(bandwidth)
    return kernel_problem(pair_sample(rows, seed), "canonical", "rbf", bandwidth, None).bandwidth


def kernel_error(
    rows: Predictions, bandwidth: float, seed: int, notes: list[str]
) -> metrics.Interval:
    chosen = pair_sample(rows, seed)
    if chosen is not rows:
        notes.append(
            f"To save time, each SKCE is that of at most {chosen.observations:,} rows drawn at "
            "random."
        )
    return measure(metrics.skce_interval, chosen, bandwidth=bandwidth)


def kernel_test(
    rows: Predictions, level: str, bandwidth: float, seed: int, notes: list[str]
) -> dict[str, Any]:
    tested, draws, work = rows, None, _LINE_TEST_WORK
    if rows.is_plain or rows.counts is not None:  # The test itself bundles other rows.
        tested = sampled(rows, _MOST_TESTED, np.random.default_rng(seed))
    if rows.classes > 2 and redraw_work(tested, "canonical", TEST_DRAWS) > _PAIR_TEST_WORK:
        # At the 5% level, giving up draws costs far less power than giving up rows.
        draws = FEWEST_TEST_DRAWS
        work = max(_PAIR_TEST_WORK, redraw_work(tested, "top_label", draws + 1))
    test = measure(
        metrics.calibration_test,
        tested,
        level=level,
        bandwidth=bandwidth,
        draws=draws,
        random_state=seed,
        max_work=2 * work,
    )
    fewest, most = min(test.rows.values()), max(test.rows.values())
    if fewest < rows.observations:
        used = f"{fewest:,} rows drawn at random"
        if fewest < most:
            used += f" for the whole forecast, and {most:,} for the top label"
        notes.append(f"To save time, the kernel test used {used}.")
    if test.draws < TEST_DRAWS:
        notes.append(
            f"The kernel test redrew the labels {test.draws} times instead of {TEST_DRAWS}, so "
            f"its p-value cannot be under {1 / (test.draws + 1):.2g}."
        )
    return dataclasses.asdict(test)
