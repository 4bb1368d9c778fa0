"""The ladder of temperatures, against a softmax in float64 at each rung."""

import math

import pytest
import torch

from fastcal._core import read_scores
from fastcal.metrics import with_stats
from fastcal.ops import row_ladder
from fastcal.reference import LADDER


@pytest.mark.parametrize(
    ("stored", "from_logits"),
    [(torch.float64, True), (torch.bfloat16, True), (torch.float32, False)],
    ids=str,
)
def test_each_rung_is_a_softmax(engine_device, stored, from_logits):
    shapes = [(300, 2, 1), (11, 31, 1), (5, 33, 1), (3, 2100, 1), (20, 150, 0), (2, 9000, 0)]
    for count, classes, axis in shapes:
        logits = torch.randn(count, classes) * 2.0 ** torch.randint(-6, 3, (count, 1))
        logits[1::3, 0] = -math.inf
        scores = (logits if from_logits else logits.softmax(1)).to(engine_device, stored)
        rows = read_scores("scores", scores.movedim(1, axis).contiguous(), from_logits, axis)
        weights = 1e60 * torch.rand(count, dtype=torch.float64, device=engine_device)
        chosen = torch.arange(count, device=engine_device).flip(0)[: max(count - 1, 2)]
        rows = with_stats(rows.replace(weights=weights).take(chosen), ["maximum", "predicted"])
        logs = (scores.double() if from_logits else scores.double().log())[chosen]
        gaps, expected = (logs - logs.amax(1, keepdim=True)).clamp(min=-1e9), []
        for rate in LADDER:
            probs = (rate * gaps).softmax(1)
            mean = (probs * gaps).sum(1)
            variance = (probs * (gaps - mean[:, None]) ** 2).sum(1)
            fields = (rate * gaps).logsumexp(1), mean, variance, variance + mean**2
            expected.append(torch.stack(fields) @ weights[chosen])
        table = torch.stack(expected)
        # The variance is a difference, whose error goes by the second moment. Each of six
        # squarings doubles a term's error.
        sizes = table[:, [0, 1, 3]].abs() + 1e-3 * weights.sum()
        errors = (row_ladder(rows) - table[:, :3]).abs() / sizes
        if not from_logits:  # A logarithm in float32 is off by 1e-6, which the rate multiplies.
            errors -= 1e-6 * errors.new_tensor(LADDER)[:, None]
        assert errors.max() < (1e-12 if stored == torch.float64 else 2e-5)
