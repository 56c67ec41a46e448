"""From decoded features to logits."""

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_positive, check_same_images
from cosodkit.decoding.detail import Subpixel
from cosodkit.decoding.layers import normalised_block, plain_block
from cosodkit.precision import widen
from cosodkit.registry import register_module
from cosodkit.resize import resize_pixels


@register_module("mask_head", "decoding", paper="DeepACG")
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


@register_module("side_head", "decoding", paper="TopicNet")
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


@register_module("residual_head", "decoding")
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


@register_module("confidence_enhancement", "decoding", paper="GCoNet+")
class ConfidenceEnhancement(nn.Module):
    """Give nearly binary masks, by comparing a probability map U with a threshold map V.

    Each map has its own branch: twice a 3x3 convolution, norm and ReLU, then a 1x1 convolution and
    a sigmoid. The paper's mask is ``sigmoid(steepness (U - V))``. This returns its logits, which
    cannot overflow. Group norm replaces batch norm, which would let groups interact.
    """

    def __init__(self, channels: int, steepness: float = 300.0) -> None:
        super().__init__()
        check_counts(channels=channels)
        check_positive(steepness=steepness)
        self.channels, self.steepness = channels, steepness
        self.probability, self.threshold = (
            nn.Sequential(
                normalised_block(channels, channels),
                normalised_block(channels, channels),
                nn.Conv2d(channels, 1, 1),
            )
            for _ in range(2)
        )

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, 1, H, W)."""
        check_maps(features, self.channels)
        probability, threshold = self.probability(features), self.threshold(features)
        margin = widen(probability).sigmoid() - widen(threshold).sigmoid()
        return (self.steepness * margin).to(probability.dtype)


@register_module("auxiliary_classifier", "decoding", paper="GCoNet")
class AuxiliaryClassifier(nn.Module):
    """Name each image's class, by a linear layer on the mean of its features."""

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        check_counts(channels=channels, num_classes=num_classes)
        self.logits = nn.Linear(channels, num_classes)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, L)."""
        check_maps(features, self.logits.in_features)
        return self.logits(features.mean((2, 3)))
