"""Gromov-Wasserstein matching, from DeepACG (Zhang et al., CVPR 2021), section 3.1."""

import warnings

import torch
from torch import Tensor

from cosodkit.checks import check_counts
from cosodkit.consensus.matching import Planner, TransportMatching, cosine_cost
from cosodkit.consensus.pairing import Pairing
from cosodkit.groups import split_groups
from cosodkit.ot.geometry import Geometry
from cosodkit.ot.gromov_solver import SINKHORN_STEPS, GromovSolver
from cosodkit.ot.subspace import principal_coordinates
from cosodkit.registry import register_module


@register_module("gw_matching", "consensus", paper="DeepACG 3.1")
class GWMatching(TransportMatching):
    """Rebuild each image from the rest of its group, by matching their structures.

    With the image's unit-length features ``X`` and the other images' ``S``, the plan ``P`` is
    :func:`cosodkit.ot.gromov_wasserstein` of ``X X^T`` and ``S S^T`` with the cost ``2 - 2 X S^T``.
    The output is ``P S`` (Eq. 3), with rows of ``P`` scaled to sum to 1 and ``S`` as it came in.
    A group of one is matched with itself. The layer has no weights.

    The defaults are Algorithm 1, whose own alpha is ``epsilon / 4``. Marginals are uniform with
    mass 1, because the paper's all-ones marginals cannot be met by more than two images.
    With ``alpha=1`` the layer sees only how features relate, not what they are; ``alpha=0.5``
    matches objects far better.

    ``rank`` computes the structure term in the group's leading ``rank`` singular directions, which
    is faster and close to exact on real features. The gradient treats those directions as
    constants, so it approximates the exact layer's. The other arguments are the solver's.
    """

    def __init__(
        self,
        epsilon: float = 0.01,
        alpha: float = 1.0,
        eta: float = 0.5,
        keep: float | None = None,
        steps: int = 10,
        sinkhorn_steps: int = SINKHORN_STEPS,
        warm_start: bool = True,
        rank: int | None = None,
        semi_relaxed: bool = False,
    ) -> None:
        super().__init__()
        self.epsilon, self.alpha, self.eta, self.keep = epsilon, alpha, eta, keep
        self.steps, self.sinkhorn_steps, self.warm_start = steps, sinkhorn_steps, warm_start
        self.rank, self.semi_relaxed = rank, semi_relaxed
        solver = self._solver()  # refuses bad settings now rather than at the first call
        solver.warn_of_unused_settings(stacklevel=2)
        if rank is not None and alpha == 0:
            warnings.warn(
                f"rank={rank} has no effect, because alpha=0 gives the structures no weight. "
                "Leave rank out, or raise alpha.",
                stacklevel=2,
            )

    def extra_repr(self) -> str:
        return f"epsilon={self.epsilon}, alpha={self.alpha}, steps={self.steps}, rank={self.rank}"

    def _solver(self) -> GromovSolver:
        if self.rank is not None:
            check_counts(rank=self.rank)
        return GromovSolver(
            alpha=self.alpha,
            epsilon=self.epsilon,
            eta=self.eta,
            keep=self.keep,
            steps=self.steps,
            sinkhorn_steps=self.sinkhorn_steps,
            warm_start=self.warm_start,
            semi_relaxed=self.semi_relaxed,
        )

    def _planner(self, unit: Tensor, sizes: list[int]) -> Planner:
        solver, points = self._solver(), unit
        if self.rank is not None and self.rank < unit.shape[2]:
            groups = split_groups(unit, sizes)
            points = torch.cat([principal_coordinates(group, self.rank) for group in groups])

        def plan(pairing: Pairing, sources: Tensor) -> Tensor:
            cost = cosine_cost(pairing.targets(unit), sources) if self.alpha < 1 else None
            source_points = sources if points is unit else pairing.sources(points)
            geometry = Geometry.of_features(pairing.targets(points), source_points)
            return solver.plan(geometry, cost, *pairing.uniform_weights(unit))

        return plan
