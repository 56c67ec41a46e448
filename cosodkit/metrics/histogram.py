"""One pass over the pixels, after which every measure is arithmetic on a few thousand counts.

Pixels are counted on their own device. The arithmetic is done on the CPU in float64, which not
every device has, so that all devices give the same figures.
"""

from typing import NamedTuple

import torch
from torch import Tensor

LEVELS = 256
HALF = LEVELS // 2


class Tally(NamedTuple):
    """Counts (quadrant, true class, predicted level), the map's size, and where quadrants meet."""

    counts: Tensor
    size: tuple[int, int]
    split: tuple[int, int]


def count_quadrants(prediction: Tensor, truth: Tensor, offset: int) -> Tally:
    """Count pixels in the S-measure's quadrants, which meet ``offset`` past the centroid."""
    codes = truth.to(torch.int16)
    # Sums in the map's own type are several times faster, and fit unless a side is very long.
    wide_enough = torch.int16 if max(truth.shape) < 2**15 else torch.int32
    row, column = (_centroid(codes.sum(axis, dtype=wide_enough)) + offset for axis in (1, 0))
    codes.mul_(LEVELS).add_(prediction)
    codes[row:].add_(4 * LEVELS)
    codes[:, column:].add_(2 * LEVELS)
    counts = torch.bincount(codes.flatten(), minlength=8 * LEVELS).view(4, 2, LEVELS).cpu()
    return Tally(counts, (truth.shape[0], truth.shape[1]), (row, column))


def count_grey(prediction: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return counts (true level, predicted level) for the true levels that occur, and those."""
    codes = truth.to(torch.int32).mul_(LEVELS).add_(prediction).flatten()
    counts = torch.bincount(codes, minlength=LEVELS**2).view(LEVELS, LEVELS).cpu()
    present = counts.sum(1).nonzero()[:, 0]
    return counts[present].double(), plain_values()[present]


def plain_values() -> Tensor:
    """Return the value in [0, 1] of each grey level."""
    return torch.arange(LEVELS, dtype=torch.float64) / (LEVELS - 1)


def value_range(by_class: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest value (B, 1) in maps with counts (B, class, level)."""
    present = by_class.sum(1) > 0
    return values.where(present, 1).amin(1, True), values.where(present, 0).amax(1, True)


def _centroid(profile: Tensor) -> int:
    profile = profile.to("cpu", torch.int64)
    return round(int(profile @ torch.arange(len(profile))) / max(int(profile.sum()), 1))
