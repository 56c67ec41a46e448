"""Losses on the class that a group is predicted to show."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosodkit.checks import check_floating
from cosodkit.precision import widen
from cosodkit.registry import register_module


@register_module("class_bce_loss")
class ClassBCELoss(nn.Module):
    """Binary cross-entropy against the one-hot label, averaged over groups and classes.

    DeepACG Eq. 7, whose minus between the terms is a slip. There is no softmax.
    """

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Logits (G, L) and class indices (G) -> scalar."""
        _check_labels(logits, labels)
        logits = widen(logits)
        one_hot = F.one_hot(labels.long(), logits.shape[1]).to(logits.dtype)
        return F.binary_cross_entropy_with_logits(logits, one_hot)


@register_module("class_ce_loss")
class ClassCELoss(nn.Module):
    """Softmax cross-entropy, averaged over groups."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Logits (G, L) and class indices (G) -> scalar."""
        _check_labels(logits, labels)
        return F.cross_entropy(widen(logits), labels.long())


def _check_labels(logits: Tensor, labels: Tensor) -> None:
    check_floating(logits, "logits")
    if not isinstance(labels, Tensor):
        raise TypeError(f"labels is a {type(labels).__name__}. Pass torch.tensor(labels).")
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(
            f"logits has shape {tuple(logits.shape)} and labels {tuple(labels.shape)}. "
            "Pass logits (G, L) and one class index for each group, (G,)."
        )
    if labels.is_floating_point() or labels.dtype == torch.bool:
        raise TypeError(f"labels has dtype {labels.dtype}. Pass integer class indices.")
    # Reading values would stall a GPU, whose kernels make this check themselves.
    if labels.is_cpu and ((labels < 0) | (labels >= logits.shape[1])).any():
        raise ValueError(
            f"labels={labels.tolist()} does not fit {logits.shape[1]} classes. Pass indices from "
            f"0 to {logits.shape[1] - 1}, or raise num_classes."
        )
