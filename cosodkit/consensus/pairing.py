"""Which images are matched with which, and which of those problems are solved together."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.ot.batch import problems_per_chunk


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
        counts = source_counts(run)
        sources = _source_images(run, max(counts), tokens.device) + start
        plan_and_sources = max(counts) * positions * (positions + channels)
        for chunk in sources.split(problems_per_chunk(plan_and_sources, tokens.device)):
            own, counts = counts[: len(chunk)], counts[len(chunk) :]
            yield Pairing(slice(start, start + len(chunk)), chunk, own)
            start += len(chunk)


def source_counts(sizes: list[int]) -> list[int]:
    """Return how many source images each image has."""
    return [max(size - 1, 1) for size in sizes for _ in range(size)]


def _runs(sizes: list[int], most_work: float) -> Iterator[list[int]]:
    run: list[int] = []
    for size, same in groupby(sizes):
        groups = [size] * len(list(same))
        counts = source_counts(run + groups)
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
