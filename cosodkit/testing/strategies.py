"""Hypothesis strategies for batches of groups."""

from dataclasses import dataclass
from functools import cached_property

import torch
from hypothesis import strategies as st
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The shape of a batch. Each method draws a new float64 tensor, from ``seed``."""

    group_sizes: list[int]
    height: int
    width: int
    seed: int = 0

    def maps(self, channels: int, scale: int = 1) -> Tensor:
        """Return normal noise (N, channels, scale H, scale W)."""
        return self._noise(sum(self.group_sizes), channels, scale * self.height, scale * self.width)

    def masks(self, scale: int = 1) -> Tensor:
        """Return soft masks (N, 1, scale H, scale W) in [0, 1]."""
        return (2 * self.maps(1, scale)).sigmoid()

    def vectors(self, channels: int) -> Tensor:
        """Return normal noise (G, channels)."""
        return self._noise(len(self.group_sizes), channels)

    def labels(self, classes: int) -> Tensor:
        """Return an integer class index for each group."""
        return torch.randint(classes, (len(self.group_sizes),), generator=self._generator)

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float64, generator=self._generator)

    @cached_property
    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def group_sizes(min_groups: int = 1, max_size: int = 4) -> st.SearchStrategy[list[int]]:
    """Draw the sizes of ``min_groups`` groups, or of up to two more."""
    return st.lists(st.integers(1, max_size), min_size=min_groups, max_size=min_groups + 2)


def layouts(sides: tuple[int, int] = (2, 5), min_groups: int = 1) -> st.SearchStrategy[Layout]:
    """Draw a :class:`Layout` whose height and width each lie in the range ``sides``."""
    side = st.integers(*sides)
    return st.builds(Layout, group_sizes(min_groups), side, side, st.integers(0, 99))


def feature_batches(
    channels: int, sides: tuple[int, int] = (2, 5), min_groups: int = 1
) -> st.SearchStrategy[tuple[Tensor, list[int]]]:
    """Draw float64 features (N, channels, H, W) together with their group sizes."""
    return layouts(sides, min_groups).map(lambda each: (each.maps(channels), each.group_sizes))
