"""Cross-entropies over the pixels of a mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.losses.mask_loss import MaskLoss
from cosodkit.registry import register_module


@register_module("bce_loss")
class BCELoss(MaskLoss):
    """Binary cross-entropy, averaged over each image's pixels."""

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)


@register_module("wbce_loss")
class WBCELoss(MaskLoss):
    """Cross-entropy in which an image's object and background weigh the same: DeepACG Eq. 9.

    ``-mean(w T log M + (1 - w)(1 - T) log(1 - M))``, where ``M = sigmoid(logits)`` and ``w`` is the
    share of the image that is background. The paper's minus between the terms is a slip.
    An empty or a full mask would give its only class a weight of zero, so it takes ``w = 1/2``.
    """

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        background = 1 - target.mean(1)
        weight = torch.where((background == 0) | (background == 1), 0.5, background)
        log_mask = F.logsigmoid(logits)
        on_object = (target * log_mask).mean(1)
        on_background = ((1 - target) * (log_mask - logits)).mean(1)
        return -(weight * on_object + (1 - weight) * on_background)
