"""The standard metrics in one call."""

import math

from typing_extensions import Unpack

from fastcal._core import Data, Predictions, Seed, check_devices, check_number, generator
from fastcal.metrics._bins import bin_totals, over_sets
from fastcal.metrics._copies import read_units
from fastcal.metrics._feature_groups import worst_group
from fastcal.metrics._groups import errors_by_group
from fastcal.metrics._kernel_problem import Bandwidth, kernel_problem, quick_block_size
from fastcal.metrics._metric import metric
from fastcal.metrics._ranking import auc_and_average_precision, checked_ranking
from fastcal.metrics._reading import Options
from fastcal.metrics._scores import ZERO_PROBABILITY
from fastcal.metrics._smooth import smooth_error
from fastcal.metrics._summary import Summary
from fastcal.ops import check_bandwidth


def _kernel_errors(predictions: Predictions, bandwidth: Bandwidth, seed: Seed) -> dict[str, float]:
    rows, size = len(predictions), quick_block_size(predictions, "canonical")
    if size < rows:
        predictions = predictions.take(generator(seed).permutation(rows))
    problem = kernel_problem(predictions, "canonical", "rbf", bandwidth, None, size)
    unbiased, of_rows = problem.estimates(size)
    # Blocks are noisier than the whole sum, and a negative draw would hide the terms i = j.
    off_diagonal = of_rows if size == rows else max(of_rows, 0)
    return {
        "skce": unbiased,
        "kce": math.sqrt(problem.biased_from(off_diagonal)),
        "bandwidth": problem.bandwidth,
        "block_size": size,
    }


@metric
def evaluate(
    probs: Data,
    labels: Data,
    *,
    bins: int = 15,
    level: str | None = None,
    bandwidth: Bandwidth = "median",
    features: Data | None = None,
    groups: Data | None = None,
    zero_probability: float = ZERO_PROBABILITY,
    random_state: Seed = 0,
    **options: Unpack[Options],
) -> dict[str, float]:
    """Every standard metric, each as its own function gives it, in seconds at any usual size.

    Args:
        bins: As in :func:`ece`.
        level: That of the binned errors and the smooth one. The kernel errors are canonical.
        bandwidth: As in :func:`skce`.
        features: [N, D], to add ``group_x_ece``.
        groups: A name for each row, to add ``group_ece``.
        zero_probability: As in :func:`nll`.
        random_state: A seed or a generator for the shuffle, if blocks are needed.

    Returns:
        ``accuracy``, ``auc``, ``average_precision``, ``nll``, ``brier``, ``ece``, ``l2_ece``,
        ``max_ece``, ``debiased_ece``, ``classwise_ece``, ``smooth_ece``, ``skce`` and ``kce``; and
        of the last two, the ``bandwidth`` and the ``block_size``. That is N where they are exact.
        Where all pairs would take more than seconds it is less, and they come from shuffled blocks.

    Example:
        >>> scores = fastcal.metrics.evaluate([0.9, 0.8, 0.3, 0.1], [1, 0, 0, 0])
        >>> scores["accuracy"], round(scores["brier"], 3)
        (0.75, 0.375)
    """
    check_bandwidth(bandwidth)
    check_devices(probs=probs, features=features, groups=groups)
    predictions = read_units(probs, labels, options)
    check_number("zero_probability", zero_probability, 0, 1)
    sums = Summary.empty(predictions, level, bins).add_rows(predictions, level, False)
    summary = sums.metrics(level, zero_probability)
    if not predictions.is_plain:
        squares = bin_totals(predictions, level, bins).debiased_squares()
        summary["debiased_ece"] = float(over_sets(squares, "l2"))
    del summary["group_y_ece"]  # It is not a calibration error.
    # Among the classes of multilabel scores, one that never occurs is nothing to warn of.
    ranking = auc_and_average_precision if isinstance(probs, Predictions) else checked_ranking
    auc, average_precision = ranking(predictions)
    found = {"accuracy": summary["accuracy"], "auc": auc, "average_precision": average_precision}
    found |= summary | {"smooth_ece": smooth_error(predictions, level)}
    if features is not None:
        worst = worst_group(predictions, features, level, bins)
        found["group_x_ece"] = math.nan if worst is None else worst.ece
    if groups is not None:
        found["group_ece"] = max(errors_by_group(predictions, groups, level, bins).values())
    return found | _kernel_errors(predictions, bandwidth, random_state)
