"""Non-local attention, an ablation of DeepACG (Zhang et al., CVPR 2021), Table 2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.consensus.matching import pairings
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.registry import register_module
from cosodkit.tokens import Linear, to_maps, to_tokens


@register_module("nonlocal_matching", "consensus", paper="DeepACG Table 2")
class NonLocalMatching(nn.Module):
    """Rebuild each image from the rest of its group, by attention.

    With the image's features ``X`` and the other images' ``S``, the output is
    ``softmax((X Q)(S K)^T / sqrt(d)) (S V) W``: the embedded Gaussian non-local block, of width
    ``d = C / 2``. The paper names this layer without defining it. Like :class:`cosodkit.GWMatching`
    it adds no residual, and matches a group of one with itself.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        check_counts(channels=channels)
        width = max(channels // 2, 1)
        self.query = Linear(channels, width)
        self.key = Linear(channels, width, bias=False)  # the softmax would cancel a bias
        self.value = Linear(channels, width, bias=False)
        self.output = Linear(width, channels)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(features, self.query.in_features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        tokens = to_tokens(features)
        query, key, value = self.query(tokens), self.key(tokens), self.value(tokens)
        # The fused kernels, which hold no attention matrix, need an axis of heads.
        mixed = [
            F.scaled_dot_product_attention(
                pairing.targets(query)[:, None],
                pairing.sources(key)[:, None],
                pairing.sources(value)[:, None],
            )[:, 0]
            for pairing in pairings(tokens, sizes)
        ]
        return to_maps(self.output(torch.cat(mixed)), features)
