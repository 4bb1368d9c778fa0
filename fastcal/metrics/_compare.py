"""Differences between two models' scores on the same rows."""

import functools
import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    Classes,
    Data,
    Predictions,
    Seed,
    check_devices,
    check_number,
    check_row_order,
    generator,
    plain_torch,
    read_scores,
)
from fastcal.metrics._copies import read_units
from fastcal.metrics._error_intervals import ece_interval
from fastcal.metrics._mean_interval import Interval, mean_interval
from fastcal.metrics._reading import USUAL_STATS, read, with_stats
from fastcal.metrics._scores import ZERO_PROBABILITY, hits, log_losses


def _check_alike(a: Predictions, b: Predictions, *given: object) -> None:
    if (a.shape, a.classes) != (b.shape, b.classes):
        raise ValueError(
            f"probs_a and probs_b must be for the same rows and classes, got {a.classes} classes "
            f"for rows of shape {a.shape}, and {b.classes} for {b.shape}"
        )
    first, second = ([*getattr(x, "columns", ())] for x in given)
    if first != second and {*first} == {*second}:
        raise ValueError("probs_a and probs_b must have their columns in the same order")


def _rivals(a: Predictions, b: Predictions, zero_probability: float) -> Tensor:
    """Return each model's probabilities [2, 3, N] of the label and of two other classes.

    The first is the likeliest. The second adds the most variance to the difference in NLL, as a
    class may that one model all but rules out.
    """
    found = []
    for part in a.slices():
        both, labels = torch.stack([x.take(part).probs() for x in (a, b)]), a.labels[part, None]
        chances = both.clamp_(0, 1).sum(0)
        logs = both.masked_fill_(both == 0, zero_probability).log()
        scores = chances, chances * (logs[1] - logs[0]).square()
        rivals = [x.scatter(1, labels, -1).argmax(1, keepdim=True) for x in scores]
        found.append(both.gather(2, torch.cat([labels, *rivals], 1).expand(2, -1, -1)).mT)
    return torch.cat(found, 2)


def _as_two_outcomes(rows: Predictions, own: Tensor, rival: Tensor) -> Predictions:
    """Return rows that forecast class 1 of two, or else that the likeliest class is the label."""
    outcomes = rows.labels == 1 if rows.classes == 2 else own >= rival
    forecasts = own.where(outcomes, rival)[:, None]
    return rows.with_scores(forecasts, False).replace(labels=outcomes.long(), classes=2)


@plain_torch()
def compare(
    probs_a: Data,
    probs_b: Data,
    labels: Data,
    *,
    confidence: float = 0.95,
    draws: int = 2000,
    random_state: Seed = None,
    zero_probability: float = ZERO_PROBABILITY,
    from_logits: bool | tuple[bool, bool] = False,
    class_dim: int | None = None,
    classes: Classes | None = None,
    ignore_index: int = IGNORE_INDEX,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
) -> dict[str, Interval]:
    """Return model b's scores less model a's on the same rows, each with an interval.

    Two models mostly find the same rows hard, so the mean of the rows' differences is far more
    precise than either score. Its interval is the bootstrap of :func:`nll_interval`. It allows for
    the choice of the rows, and not for the randomness of training.

    A calibration error is no mean over rows, so its interval is not paired. It runs between the
    opposite ends of the two models' :func:`ece_interval`, and is on the wide side.

    Args:
        probs_a: Probabilities of shape [..., C], or [N] for the probability of class 1.
        probs_b: The other model's, for the same rows and classes in the same order.
        labels: Class indices, in the shape of the rows; or one-hot labels.
        confidence: Each interval's coverage, between 0 and 1.
        draws: The number of bootstrap samples.
        random_state: A seed or a generator for the draws.
        zero_probability: As in :func:`nll`, but above 0.
        from_logits: Whether the scores are logits; or a pair, with a flag for each model.
        class_dim: The axis of the classes; by default the last.
        classes: The label of each class, if not 0 to C - 1.
        ignore_index: Rows with this label are left out.
        sample_weight: How much each row counts. A row stays one observation.
        counts: How many observations each row stands for, as if it were repeated.
        clusters: A name for each row, shared by rows that are not independent.

    Returns:
        An :class:`Interval` of b - a for ``"nll"``, ``"brier"``, ``"accuracy"``, and
        ``"debiased_ece"``, the debiased L2 error. Under 0 favours b, except for the accuracy.

    Example:
        >>> labels = [1, 1, 1, 0] * 250
        >>> nll = fastcal.metrics.compare([0.5] * 1000, [0.75] * 1000, labels)["nll"]
        >>> round(nll.estimate, 3), nll.high < 0
        (-0.131, True)
    """
    if not check_number("zero_probability", zero_probability, 0, 1):
        raise ValueError("zero_probability must be above 0, or a difference could be inf - inf")
    flags = from_logits if isinstance(from_logits, tuple | list) else (from_logits, from_logits)
    if len(flags) != 2:
        raise ValueError(f"from_logits must be one flag or two, got {len(flags)}")
    check_devices(probs_a=probs_a, probs_b=probs_b)
    check_row_order(probs_a=probs_a, probs_b=probs_b, labels=labels)
    a = read_scores("probs_a", probs_a, flags[0], class_dim, labels)
    b = read_scores("probs_b", probs_b, flags[1], class_dim, labels)
    _check_alike(a, b, probs_a, probs_b)
    options: Any = {"class_dim": class_dim, "classes": classes, "ignore_index": ignore_index}
    options |= {"sample_weight": sample_weight, "counts": counts, "clusters": clusters}
    a = read_units(probs_a, labels, options | {"from_logits": flags[0]}, ())
    # Copies of a row may show in only one model's scores.
    read_b = read_units if a.clusters is None else read
    b = read_b(probs_b, labels, options | {"from_logits": flags[1]}, ())
    units = b.clusters if a.clusters is None else a.clusters
    a = with_stats(a.replace(clusters=units), USUAL_STATS, "probs_a")
    b = with_stats(b.replace(clusters=units), USUAL_STATS, "probs_b")

    own, rival, costliest = _rivals(a, b, zero_probability).unbind(1)
    rows = _as_two_outcomes(a, own.mean(0), rival.mean(0))
    settings: Any = {"confidence": confidence, "random_state": generator(random_state)}
    interval: Any = functools.partial(mean_interval, rows, draws=draws, **settings)
    # Each difference comes with what it would have been, had the label been another class.
    nll = log_losses(b, zero_probability) - log_losses(a, zero_probability)
    other_nll = -costliest.log().diff(dim=0)[0]
    nlls = [interval(nll, other_nll)]
    if (
        units is not None
        and (has_zero := (own.minimum(costliest) == zero_probability).any(0)).any()
    ):
        # Ordinary errors cannot show how many labels of one cluster would fall on zeros together.
        nlls.append(interval(nll, other_nll.where(has_zero, nll)))
    brier = b.stats["brier"] - a.stats["brier"]
    accuracy = hits(b).double() - hits(a).double()
    # A row that the sample lacks could be one that only a gets right, or only b.
    down, up = (interval(accuracy, torch.full_like(accuracy, side)) for side in (-1, 1))
    ece_a, ece_b = (ece_interval(cast(Data, x), labels, confidence=confidence) for x in (a, b))
    found = {
        "nll": (nlls[0].estimate, min(x.low for x in nlls), max(x.high for x in nlls)),
        "brier": interval(brier, brier + 2 * (own - rival).diff(dim=0)[0]),
        "accuracy": (down.estimate, down.low, up.high),
        "debiased_ece": (
            ece_b.estimate - ece_a.estimate,
            ece_b.low - ece_a.high,
            ece_b.high - ece_a.low,
        ),
    }
    limits = {"nll": math.inf, "brier": 2, "accuracy": 1, "debiased_ece": 1}
    return {k: Interval(*np.clip(x, -limits[k], limits[k]).tolist()) for k, x in found.items()}
