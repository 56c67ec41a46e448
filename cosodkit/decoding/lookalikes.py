"""Smoothing maps over the positions of one image that look alike."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps, check_positive, check_same_images
from cosodkit.matmul import matmul
from cosodkit.precision import widen, without_autocast
from cosodkit.registry import register_module
from cosodkit.resize import resize_features
from cosodkit.tokens import to_maps, to_tokens, unit_length

_LEAST_WEIGHT = 1e-3
_CPU_IMAGES_AT_ONCE = 1


@register_module("lookalike_mean", "decoding")
class LookalikeMean(nn.Module):
    """Average maps over the foreground positions whose features resemble each position's.

    With ``w = sigmoid(logits)``, and for each temperature t::

        k[p, q] = w[q] exp((cos(x[p], x[q]) - 1) / t)
        out[p]  = sum_q k[p, q] maps[q] / (sum_q k[p, q] + 0.001)

    The means for each temperature come first, and ``w`` last. Evidence for one part of an object
    so reaches its other parts, by a rule that has no weights and knows no class.
    """

    def __init__(self, temperatures: Sequence[float] = (0.1, 0.25)) -> None:
        super().__init__()
        if not temperatures:
            raise ValueError("temperatures is empty. Pass one or more positive numbers.")
        for temperature in temperatures:
            check_positive(temperatures=temperature)
        self.temperatures = tuple(temperatures)

    def forward(self, features: Tensor, maps: Tensor, logits: Tensor) -> Tensor:
        """(N, C, h, w), (N, D, H, W) and (N, 1, h', w') -> (N, T D + 1, H, W)."""
        check_maps(features)
        check_maps(maps, name="maps")
        check_maps(logits, 1, "logits")
        check_same_images(features=features, maps=maps, logits=logits)
        with without_autocast(features.device):
            tokens, values, weights = (
                to_tokens(resize_features(widen(each), maps.shape[2:]))
                for each in (features, maps, logits)
            )
            weights = weights.sigmoid()
            weighted = torch.cat([values * weights, weights], dim=2)
            count = _CPU_IMAGES_AT_ONCE if features.is_cpu else len(features)
            means = torch.cat(list(map(self._means, tokens.split(count), weighted.split(count))))
        return to_maps(torch.cat([means, weights], dim=2), maps).to(maps.dtype)

    def _means(self, tokens: Tensor, weighted: Tensor) -> Tensor:
        unit = unit_length(tokens)
        distances = matmul(unit, unit.mT) - 1
        means = []
        for temperature in self.temperatures:
            kernel = (distances * (math.log2(math.e) / temperature)).exp2_()
            sums = matmul(kernel, weighted)
            means.append(sums[..., :-1] / (sums[..., -1:] + _LEAST_WEIGHT))
        return torch.cat(means, dim=2)
