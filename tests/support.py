"""Sample inputs, and comparisons that the tests share."""

import json
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

import fastcal
from fastcal import reference

# Relative to the largest expected value in a row: some 80 and 4,500 units in the last place.
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}


def cases(name, **wanted):
    rows = json.loads((Path(__file__).parent / "cases" / f"{name}.json").read_text())["cases"]
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def ald_params(*shape):
    return [torch.randn(shape), (0.5 * torch.randn(shape)).exp(), (0.5 * torch.randn(shape)).exp()]


def forecasts(rows, classes, spread=2.0):
    return (spread * torch.randn(rows, classes)).softmax(-1), torch.randint(classes, (rows,))


def confident(rows, classes, margin, among):
    """Rows that each favour one of the first classes by a margin in logits, and those classes."""
    predicted = torch.randint(among, (rows,))
    logits = torch.randn(rows, classes)
    logits[torch.arange(rows), predicted] += margin
    return logits.softmax(1), predicted


def simulated(rows, classes, sharpen=1.0, spread=2.0, seed=0):
    """Forecasts, labels and their true probabilities. Calibrated unless logits are sharpened."""
    random = np.random.default_rng(seed)
    logits = spread * random.standard_normal((rows, classes))
    truth = softmax(logits, 1)
    return softmax(sharpen * logits, 1), draw_labels(truth, random), truth


def draw_labels(probs, random):
    return (random.random((len(probs), 1)) > probs.cumsum(1)[:, :-1]).sum(1)


def real_predictions(data_folder, name):
    """Scores, labels, and the option that says what the scores are."""
    arrays = np.load(data_folder / "predictions" / f"{name}.npz")
    kind = "logits" if "logits" in arrays else "probs"
    return arrays[kind], arrays["labels"], {"from_logits": kind == "logits"}


def leaves(tensors, device, dtype):
    return [
        x.detach().to(device, dtype).requires_grad_() if x.is_floating_point() else x.to(device)
        for x in tensors
    ]


def assert_rows_close(actual, expected, tolerance, floor=0.0):
    """Each element is within tolerance of its row's largest expected magnitude, or of floor."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape
    scale = expected.abs().amax(-1, keepdim=True) if expected.ndim else expected.abs()
    error = (actual - expected).abs() / scale.clamp(min=max(floor, 1e-300))
    assert error.max() <= tolerance, f"error {error.max():.2e} at shape {tuple(actual.shape)}"


def value_and_gradients(function, inputs, upstream=None):
    value = function(*inputs)
    if upstream is None:
        upstream = torch.randn(value.shape, generator=torch.Generator().manual_seed(1))
    differentiable = [x for x in inputs if x.requires_grad]
    return value, torch.autograd.grad(value, differentiable, upstream.to(value))


def against_twin(name, inputs, device, dtype, **options):
    """The op's value and gradients, and the twin's in float64."""
    return [
        value_and_gradients(lambda *x, op=op: op(*x, **options), leaves(inputs, *place))
        for op, place in [
            (getattr(fastcal, name), (device, dtype)),
            (getattr(reference, name), ("cpu", torch.float64)),
        ]
    ]


def op_inputs(name, rows=5, classes=4):
    """Arguments for any of OPS, with two leading axes."""
    labels = torch.randint(classes, (rows, 3))
    if name == "ald_nll":
        return [torch.randn(rows, 3, 3 * classes), labels]
    if name == "smmd_loss":
        return [torch.randn(rows, 3, classes).softmax(-1), labels]
    anchors = [torch.rand(rows, 3)] if name == "icald_penalty" else []
    return ald_params(rows, 3, classes) + anchors


OPS = ["ald_probs", "ald_log_probs", "ald_nll", "icald_penalty", "smmd_loss"]
