"""Calls any metric or calibrator on one set of keyword arguments, and compares any two results."""

import dataclasses
import inspect

import numpy as np
import pytest
import torch

import fastcal
from fastcal import metrics

NO_SCORES = {"pacc_bound", "paic_bound", "compare"}  # the last takes two sets of them
NO_LABELS = {"mpaic_error", "mpaic_delta", "fisher_ratio"}
METRICS = [
    name
    for name in metrics.__all__
    if inspect.isfunction(getattr(metrics, name)) and name not in NO_SCORES
]


def inputs(rows, classes, form):
    """Keyword arguments. "image" has its classes on axis 1, weights, masks and ignored pixels."""
    random = torch.Generator().manual_seed(rows)
    logits = 2 * torch.randn(rows, classes, generator=random, dtype=torch.float64)
    if form == "image":
        logits[::7, 0] = -torch.inf
    labels = torch.multinomial((logits / 2).softmax(1), 1, generator=random)[:, 0]
    given = {
        "probs": logits.softmax(1)[:, 1] if form == "vector" else logits.softmax(1),
        "labels": labels,
        "groups": torch.arange(rows) % 3,
        "features": torch.randn(rows, 3, generator=random),
    }
    if form != "image":
        return given
    labels[3::10] = 255
    given |= {
        "probs": logits,
        "sample_weight": torch.rand(rows, generator=random).round(decimals=1),
    }
    given = {name: x.unflatten(0, (2, 5, -1)) for name, x in given.items()}
    given["probs"] = given["probs"].movedim(-1, 1).contiguous()
    return given | {"from_logits": True, "class_dim": 1, "ignore_index": 255}


def call(function, given, **options):
    """Passes those of the arguments that the function takes."""
    defaults = {"random_state": 0, "draws": 19, "epsilon": 0.3}
    known = inspect.signature(function).parameters
    return function(**{k: x for k, x in (defaults | given | options).items() if k in known})


def measure(name, given, **options):
    if name in NO_LABELS:
        scores = given["probs"].movedim(given.get("class_dim", -1), -1).flatten(0, -2)
        anchored = {"probs": scores.unflatten(0, (-1, 2)), "anchors": scores.new_tensor([0.3, 0.8])}
        given = given | {"sample_weight": None, "class_dim": None} | anchored
        given |= {"features": scores.clamp(min=-9), "labels": given["labels"].flatten()}
    if name == "kce_upper_bound":
        options["bandwidth"] = 0.5
    return call(getattr(metrics, name), given, **options)


def figures(result):
    """Every number and name in a result, in order."""
    if dataclasses.is_dataclass(result):
        result = dataclasses.asdict(result)
    if isinstance(result, (torch.Tensor, np.ndarray)):
        return result.flatten().tolist()
    if isinstance(result, (dict, list, tuple)):
        items = result.items() if isinstance(result, dict) else result
        return [figure for item in items for figure in figures(item)]
    return [result]


def fit(given, method, **options):
    given = given | {"features": None}  # which are for the metrics
    return call(fastcal.calibrate, given, scores=given["probs"], method=method, **options)


def assert_same(actual, wanted, tolerance=1e-9):
    for found, expected in zip(figures(actual), figures(wanted), strict=True):
        if isinstance(expected, float):
            expected = pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)
        assert found == expected
