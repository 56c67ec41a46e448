"""What every loss on masks shares."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor, nn

from cosodkit.checks import check_maps, check_masks, check_same_images
from cosodkit.names import unknown_name
from cosodkit.precision import widen
from cosodkit.resize import resize_pixels

Reduction: TypeAlias = Literal["mean", "sum"]

# Resizing, rounding and label smoothing leave values below this in a target that shows nothing.
_FAINTEST_OBJECT = 0.1


def float_target(target: Tensor) -> Tensor:
    """Check a target (N, 1, H, W), which may be boolean, and return it as floats."""
    if isinstance(target, Tensor) and target.dtype == torch.bool:
        target = target.float()
    check_masks(target, "target")
    return target


def emptiness(target: Tensor) -> Tensor:
    """Return (N) for targets (N, pixels): 1 if all zero, falling to 0 as the peak reaches 0.1."""
    return (1 - target.amax(1) / _FAINTEST_OBJECT).clamp(0, 1)


class MaskLoss(nn.Module):
    """Resizes one logit map, or each of a list, to the target, and adds up their losses.

    ``reduction`` takes the mean or the sum over images.
    """

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__()
        if reduction not in get_args(Reduction):
            raise ValueError(unknown_name("reduction", reduction, get_args(Reduction)))
        self.reduction = reduction

    def forward(self, logits: Tensor | Sequence[Tensor], target: Tensor) -> Tensor:
        """Logits (N, 1, h, w), or a list of them, and a target (N, 1, H, W) in [0, 1] -> scalar."""
        outputs = [logits] if isinstance(logits, Tensor) else list(logits)
        if not outputs:
            raise ValueError("logits is an empty list. Pass at least one map (N, 1, H, W).")
        target = float_target(target)
        losses = []
        for output in outputs:
            check_maps(output, 1, "logits")
            check_same_images(logits=output, target=target)
            resized = resize_pixels(widen(output), target.shape[2:]).flatten(1)
            losses.append(self.per_image(resized, target.to(resized.dtype).flatten(1)))
        total = torch.stack(losses).sum(0)
        return total.mean() if self.reduction == "mean" else total.sum()

    def per_image(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss (N) of logits and targets that are both (N, pixels)."""
        raise NotImplementedError
