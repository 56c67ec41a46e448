"""Losses on the overlap of a predicted and a true mask."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

from cosodkit.checks import check_fractions
from cosodkit.losses.mask_loss import MaskLoss, Reduction
from cosodkit.names import unknown_name
from cosodkit.registry import register_module

IoUForm: TypeAlias = Literal["product", "minmax"]

# In pixels. It binds only when both masks are all but empty.
_SMALLEST_AREA = 1e-6


def _share_missed(shared: Tensor, whole: Tensor) -> Tensor:
    """Return ``1 - shared / whole``, falling to 0 as both masks become empty."""
    return (whole - shared) / whole.clamp(min=_SMALLEST_AREA)


@register_module("iou_loss", "loss", paper="TopicNet, DeepACG Eq. 8")
class IoULoss(MaskLoss):
    """One minus the soft intersection over union of ``M = sigmoid(logits)`` and the target ``T``.

    ``form="product"`` is ``sum(M T) / sum(M + T - M T)``, which TopicNet's release trains with;
    ``form="minmax"`` is ``sum(min(M, T)) / sum(max(M, T))``, DeepACG Eq. 8. They agree on binary
    targets. On an empty target the loss is flat, so add a cross-entropy to learn from those,
    or set ``empty_area``: the loss there is then ``A / (A + empty_area)``, with ``A = mean(M)``.
    """

    def __init__(
        self, form: IoUForm = "product", reduction: Reduction = "mean", empty_area: float = 0.0
    ) -> None:
        super().__init__(reduction)
        check_fractions(empty_area=empty_area)
        if form not in get_args(IoUForm):
            raise ValueError(unknown_name("form", form, get_args(IoUForm)))
        self.form, self.empty_area = form, empty_area

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        mask = logits.sigmoid()
        shared = (mask * target if self.form == "product" else torch.minimum(mask, target)).sum(1)
        area = target.sum(1)
        slack = (area == 0).to(area.dtype) * (self.empty_area * target.shape[1])
        return _share_missed(shared + slack, mask.sum(1) + area - shared + slack)


@register_module("background_iou_loss", "loss", paper="DCFM")
class BackgroundIoULoss(IoULoss):
    """:class:`IoULoss` of the backgrounds, ``1 - M`` and ``1 - T``. DCFM adds the two losses."""

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        return super().per_image(-logits, 1 - target)


@register_module("dice_loss", "loss", paper="TopicNet Eq. 7")
class DiceLoss(MaskLoss):
    """One minus the soft Dice score ``2 sum(M T) / sum(M + T)``, with ``M = sigmoid(logits)``.

    TopicNet Eq. 7, as printed, is ``(1 + this loss) / 2``.
    """

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        mask = logits.sigmoid()
        return _share_missed(2 * (mask * target).sum(1), mask.sum(1) + target.sum(1))
