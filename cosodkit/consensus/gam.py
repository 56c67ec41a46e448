"""The group affinity module, from GCoNet (Fan et al., CVPR 2021)."""

from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.consensus.coattention import attend, best_match_scores
from cosodkit.groups import GroupSizes
from cosodkit.registry import register_module
from cosodkit.tokens import Linear, to_maps, to_tokens


@register_module("gam", "consensus", paper="GCoNet")
class GAM(nn.Module):
    """Weight each position by its best match in every image of the group.

    For image n and position p of a group of N::

        s[n, p] = sum_m max_q <Q x[n, p], K x[m, q]> / (N sqrt(C))
        r[n, p] = W (softmax_p(s)[n, p] x[n, p]) + b

    GCoNet's consensus vector is ``group_mean`` of the result. GAM and IGP are interchangeable,
    and ``keep_scale`` is as for :class:`IGP`.
    """

    def __init__(self, channels: int, keep_scale: bool = False) -> None:
        super().__init__()
        check_counts(channels=channels)
        self.keep_scale = keep_scale
        self.query = Linear(channels, channels)
        self.key = Linear(channels, channels)
        self.output = Linear(channels, channels)
        for layer in (self.query, self.key, self.output):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(features, self.query.in_features)
        tokens = to_tokens(features)
        operands = [self.query(tokens), self.key(tokens)]
        attended = attend(tokens, best_match_scores, operands, group_sizes, self.keep_scale)
        return to_maps(self.output(attended), features)
