"""The F-measure and the E-measure (Fan et al., IJCAI 2018) at each of 256 thresholds."""

import sys

import torch
from torch import Tensor

from cosodkit.metrics.histogram import LEVELS

_BETA_SQUARED = 0.3
_EPSILON = sys.float_info.epsilon


def confusion_curve(by_class: Tensor, values: Tensor) -> Tensor:
    """Count pixels by (predicted class, true class, threshold); threshold 0 marks every pixel."""
    truncated = (values * (LEVELS - 1)).long()
    marked = torch.zeros_like(by_class).index_add_(1, truncated, by_class).flip(1).cumsum(1).flip(1)
    return torch.stack([marked[:, :1] - marked, marked])


def f_measure(confusion: Tensor) -> Tensor:
    """Return the F-measure with beta^2 = 0.3, which is 0 where nothing true is marked."""
    marked, true = confusion[1].sum(0), confusion[:, 1].sum(0)
    return (1 + _BETA_SQUARED) * confusion[1, 1] / (_BETA_SQUARED * true + marked).clamp(min=0.1)


def e_measure(confusion: Tensor) -> Tensor:
    """Return the enhanced alignment. By convention it divides by one less than the pixels."""
    background, foreground = confusion[:, :, 0].sum(0).tolist()
    pixels = background + foreground
    if not (background and foreground):
        return (confusion[0, 0] + confusion[1, 1]) / max(pixels - 1, 1)
    predicted = torch.arange(2)[:, None, None] - confusion[1].sum(0) / pixels
    true = torch.arange(2, dtype=confusion.dtype)[:, None] - foreground / pixels
    alignment = 2 * predicted * true / (predicted**2 + true**2 + _EPSILON)
    return ((alignment + 1) ** 2 / 4 * confusion).sum((0, 1)) / (pixels - 1)
