"""How good a batch of plans (B, n, m) is."""

import math

import torch
from torch import Tensor


def marginal_error(plan: Tensor, a: Tensor, b: Tensor | None) -> Tensor:
    """Return the L1 error of the row sums, plus that of the column sums if ``b`` binds them."""
    error = (plan.sum(2) - a).abs().sum(1)
    return error if b is None else error + (plan.sum(1) - b).abs().sum(1)


def transport_cost(plan: Tensor, cost: Tensor) -> Tensor:
    """Return ``<plan, cost>``. A pair forbidden by an infinite cost carries no mass, and adds 0."""
    # A CPU gains by trying without the mask; a GPU would stall to learn whether that worked.
    if cost.is_cpu and (total := _inner_product(plan, cost)).isfinite().all():
        return total
    return _inner_product(plan, cost.masked_fill(cost == math.inf, 0.0))


def _inner_product(plan: Tensor, cost: Tensor) -> Tensor:
    # Row by row: no matrix of products is held, and no single sum is long enough to drift.
    rows, m = plan.shape[0] * plan.shape[1], plan.shape[2]
    return torch.bmm(plan.reshape(rows, 1, m), cost.reshape(rows, m, 1)).view(len(plan), -1).sum(1)
