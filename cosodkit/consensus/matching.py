"""What the matching layers share: each image in turn is the target, and its group the source."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, companions, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.ot.batch import problems_per_chunk
from cosodkit.precision import widen, without_autocast
from cosodkit.tokens import directions_and_lengths, to_maps, to_tokens


class Pairing(NamedTuple):
    """Consecutive target images (B) that are solved together, and each one's sources (B, K)."""

    target_images: Tensor
    source_images: Tensor

    def targets(self, tokens: Tensor) -> Tensor:
        """(N, P, C) -> (B, P, C)."""
        return tokens.index_select(0, self.target_images)

    def sources(self, tokens: Tensor) -> Tensor:
        """(N, P, C) -> (B, K P, C)."""
        chosen = tokens.index_select(0, self.source_images.flatten())
        return chosen.view(len(self.target_images), -1, tokens.shape[2])

    def uniform_weights(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the marginals ``1/n`` (B, P) and ``1/m`` (B, K P)."""
        count, others = self.source_images.shape
        n, m = tokens.shape[1], others * tokens.shape[1]
        return tokens.new_full((count, n), 1 / n), tokens.new_full((count, m), 1 / m)


def pairings(tokens: Tensor, sizes: list[int]) -> Iterator[Pairing]:
    """Cover the batch in order, with chunks of targets that have equally many sources."""
    for others, run in groupby(companions(sizes), key=lambda pair: len(pair[1])):
        rows = torch.tensor([[image, *rest] for image, rest in run], device=tokens.device)
        _, positions, channels = tokens.shape
        plan_and_sources = others * positions * (positions + channels)
        for chunk in rows.split(problems_per_chunk(plan_and_sources, tokens.device)):
            yield Pairing(chunk[:, 0], chunk[:, 1:])


def cosine_cost(target: Tensor, source: Tensor) -> Tensor:
    """Return ``2 - 2 X S^T``, the squared distance between unit tokens."""
    return matmul(-2 * target, source.mT).add_(2)


Planner: TypeAlias = Callable[[Pairing], Tensor]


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
        return [plan.clone() for chunk in chunks for plan in chunk]

    def _solve(
        self, features: Tensor, group_sizes: GroupSizes, use: Callable[..., Tensor]
    ) -> list[Tensor]:
        """Return ``use(plan, unit sources, their lengths)`` for each chunk; no plan outlives it."""
        check_maps(features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        unit, lengths = directions_and_lengths(widen(to_tokens(features)))
        with without_autocast(features.device):
            planner = self._planner(unit, sizes)
            return [
                use(planner(pairing), pairing.sources(unit), pairing.sources(lengths))
                for pairing in pairings(unit, sizes)
            ]

    def _planner(self, unit: Tensor, sizes: list[int]) -> Planner:
        """Return the function that gives a chunk's plans, for these unit-length tokens."""
        raise NotImplementedError


def _carry_over(plan: Tensor, unit_sources: Tensor, lengths: Tensor) -> Tensor:
    """Return ``P S`` with rows of ``P`` scaled to sum to 1; they sum to exactly 1/n."""
    return matmul(plan * (plan.shape[1] * lengths.mT), unit_sources)
