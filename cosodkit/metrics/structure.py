"""The S-measure (Fan et al., ICCV 2017), from pixel counts."""

import sys

import torch
from torch import Tensor

_EPSILON = sys.float_info.epsilon


def s_measure(counts: Tensor, values: Tensor, flat_score: Tensor | float = 1.0) -> Tensor:
    """Score counts (B, quadrant, class, level) whose grey levels stand for ``values`` (B, level).

    ``flat_score`` (B, quadrant) goes to a quadrant in which both maps are constant.
    """
    by_class = counts.sum(1)
    sizes = by_class.sum(2)
    mean = (by_class.sum(1) * values).sum(1) / sizes.sum(1)
    mixed = (_object_score(by_class, values) + _region_score(counts, values, flat_score)) / 2
    return mixed.clamp(min=0).where(sizes[:, 0] > 0, mean).where(sizes[:, 1] > 0, 1 - mean)


def _object_score(by_class: Tensor, values: Tensor) -> Tensor:
    agreement = torch.stack([1 - values, values], 1)
    sizes = by_class.sum(2)
    mean = (by_class * agreement).sum(2) / sizes.clamp(min=1)
    variance = (by_class * (agreement - mean[..., None]) ** 2).sum(2) / (sizes - 1).clamp(min=1)
    return _weighted_mean(2 * mean / (mean**2 + 1 + variance.sqrt() + _EPSILON), sizes)


def _region_score(counts: Tensor, values: Tensor, flat_score: Tensor | float) -> Tensor:
    """Weigh the quadrants' structural similarity by area; an empty quadrant weighs nothing."""
    by_level = counts.sum(2)
    sizes = by_level.sum(2)
    # Dividing first makes the mean of a constant quadrant exact, and so its variance 0.
    x = (by_level / sizes[..., None].clamp(min=1) * values[:, None]).sum(2)
    y = counts[:, :, 1].sum(2) / sizes.clamp(min=1)
    dx = values[:, None] - x[..., None]
    freedom = (sizes - 1).clamp(min=1)
    variances = ((by_level * dx**2).sum(2) + sizes * y * (1 - y)) / freedom
    covariance = ((counts[:, :, 1] - by_level * y[..., None]) * dx).sum(2) / freedom
    denominator = (x**2 + y**2) * variances
    similarity = 4 * x * y * covariance / (denominator + _EPSILON)
    return _weighted_mean(similarity.where(denominator > 0, flat_score), sizes)


def _weighted_mean(scores: Tensor, sizes: Tensor) -> Tensor:
    return (scores * sizes).sum(1) / sizes.sum(1)
