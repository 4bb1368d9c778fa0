"""Prints what calibrating with features does on the ALD paper's five tables, and beside MCGrad.

Usage, from benchmarks/: python -m studies.groups {tables,mcgrad} DATA_FOLDER [RUNS_FOLDER]
"""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

import fastcal
from fastcal import metrics
from studies import tabular
from studies.networks import NETWORKS, trained
from studies.runner import Folders
from studies.scores import BINS
from studies.tables import make_split, read_frame, read_table, split_rows

# ICALD is not trained again: the study `tabular` has scored it on the same splits.
_TABULAR = Path(__file__).parents[2] / "docs" / "results" / "tabular.csv"


def softmax_outputs(folders: Folders, task: Any) -> list[tuple[Any, ...]]:
    """For each split, gives the network's validation and test probabilities, and the split."""
    return [
        (*(model(part.inputs).double().softmax(1).numpy() for part in split[1:]), split)
        for model, split, _, _ in trained(folders, task, NETWORKS["softmax"])
    ]


def tables(folders: Folders) -> None:
    icald = pd.read_csv(_TABULAR).set_index(["method", "dataset"]).group_x_ece["icald@best"]
    print(
        "| Table | Rows to fit on | Splits with trees | NLL, `auto` | With features | Worst ratio "
        "| GroupX ECE, softmax | ICALD | `auto` | With features |\n|---" + "|--:" * 9 + "|"
    )
    for task in tabular.tasks():
        frame, labels = read_frame(folders.data, task.dataset)
        found = []
        for seed, (old, new, split) in enumerate(softmax_outputs(folders, task)):
            _, fit, test = split_rows(labels, seed)
            both = fastcal.calibrate(old, labels[fit], features=frame.iloc[fit], random_state=seed)
            auto = fastcal.calibrate(old, labels[fit], random_state=seed)
            each = new, auto.predict_proba(new), both.predict_proba(new, features=frame.iloc[test])
            nlls = [metrics.nll(probs, labels[test]) for probs in each[1:]]
            columns = split.test.inputs.numpy()
            errors = [metrics.group_x_ece(x, labels[test], columns, bins=BINS) for x in each]
            found.append([both.n_rounds_ > 0, *nlls, nlls[1] / nlls[0], *errors])
        used, auto, both, _, softmax, *errors = np.mean(found, 0)
        cells = auto, both, np.max(found, 0)[3], softmax, icald[task.dataset], *errors
        name = task.dataset.replace("_", " ").capitalize()
        figures = " | ".join(f"{cell:.4f}" for cell in cells)
        print(f"| {name} | {len(fit):,} | {used * task.splits:.0f} | {figures} |", flush=True)


def by_mcgrad(probs: np.ndarray, labels: np.ndarray, frame: pd.DataFrame) -> Callable[..., Any]:
    from mcgrad.methods import MCGrad

    numbers = [*frame.select_dtypes("number")]
    columns = {
        "numerical_feature_column_names": numbers,
        "categorical_feature_column_names": [name for name in frame if name not in numbers],
    }
    model = MCGrad(lightgbm_params={"num_threads": 1})
    model.fit(frame.assign(p=probs, y=labels), "p", "y", **columns)
    return lambda new, features: model.predict(features.assign(p=new), "p", **columns)


def by_fastcal(
    method: str, probs: np.ndarray, labels: np.ndarray, frame: pd.DataFrame
) -> Callable[..., Any]:
    return fastcal.calibrate(probs, labels, method, features=frame).predict_proba


def by_auto(probs: np.ndarray, labels: np.ndarray, frame: pd.DataFrame) -> Callable[..., Any]:
    calibrator = fastcal.calibrate(probs, labels)
    return lambda new, features: calibrator.predict_proba(new)


def beside_mcgrad(folders: Folders) -> None:
    logging.disable(logging.WARNING)  # MCGrad warns in every round.
    frame, labels = read_frame(folders.data, "adult")
    frame, inputs = frame.add_prefix("x"), read_table(folders.data, "adult")[0]
    networks = softmax_outputs(folders, tabular.tasks()[-1])
    methods = {
        "`auto`": by_auto,
        "MCGrad": by_mcgrad,
        "With features": partial(by_fastcal, "auto"),
        "With features, from Platt": partial(by_fastcal, "platt"),
    }
    found = []
    for seed, (old, new, _) in enumerate(networks):
        train, fit, test = split_rows(labels, seed)
        # A linear model takes half of the training rows, and leaves the rest to calibrate on.
        split, half = make_split(inputs, labels, seed), len(train) // 2
        linear = LogisticRegression(max_iter=500).fit(*(x[:half] for x in split.train))
        held, tested = torch.cat([split.train[0][half:], split.validation[0]]), split.test[0]
        models = {
            "Softmax network": (fit, old, new),
            "Logistic regression": (
                np.r_[train[half:], fit],
                *map(linear.predict_proba, (held, tested)),
            ),
        }
        for model, (rows, before, after) in models.items():
            given = before[:, 1].astype(float), labels[rows], frame.iloc[rows]
            for name, method in methods.items():
                if not found or (seed == 0 and name == "MCGrad" and rows is fit):
                    method(*given)  # Imports are not timed.
                start = time.process_time()
                predict = method(*given)
                seconds = time.process_time() - start
                probs = predict(after[:, 1].astype(float), features=frame.iloc[test])
                found.append((model, len(rows), name, metrics.nll(probs, labels[test]), seconds))
    results = pd.DataFrame(found, columns=["model", "rows", "method", "nll", "seconds"])
    print(results.groupby(["model", "rows", "method"], sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # The runner trains so too.
    part, data, *runs = sys.argv[1:]
    study = {"tables": tables, "mcgrad": beside_mcgrad}[part]
    study(Folders(Path(data), Path(*runs or ["../build/studies"])))
