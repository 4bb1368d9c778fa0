"""The residual MLP for tables, and a fitted TabularClassifier as plain data and back."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fastcal._core import IGNORE_INDEX
from fastcal.losses import Loss, NaturalPosteriorLoss
from fastcal.nn import (
    AnchoredHead,
    Classifier,
    DistributionHead,
    Head,
    NaturalPosteriorHead,
    ResidualFeatures,
)
from fastcal.objectives import ICALD, Objective, from_plain, resolve, to_plain
from fastcal.training._seeding import seeded
from fastcal.training._tables import make_scaler

TABULAR_KIND = "TabularClassifier"
_FITTED = ("classes_", "n_features_in_", "feature_names_in_", "history_", "best_epoch_")
_SCALER = ("mean_", "var_", "scale_", "n_samples_seen_")


def make_network(
    columns: int,
    classes: int,
    *,
    family: str,
    objective: Objective | Loss | str,
    width: int,
    dropout: float,
    separate_hidden: bool,
    t0: float | None,
) -> Classifier:
    """Builds the classifier. Its labels are class indices, so ``ignore_index`` is the default."""
    resolved = replace(resolve(objective), ignore_index=IGNORE_INDEX)
    backbone = ResidualFeatures(columns, width, dropout=dropout)
    head: Head
    if isinstance(getattr(resolved, "loss", None), NaturalPosteriorLoss):
        if family != "softmax" or t0 is not None or separate_hidden:
            raise ValueError(
                "the natural posterior objective has its own head, so it needs family='softmax' "
                f"and neither t0 nor separate_hidden, got family={family!r}"
            )
        head = NaturalPosteriorHead(width, classes)
    else:
        head = (AnchoredHead if isinstance(resolved, ICALD) else DistributionHead)(
            width,
            classes,
            family,
            t0=t0,
            hidden_features=width // 2,
            dropout=dropout,
            separate_hidden=separate_hidden,
        )
    return Classifier(backbone, head, resolved)


def _plain(params: dict[str, Any]) -> dict[str, Any]:
    plain = params | {"objective": to_plain(params["objective"])}
    if isinstance(params.get("device"), torch.device):
        plain["device"] = str(params["device"])
    if isinstance(params.get("random_state"), np.random.RandomState):
        plain["random_state"] = params["random_state"].get_state(legacy=False)
    return plain


def _params(plain: dict[str, Any]) -> dict[str, Any]:
    params: dict[str, Any] = plain | {"objective": from_plain(plain["objective"])}
    if isinstance(plain.get("random_state"), dict):
        params["random_state"] = np.random.RandomState()
        params["random_state"].set_state(plain["random_state"])
    return params


def pack(classifier: Any) -> dict[str, Any]:
    return {
        "params": _plain(classifier.get_params(deep=False)),
        "design": _plain(classifier._design),
        "fitted": {
            name: getattr(classifier, name) for name in _FITTED if hasattr(classifier, name)
        },
        "scaler": {name: getattr(classifier.scaler_[0], name) for name in _SCALER},
        "weights": classifier.model_.state_dict(),
    }


def unpack_tabular(kind: type, content: dict[str, Any]) -> Any:
    classifier = kind(**_params(content["params"]))
    for name in content["fitted"].keys() & _FITTED:
        setattr(classifier, name, content["fitted"][name])
    columns = classifier.n_features_in_
    classifier.scaler_ = make_scaler().fit(np.zeros((1, columns)))
    for name in _SCALER:
        setattr(classifier.scaler_[0], name, content["scaler"][name])
    classifier._design = _params(content["design"])
    with seeded(0, torch.device("cpu")):  # The initial weights are drawn, and then replaced.
        model = make_network(columns, len(classifier.classes_), **classifier._design)
    classifier.model_ = model.cpu().double().eval()
    model.load_state_dict(content["weights"])
    return classifier
