"""Non-local attention, an ablation of DeepACG (Zhang et al., CVPR 2021), Table 2."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.groups import GroupSizes, split_groups
from cosodkit.matmul import matmul
from cosodkit.ot.batch import problems_per_chunk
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
        tokens = to_tokens(features)
        query = self.query(tokens) * self.query.out_features**-0.5
        operands = (query, self.key(tokens), self.value(tokens))
        groups = zip(*(split_groups(each, group_sizes) for each in operands), strict=True)
        mixed = torch.cat([part for group in groups for part in _attend_to_others(*group)])
        return to_maps(self.output(mixed), features)


def _attend_to_others(query: Tensor, key: Tensor, value: Tensor) -> Iterator[Tensor]:
    """Yield a group's results, a few images at a time. Barring one spares gathering the rest."""
    images, positions, _ = query.shape
    keys, values = key.flatten(0, 1).T, value.flatten(0, 1)
    count = problems_per_chunk(images * positions**2, query.device)
    for start, queries in zip(range(0, images, count), query.split(count), strict=True):
        scores = matmul(queries.flatten(0, 1), keys)
        if images > 1:  # autograd need not know: a weight of 0 passes no gradient
            blocks = scores.detach().view(-1, positions, images, positions)
            blocks.diagonal(start, 0, 2).fill_(-torch.inf)
        yield matmul(scores.softmax(1).to(values.dtype), values).unflatten(0, queries.shape[:2])
