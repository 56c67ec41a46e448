"""Group-to-pixel propagation, from TopicNet (Tan et al., 2022), section 3.2.2."""

import math

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_fractions, check_maps
from cosodkit.consensus.coattention import project, to_tokens
from cosodkit.groups import GroupSizes, average_groups, resolve_group_sizes
from cosodkit.registry import register_module


@register_module("gpp")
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
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.attention_output = nn.Linear(channels, channels)
        self.attention_norm = nn.LayerNorm(channels, eps=1e-12)
        self.hidden = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        self.output_norm = nn.LayerNorm(channels, eps=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> (G, C)."""
        check_maps(features, self.hidden.in_features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        tokens = to_tokens(features)
        tokens = self.attention_norm(tokens + self.dropout(self._self_attention(tokens)))
        update = project(F.gelu(project(tokens, self.hidden)), self.output)
        return average_groups(self.output_norm(tokens + self.dropout(update)).mean(1), sizes)

    def _self_attention(self, tokens: Tensor) -> Tensor:
        query, key, value = rearrange(
            project(tokens, self.query_key_value),
            "n p (role head c) -> role n head p c",
            role=3,
            head=self.heads,
        )
        dropout = self.dropout.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return project(rearrange(mixed, "n head p c -> n p (head c)"), self.attention_output)
