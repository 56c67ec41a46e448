"""Fitting a mask's edges to the picture, at a resolution that the network never saw."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.resize import resize_pixels

_SURE_LOGIT = 2.0
_RADIUS = 3  # in squares of 2 x 2 of the network's pixels
_LEAST_VARIANCE = 0.003
_LEAST_SHARE = 0.02  # of a window, for one side's colour there to count
_GAIN, _MOST_CHANGE = 2.0, 4.0
_PIXELS_AT_ONCE = 2**17


def snap_to_edges(logits: Tensor, seen: Tensor, picture: Tensor) -> Tensor:
    """Enlarge ``logits`` (h, w) to ``picture`` (3, H, W), and let its colours settle the edge.

    ``seen`` (3, h, w) is the picture as the network saw it; both are bytes. Each pixel's logit
    gains the evidence that its colour is that of the sure object nearby, and not that of the sure
    background. The gain is bounded, and is zero where only one of the two is near.
    """
    height, width = picture.shape[1:]
    rule = resize_pixels(_colour_rule(logits[None, None], seen[None] / 255), logits.shape)
    rows = min(len(logits), height)
    wide = resize_pixels(torch.cat([logits[None, None], rule], 1), (rows, width))[0].contiguous()
    # The rest of the bilinear resizing is done a strip at a time, which stays in the cache.
    places = (torch.arange(height, device=logits.device) + 0.5) * (rows / height) - 0.5
    snapped, count = logits.new_empty(height, width), max(_PIXELS_AT_ONCE // width, 1)
    for place, colours, strip in zip(
        places.clamp(0, rows - 1).split(count),
        picture.split(count, dim=1),
        snapped.split(count),
        strict=True,
    ):
        above, below = (wide.index_select(1, at.long()) for at in (place, place.ceil()))
        plain, evidence, *slopes = above.lerp_(below, place.frac()[:, None])
        for slope, colour in zip(slopes, colours, strict=True):
            evidence.addcmul_(slope, colour, value=1 / 255)
        torch.add(plain, evidence.clamp_(-_MOST_CHANGE, _MOST_CHANGE), out=strip)
    return snapped


def _colour_rule(logits: Tensor, seen: Tensor) -> Tensor:
    """Return, for each window, the offset and three slopes of a linear discriminant of colour."""
    sides = (torch.cat([logits, -logits]) - _SURE_LOGIT).sigmoid()
    powers = torch.cat([torch.ones_like(logits), seen, seen.square().sum(1, keepdim=True)], 1)
    sums = F.avg_pool2d(sides * powers, 2, ceil_mode=True)
    for window in ((2 * _RADIUS + 1, 1), (1, 2 * _RADIUS + 1)):
        weights = sums.new_full((5, 1, *window), 1 / (2 * _RADIUS + 1))
        sums = F.conv2d(sums, weights, padding="same", groups=5)
    share = sums[:, :1]
    mean, square = (sums[:, 1:] / (share + 1e-6)).split([3, 1], dim=1)
    variance = (square - mean.square().sum(1, keepdim=True)).clamp(min=0).mean(0)
    trust = (share / (share + _LEAST_SHARE)).prod(0)
    slopes = _GAIN * trust * (mean[0] - mean[1]) / (variance + _LEAST_VARIANCE)
    return torch.cat([-(slopes * mean.mean(0)).sum(0, keepdim=True), slopes])[None]
