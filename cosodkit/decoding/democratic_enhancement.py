"""Democratic feature enhancement, from DCFM (Yu et al., CVPR 2022)."""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_positive
from cosodkit.matmul import matmul
from cosodkit.precision import narrow, without_autocast
from cosodkit.registry import register_module
from cosodkit.tokens import WideLinear, to_maps, to_tokens


@register_module("democratic_enhancement", "decoding", paper="DCFM")
class DemocraticEnhancement(nn.Module):
    """Attend within each image, and amplify the weak positive links that softmax would drown.

    With ``t = ReLU(W x)``, and Q, K and V each two linear layers::

        A[p, q] = <Q t[p], K t[q]> / sqrt(C)
        w[p, q] = (the place of A[p, q] in its row, from 1 for the largest)^power if A >= 0, else 1
        out[p]  = t[p] + sum_q w[p, q] softmax_q(A)[p, q] V t[q]

    As published, **the gain grows with the cube of the number of positions**. At 14 x 14 a new
    block's results run to thousands, which saturates a decoder that has no norm layer.
    ``renormalize=True`` scales each row of ``w softmax(A)`` to sum to 1.

    The block computes in float32 or wider, and a float16 result saturates rather than overflows.
    K's biases cancel in the softmax and can get no gradient, so they are frozen.
    """

    def __init__(self, channels: int, power: float = 3.0, renormalize: bool = False) -> None:
        super().__init__()
        check_counts(channels=channels)
        check_positive(power=power)
        self.power, self.renormalize = power, renormalize
        self.embed = WideLinear(channels, channels)
        self.query, self.key, self.value = (
            nn.Sequential(WideLinear(channels, channels), WideLinear(channels, channels))
            for _ in range(3)
        )
        for layer in self.key:
            layer.get_parameter("bias").requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(features, self.embed.in_features)
        tokens = self.embed(to_tokens(features)).relu()
        with without_autocast(features.device):
            affinity = matmul(self.query(tokens) * tokens.shape[2] ** -0.5, self.key(tokens).mT)
            attention = affinity.softmax(2) * self._amplification(affinity.detach())
            if self.renormalize:
                attention = attention / attention.sum(2, keepdim=True)
            enhanced = tokens + matmul(attention, self.value(tokens))
        return to_maps(narrow(enhanced, features.dtype), features)

    def _amplification(self, affinity: Tensor) -> Tensor:
        order = affinity.argsort(dim=2, descending=True, stable=True)
        places = torch.arange(1, order.shape[2] + 1, dtype=affinity.dtype, device=order.device)
        gains = torch.empty_like(affinity).scatter_(2, order, (places**self.power).expand_as(order))
        return gains.masked_fill_(affinity < 0, 1.0)
