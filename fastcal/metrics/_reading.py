"""The one door through which scores and labels come in, and are checked by the row pass."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Classes,
    Data,
    LastLayer,
    Predictions,
    check_devices,
    check_has_rows,
    read_scores,
    scaled_to_one,
    to_host,
    with_labels,
)
from fastcal.ops import row_pass

# Every method of `Predictions` can work from these statistics.
USUAL_STATS = ("nll", "confidence", "brier", "predicted", "maximum")
_ADVICE = "If these are logits or log-probabilities, pass from_logits=True."


class LabelOptions(TypedDict, total=False):
    from_logits: bool
    multilabel: bool
    class_dim: int | None
    classes: Classes | None
    ignore_index: int
    counts: Data | None
    clusters: Data | None


class Options(LabelOptions, total=False):
    """What every metric takes beside its own options."""

    sample_weight: Data | None


# Each option has its default and its line for the docstrings.
SHARED_OPTIONS = {
    "from_logits": (
        False,
        "Whether the scores are logits or log-probabilities. It is not guessed.",
    ),
    "multilabel": (
        False,
        "Whether each class has its own probability and label, 0 or 1. The mean is then taken.",
    ),
    "class_dim": (
        None,
        "The axis of the classes, such as 1 for [B, C, H, W]; by default the last.",
    ),
    "classes": (
        None,
        "The label of each class, if not 0 to C - 1; or a mapping of those to names.",
    ),
    "ignore_index": (IGNORE_INDEX, "Rows with this label are left out, whatever they hold."),
    "sample_weight": (None, "How much each row counts. A row stays one observation."),
    "counts": (None, "How many observations each row stands for, as if it were repeated."),
    "clusters": (None, "A name for each row, shared by rows that are not independent."),
}


def check_known(options: Mapping[str, Any]) -> None:
    for name in options.keys() - SHARED_OPTIONS.keys():
        shared = ", ".join(sorted(SHARED_OPTIONS))
        raise TypeError(f"unknown option {name!r}. Besides their own, metrics take {shared}.")


def _complaint(name: str, bad: Predictions, index: int) -> str:
    """Says what is wrong with the scores of a single row."""
    row = bad.gather()[0].double()
    if row.isnan().any():
        return f"{name} has NaN in row {index}"
    if bad.from_logits:
        largest = float(row.max())
        return f"{name} must have a finite largest logit in each row, got {largest} in row {index}"
    if len(row) == 1:
        found = f"is {float(row):.6g}"
    elif row.min() < 0:
        found = f"holds {float(row.min()):.6g}"
    else:
        found = f"adds up to {float(row.sum()):.6g}. If they are shares, divide each row by its sum"
        if row.max() <= 1:
            found += ". If each class has a probability of its own, pass multilabel=True"
    return f"{name} must be probabilities, but row {index} {found}. {_ADVICE}"


def with_stats(
    rows: Predictions,
    stats: Sequence[str],
    name: str = "probs",
    numbers: range | Tensor | None = None,
) -> Predictions:
    """Adds any of the statistics that the rows lack, and refuses scores that are not valid.

    The first statistic shows those by its NaN, so it must not be ``predicted``. ``numbers`` are
    those of the rows among the caller's, if the scores were computed from them.
    """
    missing = [field for field in stats if field not in rows.stats]
    if not missing:
        return rows
    table = row_pass(rows, missing)
    if not rows.stats and len(rows) and table[0].min().isnan():
        first = int(table[0].isnan().byte().argmax())
        number = int((rows.rows if numbers is None else numbers)[first])
        raise ValueError(_complaint(name, rows.take(slice(first, first + 1)), number))
    return rows.replace(stats=rows.stats | dict(zip(missing, table, strict=True)))


def check_scores(rows: Predictions, name: str = "probs") -> None:
    """Refuses scores that are not valid, and keeps nothing."""
    for chunk in rows.chunks(1):
        with_stats(chunk, ["confidence"], name)


def bad_rows(scores: Data, from_logits: bool) -> Array:
    """Which rows of scores [N, C] or [N] the metrics and calibrators would refuse."""
    return to_host(row_pass(read_scores("scores", scores, from_logits), ["confidence"])[0].isnan())


def read_batch(
    probs: Data,
    labels: Data,
    *,
    from_logits: bool = False,
    class_dim: int | None = None,
    name: str = "probs",
    layer: LastLayer | None = None,
    **options: Any,
) -> Predictions:
    """Parses a batch, which may have no rows. The values of its scores are still to be checked."""
    by_row = {key: options.get(key) for key in ("sample_weight", "counts", "clusters")}
    check_devices(**{name: probs}, labels=labels, **by_row)
    if layer is None:
        rows = read_scores(name, probs, from_logits, class_dim, labels)
    else:
        rows = layer.read(probs, class_dim, labels)
    return with_labels(rows, probs, labels, **options)


def read(
    probs: Data | Predictions,
    labels: Data,
    options: LabelOptions,
    stats: Sequence[str] = USUAL_STATS,
    weighted: bool = True,
    soft: bool = False,
) -> Predictions:
    """Reads a metric's rows and computes ``stats``, which checks them.

    With no ``stats``, the caller must check the rows. Rows that were read before pass through, so
    that a report checks its input once. Only a weighted mean may ask for ``soft`` labels: the rows
    that those become are not independent.
    """
    if isinstance(probs, Predictions):
        return with_stats(probs, stats)
    given: dict[str, Any] = dict(options)
    if not weighted and given.get("sample_weight") is not None:
        raise TypeError("this takes no sample_weight: its guarantee is for unweighted rows")
    check_known(given)
    given.pop("multilabel", None)
    rows = read_batch(probs, labels, soft=soft, **given)
    check_has_rows("probs", rows)
    if rows.weights is not None:
        rows = rows.replace(weights=scaled_to_one(rows.weights))
    return with_stats(rows, stats)


def without_lone_clusters(rows: Predictions) -> Predictions:
    """Clusters of one observation each only say that the rows are independent."""
    is_lone = rows.clusters is not None and rows.units == rows.observations
    return rows.replace(clusters=None) if is_lone else rows
