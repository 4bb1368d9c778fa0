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


def _design_effects(rows: Predictions, clusters: Tensor) -> Tensor:
    """For each class, how much more its share varies over clusters than over independent rows."""
    weights, squares = rows.row_weights, rows.square_weights

    def weights_of(codes: Tensor) -> Tensor:
        return codes.bincount(weights)[codes] * weights

    def by_class(values: Tensor) -> Tensor:
        return rows.labels.bincount(values, rows.classes)

    alike = weights_of((clusters * rows.classes + rows.labels).unique(return_inverse=True)[1])
    whole, shares, count = (
        weights_of(clusters),
        by_class(weights) / rows.total,
        len(clusters.unique()),
    )
    clustered = by_class(alike) - 2 * shares * by_class(whole) + shares**2 * whole.sum()
    independent = (1 - 2 * shares) * by_class(squares) + shares**2 * squares.sum()
    return (clustered * count / max(count - 1, 1) / independent).nan_to_num(1, 1, 1).clamp(min=1)


def with_square_weights(rows: Predictions) -> Predictions:
    """Adds the statistic ``squares``: the squared weights, raised as far as clusters add noise."""
    squares = rows.square_weights
    if rows.clusters is not None:
        squares = squares * _design_effects(rows, rows.clusters)[rows.labels]
    return rows.replace(stats=rows.stats | {"squares": squares})
