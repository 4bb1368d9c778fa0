"""Prints what `estimate_prior` and `adjust_prior` do to the NLL, with and without a shift.

Usage: python benchmarks/prior_shift.py FILE.npz ...
Each file holds `labels` and `logits`. `auto` is fitted on one half. The other is taken as it is,
and then resampled to class shares from a Dirichlet(1) distribution.
"""

import sys
from pathlib import Path

import numpy as np

import fastcal
from fastcal.metrics import nll

HALVINGS, PRIORS = 5, 4


def changes(probs, labels, source, shares):
    """The NLL's relative change with the estimated shares, and with the true ones."""
    targets = fastcal.estimate_prior(probs, source), shares
    after = [nll(fastcal.adjust_prior(probs, source, target), labels) for target in targets]
    return np.array(after) / nll(probs, labels) - 1


def main(paths):
    print("| Predictions | Shifted, estimated | Shifted, known | Not shifted, estimated |")
    for path in map(Path, paths):
        logits, labels = (np.load(path)[name] for name in ("logits", "labels"))
        classes, shifted, same = logits.shape[1], [], []
        for random in map(np.random.default_rng, range(HALVINGS)):
            fit, test = np.array_split(random.permutation(len(labels)), 2)
            calibrator = fastcal.calibrate(logits[fit], labels[fit], from_logits=True)
            source = calibrator.predict_proba(logits[fit]).mean(0)
            probs, truth = calibrator.predict_proba(logits[test]), labels[test]
            same.append(changes(probs, truth, source, source)[0])
            for shares in random.dirichlet(np.ones(classes), PRIORS):
                chances = shares[truth] / np.bincount(truth)[truth]
                rows = random.choice(len(test), len(test), p=chances / chances.sum())
                shifted.append(changes(probs[rows], truth[rows], source, shares))
        cells = (
            f"{np.mean(x):+.1%} ({np.min(x):+.1%} to {np.max(x):+.1%})"
            for x in (*np.transpose(shifted), same)
        )
        print(f"| {path.stem} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
