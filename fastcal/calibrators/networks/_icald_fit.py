"""The fit that the two ICALD adapters share."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from fastcal._core import Predictions, Seed, check_choice, check_integer, check_number
from fastcal.calibrators.base import Calibrator, Map
from fastcal.calibrators.networks import _icald_network as net
from fastcal.calibrators.solvers import Descent, Network, column_scales, common_factors, zeros
from fastcal.nn import CANDIDATE_ANCHORS
from fastcal.ops import head_gaps, head_nll

# Rows for each class at which a class's own weights learn as fast as the shared ones.
_AMPLE_ROWS = 1000
# This is in log-likelihood. Two more factors gain so much by chance once in 20 fits.
_CLEAR_GAIN = 3.0


def _common(
    examples: Predictions, family: str, t0: float | None, raw: Tensor, masked: Tensor | None
) -> tuple[Tensor, list[Warning], float]:
    """The logarithms of the factors that all rows share, what to warn of, and their NLL."""
    labels, weights = examples.labels, examples.row_weights

    def nll(log_factors: Tensor) -> float:
        scaled = net.multiplied(family, raw, log_factors[:, None], masked)
        return float(weights @ head_nll(family, scaled, labels, t0, "none")) / examples.total

    common, troubles = common_factors(nll, net.parameter_count(family), weights)
    return common, troubles, nll(common)


@dataclass(kw_only=True, eq=False, repr=False)
class AnchoredAdapter(Calibrator):
    beta: float = 0.1
    anchors: int = 5
    anchor: str = "best"
    hidden_features: int = 32
    learning_rate: float = 0.01
    max_epochs: int = 200
    random_state: Seed = None

    _saved: ClassVar[tuple[str, ...]] = ("anchor_", "n_epochs_", "_adapter_")

    def _train(
        self,
        examples: Predictions,
        family: str,
        t0: float | None,
        raw: Tensor,
        features: Tensor | None,
        masked: Tensor | None,
        *,
        is_held: Tensor,
        random: Generator,
    ) -> list[Warning]:
        beta = check_number("beta", self.beta, 0)
        draws = check_integer("anchors", self.anchors, 1)
        check_choice("anchor", self.anchor, ("best", "mean"))
        width = check_integer("hidden_features", self.hidden_features, 1)
        descent = Descent(
            check_number("learning_rate", self.learning_rate, 0, strict=True),
            weight_decay=1e-4,
            batch_size=128,
            max_epochs=check_integer("max_epochs", self.max_epochs, 1),
        )
        labels, weights = examples.labels, examples.row_weights
        common, troubles, loss = _common(examples, family, t0, raw, masked)
        has_features = features is not None
        if family != "softmax":
            # Where a head's log CDFs are linear, factors on its parameters cancel in each row.
            # They may then drift to their bounds, so only a temperature's troubles are real.
            logits = net.log_probs(family, raw, t0)
            factor, troubles, tempered = _common(examples, "softmax", None, logits, None)
            if (tempered - loss) * examples.effective_rows < _CLEAR_GAIN:
                features = features if has_features else raw  # The network still reads them.
                common, family, t0, raw = factor, "softmax", None, logits
        rows = net.read_rows(family, t0, raw, features, masked, common)
        class_gain = min(1.0, math.sqrt(len(examples) / examples.classes / _AMPLE_ROWS))
        mean, scale = column_scales(rows.inputs, weights)
        gain = net.input_gains(rows, 1 if has_features else class_gain)
        rows = net.standardised(rows, mean, scale, gain)

        def ddso(network: Network, batch: Tensor) -> Tensor:
            anchors = torch.tensor([1, *random.random(draws)], dtype=torch.float64)
            outputs = net.adapted(family, network, rows.take(batch), anchors, class_gain)
            at_one, at_draws = outputs.split([1, draws], 1)
            penalty = head_gaps(family, at_draws, anchors[1:], t0).mean(1)
            return head_nll(family, at_one.squeeze(1), labels[batch], t0, "none") + beta * penalty

        is_mean = self.anchor == "mean"
        nodes, log_weights = net.mean_anchors()
        tried = nodes if is_mean else torch.tensor(CANDIDATE_ANCHORS, dtype=torch.float64)

        def held_out_nll(network: Network, batch: Tensor) -> Tensor:
            outputs = net.adapted(family, network, rows.take(batch), tried, class_gain)
            nll = head_nll(family, outputs, labels[batch, None].repeat(1, len(tried)), t0, "none")
            return -(log_weights - nll).logsumexp(1, keepdim=True) if is_mean else nll

        start, size = net.initial_network(rows, width, random), max(raw.shape[1], width)
        network, rule, self.n_epochs_, more_troubles = descent.run(
            start,
            ddso,
            held_out_nll,
            examples,
            len(tried) * size,
            random,
            is_held=is_held,
            is_wrong=rows.powers[:, -1].argmax(1) != labels,
        )
        self.anchor_ = "mean" if is_mean else CANDIDATE_ANCHORS[rule]
        self._adapter_ = {
            "family": family,
            "t0": t0,
            "common": common,
            "mean": mean,
            "scale": scale,
            "gain": gain,
            "class_gain": class_gain,
            "anchors": nodes if is_mean else tried[rule, None],
            "log_weights": log_weights if is_mean else zeros(1),
            **network,
        }
        return troubles + more_troubles

    def _adapter_map(self, read: Callable[..., Any]) -> Map:
        fitted: dict[str, Any] = dict(self._adapter_)
        return Map(functools.partial(net.probabilities, t0=fitted.pop("t0")), read=read, **fitted)
