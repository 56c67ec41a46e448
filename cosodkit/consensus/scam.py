"""The semantic-aware co-attention module, from DeepACG (Zhang et al., CVPR 2021), section 3.2."""

from typing import NamedTuple

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.groups import GroupSizes, average_groups, repeat_for_images, resolve_group_sizes
from cosodkit.registry import register_module


class SCAMOutput(NamedTuple):
    """A group's embedding (G, C), its images' attention (N, 1, H, W), its class logits (G, L)."""

    embedding: Tensor
    attention: Tensor
    logits: Tensor


@register_module("scam", "consensus", paper="DeepACG 3.2")
class SCAM(nn.Module):
    """Name the group's class, and point at the pixels that speak for it.

    With ``Z = conv3x3(Y)`` and one bias-free classifier ``W``::

        embedding = mean of Z over the group's images and positions       Eq. 4
        logits    = W embedding
        attention = <W Z, sigmoid(logits)> + sigmoid(conv1x1(Y))          Eq. 5

    The paper puts a ReLU before the sigmoid, so no class could be predicted absent; ``relu=True``
    restores it. The residual reads Y, as Eq. 5 says, not X, as its text says.
    """

    def __init__(self, channels: int, num_classes: int, relu: bool = False) -> None:
        super().__init__()
        check_counts(channels=channels, num_classes=num_classes)
        self.relu = relu
        self.embed = nn.Conv2d(channels, channels, 3, padding=1)
        self.classifier = nn.Linear(channels, num_classes, bias=False)
        self.residual = nn.Conv2d(channels, 1, 1)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> SCAMOutput:
        """(N, C, H, W) -> embedding, attention and logits."""
        check_maps(features, self.embed.in_channels)
        sizes = resolve_group_sizes(group_sizes, len(features))
        semantic = self.embed(features)
        embedding = average_groups(semantic.mean((2, 3)), sizes)
        logits = self.classifier(embedding)
        if self.relu:
            logits = logits.relu()
        # Mixing the classifier's rows first avoids a score for every pixel and class.
        direction = repeat_for_images(logits.sigmoid() @ self.classifier.weight, sizes)
        attention = (semantic * direction).sum(1, keepdim=True) + self.residual(features).sigmoid()
        return SCAMOutput(embedding, attention, logits)
