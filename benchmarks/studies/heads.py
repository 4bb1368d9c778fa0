"""Prints each head's test NLL over softmax's, on eleven UCI tables, through TabularClassifier.

Usage, from benchmarks/: python -m studies.heads DATA_FOLDER ald:nll ald:icald ...
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import fastcal
from studies.tables import read_table, split_rows

TABLES = (
    *("breast_cancer", "heart_disease", "online_shoppers", "dry_bean", "adult"),
    *("balance-scale", "car", "cleveland", "dermatology", "glass", "vehicle"),
)
SEEDS, ROWS, EPOCHS = range(200, 202), 2500, 200


def log_probs_of_labels(data: Path, table: str, family: str, objective: str) -> np.ndarray:
    """For the test rows of every seed's split."""
    inputs, labels = read_table(data, table)
    found = []
    for seed in SEEDS:
        *parts, test = split_rows(labels, seed, ROWS)
        train = np.concatenate(parts)
        model = fastcal.TabularClassifier(family, objective, EPOCHS, seed)
        log_probs = model.fit(inputs[train], labels[train]).predict_log_proba(inputs[test])
        found.append(log_probs[np.arange(len(test)), labels[test]])
    return np.concatenate(found)


def main(data: Path, heads: list[str]) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Head | Mean ratio | Largest ratio | Least log-probability |\n|---|--:|--:|--:|")
    baseline = None
    for head in ("softmax:nll", *heads):
        found = [log_probs_of_labels(data, table, *head.split(":")) for table in TABLES]
        means = np.array([values.mean() for values in found])
        baseline = means if baseline is None else baseline
        ratios, least = means / baseline, min(values.min() for values in found)
        print(f"| {head} | {ratios.mean():.3f} | {ratios.max():.2f} | {least:.1f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
