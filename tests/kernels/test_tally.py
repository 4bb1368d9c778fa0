"""The tally of bins, against a loop in Python."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import TOLERANCE

from fastcal._core import Pairs, read_scores
from fastcal.metrics import USUAL_STATS, with_stats
from fastcal.ops import class_tally, new_sums, tally


def by_loop(forecasts, outcomes, weights, sets, count, bins):
    sums = np.zeros((count, bins, 7))
    for f, o, w, group in zip(
        *(x.tolist() for x in (forecasts, outcomes, weights, sets)), strict=True
    ):
        if w:
            index = min(max(math.ceil(Fraction(f) * bins) - 1, 0), bins - 1)
            sums[group, index] += w * (o - f), w, w * f, w * o, w * w, w * w * o, 1
    return sums


@pytest.mark.parametrize(("rows", "count", "bins"), [(5, 1, 15), (700, 3, 4), (90, 300, 2)])
@pytest.mark.parametrize("brief", [False, True])
def test_pairs_add_to_their_sets(engine_device, rows, count, bins, brief):
    forecasts, weights = torch.rand(2, rows, dtype=torch.float64, device=engine_device)
    outcomes, sets = forecasts > weights, torch.randint(count, (rows,), device=engine_device)
    forecasts[0], weights[0] = math.nan, 0
    sums = new_sums(sets, count, bins, brief)
    for _ in range(2):
        tally(sums, Pairs(forecasts, outcomes, weights), sets)
    expected = 2 * by_loop(forecasts, outcomes, weights, sets, count, bins)
    np.testing.assert_allclose(sums.cpu(), expected[..., : sums.shape[2]], 1e-12, 1e-13)


def test_many_pairs_are_shared_among_threads(cpu_kernels):
    forecasts = torch.rand(70_000, dtype=torch.float64)
    sums = tally(new_sums(forecasts, 1, 10), Pairs(forecasts, forecasts > 0.5))
    np.testing.assert_array_equal(sums[0, :, 6], np.histogram(forecasts, 10, (0, 1))[0])


@pytest.mark.parametrize("bins", [1, 10, 15, 100])
def test_an_edge_but_for_rounding_is_in_the_bin_below(engine_device, bins):
    edges = torch.arange(1, bins + 1, dtype=torch.float64) / bins
    rest = (bins - torch.arange(1, bins + 1, dtype=torch.float64)) / bins
    on = [edges, 1 - rest, edges.float().double(), 1 - rest.float().double()]
    for forecasts in (*on, edges - 1e-9, edges - 1 / bins + 2e-7):
        forecasts = forecasts.to(engine_device)
        sums = tally(new_sums(forecasts, 1, bins), Pairs(forecasts, forecasts > 2))
        assert sums[0, :, 6].tolist() == [1] * bins


@pytest.mark.parametrize("stored", [torch.float64, torch.bfloat16], ids=["float64", "bfloat16"])
@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize(("rows", "classes", "axis"), [(70, 3, 1), (70, 19, 0), (5, 1100, 1)])
def test_each_class_is_a_set(engine_device, stored, from_logits, rows, classes, axis):
    logits = 3 * torch.randn(rows, classes, dtype=torch.float64, device=engine_device)
    logits[1::2, 1] = -math.inf
    scores = (logits if from_logits else logits.softmax(1)).to(stored)
    labels = torch.randint(classes, (rows,), device=engine_device)
    weights = torch.rand(rows, dtype=torch.float64, device=engine_device)
    given = read_scores("scores", scores.movedim(1, axis).contiguous(), from_logits, axis)
    given = with_stats(given.replace(labels=labels, weights=weights), USUAL_STATS)
    probs = scores.double().softmax(1) if from_logits else scores.double()
    scores[2], weights[2] = math.nan, 0
    sets = torch.arange(classes, device=engine_device).expand_as(probs)
    columns = probs, labels[:, None] == sets, weights[:, None].expand_as(probs), sets
    expected = by_loop(*(x.flatten() for x in columns), classes, 15)
    tolerance = TOLERANCE[torch.promote_types(stored, torch.float32)]
    for brief in (False, True):
        sums = class_tally(new_sums(labels, classes, 15, brief), given).cpu()
        np.testing.assert_allclose(sums, expected[..., : sums.shape[2]], tolerance, tolerance)
