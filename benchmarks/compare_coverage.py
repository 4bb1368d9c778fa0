"""Prints how often each 95% interval of `metrics.compare` covers the true difference.

Usage: python benchmarks/compare_coverage.py [--runs 200] [--only TEXT ...] [--adult adult.data]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import simulations
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from fastcal import metrics

NAMES = ("nll", "brier", "accuracy", "debiased_ece")
DESIGNS = {name: design[:3] for name, design in simulations.DESIGNS.items()} | {
    "5 rows": (5, {}, simulations.as_drawn),
    "20 rows": (20, {}, simulations.as_drawn),
    "20 rows, 10 classes": (20, {"classes": 10}, simulations.as_drawn),
    "300 rows, 0.6% events": (300, simulations.RARE, simulations.as_drawn),
    "5,000 rows": (5000, {}, simulations.as_drawn),
}


def scaled(factor):
    return lambda logits: softmax(factor * logits, 1)


def noisy(frequency):
    """The noise is a function of the row, so that copies stay copies."""
    return lambda logits: softmax(logits + np.sin(frequency * logits), 1)


def votes(logits):
    """Probabilities in steps of about 0.1, with many ties and exact zeros."""
    shares = (softmax(logits, 1) + 1e-9 * logits).round(1)
    return shares / shares.sum(1, keepdims=True)


PAIRS = {
    "right, too sure": (scaled(1), scaled(2)),
    "too sure, too unsure": (scaled(1.5), scaled(0.7)),
    "two noisy": (noisy(40), noisy(70)),
    "right, rounded": (scaled(1), votes),
}


def true_scores(model, logits):
    """From the true probabilities, in the order of NAMES."""
    truth, probs = softmax(logits, 1), model(logits)
    top = np.arange(len(probs)), probs.argmax(1)
    judged = np.s_[:, 1] if probs.shape[1] == 2 else top
    bins = np.ceil(15 * probs[judged] - 1e-9).clip(1).astype(int)
    gaps, sizes = np.bincount(bins, (truth - probs)[judged]), np.bincount(bins).clip(1)
    return np.array(
        [
            -(truth * np.log(np.where(probs > 0, probs, metrics.ZERO_PROBABILITY))).sum(1).mean(),
            (probs**2 - 2 * probs * truth).sum(1).mean() + 1,
            truth[top].mean(),
            np.sqrt((gaps**2 / sizes).sum() / len(probs)),
        ]
    )


def coverage(design, pair, runs, population=500_000):
    """Each interval's coverage, and its mean width over that of 95% of the estimates."""
    (rows, drawing, sample), random = design, np.random.default_rng(0)
    everyone = simulations.draw(random, population, **{**drawing, "sizes": None, "shared": 0})[0]
    truths, found = true_scores(pair[1], everyone) - true_scores(pair[0], everyone), []
    for _ in range(runs):
        logits, labels, clusters = simulations.draw(random, rows, **drawing)
        # The sample is drawn by the true probabilities, which come first.
        joined = np.hstack([model(logits) for model in (scaled(1), *pair)])
        joined, labels, options = sample(random, joined, labels, clusters)
        _, a, b = np.hsplit(joined, 3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # of zeros and of copies
            intervals = metrics.compare(a, b, labels, draws=500, random_state=random, **options)
        found.append([intervals[name] for name in NAMES])
    estimates, low, high = np.moveaxis(found, 2, 0)
    widths = (high - low).mean(0) / (3.92 * estimates.std(0) + 1e-300)
    return ((low <= truths + 1e-12) & (truths - 1e-12 <= high)).mean(0), widths


def adult(path):
    """Logistic regression and boosted trees, trained on one half and compared on the other."""
    table = pd.read_csv(path, header=None, skipinitialspace=True)
    labels = (table.pop(14) == ">50K").to_numpy()
    features = scale(pd.get_dummies(table).to_numpy(float))
    train, test = np.array_split(np.random.default_rng(0).permutation(len(labels)), 2)
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "boosting": HistGradientBoostingClassifier(random_state=0),
        "shallow boosting": HistGradientBoostingClassifier(max_depth=3, random_state=0),
    }
    probs = {
        name: model.fit(features[train], labels[train]).predict_proba(features[test])
        for name, model in models.items()
    }
    for other in ("logistic", "shallow boosting"):
        pair = probs[other], probs["boosting"]
        paired = metrics.compare(*pair, labels[test], random_state=0)["nll"]
        each = [metrics.nll_interval(x, labels[test], random_state=0) for x in pair]
        widths = [x.high - x.low for x in (paired, *each)]
        print(
            f"NLL of boosting less {other}: {paired.estimate:.4f}, with a width of "
            "{:.4f} paired, and {:.4f} and {:.4f} apart".format(*widths)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the designs' names")
    parser.add_argument("--adult", help="the UCI file, for the widths on real models")
    arguments = parser.parse_args()
    if arguments.adult:
        return adult(arguments.adult)
    print(f"Coverage in percent for the pairs: {'; '.join(PAIRS)}.")
    print("| Design |", " | ".join(NAMES), "| NLL width over the least possible |")
    for name, design in DESIGNS.items():
        if any(text in name for text in arguments.only):
            found = np.array([coverage(design, pair, arguments.runs) for pair in PAIRS.values()])
            cells = [" / ".join(f"{100 * x:.0f}" for x in each) for each in found[:, 0].T]
            cells.append(" / ".join(f"{x:.1f}" for x in found[:, 1, 0]))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
