"""Row statistics through a last layer, against its product alone and against torch's losses."""

import sys
from functools import partial

import figures
import pytest
import torch
import torch.nn.functional as F
from peak_memory import added
from test_gpu import seconds, verdict
from workloads import assert_same, both_passes, last_layer, layer_losses, size

import fastcal

SHAPE, GPU_SHAPE = (4096, 256, 50257), (8192, 4096, 131072)


@pytest.mark.long
def test_forward(race):
    hidden, weight, labels = (x.detach() for x in last_layer(*SHAPE))
    ours = partial(fastcal.linear_row_stats, hidden, weight, labels)
    peers = {"the product alone": partial(F.linear, hidden, weight)}
    expected = F.cross_entropy(F.linear(hidden[:256], weight), labels[:256], reduction="none")
    torch.testing.assert_close(ours().nll[:256], expected)
    race("layer", f"Forward, {size(*SHAPE)}", ours, peers, dict.fromkeys(peers, 1 / 1.35))


@pytest.mark.long
def test_both_passes(race):
    inputs = last_layer(*SHAPE)
    peers = {name: both_passes(loss, inputs) for name, loss in layer_losses().items()}
    ours = peers.pop("fastcal")
    assert_same(ours(), peers["eager"](), 1e-5)
    race("layer", f"Both passes, {size(*SHAPE)}", ours, peers, dict.fromkeys(peers, 1))


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(benchmark, other_tables):
    jobs = {"Forward": "forward", "Both passes": "both", "Both passes, eager": "eager"}

    def measure():
        return [
            [work, *(f"{added(f'layer_{job}', rows, SHAPE[2]):.0f}" for rows in (1024, SHAPE[0]))]
            for work, job in jobs.items()
        ]

    header = ["Work", "MB added, 1024 rows", f"{SHAPE[0]} rows"]
    other_tables["layer_memory"] = figures.markdown(header, benchmark.pedantic(measure, rounds=1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu(notes):
    inputs = last_layer(*GPU_SHAPE, torch.bfloat16, "cuda")
    ours, eager = (both_passes(layer_losses()[name], inputs) for name in ("fastcal", "eager"))
    assert_same(*([x.float() for x in call()] for call in (ours, eager)), 2e-2)
    with torch.no_grad():
        forward = seconds(partial(fastcal.linear_row_stats, *inputs))
        ratio = forward / seconds(partial(F.linear, *inputs[:2]))
    notes.append(
        f"linear_row_stats {size(*GPU_SHAPE)} bfloat16: forward takes {ratio:.2f} times the "
        f"product ({verdict(1.15, ratio)} 1.15), and both passes "
        f"{seconds(ours, 2) / seconds(eager, 2):.2f} times eager's"
    )
