"""A small transformer over the positions of one image."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.attention import attention
from cosodkit.checks import check_counts, check_level_widths, check_levels
from cosodkit.registry import register_module
from cosodkit.resize import resize_features
from cosodkit.tokens import Linear, to_maps, to_tokens

_HEAD_WIDTH = 32
_KEY_POOLING = 3


@register_module("mixer", "decoding")
class Mixer(nn.Module):
    """Stack maps at the size of the first, project them to ``width``, and mix their positions.

    Each of the ``depth`` layers adds a depthwise 3x3 convolution, attention to the means of 3x3
    squares, and a feed-forward network. A layer norm ends the block. Positions are not encoded, so
    any size works.
    """

    def __init__(self, channels: Sequence[int], width: int = 128, depth: int = 2) -> None:
        super().__init__()
        check_level_widths(channels, at_least=1)
        check_counts(width=width)
        if depth < 0:
            raise ValueError(f"depth={depth} is not valid. Pass a whole number from 0 up.")
        self.channels = list(channels)
        self.project = Linear(sum(channels), width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """A list of maps (N, C, H, W) -> (N, width, H, W) at the size of the first."""
        check_levels(levels, self.channels)
        like = levels[0]
        parts = [to_tokens(resize_features(level, like.shape[2:])) for level in levels]
        tokens = self.project(torch.cat(parts, dim=2))
        for layer in self.layers:
            tokens = layer(tokens, like)
        return to_maps(self.norm(tokens), like)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = math.gcd(width, max(width // _HEAD_WIDTH, 1))
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attention_norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.attention_output = Linear(width, width)
        self.hidden_norm = nn.LayerNorm(width)
        self.hidden = Linear(width, 3 * width)
        self.output = Linear(3 * width, width)

    def forward(self, tokens: Tensor, like: Tensor) -> Tensor:
        tokens = tokens + to_tokens(self.local(to_maps(tokens, like)))
        normed = self.attention_norm(tokens)
        pooled = F.avg_pool2d(to_maps(normed, like), _KEY_POOLING, ceil_mode=True)
        key, value = self.key_value(to_tokens(pooled)).chunk(2, dim=2)
        mixed = attention(self.query(normed), key, value, self.heads)
        tokens = tokens + self.attention_output(mixed)
        return tokens + self.output(F.gelu(self.hidden(self.hidden_norm(tokens))))
