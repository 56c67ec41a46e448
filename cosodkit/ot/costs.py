"""A caller's costs, which may be infinite or too large to divide by epsilon."""

import math

import torch
from torch import Tensor

# Room for a cost to be added up over the steps, and multiplied by a gradient.
_HEADROOM = 2**16


class BoundedCost:
    """Costs (B, n, m), restated so that neither a solver nor its backward pass overflows.

    Solve for ``matrix``, and pass the plan to :meth:`total`. In ``matrix`` a cost near the
    dtype's largest is infinite. A hugely negative one is subtracted from its whole column, or from
    its row if ``semi_relaxed``, which the solver's first scaling would cancel anyway.
    """

    def __init__(
        self, cost: Tensor, a: Tensor, b: Tensor, epsilon: float, semi_relaxed: bool = False
    ) -> None:
        largest = torch.finfo(cost.dtype).max
        self.matrix = cost
        self._axis, self._weights = (2, a) if semi_relaxed else (1, b)
        self._offsets: Tensor | None = None
        # A CPU gains by looking first; a GPU would stall to learn the answer.
        if cost.is_cpu and _is_within(cost, largest**0.5 * min(epsilon, 1)):
            return
        cost = cost.masked_fill((a == 0)[:, :, None] | (b == 0)[:, None], 0.0)
        lowest = cost.detach().amin(self._axis)
        self._offsets = lowest.where(lowest < -min(largest**0.5 * epsilon, largest), 0.0)
        cost = cost - self._offsets.unsqueeze(self._axis)
        forbidden = cost > min(largest / _HEADROOM * epsilon, largest)
        self.matrix = cost.masked_fill_(forbidden, math.inf)

    def total(self, plan: Tensor) -> Tensor:
        """Return ``<plan, cost>``. A pair that carries no mass adds 0, whatever it costs."""
        if self._offsets is None:
            return _inner_product(plan, self.matrix)
        # An offset is paid on a marginal, so its gradient goes straight to those weights. Through
        # the plan it would overflow, or bury every other gradient in its rounding error.
        mass = plan.detach().sum(self._axis) + (self._weights - self._weights.detach())
        rest = _inner_product(plan, self.matrix.masked_fill(plan == 0, 0.0))
        return rest + (mass * self._offsets).sum(1)


def _is_within(cost: Tensor, bound: float) -> bool:
    return -bound <= float(cost.detach().amin()) and float(cost.detach().amax()) <= bound


def _inner_product(plan: Tensor, cost: Tensor) -> Tensor:
    # Row by row: no matrix of products is held, and no single sum is long enough to drift.
    rows, m = plan.shape[0] * plan.shape[1], plan.shape[2]
    return torch.bmm(plan.reshape(rows, 1, m), cost.reshape(rows, m, 1)).view(len(plan), -1).sum(1)
