"""The network of the ICALD adapters, from a frozen model's outputs and an anchor to factors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from fastcal import reference
from fastcal.calibrators.solvers import Network, random_weight, zeros
from fastcal.nn import MEAN_ANCHORS, MEAN_LOG_WEIGHTS
from fastcal.reference import FAMILIES

_RANKS = 5  # The network reads so many of the largest probabilities.
_LEAST_LOG = -30.0  # Below this, classes look alike, so that a logit of -1e9 sways nothing.
_POWERS = (0.0, 0.25, 1.0)
# The penalty needs factors far from 1, within the few epochs that the NLL takes.
_ANCHOR_GAIN = 10.0


class Rows(NamedTuple):
    """The parts of each row that do not depend on the anchor."""

    raw: Tensor  # [N, P * C] as from a head: P parameters, the positive ones as logarithms
    inputs: Tensor  # [N, I], what the network reads
    powers: Tensor  # [N, B, C] of each class's probability
    masked: Tensor | None  # [N, C]

    def take(self, rows: Tensor) -> "Rows":
        masked = None if self.masked is None else self.masked[rows]
        return Rows(self.raw[rows], self.inputs[rows], self.powers[rows], masked)


def parameter_count(family: str) -> int:
    return len(FAMILIES[family].params) if family in FAMILIES else 1


def log_probs(family: str, raw: Tensor, t0: float | None) -> Tensor:
    """Computes log-probabilities by the twins, so that an export needs nothing but torch."""
    if family not in FAMILIES:
        return raw.log_softmax(-1)
    return reference.cdf_log_probs(family, *reference.head_params(family, raw), t0=t0)


def multiplied(family: str, raw: Tensor, log_factors: Tensor, masked: Tensor | None) -> Tensor:
    """Raw outputs [..., P * C] whose parameters are multiplied by exp(log_factors) [..., P, C]."""
    if family not in FAMILIES:
        logits = raw * log_factors.squeeze(-2).exp()
        return logits if masked is None else logits.masked_fill(masked, -math.inf)
    spec = FAMILIES[family]
    blocks = raw.unflatten(-1, (len(spec.params), -1)).unbind(-2)
    products = [
        block.clamp(*spec.raw_bounds) + log_factor if positive else block * log_factor.exp()
        for block, log_factor, positive in zip(
            blocks, log_factors.unbind(-2), spec.positive, strict=True
        )
    ]
    return torch.cat(products, -1)


def read_rows(
    family: str,
    t0: float | None,
    raw: Tensor,
    features: Tensor | None,
    masked: Tensor | None,
    common: Tensor,
) -> Rows:
    """Applies the factors [P] that all rows share. The inputs are not yet standardised."""
    raw = multiplied(family, raw, common[:, None], masked)
    logs = log_probs(family, raw, t0)
    bounded = logs.clamp(min=_LEAST_LOG)
    if family not in FAMILIES:
        counted = torch.ones_like(logs) if masked is None else (~masked).to(logs.dtype)
        centre = (bounded * counted).sum(-1, keepdim=True) / counted.sum(-1, keepdim=True)
        raw = logs.clamp(min=-1e30) - centre
        outputs = (bounded - centre) * counted
    else:
        outputs = raw
    largest = bounded.topk(min(_RANKS, logs.shape[-1])).values
    entropy = -(bounded.exp() * bounded).sum(-1, keepdim=True)
    inputs = torch.cat([outputs if features is None else features, largest, entropy], -1)
    powers = torch.stack([(power * bounded).exp() for power in _POWERS], -2)
    return Rows(raw, inputs, powers, masked)


def standardised(rows: Rows, mean: Tensor, scale: Tensor, gain: Tensor) -> Rows:
    """Standardises the inputs. asinh keeps rows far from the fit's from giving wild factors."""
    return rows._replace(inputs=((rows.inputs - mean) * scale).asinh() * gain)


def input_gains(rows: Rows, class_gain: float) -> Tensor:
    """Thousands of outputs or features must not drown the few inputs on confidence."""
    width = rows.inputs.shape[1] - min(_RANKS, rows.powers.shape[-1]) - 1
    gains = torch.ones_like(rows.inputs[0])
    gains[:width] = class_gain * min(1, math.sqrt(_RANKS / width))
    return gains


def initial_network(rows: Rows, width: int, random: Generator) -> Network:
    """Returns a network whose last layers are 0, so that every factor is exactly 1."""
    inputs, outputs = rows.inputs.shape[1], rows.raw.shape[1]
    shared = outputs // rows.powers.shape[-1] * len(_POWERS)
    # `input_gains` already allows for many inputs.
    gain = math.sqrt(inputs / min(inputs, 2 * _RANKS))
    return {
        "hidden": gain * random_weight(inputs, width, random),
        "hidden_bias": random_weight(1, width, random)[0],
        "anchor_to_hidden": 2 * random_weight(1, width, random)[0],
        "shared": zeros(width, shared),
        "shared_bias": zeros(shared),
        "anchor_to_shared": zeros(shared),
        "by_class": zeros(width, outputs),
        "by_class_bias": zeros(outputs),
    }


def log_factors(network: Network, rows: Rows, anchors: Tensor, class_gain: float) -> Tensor:
    """Returns the logarithms of the factors [N, K, P, C], at anchors [K].

    Each is a curve in the class's probability, which all classes share, plus a term of the class's
    own. The curve has a handful of weights however many the classes, so few rows can fit it.
    """
    classes, below_one = rows.powers.shape[-1], (1 - anchors)[:, None]
    projected = torch.addmm(network["hidden_bias"], rows.inputs, network["hidden"])
    hidden = F.silu(projected[:, None] + below_one * network["anchor_to_hidden"])
    hidden = hidden / math.sqrt(hidden.shape[-1])
    curves = hidden @ network["shared"] + (
        network["shared_bias"] + _ANCHOR_GAIN * below_one * network["anchor_to_shared"]
    )
    shared = curves.unflatten(-1, (-1, len(_POWERS))).flatten(1, 2).bmm(rows.powers)
    own = (hidden @ network["by_class"] + network["by_class_bias"]).unflatten(-1, (-1, classes))
    return (shared.view(own.shape) + class_gain * own).clamp(-10, 10)


def adapted(
    family: str, network: Network, rows: Rows, anchors: Tensor, class_gain: float
) -> Tensor:
    """Raw outputs [N, K, P * C] at anchors [K]."""
    masked = None if rows.masked is None else rows.masked[:, None]
    factors = log_factors(network, rows, anchors, class_gain)
    return multiplied(family, rows.raw[:, None], factors, masked)


def mean_anchors() -> tuple[Tensor, Tensor]:
    """The nodes that average over anchors, and the logarithms of their weights."""
    return (
        torch.tensor(MEAN_ANCHORS, dtype=torch.float64),
        torch.tensor(MEAN_LOG_WEIGHTS, dtype=torch.float64),
    )


def probabilities(
    given: object,
    *,
    read: Callable[..., tuple[Tensor, Tensor | None, Tensor | None]],
    family: str,
    t0: float | None,
    common: Tensor,
    mean: Tensor,
    scale: Tensor,
    gain: Tensor,
    class_gain: float,
    anchors: Tensor,
    log_weights: Tensor,
    **network: Tensor,
) -> Tensor:
    """The fitted map. ``read`` gives the raw outputs, any features and any mask."""
    rows = standardised(read_rows(family, t0, *read(given), common), mean, scale, gain)
    logs = log_probs(family, adapted(family, network, rows, anchors, class_gain), t0)
    return (logs + log_weights[:, None]).exp().sum(-2)
