"""The F-measure and the E-measure (Fan et al., IJCAI 2018), at many thresholds at once.

A *class* is a level of the true mask, whose value is given in ``truths``: 0 and 1 for a binary
mask. ``marked`` counts the pixels at or above each threshold (B, class, threshold), and ``totals``
all pixels (B, class, 1).
"""

import sys

import torch
from torch import Tensor

_BETA_SQUARED = 0.3
_EPSILON = sys.float_info.epsilon


def count_marked(by_class: Tensor, first_levels: Tensor) -> Tensor:
    """From counts (B, class, level), count the pixels at or above each of ``first_levels``."""
    below = torch.nn.functional.pad(by_class.cumsum(2), (1, 0))
    return below[..., -1:] - below.take_along_dim(first_levels[:, None], 2)


def adaptive_threshold(by_class: Tensor, values: Tensor) -> Tensor:
    """Return twice each map's mean, but at most 1: (B, 1)."""
    by_level = by_class.sum(1)
    return (2 * (by_level * values).sum(1, True) / by_level.sum(1, True)).clamp(max=1)


def precision_recall_f(
    marked: Tensor, totals: Tensor, truths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return precision, recall and F with beta^2 = 0.3; all are 0 where nothing true is marked."""
    found, true = ((counts * truths[:, None]).sum(1) for counts in (marked, totals))
    claimed = marked.sum(1)
    return (
        found / claimed.clamp(min=_EPSILON),
        found / true.clamp(min=_EPSILON),
        (1 + _BETA_SQUARED) * found / (_BETA_SQUARED * true + claimed).clamp(min=_EPSILON),
    )


def e_measure(marked: Tensor, totals: Tensor, truths: Tensor) -> Tensor:
    """Return the enhanced alignment. By convention it divides by one less than the pixels."""
    pixels = totals.sum(1, True)
    true = truths[:, None] - (totals * truths[:, None]).sum(1, True) / pixels
    share = marked.sum(1, True) / pixels

    def enhanced(predicted: Tensor) -> Tensor:
        return (2 * predicted * true / (predicted**2 + true**2 + _EPSILON) + 1) ** 2 / 4

    total = enhanced(1 - share) * marked + enhanced(-share) * (totals - marked)
    return total.sum(1) / (pixels[:, 0] - 1).clamp(min=1)


def e_measure_of_one_class(marked: Tensor, totals: Tensor) -> Tensor:
    """Return the share of right pixels, which stands for E where a binary mask is empty or full."""
    right = totals[:, 0] - marked[:, 0] + marked[:, 1]
    return right / (totals.sum(1) - 1).clamp(min=1)
