"""Losses on the class that a group, or each of its images, is predicted to show."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.checks import check_floating
from cosodkit.groups import GroupSizes, repeat_for_images, resolve_group_sizes
from cosodkit.precision import widen
from cosodkit.registry import register_module


@register_module("class_bce_loss", "loss", paper="DeepACG Eq. 7")
class ClassBCELoss(nn.Module):
    """Binary cross-entropy against the one-hot label, averaged over rows and classes.

    DeepACG Eq. 7, whose minus between the terms is a slip. There is no softmax.
    """

    def forward(self, logits: Tensor, labels: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """Logits (G, L) or (N, L), and class indices (G) -> scalar."""
        labels = _label_of_each_row(logits, labels, group_sizes)
        logits = widen(logits)
        one_hot = F.one_hot(labels.long(), logits.shape[1]).to(logits.dtype)
        return F.binary_cross_entropy_with_logits(logits, one_hot)


@register_module("class_ce_loss", "loss", paper="GCoNet")
class ClassCELoss(nn.Module):
    """Softmax cross-entropy, averaged over the rows of the logits."""

    def forward(self, logits: Tensor, labels: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """Logits (G, L) or (N, L), and class indices (G) -> scalar."""
        labels = _label_of_each_row(logits, labels, group_sizes)
        return F.cross_entropy(widen(logits), labels.long())


def _label_of_each_row(logits: Tensor, labels: Tensor, group_sizes: GroupSizes) -> Tensor:
    check_floating(logits, "logits")
    if not isinstance(labels, Tensor):
        raise TypeError(f"labels is a {type(labels).__name__}. Pass torch.tensor(labels).")
    by_image = logits.ndim == 2 and labels.ndim == 1 and len(logits) > len(labels)
    if by_image and len(sizes := resolve_group_sizes(group_sizes, len(logits))) == len(labels):
        labels = repeat_for_images(labels[:, None], sizes).flatten()
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(
            f"logits has shape {tuple(logits.shape)} and labels {tuple(labels.shape)}. "
            "Pass logits (G, L) or (N, L), and one class index for each group, (G,)."
        )
    if labels.is_floating_point() or labels.dtype == torch.bool:
        raise TypeError(f"labels has dtype {labels.dtype}. Pass integer class indices.")
    # Reading values would stall a GPU, whose kernels make this check themselves.
    if labels.is_cpu and ((labels < 0) | (labels >= logits.shape[1])).any():
        raise ValueError(
            f"labels={labels.tolist()} does not fit {logits.shape[1]} classes. Pass indices from "
            f"0 to {logits.shape[1] - 1}, or raise num_classes."
        )
    return labels
