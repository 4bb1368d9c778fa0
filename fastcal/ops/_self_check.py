"""Compares each family of kernels with its twins on tiny inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Pairs, read_scores, with_labels
from fastcal.ops._backend import backend, selection
from fastcal.ops._cdf import ald_log_probs, ald_nll, ald_probs, cdf_probs
from fastcal.ops._first_use import CHECKS
from fastcal.ops._kernel_sums import agreement_sums
from fastcal.ops._row_pass import row_pass
from fastcal.ops._row_stats import row_stats
from fastcal.ops._smmd import smmd_loss
from fastcal.ops._tally import class_tally, new_sums, tally
from fastcal.ops._uniform import draw_uniform

_TOLERANCE = 1e-4  # This is a share of the largest value. Rounding errors are a hundred times less.


def _logits(rows: int, classes: int) -> tuple[Tensor, Tensor]:
    random = torch.Generator().manual_seed(classes)
    logits = torch.randn(rows, classes, generator=random, dtype=torch.float32)
    return logits, torch.arange(rows) % min(classes, 3)


def _outputs(op: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """The value and, if it has any, the gradients."""
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    value = op(*inputs)
    if not value.requires_grad:
        return [value]
    upstream = torch.linspace(1, 2, value.numel(), dtype=value.dtype).view(value.shape)
    total = (value * upstream.to(value.device)).sum()  # Passing grad_outputs would import SymPy.
    return [value.detach(), *torch.autograd.grad(total, floats)]


def _compare(name: str, op: Callable[..., Tensor], device: torch.device, *inputs: Tensor) -> None:
    actual = _outputs(op, [x.to(device, copy=True) for x in inputs])
    with backend("reference"):
        expected = _outputs(op, [x.double() if x.is_floating_point() else x for x in inputs])
    for found, right in zip(actual, expected, strict=True):
        error = float((found.cpu() - right).abs().max() / right.abs().max())
        if not error <= _TOLERANCE:
            shape = tuple(inputs[0].shape)
            raise ArithmeticError(f"{name} of shape {shape} is off by {error:.1e} of its size")


def _check_cdf(device: torch.device) -> None:
    # These take one block, several blocks, and rows in parts.
    for rows, classes in (70, 5), (30, 100), (2, 2101):
        raw, labels = _logits(rows, 3 * classes)
        theta, sigma, kappa = raw.chunk(3, 1)
        params = theta, sigma.sigmoid() + 0.5, kappa.sigmoid() + 0.5
        _compare("ald_nll", ald_nll, device, raw, labels)
        _compare("ald_probs", ald_probs, device, *params)
    _compare("ald_log_probs", ald_log_probs, device, *params)
    _compare("cdf_probs", partial(cdf_probs, "logistic"), device, *params[:2])


def _binned(logits: Tensor, labels: Tensor) -> Tensor:
    rows = with_labels(read_scores("logits", logits.detach(), True), logits, labels)
    fields = ("maximum", "confidence")
    rows = rows.replace(stats=dict(zip(fields, row_pass(rows, fields), strict=True)))
    top = tally(new_sums(labels, 1, 4), Pairs(rows.stats["confidence"], labels == 0, None))
    return torch.cat([top, class_tally(new_sums(labels, rows.classes, 4), rows)])


def _check_scores(device: torch.device) -> None:
    def statistics(logits: Tensor, labels: Tensor) -> Tensor:
        stats = row_stats(logits, labels)
        return torch.stack([stats.nll, stats.confidence, stats.entropy, stats.brier])

    _compare("row_stats", statistics, device, *_logits(9, 5))
    _compare("row_stats", statistics, device, *_logits(3, 1001))
    _compare("binning", _binned, device, *_logits(70, 3))


def _check_smmd(device: torch.device, rows: int, classes: int, **options: Any) -> None:
    logits, labels = _logits(rows, classes)
    _compare("smmd_loss", partial(smmd_loss, **options), device, (2 * logits).softmax(1), labels)


def _check_pairs(device: torch.device) -> None:
    def agreement(points: Tensor) -> Tensor:
        labels = draw_uniform(np.random.default_rng(0), points, len(points), 4) < 0.5
        return agreement_sums(points.detach(), labels.int(), "rbf", 1.0)

    _check_smmd(device, 20, 3)
    _check_smmd(device, 20, 40)
    _compare("redrawn labels", agreement, device, _logits(20, 3)[0])
    selection.few_rows = 0  # Tiny inputs now go the ways of large ones.
    _check_smmd(device, 70, 2)
    _check_smmd(device, 70, 3, level="top_label", kernel="laplacian")
    _check_smmd(device, 20, 40)


def _check_products(widths: tuple[int, ...], device: torch.device) -> None:
    selection.few_rows = 0
    _check_smmd(device, 20, widths[0])
    for classes in widths:  # A median that is far off only sends the sum to differences.
        _check_smmd(device, 36, classes, bandwidth=0.7)


CHECKS.update(
    {
        "cdf": _check_cdf,
        "scores": _check_scores,
        "pairs": _check_pairs,
        "tensor core": partial(_check_products, (10, 20, 40, 100, 120)),
        "panel": partial(_check_products, (130,)),
    }
)
