"""What the matching layers share: each image in turn is the target, and its group the source."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, companions, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.ot.batch import problems_per_chunk
from cosodkit.precision import widen, without_autocast
from cosodkit.tokens import to_maps, to_tokens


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
        for chunk in rows.split(problems_per_chunk(others * tokens.shape[1] ** 2, tokens.device)):
            yield Pairing(chunk[:, 0], chunk[:, 1:])


def cosine_cost(pairing: Pairing, unit: Tensor) -> Tensor:
    """Return ``2 - 2 X S^T``, the squared distance between unit tokens."""
    return matmul(-2 * pairing.targets(unit), pairing.sources(unit).mT).add_(2)


class TransportMatching(nn.Module):
    """Replaces each position by the source features that a transport plan sends it to."""

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        tokens, sizes = self._prepare(features, group_sizes)
        with without_autocast(tokens.device):
            matched = [
                matmul(plan, pairing.sources(tokens))
                for pairing, plan in self._solve(tokens, sizes)
            ]
        # Rows of a plan sum to exactly 1/n.
        return to_maps(torch.cat(matched).mul_(tokens.shape[1]), features).to(features.dtype)

    def plans(self, features: Tensor, group_sizes: GroupSizes = None) -> list[Tensor]:
        """Return each image's plan, (H W, K H W), of mass 1.

        Rows are the image's positions, row by row. Columns are those of the K other images of
        its group, in batch order.
        """
        tokens, sizes = self._prepare(features, group_sizes)
        with without_autocast(tokens.device):
            return [plan for _, chunk in self._solve(tokens, sizes) for plan in chunk]

    def _prepare(self, features: Tensor, group_sizes: GroupSizes) -> tuple[Tensor, list[int]]:
        check_maps(features)
        return widen(to_tokens(features)), resolve_group_sizes(group_sizes, len(features))

    def _solve(self, tokens: Tensor, sizes: list[int]) -> Iterator[tuple[Pairing, Tensor]]:
        """Yield each of ``pairings(tokens, sizes)`` with its plans."""
        raise NotImplementedError
