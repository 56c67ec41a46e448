"""Comparing a result with an oracle's, in value and in gradient."""

import torch


def assert_same(actual, expected, inputs=(), tolerance=1e-9):
    """Require equal values, and equal gradients of one random projection of each."""
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(actual, expected, **close)
    inputs = list(inputs)
    if inputs:
        probe = torch.randn(actual.shape, generator=torch.Generator().manual_seed(1)).to(actual)
        ours, theirs = (
            torch.autograd.grad(each, inputs, probe, retain_graph=True, materialize_grads=True)
            for each in (actual, expected)
        )
        torch.testing.assert_close(ours, theirs, **close)


def leaf(*shape):
    """Return uniform float64 noise that takes a gradient."""
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)
