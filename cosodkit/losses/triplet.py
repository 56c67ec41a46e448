"""The symmetric triplet loss of GCoNet+ (Zheng et al., TPAMI 2023)."""

from itertools import permutations
from typing import ClassVar

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps, check_positive
from cosodkit.groups import GroupSizes, check_several_groups, resolve_group_sizes
from cosodkit.precision import widen
from cosodkit.registry import register_module


@register_module("symmetric_triplet_loss", "loss", paper="GCoNet+")
class SymmetricTripletLoss(nn.Module):
    """Keep an image nearer to its own group's images than to another group's.

    With ``f`` each image's mean feature, ``d`` the Euclidean distance and ``h = N // 2``::

        t(A, B) = mean over j < h of max(0, d(A[j], A[N - h + j]) - d(A[j], B[j]) + margin)

    The loss sums ``t`` over all ordered pairs of groups. Each pair is cut to its shorter group,
    and adds nothing if that is one image. The loss **depends on the order of the images**.
    """

    exempt_from: ClassVar = {"order_equivariance": "it picks its triplets by place in the group"}

    def __init__(self, margin: float = 0.1) -> None:
        super().__init__()
        check_positive(margin=margin)
        self.margin = margin

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> scalar."""
        check_maps(features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        check_several_groups(sizes, "triplet")
        groups = widen(features).mean((2, 3)).split(sizes)
        return torch.stack([self._one_way(*pair) for pair in permutations(groups, 2)]).sum()

    def _one_way(self, own: Tensor, other: Tensor) -> Tensor:
        images = min(len(own), len(other))
        half = images // 2
        near = (own[:half] - own[images - half : images]).norm(dim=1)
        far = (own[:half] - other[:half]).norm(dim=1)
        return (near - far + self.margin).relu().sum() / max(half, 1)
