"""Entropic optimal transport for a given cost."""

import torch
from torch import Tensor

from cosodkit.checks import check_counts, check_positive
from cosodkit.ot.batch import Transport, check_matrices, solve_batch
from cosodkit.ot.costs import BoundedCost
from cosodkit.ot.measures import marginal_error
from cosodkit.ot.scaling import scale_to_marginals
from cosodkit.ot.stopping import EarlyStop, check_tolerance

_STEPS_BETWEEN_CHECKS = 20


def sinkhorn(
    cost: Tensor,
    a: Tensor | None = None,
    b: Tensor | None = None,
    epsilon: float = 0.05,
    steps: int = 100,
    *,
    tolerance: float = 0.0,
) -> Transport:
    """Minimise ``<P, cost> + epsilon * sum(P log P)`` over plans with marginals ``a`` and ``b``.

    Each step scales the columns and then the rows, so rows are exact. Gradients are those of the
    steps taken, and reach ``cost``, ``a`` and ``b``.

    Args:
        cost: (..., n, m). ``inf`` forbids a pair, and so does a cost near the dtype's largest.
        a: (..., n), uniform by default. A weight of zero leaves its point out, and gets
            no gradient.
        b: (..., m), with the same mass as ``a``.
        epsilon: the strength of the entropy, in the units of ``cost``.
        steps: the number of steps, or the most if there is a tolerance.
        tolerance: stop a problem once its marginal error is this small, checked every 20 steps.

    >>> sinkhorn(1 - torch.eye(2), epsilon=0.01).plan
    tensor([[0.5000, 0.0000],
            [0.0000, 0.5000]])
    """
    check_matrices(cost, "cost", "(..., n, m)")
    check_positive(epsilon=epsilon)
    check_counts(steps=steps)
    check_tolerance(tolerance)

    def solve(a: Tensor, b: Tensor, cost: Tensor) -> tuple[Tensor, Tensor]:
        bounded = BoundedCost(cost, a, b, epsilon)
        plan = sinkhorn_plan(bounded.matrix, a, b, epsilon, steps, tolerance)
        return plan, bounded.total(plan)

    return solve_batch(solve, {"cost": cost}, a, b, (cost.shape[-2], cost.shape[-1]))


def sinkhorn_plan(
    cost: Tensor, a: Tensor, b: Tensor, epsilon: float, steps: int, tolerance: float = 0.0
) -> Tensor:
    """Return the plans of :func:`sinkhorn` for a flat batch that is already checked."""
    potential = torch.zeros_like(a)
    if tolerance == 0:
        return scale_to_marginals(cost, -1 / epsilon, potential, a, b, steps)[0]
    stop = EarlyStop(tolerance)
    for taken in range(0, steps, _STEPS_BETWEEN_CHECKS):
        count = min(_STEPS_BETWEEN_CHECKS, steps - taken)
        plan, potential = scale_to_marginals(cost, -1 / epsilon, potential, a, b, count)
        if stop.finished(plan, marginal_error(plan.detach(), a, b)):
            break
    return stop.plan
