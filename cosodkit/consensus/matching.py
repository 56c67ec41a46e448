"""What the matching layers share: each image in turn is the target, and its group the source."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.consensus.pairing import Pairing, pairings, source_counts
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.precision import widen, without_autocast
from cosodkit.tokens import directions_and_lengths, to_maps, to_tokens

# On a GPU every chunk costs hundreds of launches, so some padding is cheaper than another chunk.
_CPU_MOST_WORK, _GPU_MOST_WORK = 1.0, 1.5


def cosine_cost(target: Tensor, source: Tensor) -> Tensor:
    """Return ``2 - 2 X S^T``, the squared distance between unit tokens."""
    return matmul(-2 * target, source.mT).add_(2)


Planner: TypeAlias = Callable[[Pairing, Tensor], Tensor]


class TransportMatching(nn.Module):
    """Replaces each position by the source features that a transport plan sends it to."""

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        matched = torch.cat(self._solve(features, group_sizes, _carry_over))
        return to_maps(matched, features).to(features.dtype)

    def plans(self, features: Tensor, group_sizes: GroupSizes = None) -> list[Tensor]:
        """Return each image's plan, (H W, K H W), of mass 1.

        Rows are the image's positions, row by row. Columns are those of the K other images of
        its group, in batch order.
        """
        chunks = self._solve(features, group_sizes, lambda plan, *_: plan)
        plans = (plan for chunk in chunks for plan in chunk)
        counts = source_counts(resolve_group_sizes(group_sizes, len(features)))
        return [plan[:, : k * len(plan)].clone() for plan, k in zip(plans, counts, strict=True)]

    def _solve(
        self, features: Tensor, group_sizes: GroupSizes, use: Callable[..., Tensor]
    ) -> list[Tensor]:
        """Return ``use(plan, unit sources, their lengths)`` for each chunk; no plan outlives it."""
        check_maps(features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        unit, lengths = directions_and_lengths(widen(to_tokens(features)))
        most_work = _CPU_MOST_WORK if features.is_cpu else _GPU_MOST_WORK
        with without_autocast(features.device):
            planner = self._planner(unit, sizes)

            def solve(pairing: Pairing) -> Tensor:
                sources = pairing.sources(unit)  # once, as the backward pass keeps every copy
                return use(planner(pairing, sources), sources, pairing.sources(lengths))

            return [solve(pairing) for pairing in pairings(unit, sizes, most_work)]

    def _planner(self, unit: Tensor, sizes: list[int]) -> Planner:
        """Return the function from a chunk and its sources among ``unit`` to its plans."""
        raise NotImplementedError


def _carry_over(plan: Tensor, unit_sources: Tensor, lengths: Tensor) -> Tensor:
    """Return ``P S`` with rows of ``P`` scaled to sum to 1; they sum to exactly 1/n."""
    return matmul(plan * (plan.shape[1] * lengths.mT), unit_sources)
