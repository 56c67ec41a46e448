"""Earth mover's matching, an ablation of DeepACG (Zhang et al., CVPR 2021), Table 2."""

from torch import Tensor

from cosodkit.checks import check_counts, check_positive
from cosodkit.consensus.matching import Planner, TransportMatching, cosine_cost
from cosodkit.consensus.pairing import Pairing
from cosodkit.ot.linear import sinkhorn_plan
from cosodkit.ot.stopping import check_tolerance
from cosodkit.registry import register_module


@register_module("emd_matching", "consensus", paper="DeepACG Table 2")
class EMDMatching(TransportMatching):
    """Rebuild each image from the rest of its group, by transporting like features to like.

    As :class:`cosodkit.GWMatching`, with the plan of :func:`cosodkit.ot.sinkhorn` for the cost
    ``2 - 2 X S^T``. The paper names this layer without defining it.
    """

    def __init__(self, epsilon: float = 0.05, steps: int = 500, tolerance: float = 5e-5) -> None:
        super().__init__()
        check_positive(epsilon=epsilon)
        check_counts(steps=steps)
        check_tolerance(tolerance)
        self.epsilon, self.steps, self.tolerance = epsilon, steps, tolerance

    def extra_repr(self) -> str:
        return f"epsilon={self.epsilon}, steps={self.steps}, tolerance={self.tolerance}"

    def _planner(self, unit: Tensor, sizes: list[int]) -> Planner:
        def plan(pairing: Pairing, sources: Tensor) -> Tensor:
            cost = cosine_cost(pairing.targets(unit), sources)
            a, b = pairing.uniform_weights(unit)
            return sinkhorn_plan(cost, a, b, self.epsilon, self.steps, self.tolerance)

        return plan
