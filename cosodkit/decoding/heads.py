"""From decoded features to mask logits."""

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.decoding.layers import plain_block
from cosodkit.registry import register_module


@register_module("mask_head")
class MaskHead(nn.Module):
    """Give mask logits by a 1x1 convolution, as DeepACG does."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        check_counts(channels=channels)
        self.logits = nn.Conv2d(channels, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, 1, H, W)."""
        check_maps(features, self.logits.in_channels)
        return self.logits(features)


@register_module("side_head")
class SideHead(nn.Module):
    """Give mask logits by two 3x3 convolutions and a 1x1, as each of TopicNet's outputs does."""

    def __init__(self, channels: int, width: int = 64) -> None:
        super().__init__()
        check_counts(channels=channels, width=width)
        self.channels = channels
        self.refine = plain_block(channels, width)
        self.logits = nn.Conv2d(width, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, 1, H, W)."""
        check_maps(features, self.channels)
        return self.logits(self.refine(features).relu_())
