"""TopicNet's feature pyramid decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cosodkit.checks import check_counts, check_level_widths, check_levels
from cosodkit.decoding.layers import plain_block
from cosodkit.registry import register_module
from cosodkit.resize import resize_features

_IMAGES_RECOMPUTED_AT_ONCE = 4


@register_module("fpn", "decoding", paper="TopicNet")
class FPN(nn.Module):
    """Merge levels from coarse to fine, as TopicNet's release does.

    With ``D`` a fresh "3x3 convolution, ReLU, 3x3 convolution" at each use, the top level passes
    through its 1x1 form, and each finer one gives ``p[i] = D(D(level[i]) + resize(p[i + 1]))``.

    With ``recompute``, training keeps none of the inner maps and computes them again for the
    gradient, a few images at a time. The gradient is the same.
    """

    def __init__(self, channels: Sequence[int], width: int = 64, recompute: bool = False) -> None:
        super().__init__()
        check_level_widths(channels, at_least=2)
        check_counts(width=width)
        self.channels, self.recompute = list(channels), recompute
        self.top = plain_block(channels[-1], width, kernel_size=1)
        self.laterals = nn.ModuleList(plain_block(level, width) for level in channels[:-1])
        self.merges = nn.ModuleList(plain_block(width, width) for _ in channels[:-1])

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Levels, fine to coarse -> a map (N, width, H, W) for each but the last, fine first."""
        check_levels(levels, self.channels)
        if not (self.recompute and self.training and torch.is_grad_enabled()):
            return self._merge(levels)
        parts = zip(*(level.split(_IMAGES_RECOMPUTED_AT_ONCE) for level in levels), strict=True)
        merged = [
            checkpoint(self._merge, part, use_reentrant=False, preserve_rng_state=False)
            for part in parts
        ]
        return [torch.cat(level) for level in zip(*merged, strict=True)]

    def _merge(self, levels: Sequence[Tensor]) -> list[Tensor]:
        merged, outputs = self.top(levels[-1]), []
        for index in reversed(range(len(self.laterals))):
            lateral = self.laterals[index](levels[index])
            merged = self.merges[index](lateral.add_(resize_features(merged, lateral.shape[2:])))
            outputs.append(merged)
        return outputs[::-1]
