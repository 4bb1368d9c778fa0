"""Candidate recipes for tables, scored on validation rows for the choice and on test rows after."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import KFold
from torch import Tensor

import fastcal
from studies import tabular
from studies.networks import NETWORKS, Task, trained
from studies.runner import Folders, Job, Row
from studies.scores import basic_scores

BASELINE = "softmax+temperature"


def tasks() -> list[Task]:
    """With the paper's network, and with that of TabularClassifier."""
    return [replace(task, wide=wide) for wide in (False, True) for task in tabular.tasks()]


def _calibrated(method: str | None, fit: tuple[Tensor, Tensor], scores: Tensor) -> Tensor:
    if method is None:
        return scores.exp()
    return fastcal.calibrate(*fit, method, from_logits=True).predict_proba(scores)


def out_of_fold(method: str | None, scores: Tensor, labels: Tensor, folds: int) -> Tensor:
    """No row is calibrated by a fit that saw its label, which would favour flexible methods."""
    probs = torch.empty_like(scores)
    for fit, held_out in KFold(folds, shuffle=True, random_state=0).split(scores):
        probs[held_out] = _calibrated(method, (scores[fit], labels[fit]), scores[held_out])
    return probs


def _score(folders: Folders, task: Task, network: str, folds: int) -> Iterator[Row]:
    for model, (_, validation, test), rule, facts in trained(folders, task, NETWORKS[network]):
        fit = model(validation.inputs).double(), validation.labels
        for method in (None, "temperature", "auto"):
            name = tabular.method_name(network, rule) + (f"+{method}" if method else "")
            row = facts | {"network": "wide" if task.wide else "paper", "method": name}
            held_out = basic_scores(out_of_fold(method, *fit, folds), validation.labels)
            row |= {f"validation_{key}": value for key, value in held_out.items()}
            probs = _calibrated(method, fit, model(test.inputs).double())
            yield row | basic_scores(probs, test.labels)


def jobs(folders: Folders, budget: Sequence[Task], folds: int = 5) -> list[Job]:
    return [
        Job(f"recipe/{task.name}/{name}_{folds}folds", partial(_score, folders, task, name, folds))
        for task in budget
        for name in ("icald", "ald", "softmax")
    ]


def validation_scores(rows: pd.DataFrame) -> pd.Series:
    """Each method's validation NLL and Brier over the baseline's: their geometric mean over the
    data sets. The first is the recipe."""
    means = rows.groupby(["method", "dataset"])[["validation_nll", "validation_brier"]].mean()
    logs = np.log(means).mean(axis=1).groupby("method").mean()
    return np.exp(logs - logs[BASELINE]).sort_values(kind="stable")
