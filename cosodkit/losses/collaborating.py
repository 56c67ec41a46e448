"""The group collaborating loss of GCoNet (Fan et al., CVPR 2021)."""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_same_images
from cosodkit.decoding.layers import convolve_gated
from cosodkit.groups import (
    GroupSizes,
    check_group_vectors,
    check_several_groups,
    repeat_for_images,
    resolve_group_sizes,
)
from cosodkit.losses.cross_entropy import FocalLoss
from cosodkit.losses.mask_loss import float_target
from cosodkit.registry import register_module


@register_module("group_collaborating_loss", "loss", paper="GCoNet")
class GroupCollaboratingLoss(nn.Module):
    """Teach a consensus vector to light up its own group's object, and nothing in other groups.

    Every image is gated by every group's vector, ``x * e``. A head that this loss owns (a 3x3
    convolution to ``width``, ReLU, a 1x1 convolution) gives logits, whose target is the image's
    mask under its own vector and all zeros under another. The loss is :class:`cosodkit.FocalLoss`
    over all those maps. The paper has two groups of one size; any two or more work here.
    Logits are resized with pixel centres aligned, where the release aligns corners.
    """

    def __init__(self, channels: int, width: int = 128, gamma: float = 2.0) -> None:
        super().__init__()
        check_counts(channels=channels, width=width)
        self.hidden = nn.Conv2d(channels, width, 3, padding=1)
        self.output = nn.Conv2d(width, 1, 1)
        self.focal = FocalLoss(gamma)

    def forward(
        self, features: Tensor, consensus: Tensor, target: Tensor, group_sizes: GroupSizes = None
    ) -> Tensor:
        """Ungated (N, C, h, w), vectors (G, C) and a target (N, 1, H, W) -> scalar."""
        check_maps(features, self.hidden.in_channels)
        target = float_target(target)
        check_same_images(features=features, target=target)
        sizes = resolve_group_sizes(group_sizes, len(features))
        check_several_groups(sizes, "group collaborating")
        check_group_vectors(consensus, len(sizes), features.shape[1], "consensus")
        hidden = torch.cat(convolve_gated(self.hidden, features, consensus))
        assert self.hidden.bias is not None
        logits = self.output(hidden.add_(self.hidden.bias[:, None, None]).relu_())
        belongs = repeat_for_images(torch.eye(len(sizes), device=target.device), sizes)
        return self.focal(logits, torch.cat((target * belongs).split(1, dim=1)))
