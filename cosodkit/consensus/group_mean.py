"""The plainest consensus vector."""

from torch import Tensor, nn

from cosodkit.checks import check_maps
from cosodkit.groups import GroupSizes, average_groups
from cosodkit.registry import register_module


@register_module("group_mean", "consensus", paper="GCoNet")
class GroupMean(nn.Module):
    """Average features over the images and positions of each group."""

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> (G, C)."""
        check_maps(features)
        return average_groups(features.mean((2, 3)), group_sizes)
