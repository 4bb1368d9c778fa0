"""Seeded inputs, and a forward and backward pass over them."""

import functools

import peers
import torch
import torch.nn.functional as F

import fastcal


def size(*shape):
    return " x ".join(f"{length:,}" if length > 9999 else str(length) for length in shape)


def find(source, name):
    family = name.removesuffix("_probs")
    if family in peers.CDFS:
        return functools.partial(source.cdf_probs, family)
    return getattr(source, name)


def op_inputs(name, shape):
    torch.manual_seed(0)
    labels = torch.randint(shape[-1], shape[:1])
    if name == "smmd_loss":
        return [(2 * torch.randn(shape)).softmax(1).requires_grad_(), labels]
    theta, log_sigma, log_kappa = 0.3 * torch.randn(3, *shape)
    theta = 2 * theta + 0.5
    if (family := name.removesuffix("_probs")) in peers.CDFS:
        first = {"exponential": [], "weibull": [log_kappa.exp()]}.get(family, [theta - 2])
        return [x.requires_grad_() for x in (*first, log_sigma.exp())]
    if name == "ald_nll":
        return [torch.cat([theta, log_sigma, log_kappa], 1).requires_grad_(), labels]
    params = [x.requires_grad_() for x in (theta, log_sigma.exp(), log_kappa.exp())]
    return [*params, torch.rand(shape[1])] if name == "icald_penalty" else params


def predictions(rows, classes):
    """Overconfident logits, their probabilities, and labels. Two classes give a vector of them."""
    torch.manual_seed(0)
    logits = 2 * torch.randn(rows, classes)
    below = (logits / 1.5).softmax(1).cumsum(1)[:, :-1] < torch.rand(rows, 1)
    probs = logits.softmax(1)
    return logits, probs[:, 1].contiguous() if classes == 2 else probs, below.sum(1)


def token_logits(rows, classes, dtype=torch.bfloat16):
    """Overconfident logits and labels, made a few rows at a time so that many of them fit."""
    torch.manual_seed(0)
    logits, labels = torch.empty(rows, classes, dtype=dtype), torch.empty(rows, dtype=torch.int64)
    for part, chosen in zip(logits.split(64), labels.split(64), strict=True):
        part.copy_(4 * torch.randn(part.shape))
        running = (part.float() / 1.2).softmax(1).cumsum(1)
        chosen[:] = (running[:, :-1] < torch.rand(len(part), 1)).sum(1)
    return logits, labels


def last_layer(rows, width, classes, dtype=torch.float32, device="cpu"):
    """Hidden rows and a weight whose logits have a spread of 3, and labels."""
    torch.manual_seed(0)
    hidden, weight = (torch.randn(n, width, dtype=dtype, device=device) for n in (rows, classes))
    labels = torch.randint(classes, (rows,), device=device)
    return hidden.requires_grad_(), weight.mul_(3 / width**0.5).requires_grad_(), labels


def layer_losses():
    """The mean NLL of a last layer's inputs, by fastcal and by each of its peers."""
    losses = {
        "fastcal": lambda *inputs: fastcal.linear_row_stats(*inputs).nll.mean(),
        "eager": lambda hidden, weight, labels: F.cross_entropy(F.linear(hidden, weight), labels),
    }
    if hasattr(F, "linear_cross_entropy"):  # Without options it is the eager loss.
        chunked = {"options": torch.nn.LinearCrossEntropyOptions()}
        losses["`F.linear_cross_entropy`"] = functools.partial(F.linear_cross_entropy, **chunked)
    return losses


def both_passes(op, inputs, upstream=None):
    """A call that gives the op's value and gradients."""
    leaves = [x for x in inputs if x.requires_grad]

    def run():
        value = op(*inputs)
        gradients = torch.autograd.grad(value, leaves, upstream)
        if value.is_cuda:
            torch.cuda.synchronize()
        return value, *gradients

    return run


def upstream_for(op, inputs):
    """A loss ends its graph. Probabilities get some gradient from above."""
    value = op(*inputs)
    return torch.randn_like(value) if value.ndim else None


def step_of(name, shape):
    """fastcal's forward and backward pass."""
    op, inputs = find(fastcal, name), op_inputs(name, shape)
    return both_passes(op, inputs, upstream_for(op, inputs))


def assert_same(found, expected, tolerance=1e-3):
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual - wanted).norm() <= tolerance * wanted.norm()
