"""Work that the forward pass does ahead never changes what autograd gives."""

import pytest
import torch
from support import ald_params, leaves
from torch.utils.checkpoint import checkpoint

import fastcal
from fastcal import reference


@pytest.fixture
def raw_and_labels():
    raw, labels = torch.randn(300, 3 * 7, dtype=torch.float64), torch.randint(7, (300,))
    raw[5, labels[5]], labels[::9] = 500, -100  # a label whose probability underflows
    return raw.requires_grad_(), labels


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_nll_gradient_serves_any_number_of_backward_passes(raw_and_labels, reduction):
    raw, _ = raw_and_labels
    wanted = reference.ald_nll(*raw_and_labels, reduction=reduction)
    (expected,) = torch.autograd.grad(wanted, raw)
    loss = fastcal.ald_nll(*raw_and_labels, reduction=reduction)
    torch.testing.assert_close(loss, wanted)
    torch.autograd.grad(loss, raw, retain_graph=True)[0].zero_()
    loss.backward(retain_graph=True)
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(raw.grad, 5 * expected)


@pytest.mark.parametrize("shape", [(1, 3), (3, 7), (90, 13), (2, 1003)])
def test_factors_serve_any_number_of_backward_passes(cpu_kernels, dtype, shape):
    params, upstream = leaves(ald_params(*shape), "cpu", dtype), torch.randn(shape, dtype=dtype)
    expected = torch.autograd.grad(reference.ald_probs(*params), params, upstream)
    probs = fastcal.ald_probs(*params)
    for is_kept in (True, True, False):
        gradients = torch.autograd.grad(probs, params, upstream, retain_graph=is_kept)
        torch.testing.assert_close(gradients, expected)
        gradients[0].zero_()


def test_kept_tensors_go_through_saved_tensor_hooks(raw_and_labels):
    params = leaves(ald_params(300, 7), "cpu", torch.float64)

    def gradients(source, wrap=lambda job: job()):
        def job():
            return source.ald_nll(*raw_and_labels) + source.ald_probs(*params).square().sum()

        return torch.autograd.grad(wrap(job), [raw_and_labels[0], *params])

    def transposed_while_saved(job):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.t().contiguous(), torch.t):
            return job()

    for wrap in (transposed_while_saved, lambda job: checkpoint(job, use_reentrant=False)):
        torch.testing.assert_close(gradients(fastcal, wrap), gradients(reference))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ignored_rows_have_no_gradient_whatever_comes_from_above(raw_and_labels, reduction):
    raw, labels = raw_and_labels
    loss = fastcal.ald_nll(raw, labels, reduction=reduction)
    for create_graph in (True, False):
        (gradient,) = torch.autograd.grad(loss * torch.inf, raw, create_graph=create_graph)
        assert gradient[labels < 0].eq(0).all()
