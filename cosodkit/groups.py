"""How a flat batch splits into groups of consecutive images."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from cosodkit.checks import check_floating

GroupSizes: TypeAlias = Sequence[int] | None


def resolve_group_sizes(group_sizes: GroupSizes, images: int) -> list[int]:
    """Check that ``group_sizes`` splits so many images; ``None`` means one group."""
    if group_sizes is None:
        return [images]
    try:
        sizes = [operator.index(size) for size in group_sizes]
    except TypeError:
        sizes = []
    if sum(sizes) != images or min(sizes, default=0) < 1:
        raise ValueError(
            f"group_sizes={group_sizes!r} does not split {images} images into non-empty groups. "
            f"Pass a list of positive integers that sum to {images}, or None for one group."
        )
    return sizes


def split_groups(batch: Tensor, group_sizes: GroupSizes) -> tuple[Tensor, ...]:
    """Return each group's part of a flat batch."""
    return batch.split(resolve_group_sizes(group_sizes, len(batch)))


def average_groups(batch: Tensor, group_sizes: GroupSizes) -> Tensor:
    """Average over each group's images: (N, ...) -> (G, ...)."""
    return torch.stack([group.mean(0) for group in split_groups(batch, group_sizes)])


def check_group_vectors(vectors: Tensor, groups: int, channels: int, name: str) -> None:
    """Require one row of ``channels`` values for each group."""
    check_floating(vectors, name)
    if vectors.shape != (groups, channels):
        raise ValueError(
            f"{name} has shape {tuple(vectors.shape)}. Pass one row for each group, "
            f"({groups}, {channels}), and the group_sizes that it was computed with."
        )


def check_several_groups(sizes: Sequence[int], loss: str) -> None:
    """Require two or more groups, for a loss that contrasts them."""
    if len(sizes) < 2:
        raise ValueError(
            f"group_sizes={sizes} is one group, and the {loss} loss compares groups. "
            "Pass two or more."
        )


def repeat_for_images(vectors: Tensor, sizes: Sequence[int]) -> Tensor:
    """Give each image its group's vector, ready to broadcast: (G, C) -> (N, C, 1, 1)."""
    rows = [vector.expand(size, -1) for vector, size in zip(vectors, sizes, strict=True)]
    return torch.cat(rows)[:, :, None, None]
