"""From decoded features to mask logits."""

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_same_images
from cosodkit.decoding.detail import Subpixel
from cosodkit.decoding.layers import plain_block
from cosodkit.registry import register_module
from cosodkit.resize import resize_pixels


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


@register_module("residual_head")
class ResidualHead(nn.Module):
    """Correct coarse logits at ``scale`` times the size of the features.

    The coarse logits carry what was decided about the whole object, such as that it is absent,
    which normalised decoder features would lose.
    """

    def __init__(self, channels: int, scale: int = 2) -> None:
        super().__init__()
        self.correction = Subpixel(channels, 1, scale)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) -> (N, 1, scale H, scale W)."""
        correction = self.correction(features)
        check_maps(logits, 1, "logits")
        check_same_images(features=features, logits=logits)
        return correction + resize_pixels(logits, correction.shape[2:])
