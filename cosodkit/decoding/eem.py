"""The edge-enhanced module, from DeepACG (Zhang et al., CVPR 2021), section 3.3."""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_same_images
from cosodkit.decoding.layers import normalised_block
from cosodkit.registry import register_module
from cosodkit.resize import resize_features


@register_module("eem", "decoding", paper="DeepACG 3.3")
class EEM(nn.Module):
    """Sharpen boundaries with what a fine map holds and a coarse one lacks.

    The paper describes it in words only; here::

        d   = fine - resize(coarse)
        w   = conv3x3(ReLU(conv3x3(d)))                 a quarter as wide in the middle
        out = fuse([d + d * sigmoid(w), resize(coarse)])

    ``fuse`` is a 3x3 convolution, group norm and ReLU. A coarse map of another width is first
    projected to ``channels``.
    """

    def __init__(self, channels: int, coarse_channels: int | None = None) -> None:
        super().__init__()
        self.channels = channels
        self.coarse_channels = channels if coarse_channels is None else coarse_channels
        check_counts(channels=channels, coarse_channels=self.coarse_channels)
        same_width = self.coarse_channels == channels
        self.project = nn.Identity() if same_width else nn.Conv2d(self.coarse_channels, channels, 1)
        hidden = max(channels // 4, 4)
        self.weigh = nn.Sequential(
            nn.Conv2d(channels, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 3, padding=1),
        )
        self.fuse = normalised_block(2 * channels, channels)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """(N, C, H, W) and (N, D, h, w) -> (N, C, H, W)."""
        check_maps(fine, self.channels, "fine")
        check_maps(coarse, self.coarse_channels, "coarse")
        check_same_images(fine=fine, coarse=coarse)
        context = resize_features(self.project(coarse), fine.shape[2:])
        edges = fine - context
        edges = torch.addcmul(edges, edges, self.weigh(edges).sigmoid())
        return self.fuse(torch.cat([edges, context], dim=1))
