"""The self-contrastive loss of DCFM (Yu et al., CVPR 2022)."""

from torch import Tensor, nn

from cosodkit.checks import check_floating
from cosodkit.precision import widen
from cosodkit.registry import register_module

_EPSILON = 1e-5


@register_module("self_contrastive_loss", "loss", paper="DCFM")
class SelfContrastiveLoss(nn.Module):
    """Pull a group's prototype to that of its objects alone, and push it from its background's.

    With ``c(a, b) = (1 + <a, b> / (|a| |b| + eps)) / 2`` and ``eps = 1e-5``::

        -log(c(prototype, foreground) + eps) - log(1 - c(prototype, background) + eps)

    averaged over groups. DCFM gets the three from one :class:`cosodkit.DemocraticPrototype`, run on
    the features, and on their :class:`cosodkit.MaskGate` by the target and by its complement.
    """

    def forward(self, prototype: Tensor, foreground: Tensor, background: Tensor) -> Tensor:
        """Three times (G, C) -> scalar."""
        named = {"prototype": prototype, "foreground": foreground, "background": background}
        for name, vectors in named.items():
            check_floating(vectors, name)
            if vectors.ndim != 2 or vectors.shape != prototype.shape or not vectors.numel():
                raise ValueError(
                    f"{name} has shape {tuple(vectors.shape)}. Pass three prototypes of one "
                    "shape, (G, C)."
                )
        pulled, pushed = _likeness(prototype, foreground), _likeness(prototype, background)
        return -((pulled + _EPSILON).log() + (1 - pushed + _EPSILON).log()).mean()


def _likeness(one: Tensor, other: Tensor) -> Tensor:
    one, other = widen(one), widen(other)
    return (1 + (one * other).sum(1) / (one.norm(dim=1) * other.norm(dim=1) + _EPSILON)) / 2
