"""Group-to-pixel propagation, from TopicNet (Tan et al., 2022), section 3.2.2."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.attention import attention
from cosodkit.checks import check_counts, check_fractions, check_maps
from cosodkit.groups import GroupSizes, average_groups, resolve_group_sizes
from cosodkit.registry import register_module
from cosodkit.tokens import Linear, to_tokens


@register_module("gpp", "consensus", paper="TopicNet 3.2.2")
class GPP(nn.Module):
    """Distil a group into one vector, by self-attention within each image.

    One post-norm transformer layer over the positions of each image, with no positional encoding
    and a feed-forward width of C, then the mean over the group's images and positions. The paper
    says only "self-attention"; these details follow its authors' release.

    ``heads`` defaults to ``gcd(channels, 8)``.
    """

    def __init__(self, channels: int, heads: int | None = None, dropout: float = 0.2) -> None:
        super().__init__()
        check_counts(channels=channels)
        self.heads = math.gcd(channels, 8) if heads is None else heads
        check_counts(heads=self.heads)
        check_fractions(dropout=dropout)
        if channels % self.heads:
            raise ValueError(f"heads={heads} does not divide channels={channels}. Pass a divisor.")
        self.query_key_value = Linear(channels, 3 * channels)
        self.attention_output = Linear(channels, channels)
        self.attention_norm = nn.LayerNorm(channels, eps=1e-12)
        self.hidden = Linear(channels, channels)
        self.output = Linear(channels, channels)
        self.output_norm = nn.LayerNorm(channels, eps=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> (G, C)."""
        check_maps(features, self.hidden.in_features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        tokens = to_tokens(features)
        dropout = self.dropout.p if self.training else 0.0
        query, key, value = self.query_key_value(tokens).chunk(3, dim=2)
        mixed = attention(query, key, value, self.heads, dropout)
        tokens = self.attention_norm(tokens + self.dropout(self.attention_output(mixed)))
        update = self.output(F.gelu(self.hidden(tokens)))
        return average_groups(self.output_norm(tokens + self.dropout(update)).mean(1), sizes)
