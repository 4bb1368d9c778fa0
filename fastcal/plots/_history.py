"""Scores by epoch."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fastcal.plots._canvas import axes, legend, load, places, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_NAMES = {
    "train_loss": "Training loss",
    "val_nll": "Validation NLL",
    "val_accuracy": "Validation accuracy",
    "val_ece": "Validation ECE",
    "val_brier": "Validation Brier score",
    "learning_rate": "Learning rate",
    "anchor": "Anchor",
}


class TrainingHistory(NamedTuple):
    """What :func:`training_history` drew.

    Attributes:
        ax: The axes.
        lines: The curve of each key of the history.
        best_epoch: The epoch that is marked on each curve, or None.
    """

    ax: "Axes"
    lines: dict[str, "Line2D"]
    best_epoch: int | None


def _epochs(source: Any) -> Sequence[Mapping[str, float]]:
    epochs = getattr(source, "history", getattr(source, "history_", source))
    if not isinstance(epochs, Sequence) or not all(isinstance(x, Mapping) for x in epochs):
        raise TypeError(
            "history must be a fitted Trainer or TabularClassifier, or a list with a dict for each "
            f"epoch, got {type(source).__name__}"
        )
    if not epochs:
        raise ValueError("history has no epochs; fit first")
    return epochs


def training_history(
    history: Any,
    *,
    ax: "Axes | None" = None,
    keys: Sequence[str] | None = None,
    label: str | None = None,
) -> TrainingHistory:
    """Scores against the epoch, with a dot at the epoch whose weights were kept.

    Args:
        history: A fitted ``Trainer`` or ``TabularClassifier``, or its history. In a bare history,
            the epoch with the least ``val_nll`` is marked.
        ax: The axes to draw in; by default a new figure's. A second call adds another run.
        keys: The scores to draw. By default ``"train_loss"``, and ``"val_nll"`` if it is there.
        label: The run's name in the legend.

    Returns:
        A :class:`TrainingHistory`.

    Example:
        >>> history = [{"epoch": 1, "val_nll": 0.5}, {"epoch": 2, "val_nll": 0.6}]
        >>> fastcal.plots.training_history(history, keys=["val_nll"]).best_epoch
        1
    """
    epochs = _epochs(history)
    known = list(dict.fromkeys(key for epoch in epochs for key in epoch if key != "epoch"))
    if keys is None:
        keys = [key for key in ("train_loss", "val_nll") if key in known] or known
    keys = [known[place] for place in places("keys", keys, known)]
    if not keys:
        raise ValueError(f"keys must name at least one of {known}, got none")
    numbers = [int(epoch.get("epoch", place + 1)) for place, epoch in enumerate(epochs)]
    scored = [
        (epoch["val_nll"], number)
        for epoch, number in zip(epochs, numbers, strict=True)
        if math.isfinite(epoch.get("val_nll", math.nan))
    ]
    best = getattr(history, "best_epoch", getattr(history, "best_epoch_", None))
    best = best if best in numbers else min(scored)[1] if scored else None
    columns = {key: [float(epoch.get(key, math.nan)) for epoch in epochs] for key in keys}

    ax, lines = axes(ax, (6.0, 4.0)), {}
    marked = [numbers.index(best)] if best is not None else None if len(epochs) == 1 else []
    for key, values in columns.items():
        name = plain(_NAMES.get(key, key))
        if label is not None:
            name = plain(label) if len(keys) == 1 else f"{plain(label)}: {name}"
        (lines[key],) = ax.plot(numbers, values, marker="o", markevery=marked, label=name)
    ax.xaxis.set_major_locator(load("ticker").MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("Epoch" if best is None else "Epoch (a dot marks the best)")
    if len(keys) == 1:
        ax.set_ylabel(plain(_NAMES.get(keys[0], keys[0])), usetex=False, parse_math=True)
    legend(ax)
    return TrainingHistory(ax, lines, best)
