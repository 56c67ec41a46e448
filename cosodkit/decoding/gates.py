"""Weightless ways to combine maps."""

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_masks, check_same_images
from cosodkit.groups import GroupSizes, check_group_vectors, repeat_for_images, resolve_group_sizes
from cosodkit.registry import register_module
from cosodkit.resize import resize_features


@register_module("channel_gate", "decoding", paper="TopicNet")
class ChannelGate(nn.Module):
    """Multiply each image's channels by its group's consensus vector: TopicNet's ``z = x * e``."""

    only_reads_group_vectors = True

    def forward(
        self, features: Tensor, consensus: Tensor, group_sizes: GroupSizes = None
    ) -> Tensor:
        """(N, C, H, W) and (G, C) -> (N, C, H, W)."""
        check_maps(features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        check_group_vectors(consensus, len(sizes), features.shape[1], "consensus")
        return features * repeat_for_images(consensus, sizes).to(features.dtype)


@register_module("mask_gate", "decoding", paper="DCFM")
class MaskGate(nn.Module):
    """Multiply features by a mask, sampled at their size: bilinear, with no antialiasing."""

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) in [0, 1] -> (N, C, H, W)."""
        check_maps(features)
        check_masks(masks)
        check_same_images(features=features, masks=masks)
        sampled = nn.functional.interpolate(masks, features.shape[2:], mode="bilinear")
        return features * sampled.to(features.dtype)


@register_module("sigmoid", "decoding")
class Sigmoid(nn.Module):
    """Turn logits into masks."""

    def forward(self, logits: Tensor) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(logits, name="logits")
        return logits.sigmoid()


@register_module("complement", "decoding")
class Complement(nn.Module):
    """Turn masks of the foreground into masks of the background: ``1 - masks``."""

    def forward(self, masks: Tensor) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(masks, name="masks")
        return 1 - masks


@register_module("add", "decoding")
class Add(nn.Module):
    """Add two maps of the same width, resizing the second to the first."""

    def forward(self, features: Tensor, other: Tensor) -> Tensor:
        """(N, C, H, W) and (N, C, h, w) -> (N, C, H, W)."""
        check_maps(features)
        check_maps(other, features.shape[1], "other")
        check_same_images(features=features, other=other)
        return features + resize_features(other, features.shape[2:])


@register_module("resize", "decoding")
class Resize(nn.Module):
    """Resize a map to the height and width of another."""

    def forward(self, features: Tensor, like: Tensor) -> Tensor:
        """(N, C, h, w) and (N, D, H, W) -> (N, C, H, W)."""
        check_maps(features)
        check_maps(like, name="like")
        return resize_features(features, like.shape[2:])


@register_module("pool", "decoding")
class Pool(nn.Module):
    """Average over squares of ``size`` positions, so that a costly block sees fewer."""

    def __init__(self, size: int = 2) -> None:
        super().__init__()
        check_counts(size=size)
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, C, H / size, W / size), rounded up."""
        check_maps(features)
        return nn.functional.avg_pool2d(features, self.size, ceil_mode=True)
