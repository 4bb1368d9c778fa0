"""Prints held-out scores of TabularClassifier on the UCI dry-bean data, over five seeds.

Usage: python benchmarks/dry_beans.py dry_bean_dataset.csv
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

import fastcal

SETTINGS = {
    "ICALD": {"family": "ald", "objective": "icald"},
    "ALD + MMD": {"family": "ald", "objective": "mmd"},
    "ALD": {"family": "ald"},
    "Softmax": {"family": "softmax"},
    "ICALD, `width=32`": {"family": "ald", "objective": "icald", "width": 32},
}


def held_out_scores(path, seed, **settings):
    """Accuracy, NLL and top-label ECE in 15 bins, after 30 epochs on 80% of the rows."""
    beans = pd.read_csv(path)
    train, test = train_test_split(beans, test_size=0.2, stratify=beans["Class"], random_state=seed)
    model = fastcal.TabularClassifier(max_epochs=30, random_state=seed, **settings)
    model.fit(train.drop(columns="Class"), train["Class"])
    probs = model.predict_proba(test.drop(columns="Class"))
    scores = fastcal.metrics.evaluate(probs, test["Class"], classes=model.classes_)
    return scores["accuracy"], scores["nll"], scores["ece"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Model | Accuracy | NLL | ECE |\n|---|---|---|---|")
    for name, settings in SETTINGS.items():
        scores = np.array([held_out_scores(sys.argv[1], seed, **settings) for seed in range(5)])
        ranges = " | ".join(f"{column.min():.3f} to {column.max():.3f}" for column in scores.T)
        print(f"| {name} | {ranges} |", flush=True)
