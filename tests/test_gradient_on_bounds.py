"""Releases of torch differ in the gradient of a clamp on its bound, and fastcal's must not."""

import torch

import fastcal


def test_a_single_logit_of_zero():
    logits = torch.zeros(2, requires_grad=True)
    fastcal.row_stats(logits, torch.tensor([1, 0])).nll.sum().backward()
    assert logits.grad.tolist() == [-0.5, 0.5]


def test_a_raw_output_on_its_bound_is_alike_in_kernel_and_twin():
    raw = torch.tensor([[0.5001, 0.4, -9, 0, 0, 0]], dtype=torch.float64, requires_grad=True)
    gradients = []
    for name in ("native", "reference"):
        with fastcal.backend(name):
            gradients += torch.autograd.grad(fastcal.ald_nll(raw, torch.tensor([0])), raw)
    assert gradients[0][0, 2] != 0
    torch.testing.assert_close(*gradients)
