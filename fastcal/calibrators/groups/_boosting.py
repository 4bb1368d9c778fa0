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
    booster: Any
    scale: float


def _booster(rows: Predictions, inputs: Array, categorical: list[int]) -> Any:
    """Set up a binary problem on the entries [N, K, D + 2], which starts from their log-odds."""
    lightgbm, (_, per_row, width) = import_lightgbm(), inputs.shape
    # LightGBM's limits count rows, and a row may stand for many observations.
    share = len(rows) / rows.observations
    options = {
        "objective": "binary",
        "metric": "none",
        "learning_rate": _RATE,
        "num_leaves": _LEAVES if per_row == 1 else _LEAVES + 3,  # Naming a class takes splits too.
        "min_data_in_leaf": int(LEAF_ROWS * share),
        "min_data_per_group": max(int(LEAF_ROWS * share), 1),
        "cat_smooth": 10 * share,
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
    weights = to_host(rows.row_weights) * (rows.observations / rows.total)
    data = lightgbm.Dataset(
        inputs.reshape(-1, width),
        (inputs[..., -1] == to_host(rows.labels)[:, None]).ravel(),
        weight=None if rows.weights is None else weights.repeat(per_row),
        init_score=inputs[..., -2].flatten(),
        categorical_feature=[*categorical, width - 1],
        params=options,
    )
    return lightgbm.Booster(options, data)


def _round(
    rows: Predictions,
    logs: Tensor,
    features: Tensor,
    categorical: list[int],
    train: Array,
    stages: tuple[int, ...],
) -> Iterator[_Stage]:
    """Fit trees on the rows ``train``, and yield when their number reaches each of ``stages``."""
    inputs, some = entries(logs, features), rows.take(train)
    booster, shifts = _booster(some, inputs.numpy()[train], categorical), 0
    flat, threads = inputs.flatten(0, 1).numpy(), torch.get_num_threads()
    for start, end in itertools.pairwise((0, *stages)):
        for _ in range(start, end):
            booster.update()
        if booster.num_trees() > start:  # It adds none once no split is left.
            shifts += booster.predict(flat, start, end - start, raw_score=True, num_threads=threads)
        logits = shifted(logs, inputs, torch.as_tensor(shifts).view(inputs.shape[:2]))
        scale = _best_scale(some, logits[train])
        yield _Stage((scale * logits).log_softmax(1), booster, scale)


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
        logs, booster, scale = next(_round(rows, logs, features, categorical, everyone, (size,)))
        rounds.append(as_arrays(booster.dump_model(), has_nan) | {"scale": scale})
    return Boosted(rounds, losses)
