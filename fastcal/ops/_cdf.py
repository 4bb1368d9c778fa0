"""Class probabilities from one CDF per class, and the losses on them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    check_choice,
    check_class_axis,
    check_floats,
    check_number,
    check_same_device,
    computable,
)
from fastcal.ops._cdf_kernels import cdf_op
from fastcal.ops._fused import computed_in
from fastcal.ops._labels import checked_nll, class_indices
from fastcal.reference import FAMILIES, anchor_gaps, softmax_log_probs

# A head's families. The first two need no CDF, and torch's own kernels serve them.
HEAD_PARAMS: dict[str, tuple[str, ...]] = {"softmax": ("logits",), "gumbel": ("logits", "scale")}
HEAD_PARAMS |= {name: spec.params for name, spec in FAMILIES.items()}
_GUMBEL_BOUNDS = (-9, 10)  # These bound the logarithm of its scale.
_READ_IN_FLOAT32 = (torch.float32, torch.bfloat16, torch.float16)


def head_widths(family: str, classes: int) -> list[int]:
    """How many raw outputs each parameter takes."""
    return [classes, 1] if family == "gumbel" else [classes] * len(HEAD_PARAMS[family])


def threshold(family: str, t0: float | None) -> float:
    """The point at which the family's CDFs are taken."""
    if family not in FAMILIES:
        if t0 is not None:
            raise ValueError(f"t0 must be None for the {family} family, got {t0!r}")
        return 0.0
    spec = FAMILIES[family]
    return spec.t0 if t0 is None else check_number("t0", t0, *spec.t0_range)


def _readable(family: str, *tensors: Tensor) -> list[Tensor]:
    """Widens the tensors to one type, unless the kernels can read them as they are."""
    if family in FAMILIES and all(tensor.dtype in _READ_IN_FLOAT32 for tensor in tensors):
        return list(tensors)
    return computable(*tensors)


def _parameters(family: str, params: Sequence[Tensor]) -> list[Tensor]:
    names = HEAD_PARAMS[family]
    if len(params) != len(names):
        raise TypeError(
            f"family {family!r} takes {len(names)} parameters ({', '.join(names)}), "
            f"got {len(params)}"
        )
    first = params[0]
    check_class_axis(names[0], first)
    for index in range(1, len(names)):
        name, param = names[index], params[index]
        check_floats(name, param)
        if family == "gumbel":
            if param.shape != (*first.shape[:-1], 1):
                raise ValueError(
                    f"scale must have shape {(*first.shape[:-1], 1)}, got {tuple(param.shape)}"
                )
        elif param.shape != first.shape:
            raise ValueError(
                f"{name} must have the shape of {names[0]}, {tuple(first.shape)}, "
                f"got {tuple(param.shape)}; expand() it if it is shared"
            )
        check_same_device(name, param, names[0], first)
    return _readable(family, *params)


def _normalise(family: str, readout: str, params: Sequence[Tensor], t0: float | None) -> Tensor:
    check_choice("family", family, FAMILIES)
    inputs = _parameters(family, params)
    return cdf_op(inputs, family, readout, False, threshold(family, t0), "none", IGNORE_INDEX)


def cdf_probs(family: str, *params: Tensor, t0: float | None = None) -> Tensor:
    """Return class probabilities from one distribution of a family per class.

    p_c = F(t0; class c's parameters) / sum_j F(t0; class j's parameters).

    Args:
        family: With its parameters: ``"ald"`` (theta, sigma, kappa), ``"normal"`` (mu, sigma),
            ``"logistic"`` (mu, s), ``"exponential"`` (rate), ``"lognormal"`` (mu, sigma) or
            ``"weibull"`` (scale, shape).
        params: Each of shape [..., C].
        t0: Where the CDFs are taken; by default the family's own point.

    Returns:
        [..., C], in float64 if a parameter is, and otherwise in float32.

    Example:
        >>> fastcal.cdf_probs("logistic", torch.tensor([-1.0, -100.0]), torch.ones(2))
        tensor([0.3333, 0.6667])
    """
    return _normalise(family, "probs", params, t0)


def cdf_log_probs(family: str, *params: Tensor, t0: float | None = None) -> Tensor:
    """Return the logarithm of :func:`cdf_probs`, which stays exact where that underflows.

    Args:
        family, params, t0: As in :func:`cdf_probs`.

    Returns:
        [..., C], in float64 if a parameter is, and otherwise in float32.

    Example:
        >>> fastcal.cdf_log_probs("logistic", torch.tensor([-100.0, 200.0]), torch.ones(2))
        tensor([   0., -201.])
    """
    return _normalise(family, "log_probs", params, t0)


def anchor_penalty(
    family: str, *params: Tensor, anchors: Tensor, t0: float | None = None
) -> Tensor:
    """Return :func:`icald_penalty` for any family.

    ``"softmax"`` takes logits, and ``"gumbel"`` logits and a scale [N, K, 1] to divide them by.

    Args:
        family: One of :func:`cdf_probs`'s, ``"softmax"`` or ``"gumbel"``.
        params: The family's parameters at each anchor, [N, K, C] or [..., K, C].
        anchors: [N, K], or [K] if all rows share them.
        t0: Where the CDFs are taken; by default the family's own point.

    Returns:
        A scalar.

    Example:
        >>> fastcal.anchor_penalty("softmax", torch.zeros(8, 1, 4), anchors=torch.ones(1))
        tensor(0.7500)
    """
    check_choice("family", family, HEAD_PARAMS)
    inputs, point = _parameters(family, params), threshold(family, t0)
    first = inputs[0]
    check_floats("anchors", anchors)
    if first.ndim < 2:
        raise ValueError(f"parameters must have shape [N, K, C], got {tuple(first.shape)}")
    if anchors.shape != (first.shape[-2:-1] if anchors.ndim == 1 else first.shape[:-1]):
        raise ValueError(
            f"anchors must have shape {tuple(first.shape[:-1])} or {tuple(first.shape[-2:-1])} "
            f"for parameters of shape {tuple(first.shape)}, got {tuple(anchors.shape)}"
        )
    check_same_device("anchors", anchors, "the parameters", first)
    anchors = anchors.to(computed_in(first))
    if family not in FAMILIES:
        return anchor_gaps(softmax_log_probs(*inputs), anchors).mean()
    return cdf_op([*inputs, anchors], family, "penalty", False, point, "mean", IGNORE_INDEX)


def ald_probs(theta: Tensor, sigma: Tensor, kappa: Tensor, t0: float = 0.5) -> Tensor:
    """Return class probabilities from one asymmetric Laplace distribution (ALD) per class.

    p_c = F_c(t0) / sum_j F_j(t0). With d = sqrt(2) (t - theta) / sigma, F(t) is
    1 - exp(-kappa d) / (1 + kappa^2) for d > 0 and kappa^2 exp(d / kappa) / (1 + kappa^2)
    otherwise. No CDF is clamped, and a row is right even if all its CDFs underflow.

    From Sheng and Henao, "From Individual Calibration to Reliable Classifiers: ALD
    Parameterization with mPAIC Guarantees".

    Args:
        theta: Locations, [..., C].
        sigma: Scales, of the same shape. One that is not positive makes its row NaN.
        kappa: Asymmetries, likewise.
        t0: Where the CDFs are taken.

    Returns:
        [..., C], in float64 if a parameter is, and otherwise in float32.

    Example:
        >>> theta, ones = torch.tensor([0.0, 0.5, 2.0]), torch.ones(3)
        >>> fastcal.ald_probs(theta, ones, ones)
        tensor([0.5737, 0.3807, 0.0456])
    """
    return _normalise("ald", "probs", (theta, sigma, kappa), t0)


def ald_log_probs(theta: Tensor, sigma: Tensor, kappa: Tensor, t0: float = 0.5) -> Tensor:
    """Return the logarithm of :func:`ald_probs`, which stays exact where that underflows.

    Args:
        theta, sigma, kappa, t0: As in :func:`ald_probs`.

    Returns:
        [..., C], in float64 if a parameter is, and otherwise in float32.

    Example:
        >>> theta, ones = torch.tensor([0.0, 500.0]), torch.ones(2)
        >>> fastcal.ald_log_probs(theta, ones, ones).round(decimals=2)
        tensor([   0.0000, -706.8100])
    """
    return _normalise("ald", "log_probs", (theta, sigma, kappa), t0)


def ald_nll(
    raw: Tensor,
    labels: Tensor,
    t0: float = 0.5,
    *,
    reduction: str = "mean",
    ignore_index: int = IGNORE_INDEX,
) -> Tensor:
    """Return the negative log-likelihood of raw ALD head outputs.

    It is to them what ``F.cross_entropy`` is to logits.

    Args:
        raw: [..., 3C]: every class's theta, then every log sigma, then every log kappa. The
            logarithms are clamped to [-9, 10], so that training cannot overflow.
        labels: [...], from 0 to C - 1.
        t0: Where the CDFs are taken.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``.
        ignore_index: Rows with this label are left out.

    Returns:
        A scalar, or with ``reduction="none"`` a value for each label.

    Example:
        >>> fastcal.ald_nll(torch.zeros(8, 3 * 2), torch.ones(8, dtype=torch.long))
        tensor(0.6931)
    """
    return head_nll("ald", raw, labels, t0, reduction, ignore_index)


def icald_penalty(
    theta: Tensor, sigma: Tensor, kappa: Tensor, anchors: Tensor, t0: float = 0.5
) -> Tensor:
    """Return the mean over rows and anchors q of |max_c p_c - q|, with p from :func:`ald_probs`.

    It uses no labels: it says that confidence follows the anchor, not that it matches accuracy.

    Args:
        theta: Locations at each anchor, [N, K, C] or [..., K, C].
        sigma: Scales, of the same shape.
        kappa: Asymmetries, of the same shape.
        anchors: [N, K], or [K] if all rows share them.
        t0: Where the CDFs are taken.

    Returns:
        A scalar.

    Example:
        >>> ones = torch.ones(8, 2, 4)
        >>> fastcal.icald_penalty(ones, ones, ones, torch.tensor([0.25, 0.75]))
        tensor(0.2500)
    """
    return anchor_penalty("ald", theta, sigma, kappa, anchors=anchors, t0=t0)


def _checked_raw(family: str, raw: Tensor) -> Tensor:
    check_class_axis("raw", raw)
    names = HEAD_PARAMS[family]
    if family != "gumbel" and raw.shape[-1] % len(names):
        raise ValueError(
            f"raw must have {len(names)} columns for each class ({', '.join(names)}), "
            f"got shape {tuple(raw.shape)}"
        )
    return _readable(family, raw)[0]


def head_log_probs(family: str, raw: Tensor, t0: float | None) -> Tensor:
    """Return the log-probabilities [..., C] of a head's raw outputs [..., width]."""
    raw = _checked_raw(family, raw)
    if family == "softmax":
        return softmax_log_probs(raw)
    if family == "gumbel":
        logits, log_scale = raw.split([raw.shape[-1] - 1, 1], -1)
        return softmax_log_probs(logits * (-log_scale.clamp(*_GUMBEL_BOUNDS)).exp())
    return cdf_op([raw], family, "log_probs", True, threshold(family, t0), "none", IGNORE_INDEX)


def head_nll(
    family: str,
    raw: Tensor,
    labels: Tensor,
    t0: float | None,
    reduction: str = "mean",
    ignore_index: int = IGNORE_INDEX,
) -> Tensor:
    """Return what :func:`ald_nll` does, for a head of any family."""
    raw = _checked_raw(family, raw)
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    width = raw.shape[-1]
    classes = width - 1 if family == "gumbel" else width // len(HEAD_PARAMS[family])
    labels = class_indices(labels, "raw", raw, classes, ignore_index)
    if family not in FAMILIES:
        return checked_nll(head_log_probs(family, raw, t0), labels, reduction, ignore_index)
    point = threshold(family, t0)
    return cdf_op([raw, labels], family, "nll", True, point, reduction, ignore_index)


def head_gaps(family: str, raw: Tensor, anchors: Tensor, t0: float | None) -> Tensor:
    """Return |confidence - anchor| [..., K] of raw outputs [..., K, width] at anchors [K]."""
    raw = _checked_raw(family, raw)
    anchors = anchors.to(raw.device, computed_in(raw))
    if family not in FAMILIES:
        return anchor_gaps(head_log_probs(family, raw, t0), anchors)
    point = threshold(family, t0)
    return cdf_op([raw, anchors], family, "penalty", True, point, "none", IGNORE_INDEX)
