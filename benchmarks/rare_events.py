"""Scores `auto` against Platt scaling where events are rare, on forecasts whose truth is known.

Usage: python benchmarks/rare_events.py [SAMPLES]
"""

import sys
import warnings

import numpy as np
from scipy.special import rel_entr, softmax

import fastcal

# Rows, classes, the rare class's mean logit, and the share of the other rows that is kept.
SETTINGS = {
    "1 in 20": (2000, 2, -3.4, 1),
    "1 in 170": (5000, 2, -5.6, 1),
    "1 in 10,000": (200_000, 2, -9.7, 1),
    "1 in 170, the others kept at 2%": (20_000, 2, -5.6, 0.02),
    "1 in 200, among 5 classes": (5000, 5, -4.3, 1),
}
# What the model makes of the rare class's true logit.
MODELS = {
    "Calibrated": lambda logit: logit,
    "A third": lambda logit: logit - np.log(3),
    "Ninefold": lambda logit: logit + np.log(9),
    "Logits times 1.5": lambda logit: 1.5 * logit,
}


def draw(random, rows, classes, centre, model):
    """The forecasts and the true probabilities. The last class is the rare one."""
    logits = random.standard_normal((rows, classes))
    logits[:, 0] *= classes > 2
    logits[:, -1] += centre
    forecasts = softmax(np.column_stack([logits[:, :-1], model(logits[:, -1])]), 1)
    return forecasts, softmax(logits, 1)


def trial(seed, rows, classes, centre, kept, model):
    """For `auto` and then Platt: the excess NLL on fresh rows, and the events predicted there."""
    random = np.random.default_rng(seed)
    forecasts, truth = draw(random, rows, classes, centre, model)
    labels = (random.random((rows, 1)) > truth.cumsum(1)[:, :-1]).sum(1)
    weights = np.where(labels == classes - 1, 1, 1 / kept)
    chosen = random.random(rows) < 1 / weights
    new, truth = draw(random, 20_000, classes, centre, model)
    results = []
    for method in ("auto", "platt"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {"sample_weight": weights[chosen]} if kept < 1 else {}
            calibrator = fastcal.calibrate(forecasts[chosen], labels[chosen], method, **options)
        probs = calibrator.predict_proba(new)
        results.append([rel_entr(truth, probs).sum(1).mean(), probs[:, -1].sum()])
    return results


def main(samples):
    print("| Events | " + " | ".join(MODELS) + " |\n|---|" + "--:|" * len(MODELS))
    for name, setting in SETTINGS.items():
        cells = []
        for model in MODELS.values():
            trials = np.array([trial(seed, *setting, model) for seed in range(samples)])
            (ours, platts), totals = trials[..., 0].mean(0), trials[..., 1]
            gap = np.median(np.abs(totals[:, 0] / totals[:, 1] - 1))
            cells.append(f"{ours / platts:.2f} ({gap:.0%})")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
