"""Bilinear resizing of one map on a CPU, which outruns torch's at a photo's size."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.resize import resize_pixels

_PIXELS_IN_CACHE = 2**17


def enlarge(values: Tensor, size: tuple[int, int]) -> Tensor:
    """Return ``resize_pixels`` of a float32 map (h, w), in memory of its own."""
    (height, width), rows = size, min(len(values), size[0])
    wide = resize_pixels(values[None, None], (rows, width))[0].contiguous()
    # NumPy asks for huge pages, which are far quicker to fill.
    enlarged, count = torch.from_numpy(np.empty(size, np.float32)), rows_at_once(width)
    for strip, places in zip(
        enlarged.split(count), centres(rows, height).split(count), strict=True
    ):
        strip.copy_(blend_rows(wide, places)[0])
    return enlarged


def centres(old: int, new: int) -> Tensor:
    """Return the centres of ``new`` pixels along a side that runs from 0 to ``old``."""
    return (torch.arange(new, dtype=torch.float32) + 0.5) * (old / new)


def blend_rows(maps: Tensor, places: Tensor) -> Tensor:
    """Interpolate maps (C, h, w) at K places from 0 to h, in one pass: (C, K, w)."""
    channels, rows, width = maps.shape
    places = (places[:, None] - 0.5).clamp(0, rows - 1)
    neighbours = torch.cat([places, places.ceil()], 1).long()
    neighbours = neighbours + rows * torch.arange(channels).view(-1, 1, 1)
    shares = torch.cat([1 - places.frac(), places.frac()], 1).repeat(channels, 1)
    blended = F.embedding_bag(
        neighbours.view(-1, 2), maps.view(-1, width), mode="sum", per_sample_weights=shares
    )
    return blended.view(channels, -1, width)


def rows_at_once(width: int) -> int:
    """Return the height of a strip that stays in the cache."""
    return max(_PIXELS_IN_CACHE // width, 1)
