"""Label shift: probabilities for other shares of the classes, and an estimate of those shares."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fastcal._core import (
    Array,
    Data,
    Predictions,
    as_numbers,
    check_number,
    in_kind,
    plain_torch,
    read_scores,
    to_host,
    warn_caller,
)
from fastcal.calibrators.base import Scores
from fastcal.calibrators.solvers import passes_over
from fastcal.metrics import check_scores

_MAX_ROUNDS, _TOLERANCE = 1000, 1e-10


def _in_class_order(name: str, shares: Any, probs: object, count: int) -> list[Any]:
    """Read a mapping or a Series by its keys, since ``value_counts`` sorts by size."""
    keys = list(shares.keys())
    for classes in (list(getattr(probs, "columns", ())), list(range(count))):
        if set(keys) == set(classes):
            return [dict(shares.items())[label] for label in classes]
    raise ValueError(
        f"{name} must have the scores' column names or 0 to {count - 1} as its keys, got "
        f"{keys[:10]}. Or pass a list, in the order of the classes."
    )


def _read_shares(name: str, shares: Any, probs: object, count: int) -> Array:
    if isinstance(shares, numbers.Real) or getattr(shares, "ndim", 1) == 0:
        if count != 2:
            raise ValueError(f"{name} must have a share for each of {count} classes, got only one")
        share = check_number(name, float(shares), 0, 1)
        return np.array([1 - share, share])
    if hasattr(shares, "keys"):
        shares = _in_class_order(name, shares, probs, count)
    values = as_numbers(name, shares).astype(np.float64)
    if values.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), a share for each class, got {values.shape}"
        )
    if not (values.min() >= 0 and 0 < values.sum() < np.inf):
        found = np.array2string(values, threshold=10)
        raise ValueError(f"{name} must be finite, not negative and not all 0, got {found}")
    return values / values.sum()


def _ratios(source: Array, target: Array) -> Array:
    return np.divide(target, source, out=np.zeros_like(source), where=source > 0)


@plain_torch()
def adjust_prior(
    probs: Data,
    source: Data | float,
    target: Data | float,
    *,
    from_logits: bool = False,
    class_dim: int | None = None,
) -> Any:
    """Return the probabilities for a population in which the classes have other shares.

    Each p[c] is multiplied by target[c] / source[c], and the row is normalised. That is exact if
    the scores were calibrated for ``source``, and the inputs of each class have not changed. From
    Saerens, Latinne and Decaestecker, "Adjusting the Outputs of a Classifier to New a Priori
    Probabilities".

    Args:
        probs: Probabilities of shape [..., C], or [N] for the probability of class 1.
        source: The shares [C] for which the scores hold: those of the training rows, or the mean
            of a calibrator's probabilities on the rows that it was fitted on. Only ratios matter,
            so counts will do. For two classes, one number is the share of class 1.
        target: The new shares, in the same way. They must be 0 wherever ``source`` is. A row that
            rules out every class whose share is above 0 gets these shares themselves.
        from_logits: Whether the scores are logits. The result is still probabilities.
        class_dim: The axis of the classes; by default the last.

    Returns:
        Probabilities in the shape of ``probs``. A tensor gives a tensor on its device, in float32
        unless it was float64, and anything else a float64 array.

    Example:
        >>> fastcal.adjust_prior([0.5, 0.9], source=0.5, target=0.1).round(2)
        array([0.1, 0.5])
    """
    rows = read_scores("probs", probs, from_logits, class_dim)
    check_scores(rows)
    old = _read_shares("source", source, probs, rows.classes)
    new = _read_shares("target", target, probs, rows.classes)
    if (is_new := (old == 0) & (new > 0)).any():
        raise ValueError(
            f"class {is_new.argmax()} has a share in target but none in source, so the scores "
            "cannot say which rows are of it"
        )
    is_narrow = rows.device is not None and rows.scores.dtype != torch.float64
    dtype = torch.float32 if is_narrow else torch.float64
    answers = rows.scores.new_empty((len(rows), rows.classes), dtype=dtype)
    ratios, shares = (torch.from_numpy(x).to(answers.device) for x in (_ratios(old, new), new))
    for part in rows.slices():
        logits = Scores.of(rows.take(part)).log_probs() + ratios.log()
        answers[part] = logits.softmax(1).where(logits.amax(1, keepdim=True).isfinite(), shares)
    given, answers = np.shape(probs), answers.view(*rows.shape, rows.classes)
    if len(given) == 1 or given[rows.class_dim] == 1:
        return in_kind(answers[..., 1].reshape(given), rows.device)
    return in_kind(answers.movedim(-1, rows.class_dim), rows.device)


def _em_step(rows: Predictions, source: Array) -> Callable[[Array], tuple[Array, float]]:
    """Return a function from shares to the next ones, and to their own log posterior."""
    chunks = passes_over(rows, lambda chunk: Scores.of(chunk).probs())
    pseudocounts, is_present = rows.classes * source, source > 0

    def step(shares: Array) -> tuple[Array, float]:
        ratios, sums = torch.from_numpy(_ratios(source, shares)).to(rows.scores.device), []
        for probs in chunks():
            # A row that allows only classes without a share says nothing.
            evidence = (probs @ ratios).clamp_(min=1e-300)
            likelihood: Tensor = evidence.log().sum()[None]
            sums.append(torch.cat([evidence.reciprocal_() @ probs * ratios, likelihood]))
        totals = to_host(torch.stack(sums).sum(0))
        counts = np.where(is_present, totals[:-1], 0) + pseudocounts
        prior = pseudocounts[is_present] @ np.log(shares[is_present])
        return counts / counts.sum(), totals[-1] + prior

    return step


def _fixed_point(step: Callable[[Array], tuple[Array, float]], shares: Array) -> Array:
    """Run EM with Varadhan and Roland's extrapolation, since weak scores make plain EM crawl."""
    for _ in range(_MAX_ROUNDS):
        first, _ = step(shares)
        if np.abs(change := first - shares).max() < _TOLERANCE:
            return first
        second, posterior = step(first)
        bend = second - first - change
        length = min(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-300), 1e6)
        start, shares = shares, second
        while length > 1.5:
            leap = start + 2 * length * change + length**2 * bend
            if (leap > 0)[start > 0].all() and (found := step(leap / leap.sum()))[1] >= posterior:
                shares = found[0]
                break
            length /= 2
    warn_caller("the estimate of the prior did not converge", ConvergenceWarning)
    return shares


@plain_torch()
def estimate_prior(
    probs: Data, source: Data | float, *, from_logits: bool = False, class_dim: int | None = None
) -> Any:
    """Estimate the shares of the classes among unlabelled rows, for :func:`adjust_prior`.

    The shares t solve t = (sum of the rows adjusted to t + C source) / (N + C), by expectation
    maximisation. So they have the greatest likelihood once C rows like the source's are added,
    which keeps rare classes above 0. The scores must be calibrated class by class, and the inputs
    of each class unchanged. After Alexandari, Kundaje and Shrikumar, "Maximum Likelihood with
    Bias-Corrected Calibration is Hard-To-Beat at Label Shift Adaptation".

    Args:
        probs: Calibrated probabilities of the new rows: [..., C], or [N] for class 1.
        source: The mean calibrated probabilities [C] of the labelled rows. For two classes, one
            number is that of class 1. A class with 0 keeps 0.
        from_logits: Whether the scores are logits.
        class_dim: The axis of the classes; by default the last.

    Returns:
        Shares [C] in float64 that add up to 1: a tensor if ``probs`` is one, and else an array.

    Example:
        >>> fastcal.estimate_prior([0.1] * 7400 + [0.9] * 2600, source=0.5).round(2)
        array([0.8, 0.2])
    """
    rows = read_scores("probs", probs, from_logits, class_dim)
    if not len(rows):
        raise ValueError("probs has no rows; expected at least one")
    check_scores(rows)
    shares = _read_shares("source", source, probs, rows.classes)
    return in_kind(_fixed_point(_em_step(rows, shares), shares), rows.device)
