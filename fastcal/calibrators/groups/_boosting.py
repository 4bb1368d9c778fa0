"""Rounds of boosted trees, as many as cross-validation supports (Tax et al., arXiv 2509.19884)."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, LateProgress, Predictions, to_host
from fastcal.calibrators.base import Splits, dealt
from fastcal.calibrators.groups._trees import as_arrays, entries, shifted
from fastcal.calibrators.linear import TemperatureScaling

# These are fewer and bolder trees than MCGrad's 94 at a rate of 0.029, and their number is chosen.
_STAGES = (3, 6, 12, 24)
_LEAVES, _RATE, LEAF_ROWS, _PENALTY = 5, 0.3, 40, 10.0
_OWN_TREES, _MOST_CLASSES = 12, 100
_CLEAR_GAIN = 12.0  # A split's gain is a chi-square statistic, and noise seldom reaches this.
_LEAST_GAIN = 2e-4  # as a share of the loss


def import_lightgbm() -> Any:
    try:
        import lightgbm
    except ImportError as error:
        raise ImportError(
            "Fitting with features needs lightgbm, from fastcal's extra 'groups': "
            "pip install lightgbm. A saved calibrator predicts without it."
        ) from error
    return lightgbm


class Boosted(NamedTuple):
    rounds: list[dict[str, Any]]
    losses: list[float]  # cross-validated, before the first round and after each that was tried


def _best_scale(rows: Predictions, logits: Tensor) -> float:
    scaling = TemperatureScaling(from_logits=True)
    troubles = scaling._fit_rows(scaling._checked(rows.with_scores(logits, True)))
    return 1.0 if troubles else 1 / scaling.temperature_


class _Stage(NamedTuple):
    logs: Tensor  # of all rows, after the trees so far and the scale
    shared: Any  # the booster of all classes
    own: dict[int, Any]  # by class, the boosters of single classes
    scale: float


class _Entries(NamedTuple):
    """A binary problem: whether each entry's class is its row's label."""

    inputs: Array  # [entries, D + 2]
    outcomes: Array
    weights: Array
    is_fitted_on: Array
    categorical: list[int]
    share: float  # LightGBM's limits count rows, and a row may stand for many observations.

    def booster(self, chosen: Array, shifts: Array, leaves: int, least_gain: float) -> Any:
        """Set up trees for the chosen entries, which start from their log-odds plus ``shifts``."""
        lightgbm, chosen = import_lightgbm(), chosen & self.is_fitted_on
        options = {
            "objective": "binary",
            "metric": "none",
            "learning_rate": _RATE,
            "num_leaves": leaves,
            "min_gain_to_split": least_gain,
            "min_data_in_leaf": int(LEAF_ROWS * self.share),
            "min_data_per_group": max(int(LEAF_ROWS * self.share), 1),
            "cat_smooth": 10 * self.share,
            "min_data_in_bin": 1,
            "lambda_l2": _PENALTY,
            "max_delta_step": 4.0,
            "max_bin": 63,
            "feature_pre_filter": False,
            "num_threads": torch.get_num_threads(),
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        data = lightgbm.Dataset(
            self.inputs[chosen],
            self.outcomes[chosen],
            weight=self.weights[chosen],
            init_score=(self.inputs[:, -2] + shifts)[chosen],
            categorical_feature=[*self.categorical, self.inputs.shape[1] - 1],
            params=options,
        )
        return lightgbm.Booster(options, data)


def _grown(booster: Any, start: int, end: int, inputs: Array) -> Array | float:
    """Add the trees from ``start`` to ``end``, and return their sum for each of the inputs."""
    for _ in range(start, end):
        if booster.update():  # No split is left.
            break
    if booster.num_trees() <= start:
        return 0.0
    threads = torch.get_num_threads()
    return booster.predict(inputs, start, end - start, raw_score=True, num_threads=threads)


def _round(
    rows: Predictions,
    logs: Tensor,
    features: Tensor,
    categorical: list[int],
    train: Array,
    stages: tuple[int, ...],
) -> Iterator[_Stage]:
    """Fit trees on the rows ``train``, and yield when the shared ones reach each of ``stages``."""
    inputs, some = entries(logs, features), rows.take(train)
    table, per_row = inputs.flatten(0, 1).numpy(), inputs.shape[1]
    relative = to_host(rows.row_weights) * (some.observations / some.total)
    by_row: tuple[Array, ...] = (
        to_host(rows.labels),
        relative,
        np.bincount(train, minlength=len(rows)) > 0,
    )
    labels, weights, is_fitted_on = (values.repeat(per_row) for values in by_row)
    share, classes = len(some) / some.observations, table[:, -1]
    problem = _Entries(table, classes == labels, weights, is_fitted_on, categorical, share)
    shifts, own = np.zeros(len(table)), {}
    if rows.classes > 2:
        # A segment that favours one class takes from the others. The shared trees see those two
        # errors cancel, so each class first gets trees of its own, as far as they beat noise.
        sizes = to_host(some.labels.bincount(some.counts, rows.classes))
        for label in np.argsort(-sizes, kind="stable")[:_MOST_CLASSES].tolist():
            chosen = classes == label
            if sizes[label] >= LEAF_ROWS and (chosen & is_fitted_on).any():
                own[label] = problem.booster(chosen, shifts, _LEAVES, _CLEAR_GAIN)
                shifts[chosen] = _grown(own[label], 0, _OWN_TREES, table[chosen])
    shared = problem.booster(is_fitted_on, shifts, _LEAVES, 0)
    for start, end in itertools.pairwise((0, *stages)):
        shifts += _grown(shared, start, end, table)
        logits = shifted(logs, inputs, torch.from_numpy(shifts).view(inputs.shape[:2]))
        scale = _best_scale(some, logits[train])
        yield _Stage((scale * logits).log_softmax(1), shared, own, scale)


def _losses(rows: Predictions, logs: Tensor) -> Tensor:
    return -logs.gather(1, rows.labels[:, None])[:, 0]


class _HeldOut(NamedTuple):
    losses: Tensor  # of each row, in the fold that held it out
    trees: int
    states: list[Tensor]  # each fold's log-probabilities of all rows


def _cross_validated(
    rows: Predictions,
    states: list[Tensor],
    features: Tensor,
    categorical: list[int],
    splits: Splits,
    is_patient: bool,
) -> _HeldOut:
    """Run one round in every fold, and keep the number of trees with the least held-out loss."""
    rounds = [
        _round(rows, state, features, categorical, train, _STAGES)
        for state, (train, _) in zip(states, splits, strict=True)
    ]
    best = None
    for trees, *stages in zip(_STAGES, *rounds, strict=True):
        losses = torch.empty(len(rows), dtype=torch.float64)
        for stage, (_, held) in zip(stages, splits, strict=True):
            losses[held] = _losses(rows, stage.logs)[held]
        if best is None or rows.mean(losses) < rows.mean(best.losses):
            best = _HeldOut(losses, trees, [stage.logs for stage in stages])
        elif not is_patient:
            break
    assert best is not None
    return best


def _is_clear(rows: Predictions, gains: Tensor) -> bool:
    """Return whether the mean of the rows' gains is above its standard error."""
    terms = rows.row_weights * (gains - rows.mean(gains)) / rows.total
    if rows.clusters is not None:
        terms = rows.clusters.bincount(terms)
    elif rows.counts is not None:
        terms = terms / rows.counts.sqrt()
    return rows.mean(gains) > float(terms.norm())


def boost(
    rows: Predictions,
    features: Tensor,
    categorical: list[int],
    folds: int,
    most: int,
    random: np.random.Generator,
) -> Boosted:
    """The rows' scores are log-probabilities on the host, one for each row of ``features``."""
    parted, splits = dealt(rows, folds, random)
    start, inputs = parted.gather(), parted.replace(scores=features).gather()
    states, before = [start] * len(splits), _losses(parted, start)
    losses = [parted.mean(before)]
    sizes: list[int] = []

    def owes_gain_to_features(after: Tensor) -> bool:
        # Trees can also gain from the scores alone. That may be an illusion, since the global
        # repair has seen the held-out labels, so the features must beat a round without them.
        if not _is_clear(parted, before - after):
            return False
        control = _cross_validated(parted, states, inputs[:, :0], [], splits, False)
        return _is_clear(parted, control.losses - after)

    with LateProgress("calibrating") as progress:
        while len(sizes) < most:
            # An interaction may show nothing to the first trees, so the first round tries them all.
            found = _cross_validated(parted, states, inputs, categorical, splits, not sizes)
            losses.append(parted.mean(found.losses))
            if losses[-2] - losses[-1] <= _LEAST_GAIN * losses[0]:
                break
            if not sizes and not owes_gain_to_features(found.losses):
                break
            sizes, states = [*sizes, found.trees], found.states
            progress(1 - 0.6 ** len(sizes))
    logs, everyone, rounds = rows.gather(), np.arange(len(rows)), []
    has_nan = np.append(features.isnan().any(0), [False, False])
    for size in sizes:
        logs, shared, own, scale = next(
            _round(rows, logs, features, categorical, everyone, (size,))
        )
        rounds.append(as_arrays(shared, own, has_nan) | {"scale": scale})
    return Boosted(rounds, losses)
