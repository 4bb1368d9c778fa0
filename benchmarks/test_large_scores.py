"""A language model's logits and a segmentation map, measured and repaired where they lie."""

import sys
from functools import partial

import figures
import pytest
import torch
import torch.nn.functional as F
from peak_memory import accumulate, added
from workloads import predictions, size, token_logits

import fastcal
from fastcal import metrics

TOKENS = 1536, 50257
OF_TOKENS = f"{size(*TOKENS)} bfloat16 logits"


@pytest.fixture(scope="module")
def tokens():
    return token_logits(*TOKENS)


@pytest.fixture
def peer_ece():
    return pytest.importorskip(
        "torchmetrics.functional.classification"
    ).multiclass_calibration_error


def test_ece(race, tokens, peer_ece):
    logits, labels = tokens
    ours = partial(metrics.ece, logits, labels, from_logits=True)
    # The peer's softmax of bfloat16 keeps three digits, so the answer is checked in float32.
    assert ours() == pytest.approx(float(peer_ece(logits.float(), labels, TOKENS[1])), rel=1e-4)
    peers = {"torchmetrics": partial(peer_ece, logits, labels, TOKENS[1])}
    race("large", f"`ece` {OF_TOKENS}", ours, peers, dict.fromkeys(peers, 8))


def test_accumulator(race, tokens, peer_ece):
    logits, labels = tokens
    accumulator = accumulate(logits, labels, from_logits=True)
    found, wide = accumulator.compute(), logits.float()
    assert found["ece"] == pytest.approx(float(peer_ece(wide, labels, TOKENS[1])), rel=1e-4)
    assert found["nll"] == pytest.approx(float(F.cross_entropy(wide, labels)), rel=1e-5)
    assert found["classwise_ece"] > 0
    ours = partial(accumulator.update, logits, labels)
    peers = {"torchmetrics' ECE": partial(peer_ece, logits, labels, TOKENS[1])}
    race("large", f"`Accumulator.update` {OF_TOKENS}", ours, peers, dict.fromkeys(peers, 3))


def test_row_stats(race, tokens):
    logits, labels = tokens
    ours = partial(fastcal.row_stats, logits, labels)
    torch.testing.assert_close(
        ours().nll, F.cross_entropy(logits.double(), labels, reduction="none").float()
    )
    peers = {"`F.cross_entropy`": partial(F.cross_entropy, logits, labels, reduction="none")}
    race("large", f"`row_stats` {OF_TOKENS}", ours, peers)


def test_auto(race, tokens):
    fit = partial(fastcal.calibrate, *tokens, from_logits=True, random_state=0)
    temperature = fit("temperature").temperature_
    assert temperature == pytest.approx(1.2, abs=0.05)
    assert fit().calibrators_["temperature"].temperature_ == pytest.approx(temperature)
    peers = {"20 temperature fits": lambda: [fit("temperature") for _ in range(20)]}
    race("large", f"`auto` {OF_TOKENS}", fit, peers, dict.fromkeys(peers, 1))


@pytest.mark.parametrize("shape", [TOKENS, (50_000, 1000), (2_000_000, 19)], ids=str)
def test_partial_fit(race, shape):
    logits, labels = token_logits(*shape) if shape == TOKENS else predictions(*shape)[::2]

    def ours():
        scaling = fastcal.calibrators.TemperatureScaling(from_logits=True)
        for batch in zip(logits.chunk(8), labels.chunk(8), strict=True):
            scaling.partial_fit(*batch)
        return scaling

    peers = {"`fit`": partial(fastcal.calibrate, logits, labels, "temperature", from_logits=True)}
    assert ours().temperature_ == pytest.approx(peers["`fit`"]().temperature_, rel=1e-3)
    race("large", f"`partial_fit` {size(*shape)}", ours, peers, dict.fromkeys(peers, 0.5))


@pytest.mark.long
def test_multilabel_fit(race):
    """Half of the classes have fewer than 50 positives, and each is off in its own way."""
    truth = 1.5 * torch.randn(10_000, 3000) + torch.empty(3000).uniform_(-10, -3)
    logits, labels = 1.5 * truth + 1 + torch.randn(3000), torch.bernoulli(truth.sigmoid())
    ours = partial(fastcal.calibrate, logits, labels, from_logits=True, multilabel=True)
    calibrator, some = ours(), logits[:500]
    own, shared = (
        F.binary_cross_entropy(probs.flatten(), truth[:500].sigmoid().flatten())
        for probs in (
            calibrator.predict_proba(some),
            calibrator.shared_.predict_proba(some.flatten())[:, 1],
        )
    )
    assert own < shared
    race("large", f"`calibrate` {size(*logits.shape)}, `multilabel=True`", ours, {})


def test_ece_of_pixels(race, peer_ece):
    logits = 3 * torch.randn(4, 19, 512, 1024)
    labels = (logits + 2 * torch.randn_like(logits)).argmax(1)
    ours = partial(metrics.ece, logits, labels, from_logits=True, class_dim=1)
    peers = {"torchmetrics": partial(peer_ece, logits, labels, 19)}
    # The peer sums two million rows in float32.
    assert ours() == pytest.approx(float(peers["torchmetrics"]()), rel=0.02)
    race(
        "large", f"`ece` {size(*logits.shape)}, `class_dim=1`", ours, peers, dict.fromkeys(peers, 5)
    )


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(benchmark, other_tables):
    jobs = {
        "`ece`": "token_ece",
        "`Accumulator.update`": "token_update",
        "`temperature`": "token_temperature",
        "`auto`": "token_auto",
    }

    def measure():
        return [
            [work, *(f"{added(job, times * TOKENS[0], TOKENS[1]):.0f}" for times in (1, 10))]
            for work, job in jobs.items()
        ]

    header = ["Work", "MB added", "At ten times the rows"]
    other_tables["large_memory"] = figures.markdown(header, benchmark.pedantic(measure, rounds=1))
