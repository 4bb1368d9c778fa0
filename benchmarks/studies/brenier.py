"""The table of Bao's talk: recalibrators of an MLP and a linear SVM on six small tables."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from fastcal import calibrators, metrics
from studies.runner import Folders, Job, Row
from studies.scores import basic_scores
from studies.tables import read_table

DATASETS = ("balance-scale", "car", "cleveland", "dermatology", "glass", "vehicle")
CELLS = (15, 30, 50)
NO_SMOOTHING = 1e-9  # the talk has none, and this only keeps the NLL finite
# Ours, beside the table's: `constant` predicts the class shares, whatever the row.
EXTRAS = ("brenier_default", "auto", "constant")


def _recalibrators(seed: int, margins: bool) -> dict[str, Any]:
    """An SVM's margins are read as logits, except by Brenier, which takes them as they are."""
    options = {"from_logits": margins}
    return {
        "none": calibrators.Identity(**options),
        "histogram": calibrators.HistogramBinning(**options),
        "dirichlet": calibrators.DirichletCalibration(**options),
        "irp": calibrators.IterativePartitioning(random_state=seed, **options),
        "isotonic": calibrators.Isotonic(**options),
        "matrix": calibrators.MatrixScaling(**options),
        "order_invariant": calibrators.OrderInvariantNetwork(random_state=seed, **options),
        "temperature": calibrators.TemperatureScaling(**options),
        **{
            f"brenier_{k}": calibrators.BrenierIsotonic(
                n_cells=k, smoothing=NO_SMOOTHING, raw_scores=margins, random_state=seed
            )
            for k in CELLS
        },
        "brenier_default": calibrators.BrenierIsotonic(raw_scores=margins, random_state=seed),
        "auto": calibrators.Auto(random_state=seed, **options),
    }


def _trial(folders: Folders, dataset: str, model: str, seed: int) -> Iterator[Row]:
    inputs, labels = read_table(folders.data, dataset)
    train, test, train_labels, test_labels = train_test_split(
        inputs, labels, test_size=0.2, stratify=labels, random_state=seed
    )
    margins = model == "svm"
    base = make_pipeline(
        StandardScaler(), (LinearSVC if margins else MLPClassifier)(random_state=seed)
    )
    output = "decision_function" if margins else "predict_proba"
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    out_of_fold = cross_val_predict(base, train, train_labels, cv=folds, method=output)
    test_scores = getattr(base.fit(train, train_labels), output)(test)

    def row(method: str, probs: np.ndarray, seconds: float) -> Row:
        case = {"dataset": dataset, "model": model, "split": seed, "method": method}
        error = {"simplex_ece": metrics.simplex_ece(probs, test_labels), "fit_seconds": seconds}
        return case | basic_scores(probs, test_labels) | error

    for method, calibrator in _recalibrators(seed, margins).items():
        start = time.process_time()
        calibrator.fit(out_of_fold, train_labels)
        seconds = time.process_time() - start
        yield row(method, calibrator.predict_proba(test_scores), seconds)
    shares = np.bincount(train_labels) / len(train_labels)
    yield row("constant", np.tile(shares, (len(test), 1)), 0.0)


def jobs(folders: Folders, datasets: Sequence[str] = DATASETS, trials: int = 10) -> list[Job]:
    return [
        Job(f"brenier/{dataset}/{model}_{seed}", partial(_trial, folders, dataset, model, seed))
        for seed in range(trials)
        for dataset in datasets
        for model in ("mlp", "svm")
    ]
