"""The targets for an H100. Answers are checked first, and times come from CUDA events."""

import functools
import statistics

import peers
import pytest
import torch
import torch.nn.functional as F
from workloads import assert_same

import fastcal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DEVICE = "cuda"
ALD_ELEMENTS = 100_000_000  # far beyond the cache, and long enough to hide Python's time
SMMD_SHAPE = 16384, 10


def seconds(call, calls=10):
    """The median over five runs of `calls` calls, queued one behind another."""
    for _ in range(3):
        call()
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return statistics.median(times)


def value_and_gradients(op, inputs, upstream=None):
    value = op(*inputs)
    return value, *torch.autograd.grad(value, [x for x in inputs if x.requires_grad], upstream)


def verdict(value, target):
    return "meets" if value >= target else "MISSES"


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_ald_probs_against_copy_bandwidth(notes, classes):
    torch.manual_seed(0)
    shape = ALD_ELEMENTS // classes, classes
    theta, log_sigma, log_kappa, upstream = 0.3 * torch.randn(4, *shape, device=DEVICE)
    params = [x.requires_grad_() for x in (2 * theta + 0.5, log_sigma.exp(), log_kappa.exp())]
    both = functools.partial(value_and_gradients, fastcal.ald_probs, params, upstream)
    sample = [x.detach()[::37].double().requires_grad_() for x in params]
    expected = value_and_gradients(peers.ald_probs, sample, upstream[::37].double())
    assert_same([x[::37] for x in both()], expected, 1e-5)

    # Forward reads three arrays and writes one. Backward reads four and writes three.
    copy = 2 * theta.nbytes / seconds(lambda: log_sigma.copy_(theta))
    forward = 4 * theta.nbytes / seconds(lambda: fastcal.ald_probs(*params)) / copy
    share = 11 * theta.nbytes / seconds(both) / copy
    notes.append(
        f"ald_probs {shape[0]} x {classes}: {share:.0%} of a copy's {copy / 1e9:.0f} GB/s "
        f"({verdict(share, 0.7)} 70%); forward alone {forward:.0%}"
    )


def gram_smmd_loss(probs, labels):
    """The peer without torch.pdist, which on a GPU spends a block of threads on each pair."""
    rows, classes = probs.shape
    norms = probs.square().sum(1)
    squares = norms[:, None] + norms - 2 * probs @ probs.T
    first, second = torch.triu_indices(rows, rows, 1, device=probs.device)
    kernel = (squares * (-0.5 / squares.detach()[first, second].median())).exp()
    residuals = F.one_hot(labels, classes) - probs
    return (residuals * (kernel @ residuals - residuals)).sum() / (rows * (rows - 1))


def test_smmd_loss_against_torch_compile(notes):
    torch.manual_seed(0)
    rows, classes = SMMD_SHAPE
    probs = (2 * torch.randn(SMMD_SHAPE, device=DEVICE)).softmax(1).requires_grad_()
    labels = torch.randint(classes, (rows,), device=DEVICE)
    expected = value_and_gradients(peers.smmd_loss, [probs.double(), labels])

    def checked_time(op, tolerance):
        call = functools.partial(value_and_gradients, op, [probs, labels])
        assert_same(call(), expected, tolerance)
        return seconds(call, calls=3)

    ours = checked_time(fastcal.smmd_loss, 1e-5)
    compiled = min(
        checked_time(torch.compile(peer, dynamic=False), 1e-3)
        for peer in (peers.smmd_loss, gram_smmd_loss)
    )
    notes.append(
        f"smmd_loss {rows} x {classes}: {1e3 * ours:.2f} ms, {compiled / ours:.1f}x the faster "
        f"compiled peer ({verdict(compiled / ours, 10)} 10x)"
    )


def ddso_step(inputs, labels):
    """A new model's training step, which has run on the current stream as capture requires."""
    torch.manual_seed(0)
    head = fastcal.nn.AnchoredHead(128, 10)
    model = fastcal.nn.Classifier(fastcal.nn.ResidualFeatures(30, 128), head, "icald").to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)

    def step():
        optimizer.zero_grad()
        loss = model(inputs, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(3):
        step()
    return step


def test_ddso_step_in_a_graph(notes):
    batch = torch.randn(128, 30, device=DEVICE), torch.randint(10, (128,), device=DEVICE)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        eager_step, step = ddso_step(*batch), ddso_step(*batch)
        with torch.cuda.graph(graph, stream=stream):
            loss = step()
        for seed in range(5):  # each loss depends on the updates before it
            torch.manual_seed(seed)
            graph.replay()
            torch.manual_seed(seed)
            torch.testing.assert_close(loss, eager_step())
        replayed, eager = seconds(graph.replay, calls=50), seconds(eager_step, calls=50)
    notes.append(
        f"DDSO step at batch 128, captured in one CUDA graph: {1e3 * replayed:.3f} ms, "
        f"against {1e3 * eager:.3f} ms without"
    )


@pytest.mark.parametrize(("rows", "classes"), [(16384, 50257), (2**24, 19)])
def test_row_pass_against_copy_bandwidth(notes, rows, classes):
    torch.manual_seed(0)
    logits = 4 * torch.randn(rows, classes, device=DEVICE, dtype=torch.bfloat16)
    labels = torch.randint(classes, (rows,), device=DEVICE)
    stats = functools.partial(fastcal.row_stats, logits, labels)
    expected = F.cross_entropy(logits[::37].double(), labels[::37], reduction="none")
    assert_same([stats().nll[::37]], [expected], 1e-5)
    accumulator = fastcal.metrics.Accumulator(from_logits=True)
    copy = seconds(functools.partial(torch.empty_like(logits).copy_, logits)) / 2
    update = seconds(lambda: accumulator.update(logits, labels))
    notes.append(
        f"{rows} x {classes} bfloat16: row_stats reads at {copy / seconds(stats):.0%} of a copy's "
        f"rate, and Accumulator.update at {copy / update:.0%}"
    )
