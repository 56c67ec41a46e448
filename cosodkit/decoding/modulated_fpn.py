"""The decoder of DeepACG (Zhang et al., CVPR 2021), section 3.3."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from cosodkit.checks import (
    check_counts,
    check_level_widths,
    check_levels,
    check_maps,
    check_same_images,
)
from cosodkit.decoding.layers import normalised_block
from cosodkit.groups import GroupSizes, check_group_vectors, repeat_for_images, resolve_group_sizes
from cosodkit.registry import register_module
from cosodkit.resize import resize_features


class Pyramid(NamedTuple):
    """The decoder's finest map, and the one it was merged from."""

    fine: Tensor
    coarse: Tensor


@register_module("modulated_fpn", "decoding", paper="DeepACG 3.3")
class ModulatedFPN(nn.Module):
    """Merge levels from coarse to fine, steered by a group's embedding and attention.

    Each level is projected to ``width`` channels and modulated as ``F * gamma + M``, where gamma
    is the embedding projected to that width and M the resized attention. It is added to the
    resized result so far and smoothed by a 3x3 convolution, group norm and ReLU. The paper gives
    neither widths nor layers. Without ``embedding_channels`` and attention it is a plain FPN.
    """

    only_reads_group_vectors = True

    def __init__(
        self, channels: Sequence[int], embedding_channels: int | None = None, width: int = 64
    ) -> None:
        super().__init__()
        check_level_widths(channels, at_least=2)
        check_counts(width=width)
        self.channels = list(channels)
        self.laterals = nn.ModuleList(nn.Conv2d(level, width, 1) for level in channels)
        self.merges = nn.ModuleList(normalised_block(width, width) for _ in channels)
        self.scale: nn.Linear | None = None
        if embedding_channels is not None:
            check_counts(embedding_channels=embedding_channels)
            self.scale = nn.Linear(embedding_channels, width)
            nn.init.ones_(self.scale.bias)  # so that training starts near a plain FPN

    def forward(
        self,
        levels: Sequence[Tensor],
        embedding: Tensor | None = None,
        attention: Tensor | None = None,
        group_sizes: GroupSizes = None,
    ) -> Pyramid:
        """Levels, fine to coarse, embedding (G, C), attention (N, 1, h, w) -> two finest maps."""
        check_levels(levels, self.channels)
        gamma = self._gamma(embedding, resolve_group_sizes(group_sizes, len(levels[0])))
        if attention is not None:
            check_maps(attention, 1, "attention")
            check_same_images(levels=levels[0], attention=attention)
        outputs: list[Tensor] = []
        for index in reversed(range(len(levels))):
            level = self.laterals[index](levels[index])
            size = level.shape[2:]
            if gamma is not None:
                level = level * gamma
            if attention is not None:
                level = level.add_(resize_features(attention, size))
            if outputs:
                level = level.add_(resize_features(outputs[-1], size))
            outputs.append(self.merges[index](level))
        return Pyramid(fine=outputs[-1], coarse=outputs[-2])

    def _gamma(self, embedding: Tensor | None, sizes: list[int]) -> Tensor | None:
        if self.scale is None and embedding is None:
            return None
        if self.scale is None or embedding is None:
            raise ValueError(
                "embedding and embedding_channels go together. Build the decoder with "
                "embedding_channels=C and pass an embedding (G, C), or give neither."
            )
        check_group_vectors(embedding, len(sizes), self.scale.in_features, "embedding")
        return repeat_for_images(self.scale(embedding), sizes)
