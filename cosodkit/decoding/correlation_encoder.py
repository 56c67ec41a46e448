"""The learnt part of ICNet's and CoRP's correlation blocks."""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.decoding.layers import normalised_block
from cosodkit.registry import register_module


@register_module("correlation_encoder", "decoding", paper="ICNet, CoRP")
class CorrelationEncoder(nn.Module):
    """Turn the correlations found with a mask, and those found with its complement, into features.

    Both pass through one 1x1 convolution to ``width`` and one residual block,
    ``ReLU(y + conv3x3(ReLU(norm(conv3x3(y)))))``. A second such pair merges the two results.
    Group norm replaces batch norm, which would let groups interact.
    """

    def __init__(self, channels: int, width: int = 128) -> None:
        super().__init__()
        check_counts(channels=channels, width=width)
        self.channels = channels
        self.side, self.merge = _Stage(channels, width), _Stage(2 * width, width)

    def forward(self, foreground: Tensor, background: Tensor) -> Tensor:
        """Twice (N, C, H, W) -> (N, width, H, W)."""
        check_maps(foreground, self.channels, "foreground")
        check_maps(background, self.channels, "background")
        if foreground.shape != background.shape:
            raise ValueError(
                f"foreground has shape {tuple(foreground.shape)} and background "
                f"{tuple(background.shape)}. Pass maps of one shape."
            )
        return self.merge(torch.cat([self.side(foreground), self.side(background)], dim=1))


class _Stage(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, width, 1)
        self.hidden = normalised_block(width, width)
        self.output = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.project(maps)
        return (maps + self.output(self.hidden(maps))).relu()
