"""Random float64 transport problems."""

from types import SimpleNamespace

import torch
from hypothesis import strategies as st

from tests.compare import leaf


def problem(n, m, seed=0):
    """Points, a cost and weights. ``leaves`` are the tensors that all of it is computed from."""
    torch.manual_seed(seed)
    x, y, cost, raw_a, raw_b = leaves = leaf(n, 3), leaf(m, 4), leaf(n, m), leaf(n), leaf(m)
    a, b = ((raw + 0.2) / (raw + 0.2).sum() for raw in (raw_a, raw_b))
    x, y = x / 3**0.5, y / 2
    return SimpleNamespace(x=x, y=y, c1=x @ x.T, c2=y @ y.T, cost=cost, a=a, b=b, leaves=leaves)


problems = st.builds(problem, st.integers(1, 7), st.integers(1, 7), st.integers(0, 10_000))
