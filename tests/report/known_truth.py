"""Models whose miscalibration is known. Run this file for the verdicts' rates in docs/report.md."""

import collections
import sys

import numpy as np
from scipy.special import expit, softmax

import fastcal


def model(rows, classes=3, sharpen=1.0, seed=0):
    """Forecasts, labels and the true probabilities, whose logits are N(0, 2^2)."""
    random = np.random.default_rng(seed)
    logits = 2 * random.standard_normal((rows, classes))
    truth = softmax(logits, 1)
    return softmax(sharpen * logits, 1), random.multinomial(1, truth).argmax(1), truth


def without_net_bias(rows, seed=0):
    """15 points overconfident at a confidence of 0.9, and as far underconfident at 0.5."""
    random = np.random.default_rng(seed)
    is_sure = np.arange(rows) % 2 == 0
    probs, truth = (
        np.stack([top, (1 - top) / 2, (1 - top) / 2], 1)
        for top in (np.where(is_sure, 0.9, 0.5), np.where(is_sure, 0.75, 0.65))
    )
    return probs, random.multinomial(1, truth).argmax(1), truth


def rare_event(rows=5000, factor=1.0, seed=0):
    """As ``model``, for a risk whose logit is N(-5.6, 1) and a multiple of it as the forecast."""
    random = np.random.default_rng(seed)
    risk = expit(random.normal(-5.6, 1, rows))
    probs, truth = (np.stack([1 - p, p], 1) for p in (np.minimum(factor * risk, 1), risk))
    return probs, (random.random(rows) < risk).astype(int), truth


def undersampled(share, seed=0):
    """A calibrated rare event with that share of its negatives, and the weights that undo it."""
    probs, labels, truth = rare_event(seed=seed)
    kept = (labels == 1) | (np.random.default_rng([2, seed]).random(len(labels)) < share)
    return probs[kept], labels[kept], truth[kept], np.where(labels[kept], 1, round(1 / share))


def repeated(times, classes, seed=0):
    return [x.repeat(times, 0) for x in model(100, classes, seed=seed)]


def weighted(seed):
    return *model(300, seed=seed), np.random.default_rng([2, seed]).lognormal(size=300)


def true_overconfidence(probs, truth, weights=None):
    top = np.arange(len(probs)), probs.argmax(1)
    return np.average(probs[top] - truth[top], weights=weights)


CASES = {
    "Calibrated, 20 x 3": lambda seed: model(20, seed=seed),
    "Calibrated, 300 x 2": lambda seed: model(300, 2, seed=seed),
    "Calibrated, 300 x 3": lambda seed: model(300, seed=seed),
    "Calibrated, 300 x 30": lambda seed: model(300, 30, seed=seed),
    "Calibrated, 300 x 3, weighted": weighted,
    "Calibrated, 100 x 2, repeated 5 times": lambda seed: repeated(5, 2, seed),
    "Calibrated, 100 x 2, repeated 10 times": lambda seed: repeated(10, 2, seed),
    "Calibrated, 100 x 3, repeated 10 times": lambda seed: repeated(10, 3, seed),
    "Calibrated, rare": lambda seed: rare_event(seed=seed),
    "Calibrated, rare, 2% of negatives": lambda seed: undersampled(0.02, seed),
    "Calibrated, rare, 1% of negatives": lambda seed: undersampled(0.01, seed),
    "Rare, risk x 3": lambda seed: rare_event(factor=3, seed=seed),
    "Rare, risk / 3": lambda seed: rare_event(factor=1 / 3, seed=seed),
    "Logits x 1.25, 300 x 3": lambda seed: model(300, sharpen=1.25, seed=seed),
    "Logits x 2, 300 x 3": lambda seed: model(300, sharpen=2, seed=seed),
    "Logits x 0.5, 300 x 3": lambda seed: model(300, sharpen=0.5, seed=seed),
    "No net bias, 300 x 3": lambda seed: without_net_bias(300, seed),
}


def rates(case, runs, method=None):
    counts = collections.Counter()
    for seed in range(runs):
        probs, labels, truth, *rest = CASES[case](seed)
        random = np.random.default_rng([1, seed])
        weights = rest[0] if rest else None
        found = fastcal.report(
            probs,
            labels,
            groups=random.integers(5, size=len(labels)),
            sample_weight=weights,
            method=method,
            random_state=random,
        ).to_dict()
        low, high = found["intervals"]["overconfidence"]
        counts[found["verdict"]["kind"]] += 1
        counts["gap covered"] += bool(low <= true_overconfidence(probs, truth, weights) <= high)
        counts["depends on weights"] += found["verdict"]["step"] == "counts"
        if found["repair"]:
            counts["repair advised"] += found["repair"]["helps"]
    return {name: count / runs for name, count in sorted(counts.items())}


if __name__ == "__main__":  # [RUNS [METHOD [WORD]]], for the cases whose names hold that word
    runs, method, word = sys.argv[1:] + ["200", "none", ""][len(sys.argv) - 1 :]
    for case in CASES:
        if word in case:
            print(case, rates(case, int(runs), None if method == "none" else method), flush=True)
