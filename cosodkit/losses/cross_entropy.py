"""Cross-entropies over the pixels of a mask."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.losses.mask_loss import MaskLoss, Reduction, emptiness
from cosodkit.registry import register_module


@register_module("bce_loss", "loss")
class BCELoss(MaskLoss):
    """Binary cross-entropy, averaged over each image's pixels."""

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)


@register_module("wbce_loss", "loss", paper="DeepACG Eq. 9")
class WBCELoss(MaskLoss):
    """Cross-entropy in which an image's object and background weigh the same: DeepACG Eq. 9.

    ``-mean(w T log M + (1 - w)(1 - T) log(1 - M))``, where ``M = sigmoid(logits)`` and ``w`` is the
    share of the image that is background. The paper's minus between the terms is a slip.
    An empty or a full mask would give its only class a weight of zero, so it takes ``w = 1/2``.
    A soft target that is all but empty or full, within 0.1, gets a weight between the two.
    """

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        background = 1 - target.mean(1)
        one_class = emptiness(target) + emptiness(1 - target)
        weight = background + one_class * (0.5 - background)
        log_mask = F.logsigmoid(logits)
        on_object = (target * log_mask).mean(1)
        on_background = ((1 - target) * (log_mask - logits)).mean(1)
        return -(weight * on_object + (1 - weight) * on_background)


@register_module("focal_loss", "loss", paper="GCoNet")
class FocalLoss(MaskLoss):
    """Cross-entropy that discounts easy pixels: ``-mean((1 - p)^gamma log p)``.

    ``p`` is the probability given to the target's label; for a soft target, ``-log p`` is the
    binary cross-entropy. The two labels weigh the same.
    """

    def __init__(self, gamma: float = 2.0, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        if not 0 <= gamma < math.inf:
            raise ValueError(f"gamma={gamma!r} is not valid. Pass a number from 0 up.")
        self.gamma = gamma

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        surprise = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        # Powers below 1 have no gradient at zero.
        doubt = (-torch.expm1(-surprise)).clamp(min=torch.finfo(logits.dtype).eps)
        return (doubt**self.gamma * surprise).mean(1)
