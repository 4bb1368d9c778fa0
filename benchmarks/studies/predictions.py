"""Every calibrator on real networks' outputs: fitted on half the rows, scored on the rest."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fastcal
from studies.runner import Folders, Job, Row
from studies.scores import basic_scores


def _read(path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """Scores, labels, and whether the scores are logits."""
    with np.load(path) as arrays:
        name = "logits" if "logits" in arrays else "probs"
        if name not in arrays or "labels" not in arrays or arrays[name].ndim != 2:
            raise ValueError(f"{path} must hold labels [N], and logits or probs [N, C]")
        return arrays[name], arrays["labels"], name == "logits"


def _score(path: Path, method: str, seed: int) -> Iterator[Row]:
    scores, labels, from_logits = _read(path)
    fit, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
    case = {"dataset": path.stem, "classes": scores.shape[1], "split": seed, "method": method}
    options = {"from_logits": from_logits, "random_state": seed}
    fastcal.calibrate([0.2, 0.8], [0, 1], "identity")  # so that no import is timed
    start = time.process_time()
    try:
        calibrator = fastcal.calibrate(scores[fit], labels[fit], method, **options)
    except ValueError as refusal:
        if method == "identity":  # it has no limits, so the file is at fault
            raise
        yield case | {"refusal": str(refusal)}
        return
    case["fit_seconds"] = time.process_time() - start
    yield case | basic_scores(calibrator.predict_proba(scores[test]), labels[test])


def _cases(path: Path, splits: int, full: bool) -> list[tuple[str, int]]:
    """From 100 classes on some fits take minutes, so those files get one split."""
    seeds = range(splits if _read(path)[0].shape[1] < 100 or full else 1)
    return [(method, seed) for seed in seeds for method in fastcal.calibrators.names()]


def jobs(folders: Folders, splits: int = 3, full: bool = False) -> list[Job]:
    paths = sorted((folders.data / "predictions").glob("*.npz"))
    if not paths:
        raise ValueError(f"{folders.data / 'predictions'} must hold .npz files, got none")
    return [
        Job(f"predictions/{path.stem}/{method}_{seed}", partial(_score, path, method, seed))
        for path in paths
        for method, seed in _cases(path, splits, full)
    ]
