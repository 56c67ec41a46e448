"""From a coarse backbone to edges that follow the picture."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_level_widths, check_maps
from cosodkit.registry import register_module


@register_module("detail_stem", "decoding")
class DetailStem(nn.Module):
    """Give light features of the picture at strides 2, 4 and so on, one for each of ``widths``."""

    def __init__(self, channels: int, widths: Sequence[int] = (16, 32)) -> None:
        super().__init__()
        check_counts(channels=channels)
        check_level_widths(widths, at_least=1, name="widths")
        self.channels = channels
        # An even kernel keeps each output centred on the pixels that it stands for.
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(given, width, 4, stride=2, padding=1),
                nn.ReLU(inplace=True),
                nn.Conv2d(width, width, 3, padding=1),
            )
            for given, width in zip([channels, *widths], widths, strict=False)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        """(N, C, H, W) -> maps (N, width, H / 2, W / 2), (N, width, H / 4, W / 4), ..."""
        check_maps(image, self.channels, "image")
        maps = [image]
        for stage in self.stages:
            odd = [side % 2 for side in maps[-1].shape[2:]]
            maps.append(stage(F.pad(maps[-1], (0, odd[1], 0, odd[0])) if any(odd) else maps[-1]))
        return maps[1:]


@register_module("subpixel", "decoding")
class Subpixel(nn.Module):
    """Enlarge a map ``scale`` times, by predicting each position's sub-positions from it."""

    def __init__(self, channels: int, width: int = 32, scale: int = 4) -> None:
        super().__init__()
        check_counts(channels=channels, width=width, scale=scale)
        self.scale = scale
        self.expand = nn.Conv2d(channels, width * scale**2, 1)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> (N, width, scale H, scale W)."""
        check_maps(features, self.expand.in_channels)
        return F.pixel_shuffle(self.expand(features), self.scale)
