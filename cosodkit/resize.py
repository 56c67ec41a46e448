"""The two ways in which maps change size."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from cosodkit.precision import widen


def resize_features(features: Tensor, size: Sequence[int]) -> Tensor:
    """Resize between the levels of a network: bilinear with aligned corners, as TopicNet does."""
    if tuple(features.shape[-2:]) == tuple(size):
        return features
    return F.interpolate(features, tuple(size), mode="bilinear", align_corners=True)


def resize_pixels(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize pictures, masks or logits as Pillow's bilinear filter does, so that all line up."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    if all(new >= old for new, old in zip(size, maps.shape[-2:], strict=True)):
        return F.interpolate(maps, tuple(size), mode="bilinear")
    # The CPU has no half-precision antialiasing kernel.
    return F.interpolate(widen(maps), tuple(size), mode="bilinear", antialias=True).to(maps.dtype)
