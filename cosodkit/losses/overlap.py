"""Losses on the overlap of a predicted and a true mask."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

from cosodkit.checks import check_fractions
from cosodkit.losses.mask_loss import MaskLoss, Reduction, emptiness
from cosodkit.names import unknown_name
from cosodkit.registry import register_module

IoUForm: TypeAlias = Literal["product", "minmax"]

# In pixels. It binds only when both masks are all but empty.
_SMALLEST_AREA = 1e-6
_EMPTY_AREA = 0.2


class _OverlapLoss(MaskLoss):
    """One minus a ratio of areas, which keeps a gradient on an empty target."""

    def __init__(self, reduction: Reduction = "mean", empty_area: float = _EMPTY_AREA) -> None:
        super().__init__(reduction)
        check_fractions(empty_area=empty_area)
        self.empty_area = empty_area

    def _share_missed(self, shared: Tensor, whole: Tensor, target: Tensor) -> Tensor:
        """Return ``1 - shared / whole``, with ``empty_area`` added to both on an empty target."""
        slack = emptiness(target) * (self.empty_area * target.shape[1])
        return (whole - shared) / (whole + slack).clamp(min=_SMALLEST_AREA)


@register_module("iou_loss", "loss", paper="TopicNet, DeepACG Eq. 8")
class IoULoss(_OverlapLoss):
    """One minus the soft intersection over union of ``M = sigmoid(logits)`` and the target ``T``.

    ``form="product"`` is ``sum(M T) / sum(M + T - M T)``, which TopicNet's release trains with;
    ``form="minmax"`` is ``sum(min(M, T)) / sum(max(M, T))``, DeepACG Eq. 8. They agree on binary
    targets.

    On an empty target the loss is ``A / (A + empty_area)``, with ``A = mean(M)``, which pushes the
    prediction down. That term fades out as a soft target's largest value rises to 0.1.
    ``empty_area=0`` gives the published loss, which has no gradient on an empty target.
    """

    def __init__(
        self,
        form: IoUForm = "product",
        reduction: Reduction = "mean",
        empty_area: float = _EMPTY_AREA,
    ) -> None:
        super().__init__(reduction, empty_area)
        if form not in get_args(IoUForm):
            raise ValueError(unknown_name("form", form, get_args(IoUForm)))
        self.form = form

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        mask = logits.sigmoid()
        shared = (mask * target if self.form == "product" else torch.minimum(mask, target)).sum(1)
        return self._share_missed(shared, mask.sum(1) + target.sum(1) - shared, target)


@register_module("background_iou_loss", "loss", paper="DCFM")
class BackgroundIoULoss(IoULoss):
    """:class:`IoULoss` of the backgrounds, ``1 - M`` and ``1 - T``. DCFM adds the two losses.

    Here ``empty_area`` acts on a full target, and pushes the prediction up.
    """

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        return super().per_image(-logits, 1 - target)


@register_module("dice_loss", "loss", paper="TopicNet Eq. 7")
class DiceLoss(_OverlapLoss):
    """One minus the soft Dice score ``2 sum(M T) / sum(M + T)``, with ``M = sigmoid(logits)``.

    ``empty_area`` is as for :class:`IoULoss`. TopicNet Eq. 7, as printed, is
    ``(1 + this loss) / 2`` with ``empty_area=0``.
    """

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        mask = logits.sigmoid()
        return self._share_missed(2 * (mask * target).sum(1), mask.sum(1) + target.sum(1), target)
