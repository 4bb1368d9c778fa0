"""The metrics of the studies."""

from typing import Any

from torch import Tensor

from fastcal import metrics

BINS = 20
# Kernel errors at different bandwidths cannot be compared, so all methods get the same one.
KCE_BANDWIDTH = 0.25
# Tables 5 to 8 of the ALD paper have the first seven. Its "KCE" is the plug-in formula.
SEVEN = ["accuracy", "auc", "ap", "ece", "group_x_ece", "group_y_ece", "plugin_kce"]
NINE = [*SEVEN, "classwise_ece", "brier"]
ALL = [*NINE, "nll", "floored_nll", "kce"]
# The authors' code clips each CDF there, which fastcal does not. One row can then sway an NLL.
FLOOR = 1e-6
HIGHER_IS_BETTER = {"accuracy", "auc", "ap"}


def basic_scores(probs: Any, labels: Any) -> dict[str, float]:
    return {
        "accuracy": metrics.accuracy(probs, labels),
        "nll": metrics.nll(probs, labels),
        "brier": metrics.brier(probs, labels),
        "ece": metrics.ece(probs, labels, bins=BINS),
    }


def all_scores(probs: Tensor, labels: Tensor, features: Any = None) -> dict[str, float]:
    """As in the paper, only tables have ``features``, and with them a GroupX_ECE."""
    scores = basic_scores(probs, labels) | {
        "floored_nll": -probs.gather(1, labels[:, None]).clamp(min=FLOOR).log().mean().item(),
        "auc": metrics.auc(probs, labels),
        "ap": metrics.average_precision(probs, labels),
        "group_y_ece": metrics.group_y_ece(probs, labels, bins=BINS),
        "classwise_ece": metrics.classwise_ece(probs, labels, bins=BINS),
        "plugin_kce": metrics.plugin_kce(probs, labels),
        "kce": metrics.kce(probs, labels, bandwidth=KCE_BANDWIDTH),
    }
    if features is not None:
        scores["group_x_ece"] = metrics.group_x_ece(probs, labels, features, bins=BINS)
    return scores
