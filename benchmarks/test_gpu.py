"""The targets for an H100. Answers are checked first, and times come from CUDA events."""

import functools
import statistics

import figures
import peers
import pytest
import torch
import torch.nn.functional as F
from workloads import assert_same, op_inputs, size

import fastcal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DEVICE = "cuda"
ALD_ELEMENTS = 100_000_000  # far beyond the cache, and long enough to hide Python's time
SMMD_ROWS = 16384
SCORES = [(8192, 50257), (8, 19, 1024, 2048)]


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


@pytest.fixture
def record(other_tables):
    """Adds a row to the one table of targets."""

    def add(work, time, beside, ratio, target):
        cells = work, figures.number(1e3 * time), beside, f"{ratio:.2f}", f"{target:g}"
        header = figures.markdown(["Work", "ms", "Beside", "Ratio", "Target", ""], [], (0, 2, 5))
        row = f"| {' | '.join(cells)} | {verdict(ratio, target)} |"
        other_tables["gpu"] = f"{other_tables.get('gpu', header)}\n{row}"

    return add


@functools.cache
def copy_rate():
    """In bytes read and written each second."""
    source, target = torch.empty(2, ALD_ELEMENTS, device=DEVICE)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source))


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name_of)
each_width = pytest.mark.parametrize("classes", [10, 100, 1000, 50257])


def ald_raw(classes):
    """The blocks theta, log sigma and log kappa."""
    raw = 0.3 * torch.randn(3, ALD_ELEMENTS // classes, classes, device=DEVICE)
    return 2 * raw[0] + 0.5, raw[1], raw[2]


def assert_same_gradients(actual, expected):
    """One in bfloat16 is right to its rounding."""
    assert_same(actual, expected, 1e-5 if actual[0].dtype == torch.float32 else 2**-8)


@each_width
@each_dtype
def test_ald_probs(record, dtype, classes):
    theta, *logs = ald_raw(classes)
    params = [x.to(dtype).requires_grad_() for x in (theta, *map(torch.exp, logs))]
    upstream = torch.randn_like(theta)
    both = functools.partial(value_and_gradients, fastcal.ald_probs, params, upstream)
    sample = [x.detach()[::37].double().requires_grad_() for x in params]
    expected = value_and_gradients(peers.ald_probs, sample, upstream[::37].double())
    actual = [x[::37] for x in both()]
    assert_same(actual[:1], expected[:1], 1e-5)
    assert_same_gradients(actual[1:], expected[1:])
    # Parameters are read twice and their gradients written. Probabilities go out and come back.
    moved, time = 9 * params[0].nbytes + 2 * upstream.nbytes, seconds(both)
    work = f"`ald_probs` {size(*theta.shape)} {name_of(dtype)}"
    record(work, time, "copy bandwidth", moved / time / copy_rate(), 0.8)


@each_width
@each_dtype
def test_ald_nll(record, dtype, classes):
    raw = torch.cat(ald_raw(classes), 1).to(dtype).requires_grad_()
    labels = torch.randint(classes, (len(raw),), device=DEVICE)
    both = functools.partial(value_and_gradients, fastcal.ald_nll, [raw, labels])
    actual = both()
    expected = value_and_gradients(peers.ald_nll, [raw.detach().double().requires_grad_(), labels])
    assert_same(actual[:1], expected[:1], 1e-5)
    assert_same_gradients(actual[1:], expected[1:])
    moved, time = 2 * raw.nbytes + labels.nbytes, seconds(both)
    work = f"`ald_nll` {size(len(raw), classes)} {name_of(dtype)}"
    record(work, time, "copy bandwidth", moved / time / copy_rate(), 0.8)


@pytest.fixture(params=SCORES, ids=str)
def scores(request):
    """Overconfident bfloat16 logits with classes on axis 1, their labels, and their name."""
    logits = 4 * torch.randn(request.param, device=DEVICE, dtype=torch.bfloat16)
    noise = torch.empty(request.param, device=DEVICE).exponential_().log_()
    return logits, (logits / 1.2 - noise).argmax(1), f"{size(*logits.shape)} bfloat16"


def test_row_stats(record, scores):
    logits, labels, name = scores
    stats = functools.partial(fastcal.row_stats, logits, labels, class_dim=1)
    expected = F.cross_entropy(logits[::37].double(), labels[::37], reduction="none")
    assert_same([stats().nll[::37]], [expected], 1e-5)
    moved, time = sum(x.nbytes for x in (logits, labels, *stats())), seconds(stats)
    record(f"`row_stats` {name}", time, "copy bandwidth", moved / time / copy_rate(), 0.8)


def test_ece(record, scores):
    logits, labels, name = scores
    peer = pytest.importorskip(
        "torchmetrics.functional"
    ).classification.multiclass_calibration_error
    ours = functools.partial(fastcal.metrics.ece, logits, labels, from_logits=True, class_dim=1)
    # The peer's sums are float32, which loses digits over millions of rows.
    expected = peer(logits.float().softmax(1), labels, logits.shape[1])
    assert ours() == pytest.approx(float(expected), rel=0.02)
    theirs = seconds(lambda: peer(logits, labels, logits.shape[1], validate_args=False), calls=1)
    record(f"`ece` {name}", time := seconds(ours), "torchmetrics", theirs / time, 5)


def test_temperature(record, scores):
    logits, labels, name = scores

    def ours():
        scaling = fastcal.calibrate(logits, labels, "temperature", from_logits=True, class_dim=1)
        return scaling.temperature_

    def peer():
        rows = logits.movedim(1, -1).flatten(0, -2).float()
        return peers.newton_temperature(rows, labels.flatten(), chunk=len(rows))

    assert ours() == pytest.approx(peer(), rel=1e-3)
    time, theirs = seconds(ours, calls=1), seconds(peer, calls=1)
    record(f"A temperature fit {name}", time, "Newton's method in PyTorch", theirs / time, 5)


def gram_smmd_loss(probs, labels):
    """The peer without torch.pdist, which on a GPU spends a block of threads on each pair."""
    rows, classes = probs.shape
    probs = peers.normalised_if_binary(probs)
    norms = probs.square().sum(1)
    squares = norms[:, None] + norms - 2 * probs @ probs.T
    first, second = torch.triu_indices(rows, rows, 1, device=probs.device)
    kernel = (squares * (-0.5 / squares.detach()[first, second].median())).exp()
    residuals = F.one_hot(labels, classes) - probs
    return (residuals * (kernel @ residuals - residuals)).sum() / (rows * (rows - 1))


def on_device(name, shape):
    return [x.detach().to(DEVICE).requires_grad_(x.requires_grad) for x in op_inputs(name, shape)]


def checked_time(op, inputs, expected, tolerance, upstream=None, calls=3):
    call = functools.partial(value_and_gradients, op, inputs, upstream)
    assert_same(call(), expected, tolerance)
    return seconds(call, calls)


@pytest.mark.parametrize(("classes", "target"), [(2, 50), (10, 10), (100, 5), (1000, 2)])
def test_smmd_loss(record, classes, target):
    inputs = probs, labels = on_device("smmd_loss", (SMMD_ROWS, classes))
    expected = value_and_gradients(gram_smmd_loss, [probs.double(), labels])
    time = checked_time(fastcal.smmd_loss, inputs, expected, 1e-5)
    forms = [gram_smmd_loss, peers.smmd_loss]
    eager = {form: checked_time(form, inputs, expected, 1e-3, calls=1) for form in forms}
    compiled = torch.compile(min(forms, key=eager.get), dynamic=False)
    theirs = min(*eager.values(), checked_time(compiled, inputs, expected, 1e-3))
    record(f"`smmd_loss` {size(*probs.shape)}", time, "eager or compiled", theirs / time, target)


@pytest.mark.parametrize("name", ["ald_probs", "ald_nll", "icald_penalty", "smmd_loss"])
def test_a_small_batch(record, name):
    shape = (128, 5, 10) if name == "icald_penalty" else (128, 10)
    inputs, peer = on_device(name, shape), getattr(peers, name)
    upstream = torch.randn_like(inputs[0]) if name == "ald_probs" else None
    expected = value_and_gradients(peer, inputs, upstream)
    time, theirs = (
        checked_time(op, inputs, expected, 1e-3, upstream, calls=100)
        for op in (getattr(fastcal, name), torch.compile(peer, dynamic=False))
    )
    record(f"`{name}` {size(*shape)}", time, "compiled", theirs / time, 1)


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


def test_ddso_step_in_a_graph(record):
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
    record("A DDSO step of 128 rows, as one CUDA graph", replayed, "no graph", eager / replayed, 1)
