"""The S-measure (Fan et al., ICCV 2017), from pixel counts."""

import sys

import torch
from torch import Tensor

_EPSILON = sys.float_info.epsilon


def s_measure(counts: Tensor, values: Tensor) -> float:
    """Score counts (quadrant, class, level) whose grey levels stand for ``values``."""
    by_class = counts.sum(0)
    background, foreground = by_class.sum(1).tolist()
    if not (background and foreground):
        mean = float(by_class.sum(0) @ values) / (background + foreground)
        return mean if foreground else 1 - mean
    return max(0.0, float(_object_score(by_class, values) + _region_score(counts, values)) / 2)


def _object_score(by_class: Tensor, values: Tensor) -> Tensor:
    agreement = torch.stack([1 - values, values])
    sizes = by_class.sum(1)
    mean = (by_class * agreement).sum(1) / sizes
    variance = (by_class * (agreement - mean[:, None]) ** 2).sum(1) / (sizes - 1).clamp(min=1)
    return (2 * mean / (mean**2 + 1 + variance.sqrt() + _EPSILON)) @ sizes / sizes.sum()


def _region_score(counts: Tensor, values: Tensor) -> Tensor:
    """Weigh the quadrants' structural similarity by area; an empty quadrant weighs nothing."""
    counts = counts[counts.sum((1, 2)) > 0]
    sizes = counts.sum((1, 2))
    shares = counts / sizes[:, None, None]
    by_level = counts.sum(1) / sizes[:, None]
    x, y = by_level @ values, counts[:, 1].sum(1) / sizes
    dx = (values - x[:, None])[:, None, :]
    dy = (torch.arange(2) - y[:, None])[:, :, None]
    unbiased = sizes / (sizes - 1).clamp(min=1)
    numerator = 4 * x * y * (shares * dx * dy).sum((1, 2)) * unbiased
    denominator = (x**2 + y**2) * (shares * (dx**2 + dy**2)).sum((1, 2)) * unbiased
    similarity = torch.where(denominator == 0, 1.0, numerator / (denominator + _EPSILON))
    return similarity @ sizes / sizes.sum()
