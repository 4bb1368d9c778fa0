"""Models whose miscalibration is known. Run this file for the verdicts' rates in docs/report.md."""

import collections
import sys

import numpy as np
from scipy.special import softmax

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


def true_overconfidence(probs, truth, weights=None):
    top = np.arange(len(probs)), probs.argmax(1)
    return np.average(probs[top] - truth[top], weights=weights)


CASES = {
    "Calibrated, 20 x 3": lambda seed: model(20, seed=seed),
    "Calibrated, 300 x 2": lambda seed: model(300, 2, seed=seed),
    "Calibrated, 300 x 3": lambda seed: model(300, seed=seed),
    "Calibrated, 300 x 30": lambda seed: model(300, 30, seed=seed),
    "Calibrated, 300 x 3, weighted": lambda seed: model(300, seed=seed),
    "Logits x 1.25, 300 x 3": lambda seed: model(300, sharpen=1.25, seed=seed),
    "Logits x 2, 300 x 3": lambda seed: model(300, sharpen=2, seed=seed),
    "Logits x 0.5, 300 x 3": lambda seed: model(300, sharpen=0.5, seed=seed),
    "No net bias, 300 x 3": lambda seed: without_net_bias(300, seed),
}


def rates(case, runs, method=None):
    counts = collections.Counter()
    for seed in range(runs):
        probs, labels, truth = CASES[case](seed)
        random = np.random.default_rng([1, seed])
        weights = random.lognormal(size=len(labels)) if "weighted" in case else None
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
        if found["repair"]:
            counts["repair advised"] += found["repair"]["helps"]
    return {name: count / runs for name, count in sorted(counts.items())}


if __name__ == "__main__":  # [RUNS [METHOD]]
    for case in CASES:
        runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
        print(f"{case}: {rates(case, runs, *sys.argv[2:])}", flush=True)
