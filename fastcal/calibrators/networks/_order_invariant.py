"""A network that stretches the gaps between sorted logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from fastcal._core import Predictions, Seed, check_integer, check_number, generator
from fastcal.calibrators.base import (
    Calibrator,
    Map,
    Scores,
    log_floor,
    masked_classes,
)
from fastcal.calibrators.networks._held_out import with_held_out
from fastcal.calibrators.solvers import (
    Descent,
    Network,
    column_scales,
    common_factors,
    random_weight,
    zeros,
)

_LEAST_MULTIPLIER = 1e-6  # softplus can underflow, which would make a tie.
_SOFTPLUS_OF_ONE = math.log(math.expm1(1 - _LEAST_MULTIPLIER))


def _depths(logs: Tensor) -> Tensor:
    """How far each class lies below the best one."""
    return (logs.amax(-1, keepdim=True) - logs).clamp(max=1e100)


def _inputs(ordered: Tensor) -> Tensor:
    """Bounds the depths, so that a logit of -1e9 does not swamp the rest."""
    return ordered[:, 1:].clamp(max=50).asinh()


def _sorted_logits(network: Network, inputs: Tensor, gaps: Tensor) -> Tensor:
    layers = len(network) // 2
    for layer in range(layers):
        inputs = inputs.relu() if layer else inputs
        inputs = torch.addmm(network[f"bias{layer}"], inputs, network[f"weight{layer}"])
    # The offset is no weight, so that decay pulls the multipliers toward 1.
    multipliers = F.softplus(inputs + _SOFTPLUS_OF_ONE) + _LEAST_MULTIPLIER
    return F.pad(-(gaps * multipliers).cumsum(-1), (1, 0))


def _probabilities(
    scores: Scores, *, floor: float, factor: float, mean: Tensor, scale: Tensor, **network: Tensor
) -> Tensor:
    depths = factor * _depths(scores.log_probs(floor)).contiguous()
    ordered = depths.sort(-1).values
    logits = _sorted_logits(network, (_inputs(ordered) - mean) * scale, ordered.diff())
    # Tied classes read one place, since a parallel cumsum may round their sums differently.
    return logits.gather(-1, torch.searchsorted(ordered, depths)).softmax(-1)


def _initial_network(widths: list[int], random: Generator) -> Network:
    """Returns a network whose last layer is 0, so that every multiplier is 1."""
    network = {}
    for layer in range(len(widths) - 1):
        shape = widths[layer], widths[layer + 1]
        is_last = layer == len(widths) - 2
        network[f"weight{layer}"] = zeros(*shape) if is_last else random_weight(*shape, random)
        network[f"bias{layer}"] = zeros(shape[1]) if is_last else random_weight(*shape, random)[0]
    return network


@dataclass(kw_only=True, eq=False, repr=False)
class OrderInvariantNetwork(Calibrator, name="order_invariant"):
    """Sorts each row, and multiplies each gap between neighbours by a network's positive output.

    Every row keeps its ranking and its ties, until probabilities underflow, and its top class.
    All classes are treated alike: it cannot repair a bias toward one. Use it with thousands of
    rows, when one temperature does not suit both the confident rows and the unsure ones.

    A temperature is fitted first, and the network starts from it. A fifth of the rows is held out
    to choose the epoch, and if no epoch helps there, or under 50 rows are wrong, the result is
    temperature scaling. From Rahimi, Shaban, Cheng, Hartley and Boots, "Intra Order-preserving
    Functions for Calibration of Multi-Class Neural Networks". They average one network for each of
    five folds, on raw logits; this is one network, and it reads only differences of logits.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.
        hidden_features: The width of each hidden layer.
        learning_rate: Of Adam.
        max_epochs: Training stops sooner, after 8 epochs without a gain.
        random_state: For the held-out rows, the first weights and the batches.

    Attributes:
        n_epochs_: How long the network that was kept had trained; 0 if training did not help.

    Example:
        >>> network = fastcal.calibrators.OrderInvariantNetwork(random_state=0)
        >>> network.fit([0.99] * 4, [1, 1, 1, 0]).predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """

    hidden_features: Sequence[int] = (150, 150)
    learning_rate: float = 0.005
    max_epochs: int = 100
    random_state: Seed = None

    _saved = ("n_epochs_", "_network_")

    def _fit(self, examples: Predictions) -> list[Warning]:
        if not isinstance(self.hidden_features, (list, tuple)):
            raise TypeError(
                "hidden_features must be a tuple of widths, such as (150, 150), "
                f"got {self.hidden_features!r}"
            )
        hidden = [check_integer("hidden_features", width, 1) for width in self.hidden_features]
        descent = Descent(
            check_number("learning_rate", self.learning_rate, 0, strict=True),
            weight_decay=5e-4,
            batch_size=256,
            max_epochs=check_integer("max_epochs", self.max_epochs, 1),
        )
        random = generator(self.random_state)

        examples, is_held = with_held_out(examples, random)
        floor, weights, masked = log_floor(examples), examples.row_weights, masked_classes(examples)
        ordered, classes = _depths(Scores.of(examples).log_probs(floor)).sort(dim=-1, stable=True)
        ranks = (classes == examples.labels[:, None]).nonzero()[:, 1]
        masked = None if masked is None else masked.gather(1, classes)

        def nll(logits: Tensor, rows: Tensor | slice) -> Tensor:
            logits = logits if masked is None else logits.masked_fill(masked[rows], -math.inf)
            return F.cross_entropy(logits, ranks[rows], reduction="none")

        def common_nll(log_factor: Tensor) -> float:
            return float(weights @ nll(-log_factor.exp() * ordered, slice(None))) / examples.total

        log_factor, troubles = common_factors(common_nll, 1, weights)
        factor = math.exp(log_factor)
        ordered = factor * ordered
        inputs, gaps = _inputs(ordered), ordered.diff()
        mean, scale = column_scales(inputs, weights)
        # Sorted logits move together, so Adam's first steps would otherwise grow with C.
        scale = scale.clamp(max=10) / math.sqrt(inputs.shape[1])
        inputs = (inputs - mean) * scale

        def losses(network: Network, rows: Tensor) -> Tensor:
            return nll(_sorted_logits(network, inputs[rows], gaps[rows]), rows)

        widths = [gaps.shape[1], *hidden, gaps.shape[1]]
        network, _, self.n_epochs_, more_troubles = descent.run(
            _initial_network(widths, random),
            losses,
            lambda network, rows: losses(network, rows)[:, None],
            examples,
            max(widths),
            random,
            is_held=is_held,
            is_wrong=ranks > 0,
        )
        self._network_ = {"floor": floor, "factor": factor, "mean": mean, "scale": scale, **network}
        return troubles + more_troubles

    def _map(self) -> Map:
        return Map(_probabilities, **self._network_)

    def _keeps_argmax(self) -> bool:
        return True
