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


def with_relative_weights(rows: Predictions) -> Predictions:
    """Scales the weights so that a typical observation of the lightest label counts once."""
    if rows.weights is None:
        return rows
    squares, totals = (rows.labels.bincount(x) for x in (rows.square_weights, rows.weights))
    return rows.replace(weights=rows.weights / (squares / totals)[totals > 0].min())
