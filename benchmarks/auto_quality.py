"""Scores `auto` against probmetrics' best method, on files of predictions and on other models.

Usage: python benchmarks/auto_quality.py [FILE ...]
A .npz file holds `labels`, and `logits` or `probs`. Any other is a table with its labels last, on
which scikit-learn's models are trained. Without files, they are trained on scikit-learn's tables.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from probmetrics.calibrators import ETSCalibrator, MLISplineCalibrator, get_calibrator
from scipy.special import softmax
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import fastcal
from fastcal.metrics import brier

PEERS = {name: partial(get_calibrator, name) for name in ("ts-mix", "svs", "logistic")}
PEERS |= {"ensemble temperature": ETSCalibrator, "spline": MLISplineCalibrator}
MOST_SPLINE_CLASSES = 20  # the peer takes half a second for each
MOST_ROWS = 6000  # of a table


def from_files(paths):
    for path in map(Path, paths):
        if path.suffix != ".npz":
            table = pd.read_csv(path, header=0 if path.suffix == ".csv" else None).dropna()
            table = table.sample(min(len(table), MOST_ROWS), random_state=0)
            labels = pd.factorize(table.pop(table.columns[-1]), sort=True)[0]
            yield from from_models({path.stem: (pd.get_dummies(table).to_numpy(float), labels)})
        elif "logits" in (arrays := np.load(path)):
            yield path.stem, softmax(arrays["logits"].astype(float), 1), arrays["labels"]
        else:
            probs = arrays["probs"].astype(float)
            yield path.stem, probs / probs.sum(1, keepdims=True), arrays["labels"]


def builtin_tables():
    def made(rows, classes, **options):
        shape = {"n_classes": classes, "n_informative": 8, "flip_y": 0.05}
        return datasets.make_classification(rows, random_state=0, **shape, **options)

    return {
        "wine": datasets.load_wine(return_X_y=True),
        "cancer": datasets.load_breast_cancer(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "rare": made(4000, 2, weights=[0.95]),
        "five": made(4000, 5),
    }


def from_models(tables):
    models = {
        "logistic": LogisticRegression(),
        "bayes": GaussianNB(),
        "neighbours": KNeighborsClassifier(),
        "forest": RandomForestClassifier(50, random_state=0),
        "boosting": HistGradientBoostingClassifier(max_iter=50, random_state=0),
    }
    for table, (features, labels) in tables.items():
        for name, model in models.items():
            probs = cross_val_predict(model, scale(features), labels, cv=3, method="predict_proba")
            yield f"{table}, {name}", probs / probs.sum(1, keepdims=True), labels


def peer_score(peer, probs, labels, fit, test):
    """A peer that fails is never the best. The spline does on scores with under three values."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            answer = peer().fit(probs[fit], labels[fit]).predict_proba(probs[test])
        except Exception:
            return np.nan
    return brier(answer, labels[test])


def halvings(probs, labels):
    """Mean test Brier of no calibration, auto and each peer; and auto's mean seconds."""
    results = []
    peers = [*PEERS.values()][: None if probs.shape[1] <= MOST_SPLINE_CLASSES else -1]
    for seed in range(5):
        fit, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
        start = time.process_time()
        auto = fastcal.calibrate(probs[fit], labels[fit])
        seconds = time.process_time() - start
        ours = [brier(x, labels[test]) for x in (probs[test], auto.predict_proba(probs[test]))]
        results.append([*ours, *(peer_score(x, probs, labels, fit, test) for x in peers), seconds])
    return np.mean(results, 0)


def main(problems):
    print("| Predictions | Fitted on | Best peer | Over that | Over no calibration | Seconds |")
    print("|---|---|---|--:|--:|--:|")
    ratios, fixed = [], {name: [] for name in PEERS}
    for name, probs, labels in problems:
        before, auto, *peers, seconds = halvings(probs, labels)
        ratios.append([auto / np.nanmin(peers), auto / before])
        for peer, score in zip(PEERS, peers, strict=False):
            fixed[peer].append(auto / score)
        best = list(PEERS)[np.nanargmin(peers)]
        print(
            f"| {name} | {(len(labels) + 1) // 2} x {probs.shape[1]} | {best} "
            f"| {ratios[-1][0]:.3f} | {ratios[-1][1]:.3f} | {seconds:.1f} |",
            flush=True,
        )
    print("| Mean | | | {:.3f} | {:.3f} | |".format(*np.mean(ratios, 0)))
    print("Over each peer:", ", ".join(f"{name} {np.nanmean(x):.3f}" for name, x in fixed.items()))


if __name__ == "__main__":
    main(from_files(sys.argv[1:]) if sys.argv[1:] else from_models(builtin_tables()))
