"""The contrastive loss of TopicNet (Tan et al., 2022), section 3.3."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from cosodkit.checks import check_level_widths, check_levels, check_positive
from cosodkit.decoding.layers import convolve_gated
from cosodkit.groups import (
    GroupSizes,
    check_group_vectors,
    check_several_groups,
    resolve_group_sizes,
)
from cosodkit.precision import widen, without_autocast
from cosodkit.registry import register_module
from cosodkit.resize import resize_features


@register_module("contrastive_loss", "loss", paper="TopicNet 3.3")
class ContrastiveLoss(nn.Module):
    """Pull a group's gated levels together, and push them from those gated by other groups.

    Each level has a head ``h``, owned by this loss, that turns a gated group ``x * e`` into one
    vector. Group j's anchor is ``h(x_j * e_j)`` at the last level, and its positives are the same
    at the other levels (with one level, the anchor itself). Its negatives are

    1. the other groups' anchors (Eq. 2);
    2. ``h(x_j * e_k)`` for all j != k, at every level (Eq. 3);
    3. with exactly two groups, also ``h(x_j * (e_j + e_k))`` (Eq. 4).

    The loss is Eq. 6 on cosines over ``temperature``, summed over groups and positives.

    The vectors pair the n-th images of different groups, so groups are cut to the shortest, and
    the loss **depends on the order of the images**.
    """

    exempt_from: ClassVar = {"order_equivariance": "it pairs the n-th images of different groups"}

    def __init__(self, channels: Sequence[int], temperature: float = 0.07) -> None:
        super().__init__()
        check_level_widths(channels, at_least=1)
        check_positive(temperature=temperature)
        self.channels, self.temperature = list(channels), temperature
        self.heads = nn.ModuleList(_Head(level) for level in channels)

    def forward(
        self, levels: Sequence[Tensor], consensus: Sequence[Tensor], group_sizes: GroupSizes = None
    ) -> Tensor:
        """Ungated maps (N, C, H, W) and vectors (G, C) for each level, fine first -> scalar."""
        check_levels(levels, self.channels)
        sizes = resolve_group_sizes(group_sizes, len(levels[0]))
        self._check_consensus(consensus, sizes)
        own, mixed = [], []
        for head, level, vectors in zip(self.heads, levels, consensus, strict=True):
            if min(sizes) < max(sizes):
                level = torch.cat([group[: min(sizes)] for group in level.split(sizes)])
            matched, mismatched = head(level, vectors, levels[-1].shape[2:])
            own.append(matched)
            mixed.append(mismatched)
        with without_autocast(levels[0].device):
            return self._contrast(own[-1], torch.stack(own[:-1] or own), torch.cat(mixed))

    def _contrast(self, anchors: Tensor, positives: Tensor, mixed: Tensor) -> Tensor:
        anchor_logits = anchors / self.temperature
        negatives = anchor_logits @ torch.cat([anchors, mixed]).T
        itself = torch.eye(*negatives.shape, dtype=torch.bool, device=negatives.device)
        negative = negatives.masked_fill(itself, -torch.inf).logsumexp(1)
        positive = (positives * anchor_logits).sum(2)
        return (torch.logaddexp(positive, negative) - positive).sum()

    def _check_consensus(self, consensus: Sequence[Tensor], sizes: list[int]) -> None:
        check_several_groups(sizes, "contrastive")
        if isinstance(consensus, Tensor) or len(consensus) != len(self.channels):
            raise ValueError(
                f"consensus is a {type(consensus).__name__} of length {len(consensus)}. Pass a "
                f"list with a tensor (G, C) for each of the {len(self.channels)} levels."
            )
        for index, (vectors, width) in enumerate(zip(consensus, self.channels, strict=True)):
            check_group_vectors(vectors, len(sizes), width, f"consensus[{index}]")


class _Head(nn.Module):
    """A 3x3 convolution to C/4, ReLU, a 1x1 convolution to one channel and a sigmoid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(channels, max(channels // 4, 1), 3, padding=1)
        self.output = nn.Conv2d(self.hidden.out_channels, 1, 1)

    def forward(self, level: Tensor, vectors: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return unit vectors for each group under its own gate, and for routes 2 and 3."""
        groups = range(len(vectors))
        gated = [each.chunk(len(groups)) for each in convolve_gated(self.hidden, level, vectors)]
        responses = [gated[j][j] for j in groups]
        responses += [gated[k][j] for j in groups for k in groups if j != k]
        if len(groups) == 2:  # by linearity, route 3 is a sum of two results at hand
            responses += [gated[0][j] + gated[1][j] for j in groups]
        hidden = torch.cat(responses)
        assert self.hidden.bias is not None
        hidden = hidden.add_(self.hidden.bias[:, None, None]).relu_()
        maps = resize_features(widen(self.output(hidden)).sigmoid(), size)
        unit = F.normalize(rearrange(maps, "(v n) 1 h w -> v (n h w)", v=len(responses)), dim=1)
        return unit[: len(groups)], unit[len(groups) :]
