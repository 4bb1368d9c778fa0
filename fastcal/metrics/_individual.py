"""How closely an anchored head's confidence follows its anchor, and the bounds built on that.

From Sheng and Henao, "From Individual Calibration to Reliable Classifiers". **None of this uses
labels**, and confidence cannot fall under 1 / C, so it is no evidence that confidence matches
accuracy. For that, use ``calibration_test`` and ``kce_upper_bound``.
"""

import math

import numpy as np
import torch

from fastcal._core import (
    Array,
    Data,
    as_float_tensor,
    as_floats,
    check_confidence,
    check_devices,
    check_integer,
    check_number,
    class_axis,
    read_scores,
    read_weights,
    to_host,
)
from fastcal.metrics._kce import sampling_margin
from fastcal.metrics._metric import metric
from fastcal.metrics._reading import with_stats


def _row_errors(
    probs: Data, anchors: Data, from_logits: bool, class_dim: int | None, sample_weight: Data | None
) -> tuple[Array, Array | None]:
    check_devices(probs=probs, anchors=anchors, sample_weight=sample_weight)
    scores, levels = as_float_tensor("probs", probs), as_floats("anchors", anchors)
    given = tuple(scores.shape)
    if scores.ndim == 3:
        scores = scores.movedim(class_axis("probs", given, None, class_dim), -1)
    if scores.ndim != 3 or scores.numel() == 0 or scores.shape[2] < 2:
        raise ValueError(f"probs must have shape [N, K, C] and some rows, got {given}")
    shape = tuple(scores.shape[:2])
    if levels.shape not in (shape, shape[1:]):
        raise ValueError(f"anchors must have shape {shape} or {shape[1:]}, got {levels.shape}")
    outside = ~((levels >= 0) & (levels <= 1))
    if outside.any():
        raise ValueError(f"anchors must be in [0, 1], got {levels[outside][0]}")
    weights = read_weights(sample_weight, shape[:1])
    if weights is not None and not weights.any():
        raise ValueError("sample_weight must not be 0 in every row")
    # An anchor is read at a time, so that an error names the row of the first axis.
    each = (read_scores("probs", rows, from_logits) for rows in scores.unbind(1))
    confidences = torch.stack([with_stats(x, ["confidence"]).stats["confidence"] for x in each], 1)
    errors = np.abs(np.sort(to_host(confidences)) - np.sort(levels)).mean(1)
    return errors, None if weights is None else to_host(weights)


@metric
def mpaic_error(
    probs: Data,
    anchors: Data,
    *,
    from_logits: bool = False,
    class_dim: int | None = None,
    sample_weight: Data | None = None,
) -> float:
    """The mean of |confidence - anchor|, once each row's confidences are sorted over its anchors.

    It uses no labels: it says that confidence follows the anchor, **not that it matches accuracy**.

    Args:
        probs: [N, K, C]. For what an ``AnchoredHead`` returns, pass ``from_logits=True``.
        anchors: [K] or [N, K], spread evenly over [0, 1].
        from_logits: Whether the scores are logits or log-probabilities.
        class_dim: The axis of the classes; by default the last.
        sample_weight: [N]: how much each row counts.

    Returns:
        A number from 0 (confidence equals the anchor) to 1.

    Example:
        >>> fastcal.metrics.mpaic_error([[[1.0, 0.0], [0.5, 0.5]]], [0.5, 1.0])
        0.0
    """
    errors, weights = _row_errors(probs, anchors, from_logits, class_dim, sample_weight)
    return float(np.average(errors, weights=weights))


@metric
def mpaic_delta(
    probs: Data,
    anchors: Data,
    *,
    epsilon: float,
    from_logits: bool = False,
    class_dim: int | None = None,
    sample_weight: Data | None = None,
) -> float:
    """The share of rows whose own :func:`mpaic_error` is above epsilon.

    It estimates the delta for which the head is (epsilon, delta)-mPAIC.

    Args:
        probs, anchors, from_logits, class_dim, sample_weight: As in :func:`mpaic_error`.
        epsilon: The error that a row may have, from 0 to 1.

    Returns:
        A number from 0 to 1.

    Example:
        >>> probs = [[[0.9, 0.1]], [[0.6, 0.4]]]  # two rows, each at one anchor
        >>> fastcal.metrics.mpaic_delta(probs, [[0.9], [0.9]], epsilon=0.05)
        0.5
    """
    check_number("epsilon", epsilon, 0, 1)
    errors, weights = _row_errors(probs, anchors, from_logits, class_dim, sample_weight)
    return float(np.average(errors > epsilon, weights=weights))


def paic_bound(*, epsilon: float, delta: float, target_epsilon: float) -> float:
    """Theorem 2.4 of Sheng and Henao: (epsilon, delta)-mPAIC implies (target_epsilon, this)-PAIC.

    It is delta (1 - epsilon) / (target_epsilon - epsilon), and at most 1. Like
    :func:`mpaic_error`, it says nothing of labels.

    Args:
        epsilon: The error that a row may have, from 0 to 1.
        delta: The share of rows past it, as :func:`mpaic_delta` estimates.
        target_epsilon: The error to bound the share for: above ``epsilon``, and up to 1.

    Returns:
        The delta that goes with ``target_epsilon``, from 0 to 1.

    Example:
        >>> round(fastcal.metrics.paic_bound(epsilon=0.1, delta=0.05, target_epsilon=0.4), 3)
        0.15
    """
    epsilon, delta = check_number("epsilon", epsilon, 0, 1), check_number("delta", delta, 0, 1)
    target = check_number("target_epsilon", target_epsilon, epsilon, 1, strict=True)
    return min(delta * (1 - epsilon) / (target - epsilon), 1.0)


def pacc_bound(*, epsilon: float, delta: float, rows: int, confidence: float = 0.95) -> float:
    """Theorem 2.5 of Sheng and Henao: their bound on top-label KCE, given (epsilon, delta)-PAIC.

    It is sqrt(epsilon) + sqrt(delta) plus the margin of :func:`kce_upper_bound`, and is claimed
    with probability ``confidence`` - delta. Its residual is that of confidence against anchor, so
    it does not bound :func:`kce`, which compares confidence with labels.

    Args:
        epsilon, delta: Those for which the head is PAIC, each from 0 to 1.
        rows: The number of rows in the sample.
        confidence: That of the sampling margin, between 0 and 1.

    Returns:
        The bound, which can pass 1.

    Example:
        >>> round(fastcal.metrics.pacc_bound(epsilon=0.01, delta=0.01, rows=10_000), 3)
        0.263
    """
    epsilon, delta = check_number("epsilon", epsilon, 0, 1), check_number("delta", delta, 0, 1)
    margin = sampling_margin(check_integer("rows", rows, 1), check_confidence(confidence))
    return math.sqrt(epsilon) + math.sqrt(delta) + margin
