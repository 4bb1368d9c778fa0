"""Streamed, merged and distributed results equal the one-batch result."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import simulated

from fastcal import metrics


def in_one_batch(probs, labels, level=None, **options):
    return {
        "accuracy": metrics.accuracy(probs, labels, **options),
        "nll": metrics.nll(probs, labels, **options),
        "brier": metrics.brier(probs, labels, **options),
        "ece": metrics.ece(probs, labels, level=level, **options),
        "l2_ece": metrics.ece(probs, labels, level=level, norm="l2", **options),
        "max_ece": metrics.ece(probs, labels, level=level, norm="max", **options),
        "debiased_ece": metrics.ece(
            probs, labels, level=level, norm="l2", debiased=True, **options
        ),
        "classwise_ece": metrics.classwise_ece(probs, labels, **options),
        "group_y_ece": metrics.group_y_ece(probs, labels, **options),
    }


@pytest.mark.parametrize(("classes", "level"), [(2, None), (5, None), (5, "marginal")])
def test_batches_and_merges(classes, level):
    probs, labels, _ = simulated(400, classes, sharpen=2)
    weights = np.random.default_rng(1).random(400)
    labels[1:9], weights[100:] = -100, 1
    first, second, unused = (metrics.Accumulator(level=level) for _ in range(3))
    for rows in np.split(np.arange(100), [0, 1, 9, 50]):
        first.update(probs[rows], labels[rows], sample_weight=weights[rows])
    second.update(probs[100:], labels[100:], sample_weight=weights[100:] if level else None)
    before = second.compute()
    expected = in_one_batch(probs, labels, level, sample_weight=weights)
    assert unused.merge(first, second).compute() == pytest.approx(expected, rel=1e-12)
    unused.update(probs, labels)
    assert second.compute() == before


def test_logits_one_at_a_time():
    accumulator = metrics.Accumulator(from_logits=True)
    for logit, label in zip((-1, 0, 1), (1, 0, 1), strict=True):
        accumulator.update([logit], [label])
    assert accumulator.compute()["ece"] == pytest.approx(0.5)


def test_memory_is_constant_and_reset_forgets():
    accumulator, sizes = metrics.Accumulator(), set()
    accumulator.update([[1, 0, 0]], [0])
    for rows in (1, 10, 10_000):
        accumulator.update(*simulated(rows, 3)[:2])
        sizes.add(len(pickle.dumps(accumulator)))
    assert len(sizes) == 1
    accumulator.reset()
    with pytest.raises(ValueError, match="no rows"):
        accumulator.compute()
    accumulator.update([0.5], [1])
    assert accumulator.compute()["ece"] == 0.5


def test_what_is_refused_changes_nothing():
    accumulator = metrics.Accumulator()
    accumulator.update([0.2, 0.9], [0, 1])
    before = accumulator.compute()
    with pytest.raises(ValueError, match="NaN in row 1"):
        accumulator.update([0.5, np.nan], [0, 1])
    with pytest.raises(ValueError, match="2 classes as before, got 3"):
        accumulator.update(np.eye(3), [0, 1, 2])
    with pytest.raises(ValueError, match="sample_weight must be at most"):
        accumulator.update([0.5], [1], sample_weight=[1e200])
    with pytest.raises(ValueError, match="same settings"):
        accumulator.merge(accumulator, metrics.Accumulator(bins=10))
    assert accumulator.compute() == before


RANK = """
import datetime, json, sys
import numpy as np, torch, torch.distributed as dist
from fastcal.metrics import Accumulator

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group(
    "gloo", f"file://{folder}/store", datetime.timedelta(seconds=120), world_size=2, rank=rank
)
data, results = np.load(f"{folder}/data.npz"), []
for cut in (37, 500):  # the second leaves one rank without rows
    accumulator = Accumulator()
    rows = np.split(np.arange(500), [cut])[rank]
    for start in range(0, len(rows), 64):
        accumulator.update(*(torch.tensor(data[key][rows[start : start + 64]]) for key in "py"))
    results += [accumulator.compute(), accumulator.compute()]
    if cut == 37:
        local = accumulator.compute(distributed=False)
print(json.dumps([results, local]))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_gloo_processes_with_uneven_shards(tmp_path):
    probs, labels, _ = simulated(500, 4, sharpen=2)
    np.savez(tmp_path / "data.npz", p=probs, y=labels)
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, rank, tmp_path],
            stdout=subprocess.PIPE,
            env=os.environ | loopback,
        )
        for rank in "01"
    ]
    outputs = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
    assert outputs[0][0] == outputs[1][0]
    assert outputs[0][0] == [pytest.approx(in_one_batch(probs, labels), rel=1e-12)] * 4
    assert outputs[0][1] == pytest.approx(in_one_batch(probs[:37], labels[:37]))
