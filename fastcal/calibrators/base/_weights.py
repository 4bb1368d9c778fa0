"""The scale of sample weights, which penalties and standard errors depend on."""

from torch import Tensor

from fastcal._core import MOST_COUNTED, Predictions


def as_counts(weights: Tensor, observations: int | None = None) -> Tensor:
    """Scales weights up to a mean of at least 1, since a fit reads them as numbers of rows."""
    mean = float((weights / weights.max()).mean() * weights.max())
    if mean > MOST_COUNTED / len(weights):
        raise ValueError(
            f"sample_weight counts rows, and must add up to at most {MOST_COUNTED:g}, got a mean "
            f"of {mean:g}. Divide it by its mean."
        )
    return weights / min(mean * len(weights) / (observations or len(weights)), 1)


def typical_weights(rows: Predictions) -> Tensor:
    """Returns each label's typical weight [C]. A label that is absent gets the least."""
    squares, totals = (
        rows.labels.bincount(x, rows.classes) for x in (rows.square_weights, rows.row_weights)
    )
    typical = squares / totals
    return typical.where(totals > 0, typical[totals > 0].min())


def with_relative_weights(rows: Predictions) -> Predictions:
    """Scales the weights so that a typical observation of the lightest label counts once."""
    if rows.weights is None:
        return rows
    return rows.replace(weights=rows.weights / typical_weights(rows).min())
