"""Prints how often the tests reject, and how often each 95% interval covers.

Usage: python benchmarks/simulations.py [--runs 200] [--only TEXT ...] [--real FILE.npz]
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.special import ndtr, softmax

from fastcal import metrics

BANDWIDTH = 0.5


def draw(random, rows, classes=2, mean=0.0, spread=2.0, sizes=None, shared=0.0, lean="errors"):
    """True logits, labels and clusters. A cluster shares part of its logits and of its luck."""
    clusters = np.arange(rows) if sizes is None else np.arange(rows).repeat(sizes(random, rows))

    def noise(*shape):
        common, own = (random.standard_normal((n, *shape)) for n in (rows, len(clusters)))
        return shared**0.5 * common[clusters] + (1 - shared) ** 0.5 * own

    logits = spread * noise(classes)
    logits[:, 1] += mean
    if classes == 2:
        logits[:, 0] = 0
    order = np.argsort(-logits if lean == "errors" else np.zeros_like(logits), 1)
    edges = np.take_along_axis(softmax(logits, 1), order, 1).cumsum(1)[:, :-1]
    labels = order[np.arange(len(order)), (ndtr(noise())[:, None] > edges).sum(1)]
    return logits, labels, clusters


def kept(chance):
    """Keeps each row with a chance, and weighs it by the inverse."""

    def sample(random, probs, labels, clusters):
        chances = np.minimum(chance(random, probs, labels), 1)
        keep = random.random(len(labels)) < chances
        return probs[keep], labels[keep], {"sample_weight": 1 / chances[keep]}

    return sample


def as_drawn(random, probs, labels, clusters):
    return probs, labels, {}


def weighted(random, probs, labels, clusters):
    return probs, labels, {"sample_weight": random.lognormal(size=len(labels))}


def by_feature(random, probs, labels, clusters):
    return probs, labels, {"sample_weight": np.where(random.random(len(labels)) < 0.1, 20, 1)}


def clustered(random, probs, labels, clusters):
    return probs, labels, {"clusters": clusters}


def equal(size):
    return lambda random, rows: size


def unequal(random, rows):
    return np.ceil(12 * random.lognormal(size=rows)).astype(int)


def by_label(*chances):
    return kept(lambda random, probs, labels: np.array(chances)[labels])


def sharper(factor):
    return lambda logits: factor * logits


def odds_times(factor):
    return lambda logits: logits + np.log([1, factor])


RARE, SURE = {"mean": -5.6, "spread": 1}, {"mean": 5.1, "spread": 1}
PATIENTS = {"shared": 0.5, "lean": "labels"}
# The rows or clusters, how they are drawn, what is made of them, and how the wrong model is wrong.
DESIGNS = {
    "300 rows, 3 classes": (300, {"classes": 3}, as_drawn, sharper(1.5)),
    "100 rows, 1% errors": (100, SURE, as_drawn, sharper(2)),
    "5,000 rows, 0.6% events": (5000, RARE, as_drawn, odds_times(2)),
    "Negatives kept at 2%": (20_000, RARE, by_label(0.02, 1), odds_times(1.5)),
    "Negatives kept at 1%": (20_000, RARE, by_label(0.01, 1), odds_times(1.5)),
    "Negatives kept at 1%, wide scores": (50_000, {"mean": -5}, by_label(0.01, 1), odds_times(1.5)),
    "Negatives kept at random rates near 2%": (
        20_000,
        RARE,
        kept(
            lambda random, probs, labels: np.where(
                labels, 1, random.lognormal(-3.6, 0.8, len(labels))
            )
        ),
        odds_times(1.5),
    ),
    "Positives kept at 10%": (2000, {"mean": -2}, by_label(1, 0.1), odds_times(2)),
    "Kept by label, 3 classes": (2000, {"classes": 3}, by_label(1, 0.2, 0.05), sharper(1.5)),
    "Negatives kept by score": (
        20_000,
        {"mean": -5},
        kept(lambda random, probs, labels: np.where(labels, 1, 0.005 + probs[:, 1])),
        odds_times(1.5),
    ),
    "All kept by score": (
        20_000,
        {"mean": -4},
        kept(lambda random, probs, labels: 0.01 + probs[:, 1] / 2),
        odds_times(1.5),
    ),
    "Lognormal weights": (1000, {}, weighted, sharper(1.5)),
    "Lognormal weights, 1% errors": (300, SURE, weighted, sharper(2)),
    "A tenth of the rows weigh 20, 3% events": (
        2000,
        {"mean": -4, "spread": 1},
        by_feature,
        odds_times(2),
    ),
    "100 rows copied 5 times, unnamed": (
        100,
        {"sizes": equal(5), "shared": 1},
        as_drawn,
        sharper(2),
    ),
    "100 rows copied 10 times, unnamed, 3 classes": (
        100,
        {"classes": 3, "sizes": equal(10), "shared": 1},
        as_drawn,
        sharper(2),
    ),
    "100 rows copied 10 times, unnamed, 1% errors": (
        100,
        {"sizes": equal(10), "shared": 1, **SURE},
        as_drawn,
        sharper(2),
    ),
    "20 clusters of 50": (20, {"sizes": equal(50), "shared": 0.3}, clustered, sharper(2)),
    "50 unequal clusters": (50, {"sizes": unequal, **PATIENTS}, clustered, sharper(2)),
    "30 unequal clusters, 5 classes": (
        30,
        {"classes": 5, "sizes": unequal, "shared": 0.3},
        clustered,
        sharper(2),
    ),
    "50 clusters of 20, 1% errors": (
        50,
        {"sizes": equal(20), "shared": 0.5, **SURE},
        clustered,
        sharper(2),
    ),
    "8 clusters of 100": (8, {"sizes": equal(100), "shared": 0.3}, clustered, sharper(2)),
}


def true_values(options, distort, random):
    """From the true probabilities of a million independent rows."""
    logits = draw(random, 10**6, **{**options, "sizes": None, "shared": 0})[0]
    truth, probs = softmax(logits, 1), softmax(distort(logits), 1)
    gaps, top = truth - probs, (np.arange(len(probs)), probs.argmax(1))
    judged = np.s_[:, 1] if probs.shape[1] == 2 else top
    bins = np.ceil(15 * probs[judged]).clip(1).astype(int) - 1
    sizes = np.bincount(bins, minlength=15).clip(1)
    kernels = np.exp(-np.square(probs - probs[::-1]).sum(1) / (2 * BANDWIDTH**2))
    return {
        "accuracy": truth[top].mean(),
        "nll": -(truth * np.log(probs)).sum(1).mean(),
        "brier": (probs**2 - 2 * probs * truth).sum(1).mean() + 1,
        "ece": np.sqrt((np.bincount(bins, gaps[judged], 15) ** 2 / sizes).sum() / len(probs)),
        "skce": (kernels * (gaps * gaps[::-1]).sum(1)).mean(),
    }, np.bincount(bins, truth[judged], 15) / sizes


def one_run(design, distort, truths, frequencies, random):
    rows, drawing, sample, _ = design
    logits, labels, clusters = draw(random, rows, **drawing)
    probs, labels, options = sample(random, softmax(distort(logits), 1), labels, clusters)
    read = metrics.with_copies(metrics.read(probs, labels, options))

    def measure(name, **more):
        return getattr(metrics, name)(read, labels, **more)

    seeded = {"random_state": random}
    found = {
        "kernel": measure("calibration_test", draws=99, **seeded).pvalue <= 0.05,
        "binned": metrics.pvalues(metrics.bin_totals(read, None, 15))[0] <= 0.05,
        "error": measure("ece"),
        "floor": measure("ece_noise_floor", draws=50, **seeded),
    }
    for name, truth in truths.items():
        more = {"ece": {}, "skce": {"bandwidth": BANDWIDTH}}.get(name, {"draws": 500, **seeded})
        estimate, low, high = measure(f"{name}_interval", **more)
        found |= {
            name: low <= truth <= high,
            f"{name} value": estimate,
            f"{name} width": high - low,
        }
    table = measure("reliability_bins")
    inside = frequencies[np.round(15 * table.left).astype(int)]
    return found | {"bins": np.mean((table.low <= inside) & (inside <= table.high))}


def simulate(design, runs):
    """The means over the runs of a calibrated model, and over half as many of the wrong one."""
    random, means = np.random.default_rng(0), []
    for distort, count in ((sharper(1), runs), (design[3], runs // 2)):
        run = partial(one_run, design, distort, *true_values(design[1], distort, random), random)
        found = [run() for _ in range(count)]
        means.append({name: np.mean([x[name] for x in found]) for name in found[0]})
        for name in ("nll", "brier"):
            means[-1][f"{name} width"] /= 3.92 * np.std([x[f"{name} value"] for x in found])
    return means


def real_power(path):
    arrays, random = np.load(path), np.random.default_rng(0)
    logits, labels = arrays["logits"], arrays["labels"]
    samples = (random.choice(len(labels), 500, replace=False) for _ in range(100))
    tests = (
        metrics.calibration_test(logits[i], labels[i], from_logits=True, random_state=random)
        for i in samples
    )
    return np.mean([test.pvalue <= 0.05 for test in tests])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the designs' names")
    parser.add_argument("--real", help="logits and labels, for the power on 500 of their rows")
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    covered = "accuracy", "nll", "brier", "ece", "skce", "bins"
    print("Tests: level / power. Intervals: coverage for the calibrated / the wrong model.")
    print("| Design | Kernel | Binned |", " | ".join(covered), "| Floor / ECE | NLL, Brier width |")
    for name, design in DESIGNS.items():
        if any(text in name for text in arguments.only):
            right, wrong = simulate(design, arguments.runs)
            cells = [
                f"{100 * right[x]:.0f} / {100 * wrong[x]:.0f}"
                for x in ("kernel", "binned", *covered)
            ]
            cells += [f"{right['floor'] / right['error']:.2f}"]
            cells += [f"{right['nll width']:.2f}, {right['brier width']:.2f}"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if arguments.real:
        print(f"Power on 500 real rows: {real_power(arguments.real):.2f}")


if __name__ == "__main__":
    main()
