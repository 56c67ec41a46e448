"""What the matching layers share: each image in turn is the target, and its group the source."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.ot.batch import problems_per_chunk
from cosodkit.precision import widen, without_autocast
from cosodkit.tokens import directions_and_lengths, to_maps, to_tokens

# On a GPU every chunk costs hundreds of launches, so some padding is cheaper than another chunk.
_CPU_MOST_WORK, _GPU_MOST_WORK = 1.0, 1.5


class Pairing(NamedTuple):
    """Consecutive target images (B) that are solved together, and each one's sources (B, K).

    A target's sources past its count are padding: images of its own group, which get no weight.
    """

    target_images: slice
    source_images: Tensor
    source_counts: list[int]

    def targets(self, tokens: Tensor) -> Tensor:
        """(N, P, C) -> (B, P, C)."""
        return tokens[self.target_images]

    def sources(self, tokens: Tensor) -> Tensor:
        """(N, P, C) -> (B, K P, C)."""
        chosen = tokens.index_select(0, self.source_images.flatten())
        return chosen.view(len(self.source_images), -1, tokens.shape[2])

    def uniform_weights(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the marginals ``1/n`` (B, P) and ``1/m`` (B, K P)."""
        targets, width = self.source_images.shape
        n, columns = tokens.shape[1], []
        for count, same in groupby(self.source_counts):
            weights = tokens.new_full((len(list(same)), count * n), 1 / (count * n))
            columns.append(F.pad(weights, (0, (width - count) * n)))
        return tokens.new_full((targets, n), 1 / n), torch.cat(columns)


def pairings(tokens: Tensor, sizes: list[int], most_work: float) -> Iterator[Pairing]:
    """Cover the batch in order, with chunks of targets that have equally many sources.

    Unequal groups are padded to share a chunk, up to ``most_work`` times the work without.
    """
    _, positions, channels = tokens.shape
    start = 0
    for run in _runs(sizes, most_work):
        counts = _source_counts(run)
        sources = _source_images(run, max(counts), tokens.device) + start
        plan_and_sources = max(counts) * positions * (positions + channels)
        for chunk in sources.split(problems_per_chunk(plan_and_sources, tokens.device)):
            own, counts = counts[: len(chunk)], counts[len(chunk) :]
            yield Pairing(slice(start, start + len(chunk)), chunk, own)
            start += len(chunk)


def _source_counts(sizes: list[int]) -> list[int]:
    return [max(size - 1, 1) for size in sizes for _ in range(size)]


def _runs(sizes: list[int], most_work: float) -> Iterator[list[int]]:
    run: list[int] = []
    for size, same in groupby(sizes):
        groups = [size] * len(list(same))
        counts = _source_counts(run + groups)
        if len(counts) * max(counts) > most_work * sum(counts):
            yield run
            run = []
        run += groups
    yield run


def _source_images(sizes: list[int], width: int, device: torch.device) -> Tensor:
    """List the rest of each image's group, then pad from the group; a lone image gets itself."""
    # By arithmetic, since copying a list to a GPU waits for all the work that is queued there.
    slots, start, parts = torch.arange(width, device=device), 0, []
    for size, same in groupby(sizes):
        images = torch.arange(size * len(list(same)), device=device)[:, None]
        place = images % size
        parts.append(start + images - place + (slots + (slots >= place)) % size)
        start += len(images)
    return torch.cat(parts)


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
        counts = _source_counts(resolve_group_sizes(group_sizes, len(features)))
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
