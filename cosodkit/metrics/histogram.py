"""One pass over the pixels, after which every measure is arithmetic on 2,048 counts."""

import torch
from torch import Tensor

LEVELS = 256


def count_pixels(prediction: Tensor, truth: Tensor) -> Tensor:
    """Count pixels by quadrant, true class and predicted grey level: float64 (4, 2, 256).

    The quadrants meet just past the true object's centroid, as the S-measure needs.
    """
    row, column = (_split_point(truth.sum(axis, dtype=torch.int32)) for axis in (1, 0))
    codes = truth.to(torch.int16).mul_(LEVELS).add_(prediction)
    codes[row:] += 4 * LEVELS
    codes[:, column:] += 2 * LEVELS
    return torch.bincount(codes.flatten(), minlength=8 * LEVELS).view(4, 2, LEVELS).cpu().double()


def stretched_levels(counts: Tensor) -> Tensor:
    """Return each grey level's value once the map is stretched to [0, 1]; a flat one is kept."""
    levels = torch.arange(LEVELS, dtype=torch.float64) / (LEVELS - 1)
    present = levels[counts.sum(0) > 0]
    low, high = present[0], present[-1]
    return levels if low == high else ((levels - low) / (high - low)).clamp(0, 1)


def _split_point(profile: Tensor) -> int:
    moment = int((profile * torch.arange(len(profile), device=profile.device)).sum())
    return round(moment / max(int(profile.sum()), 1)) + 1
