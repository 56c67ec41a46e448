"""How good a batch of plans (B, n, m) is."""

from torch import Tensor


def marginal_error(plan: Tensor, a: Tensor, b: Tensor | None) -> Tensor:
    """Return the L1 error of the row sums, plus that of the column sums if ``b`` binds them."""
    error = (plan.sum(2) - a).abs().sum(1)
    return error if b is None else error + (plan.sum(1) - b).abs().sum(1)
