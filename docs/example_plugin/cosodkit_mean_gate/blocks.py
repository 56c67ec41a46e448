"""A consensus block."""

from torch import Tensor, nn

from cosodkit import register_module
from cosodkit.groups import GroupSizes, average_groups, repeat_for_images, resolve_group_sizes


@register_module("mean_gate", kind="consensus")
class MeanGate(nn.Module):
    """Scale each image's channels by a gate that is computed from its group's mean feature."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Linear(channels, channels)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        sizes = resolve_group_sizes(group_sizes, len(features))
        gates = self.gate(average_groups(features.mean((2, 3)), sizes)).sigmoid()
        return features * repeat_for_images(gates, sizes)
