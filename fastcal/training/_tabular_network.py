"""The residual MLP for tables."""

from dataclasses import replace

import numpy as np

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
from fastcal.objectives import ICALD, Objective, resolve


def default_width(columns: int) -> int:
    # Much narrower, and dropping half the units leaves the network underconfident.
    return int(np.clip(2.5 * columns, 128, 256))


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
    """Labels reach it as class indices, so the user's ``ignore_index`` has no meaning there."""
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
