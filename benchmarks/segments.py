"""Prints the level and power of multicalibration_test, and the error that the repair removes.

Usage: python benchmarks/segments.py {test,repair,time} [--runs N] [--only TEXT ...] [--seed 0]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax
from simulations import DESIGNS, as_drawn, clustered, draw, equal

import fastcal
from fastcal import metrics


def table(random, rows, noise=3):
    columns = {"site": random.choice([*"abc"], rows), "age": random.integers(18, 83, rows)}
    return pd.DataFrame(columns | {f"x{k}": random.standard_normal(rows) for k in range(noise)})


def hidden(features):
    """A sixth of the rows."""
    return ((features.site == "b") & (features.age > 50)).to_numpy()


def kept_by_site(random, probs, labels, clusters, features):
    """Site b keeps a twentieth of its negatives, and the other sites keep all."""
    chances = np.where((features.site == "b") & (labels == 0), 0.05, 1)
    keep = random.random(len(labels)) < chances
    return keep, {"sample_weight": 1 / chances[keep]}


def weighted_by_site(random, probs, labels, clusters, features):
    weights = np.where(features.site == "b", 20, 1)
    return np.arange(len(labels)), {"sample_weight": weights, "clusters": clusters}


def of_simulations(sample):
    """Makes a sampler of simulations.py say which rows it kept, by a last column of numbers."""

    def sampler(random, probs, labels, clusters, features):
        kept, _, options = sample(random, np.c_[probs, np.arange(len(probs))], labels, clusters)
        return kept[:, -1].astype(int), options

    return sampler


# The rows or clusters, how they are drawn, and which are kept with what weight.
TESTED = {
    "30 rows": (30, {}, of_simulations(as_drawn)),
    "2,000 rows": (2000, {}, of_simulations(as_drawn)),
    "2,000 rows, 5 classes": (2000, {"classes": 5}, of_simulations(as_drawn)),
    **{name: (*design[:2], of_simulations(design[2])) for name, design in DESIGNS.items()},
    "Negatives undersampled at one site": (5000, {"mean": -4, "spread": 1}, kept_by_site),
    "One site weighted by 20, 3% events": (2000, {"mean": -4, "spread": 1}, weighted_by_site),
    "The same, 300 rows": (300, {"mean": -4, "spread": 1}, weighted_by_site),
    "The same, in 500 clusters of 5": (
        500,
        {"sizes": equal(5), "shared": 0.5, "lean": "labels", "mean": -4, "spread": 1},
        weighted_by_site,
    ),
    "500 clusters of 5": (
        500,
        {"sizes": equal(5), "shared": 0.5, "lean": "labels"},
        of_simulations(clustered),
    ),
    "200 clusters of 20, 1% events": (
        200,
        {"sizes": equal(20), "shared": 0.7, "lean": "labels", "mean": -5.1, "spread": 1},
        of_simulations(clustered),
    ),
}


def one_test(design, shift, random):
    """In the hidden segment, the model's logit of class 1 is too low by ``shift``."""
    rows, drawing, sample = design
    logits, labels, clusters = draw(random, rows, **drawing)
    # A cluster shares its site and age, which is the hard case, and has its own other features.
    features = table(random, len(labels))
    features[["site", "age"]] = table(random, rows, 0).iloc[clusters].reset_index(drop=True)
    logits[:, 1] -= shift * hidden(features)
    probs = softmax(logits, 1)
    keep, options = sample(random, probs, labels, clusters, features)
    given = probs[keep], labels[keep], features.iloc[keep]
    return metrics.multicalibration_test(*given, draws=99, random_state=random, **options).pvalue


def levels(runs, only, random):
    print("| Design | Rejects at 5% | At 1% | Power at 5% |\n|---|--:|--:|--:|")
    for name, design in TESTED.items():
        if any(text in name for text in only):
            null = np.array([one_test(design, 0, random) for _ in range(runs)])
            off = np.array([one_test(design, 1.5, random) for _ in range(runs // 4)])
            shares = (null <= 0.05).mean(), (null <= 0.01).mean(), (off <= 0.05).mean()
            print(f"| {name} | {' | '.join(f'{x:.1%}' for x in shares)} |", flush=True)


def nothing(logits, features):
    return logits


def intersection(logits, features):
    return logits + 1.5 * hidden(features)[:, None] * (np.arange(logits.shape[1]) == 1)


def opposite_signs(logits, features):
    """Neither feature shows any error on its own."""
    signs = np.sign(features.x0 * features.x1).to_numpy()
    return logits + signs[:, None] * (np.arange(logits.shape[1]) == 1)


def product(logits, features):
    terms = (features.x0 * (features.age - 50) / 19).to_numpy()
    return logits + terms[:, None] * (np.arange(logits.shape[1]) == 1)


def overconfident_site(logits, features):
    return logits * np.where(features.site == "b", 0.4, 1)[:, None]


# The rows to fit on, the classes, and the true logits as a function of the model's.
REPAIRED = {
    "Site b and age over 50, 2,000 rows": (2000, 2, intersection),
    "Site b and age over 50, 20,000 rows": (20_000, 2, intersection),
    "The same, 5 classes": (20_000, 5, intersection),
    "The sign of a product, 20,000 rows": (20_000, 2, opposite_signs),
    "A product, 20,000 rows": (20_000, 2, product),
    "Overconfident at one site, 10,000 rows of 10 classes": (10_000, 10, overconfident_site),
    "Overconfident at one site, 5,000 rows of 100 classes": (5000, 100, overconfident_site),
    "Nothing to find, 500 rows": (500, 2, nothing),
    "Nothing to find, 5,000 rows": (5000, 2, nothing),
    "Nothing to find, 2,000 rows of 10 classes": (2000, 10, nothing),
}


def one_repair(design, random):
    rows, classes, truth_of = design
    features, logits = table(random, rows + 10_000, 8), draw(random, rows + 10_000, classes)[0]
    truth = softmax(truth_of(logits, features), 1)
    labels = (ndtr(random.standard_normal((rows, 1))) > truth[:rows, :-1].cumsum(1)).sum(1)
    probs, new = softmax(logits, 1), slice(rows, None)
    fitted = fastcal.calibrate(probs[:rows], labels, features=features[:rows])
    found = probs[new], fitted.calibrator_.predict_proba(probs[new])
    found += (fitted.predict_proba(probs[new], features=features[new]),)
    return *(np.square(x - truth[new]).sum(1).mean() for x in found), fitted.n_rounds_ > 0


def repairs(runs, only, random):
    print(
        "| Hidden error | Removed by `auto` | With features | In the worst run | Runs with trees |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, design in REPAIRED.items():
        if any(text in name for text in only):
            count = runs * (4 if design[2] is nothing else 1)
            own, auto, trees, used = np.array([one_repair(design, random) for _ in range(count)]).T
            cells = ["", "", ""]
            if design[2] is not nothing:
                left = (auto / own).mean(), (trees / own).mean(), (trees / own).max()
                cells = [f"{1 - share:.0%}" for share in left]
            print(f"| {name} | {' | '.join(cells)} | {used.sum():.0f} of {count} |", flush=True)


def times(random):
    features, (logits, labels, _) = table(random, 100_000, 18), draw(random, 100_000)
    logits[:, 1] -= hidden(features)
    given = {"features": features, "from_logits": True}
    for function in (metrics.multicalibration_test, fastcal.calibrate):
        start = time.process_time()
        result = function(logits, labels, **given)
        print(f"{function.__name__}: {time.process_time() - start:.1f} s of CPU time")
    start = time.process_time()
    result.predict_proba(logits, features=features)
    print(f"predict_proba: {time.process_time() - start:.1f} s, {result.n_rounds_} rounds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["test", "repair", "time"])
    parser.add_argument(
        "--runs", type=int, help="by default 200 for the test, and 5 for the repair"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the designs' names")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "These .* rows look like copies")
    random = np.random.default_rng(options.seed)
    if options.part == "test":
        levels(options.runs or 200, options.only, random)
    elif options.part == "repair":
        repairs(options.runs or 5, options.only, random)
    else:
        times(random)


if __name__ == "__main__":
    main()
