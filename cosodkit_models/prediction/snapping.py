"""Fitting a mask's edges to the picture, at a resolution that the network never saw."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cosodkit_models.prediction.enlarging import blend_rows, centres, enlarge, rows_at_once

_SURE_LOGIT = 2.0
_RADIUS = 3  # in squares of 2 x 2 of the network's pixels
_LEAST_VARIANCE = 0.003
_LEAST_SHARE = 0.02  # of a window, for one side's colour there to count
_GAIN, _MOST_CHANGE = 2.0, 4.0


def snap_to_edges(logits: Tensor, seen: Tensor, picture: Image.Image) -> Tensor:
    """Enlarge ``logits`` (h, w) to an RGB ``picture``, and let its colours settle the edge.

    ``seen`` (3, h, w) is the picture as the network saw it, in bytes. Each pixel's logit gains the
    evidence that its colour is that of the sure object nearby, and not that of the sure
    background. The gain is bounded, and is zero where only one of the two is near.
    """
    width, height = picture.size
    snapped = enlarge(logits, (height, width))
    # Elsewhere no gain could reach 0.
    hopeful = logits > -_MOST_CHANGE
    if not hopeful.any():
        return snapped
    rows, columns = _span(hopeful.any(1)), _span(hopeful.any(0))
    rule = _colour_rule(logits[rows, columns], seen[:, rows, columns].contiguous().float() / 255)
    top, downs = _places_within(rows, logits.shape[0], height)
    left, acrosses = _places_within(columns, logits.shape[1], width)
    if not (len(downs) and len(acrosses)):  # between the pixels of a very narrow picture
        return snapped
    wide = blend_rows(rule.mT.contiguous(), acrosses).mT.contiguous()
    right = left + len(acrosses)
    for places in downs.split(rows_at_once(len(acrosses))):
        evidence, *slopes = blend_rows(wide, places)
        colours = picture.crop((left, top, right, bottom := top + len(places))).split()
        for slope, colour in zip(slopes, colours, strict=True):
            evidence.addcmul_(slope, torch.from_numpy(np.array(colour)), value=1 / 255)
        snapped[top:bottom, left:right] += evidence.clamp_(-_MOST_CHANGE, _MOST_CHANGE)
        top = bottom
    return snapped


def _span(marked: Tensor) -> slice:
    """Return the run from the first marked place to the last, with a window's margin."""
    first, last = marked.nonzero()[[0, -1], 0].tolist()
    margin = 2 * (_RADIUS + 1)
    return slice(max(first - margin, 0) // 2 * 2, min(last + 1 + margin, len(marked)))


def _places_within(span: slice, old: int, new: int) -> tuple[int, Tensor]:
    """Return the first new pixel in a span of the old, and where each lies among its squares."""
    first, stop = (round(end * new / old) for end in (span.start, span.stop))
    return first, (centres(old, new)[first:stop] - span.start) / 2


def _colour_rule(logits: Tensor, seen: Tensor) -> Tensor:
    """Return, for each window, the offset and three slopes of a linear discriminant of colour."""
    sides = (torch.stack([logits, -logits]) - _SURE_LOGIT).sigmoid()
    powers = torch.cat([torch.ones_like(logits[None]), seen, seen.square().sum(0, keepdim=True)])
    sums = _window_means(sides[:, None] * powers)
    share = sums[:, :1]
    mean, square = (sums[:, 1:] / (share + 1e-6)).split([3, 1], dim=1)
    variance = (square - mean.square().sum(1, keepdim=True)).clamp(min=0).mean(0)
    trust = (share / (share + _LEAST_SHARE)).prod(0)
    slopes = _GAIN * trust * (mean[0] - mean[1]) / (variance + _LEAST_VARIANCE)
    return torch.cat([-(slopes * mean.mean(0)).sum(0, keepdim=True), slopes])


def _window_means(maps: Tensor) -> Tensor:
    """Halve the last two axes, and average around each place. Pooling layers take far longer."""
    side = 2 * _RADIUS + 1
    for _ in "hw":
        maps = F.pad(maps, (0, 0, 0, 1)) if maps.shape[-2] % 2 else maps
        pairs = F.pad(maps[..., ::2, :] + maps[..., 1::2, :], (0, 0, _RADIUS, _RADIUS))
        maps = pairs.unfold(-2, side, 1).sum(-1).mT.contiguous()
    return maps / (2 * side) ** 2
