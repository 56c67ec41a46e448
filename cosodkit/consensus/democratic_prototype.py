"""Democratic prototype generation, from DCFM (Yu et al., CVPR 2022)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.consensus.coattention import best_match_scores
from cosodkit.groups import GroupSizes, average_groups, repeat_for_images, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.precision import narrow, without_autocast
from cosodkit.registry import register_module
from cosodkit.tokens import WideLinear, pick, to_maps, to_tokens, unit_length, unit_range


class PrototypeOutput(NamedTuple):
    """Features (N, C, H, W), each group's prototype (G, C), its images' response (N, 1, H, W)."""

    features: Tensor
    prototype: Tensor
    response: Tensor


@register_module("democratic_prototype", "consensus", paper="DCFM")
class DemocraticPrototype(nn.Module):
    """Let each image name one seed, and pool the positions that resemble the group's seeds.

    With ``f = x + W x`` and ``u`` its unit vectors::

        s[n, p]     = sum_m max_q <Q f[n, p], K f[m, q]>             as in GAM
        seed[n]     = u[n, argmax_p s[n, p]]
        response[n] = minmax_p(mean_m rho(<u[n, p], seed[m]>))
        prototype   = mean over n and p of response f
        features    = f * prototype + response f

    As in the authors' release, ``rho`` is the identity in training and a ReLU in eval mode. Of
    tied seeds one is taken, where the release adds them up. Q and K act only through the argmax and
    can get no gradient, so they are frozen. The block computes in float32 or wider.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        check_counts(channels=channels)
        self.residual = WideLinear(channels, channels)
        self.query = WideLinear(channels, channels).requires_grad_(False)
        self.key = WideLinear(channels, channels).requires_grad_(False)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> PrototypeOutput:
        """(N, C, H, W) -> features, prototype and response."""
        check_maps(features, self.residual.in_features)
        sizes = resolve_group_sizes(group_sizes, len(features))
        tokens = to_tokens(features)
        tokens = tokens + self.residual(tokens)
        with without_autocast(features.device):
            response = unit_range(torch.cat([self._votes(group) for group in tokens.split(sizes)]))
        maps, response = to_maps(tokens, features), to_maps(response, features)
        weighted = maps * response
        prototype = average_groups(weighted.mean((2, 3)), sizes)
        fused = torch.addcmul(weighted, maps, repeat_for_images(prototype, sizes))
        return PrototypeOutput(*(narrow(x, features.dtype) for x in (fused, prototype, response)))

    def _votes(self, group: Tensor) -> Tensor:
        """Return each position's mean likeness to one group's seeds, (N, P, 1)."""
        with torch.no_grad():
            chosen = best_match_scores(self.query(group), self.key(group)).argmax(1, keepdim=True)
        unit = unit_length(group)
        seeds = pick(unit, chosen)[:, 0]
        if self.training:
            return unit @ seeds.mean(0)[:, None]
        return torch.stack([matmul(image, seeds.T).relu().mean(1, keepdim=True) for image in unit])
