"""Each op, forward and backward, beside its peers. Answers are checked first."""

import functools
import importlib.util
import math

import peer_sums
import peers
import pytest
import torch
import torch.nn.functional as F
from workloads import assert_same, both_passes, find, op_inputs, size, upstream_for

import fastcal

LONG = pytest.mark.long
each_device = pytest.mark.parametrize(
    "device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
)
LARGE_ALD = {"eager": 10, "compiled": 2}


def case(name, shape, targets=None, marks=()):
    return pytest.param(name, shape, targets, marks=marks, id=f"{name}-{'x'.join(map(str, shape))}")


@pytest.fixture
def race_op(race, benchmark):
    def run(table, work, name, inputs, device, targets=None, more_peers=None):
        inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]
        ours, ops = find(fastcal, name), {"eager": find(peers, name)}
        if not benchmark.disabled:
            torch.compiler.reset()
            ops["compiled"] = torch.compile(ops["eager"], dynamic=False)
        upstream = upstream_for(ours, inputs)
        steps = {
            peer: both_passes(op, inputs, upstream)
            for peer, op in (ops | (more_peers or {})).items()
        }
        own_step = both_passes(ours, inputs, upstream)
        for step in steps.values():
            assert_same(step(), own_step())
        on_cpu = device == "cpu"
        race(table, work if on_cpu else f"{work} on GPU", own_step, steps, on_cpu and targets)

    return run


@each_device
@pytest.mark.parametrize(
    ("name", "shape", "targets"),
    [
        case("ald_probs", (128, 10), {"eager": 3}),
        *(case("ald_probs", shape, LARGE_ALD) for shape in [(65536, 2), (65536, 10)]),
        *(case("ald_probs", (4096, width), LARGE_ALD | {"compiled": 2.5}) for width in (100, 1000)),
        *(case(f"{family}_probs", (4096, 100), {"compiled": 1.5}) for family in peers.CDFS),
        case("ald_log_probs", (4096, 100), marks=LONG),
        case("ald_nll", (128, 10), marks=LONG),
        case("ald_nll", (4096, 100)),
        case("icald_penalty", (128, 5, 10), marks=LONG),
        case("icald_penalty", (1024, 5, 100), marks=LONG),
    ],
)
def test_cdf(race_op, name, shape, targets, device):
    family = name.removesuffix("_probs")
    title = f"`cdf_probs`, {family}," if family in peers.CDFS else f"`{name}`"
    race_op("cdf", f"{title} {size(*shape)}", name, op_inputs(name, shape), device, targets)


@each_device
@pytest.mark.parametrize(
    ("source", "title"),
    [
        pytest.param("cifar10_vgg19bn", "VGG-19", marks=LONG),
        ("cifar100_resnet20", "ResNet-20"),
    ],
)
def test_ald_on_real_outputs(race_op, real_logits, source, title, device):
    """With these parameters, the ALD's probabilities are about the network's own."""
    logits, _ = real_logits(source, 4096)
    theta = (logits.amax(1, keepdim=True) - logits) / math.sqrt(2) + 0.4
    inputs = [x.requires_grad_() for x in (theta, torch.ones_like(theta), torch.ones_like(theta))]
    race_op("cdf", f"`ald_probs` {size(*theta.shape)}, {title}", "ald_probs", inputs, device)


def test_ald_nll_beside_cross_entropy(race):
    inputs = op_inputs("ald_nll", (4096, 100))
    ours = both_passes(fastcal.ald_nll, inputs)
    assert_same(ours(), both_passes(peers.ald_nll, inputs)())
    peer = "`F.cross_entropy` of 4096 x 300"
    steps = {peer: both_passes(F.cross_entropy, inputs)}
    race("training", "`ald_nll` 4096 x 100", ours, steps, {peer: 1 / 1.3})


class NoWork(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *params):
        ctx.save_for_backward(*params)
        return torch.empty_like(params[0])

    @staticmethod
    def backward(ctx, upstream):
        return tuple(torch.empty_like(param) for param in ctx.saved_tensors)


def test_small_batch_beside_a_function_that_does_nothing(race):
    inputs, upstream = op_inputs("ald_probs", (128, 10)), torch.randn(128, 10)
    ours, eager, floor = (
        both_passes(op, inputs, upstream)
        for op in (fastcal.ald_probs, peers.ald_probs, NoWork.apply)
    )
    assert_same(ours(), eager())
    race("limits", "`ald_probs` 128 x 10", ours, {"an empty autograd Function": floor})


def sum_peers(shape, device, is_long):
    found = {"tiled": peer_sums.tiled_smmd_loss} if device == "cpu" else {}
    if importlib.util.find_spec("pykeops") and (is_long or shape == (4096, 10)) and shape[1] <= 100:
        found["KeOps"] = peer_sums.keops_smmd_loss
    return found


def fastest_of_three(ratio, **others):
    return dict.fromkeys(["eager", "compiled", "KeOps"], ratio) | others


@each_device
@pytest.mark.parametrize(
    ("name", "shape", "targets"),
    [
        case("smmd_loss", (128, 10), {"eager": 3}),
        case("smmd_loss", (4096, 2), fastest_of_three(100)),
        case("smmd_loss", (4096, 10), fastest_of_three(15, tiled=3)),
        case("smmd_loss", (4096, 100), fastest_of_three(5, tiled=1.5)),
        case("smmd_loss", (4096, 1000), fastest_of_three(1.5)),
    ],
)
def test_smmd(race_op, is_long, name, shape, targets, device):
    others = sum_peers(shape, device, is_long)
    work = f"`smmd_loss` {size(*shape)}"
    race_op("smmd", work, name, op_inputs(name, shape), device, targets, others)


@each_device
@pytest.mark.parametrize(
    ("source", "title"),
    [
        pytest.param("imdb_cleanlab", "IMDb", marks=LONG),
        ("cifar10_vgg19bn", "VGG-19"),
        pytest.param("cifar100_vgg19bn", "VGG-19", marks=LONG),
        pytest.param("imagenet_nips17_resnet18", "ResNet-18", marks=LONG),
    ],
)
def test_smmd_on_real_outputs(race_op, real_logits, source, title, device):
    logits, labels = real_logits(source, 4096)
    inputs = [logits.softmax(1).requires_grad_(), labels]
    others = {"tiled": peer_sums.tiled_smmd_loss} if device == "cpu" else {}
    work = f"`smmd_loss` {size(*logits.shape)}, {title}"
    race_op("smmd", work, "smmd_loss", inputs, device, None, others)


@LONG
@pytest.mark.parametrize(("classes", "target"), [(100, 5), (1000, 2.5)])
def test_smmd_on_nearly_uniform_rows(race, classes, target):
    """The peer subtracts their mean, and so keeps its digits."""
    probs = (0.05 * torch.randn(4096, classes)).softmax(1).requires_grad_()
    inputs = [probs, torch.randint(classes, (4096,))]
    ours = both_passes(fastcal.smmd_loss, inputs)
    centred = functools.partial(peers.smmd_loss, centre=1 / classes)
    assert_same(both_passes(centred, inputs)(), ours())
    work = f"`smmd_loss` 4096 x {classes}, nearly uniform"
    race("smmd", work, ours, {"eager": both_passes(centred, inputs)}, {"eager": target})
