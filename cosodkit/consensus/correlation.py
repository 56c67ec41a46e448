"""Correlation with the group's masked foregrounds.

From ICNet (Jin et al., NeurIPS 2020) and CoRP (Zhu et al., TPAMI 2023). These blocks have no
weights and compute in float32 or wider. ``masks`` are in [0, 1], at any size. ``u`` stands for the
features at unit length.
"""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps, check_masks, check_same_images
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.precision import widen, without_autocast
from cosodkit.registry import register_module
from cosodkit.resize import resize_features
from cosodkit.tokens import pick, to_maps, to_tokens, unit_length, unit_range

_IMAGES_AT_ONCE = 16


@register_module("masked_average_pooling", "decoding", paper="ICNet")
class MaskedAveragePooling(nn.Module):
    """Describe each image's foreground by one unit vector: ``v = unit(mean_p masks[p] u[p])``."""

    def forward(self, features: Tensor, masks: Tensor) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) -> (N, C)."""
        _, pooled = _unit_and_pooled(features, masks)
        return unit_length(pooled)[:, 0].to(features.dtype)


@register_module("correlation_fusion", "consensus", paper="ICNet")
class CorrelationFusion(nn.Module):
    """Point at what resembles the foregrounds that the group agrees on.

    With ``v`` from :class:`cosodkit.MaskedAveragePooling`::

        c[n, m] = <u[n, p], v[m]>, scaled to unit length over p
        w[n, m] = softmax_m(sum_k <c[n, m], c[n, k]>)
        A[n]    = minmax_p(sum_m w[n, m] c[n, m])

    The sum over k makes ``w`` sharper as the group grows.
    """

    def forward(self, features: Tensor, masks: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) -> attention (N, 1, H, W) in [0, 1]."""
        unit, pooled = _unit_and_pooled(features, masks)
        sizes = resolve_group_sizes(group_sizes, len(features))
        groups = zip(unit.split(sizes), pooled.split(sizes), strict=True)
        with without_autocast(features.device):
            attention = torch.cat([_fuse(*group, by_agreement=True) for group in groups])
        return to_maps(attention, features).to(features.dtype)


@register_module("rearranged_self_correlation", "decoding", paper="ICNet")
class RearrangedSelfCorrelation(nn.Module):
    """Describe each position by its cosines with the image's positions, most attended first.

    ``F[j, p] = A[p] <u[sigma(j)], u[p]>``, where ``sigma(j)`` has the j-th largest attention A.
    As published there is a channel for each position, which **ties a network to one map size**.
    ``count`` lifts that: it keeps so many evenly spaced ranks.
    """

    def __init__(self, count: int | None = None) -> None:
        super().__init__()
        if count is not None:
            check_counts(count=count)
        self.count = count

    def forward(self, features: Tensor, attention: Tensor) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) in [0, 1] -> (N, H W or count, H, W)."""
        unit, weights = _unit_and_weights(features, attention, "attention")
        order = weights[..., 0].argsort(dim=1, descending=True, stable=True)
        if self.count is not None:
            ranks = torch.arange(self.count, device=order.device) * order.shape[1] // self.count
            order = order[:, ranks]
        with without_autocast(features.device):
            correlations = matmul(unit * weights, pick(unit, order).mT)
        return to_maps(correlations, features).to(features.dtype)


@register_module("co_representation", "consensus", paper="CoRP")
class CoRepresentation(nn.Module):
    """Describe each position by its cosines with the group's ``count`` most typical positions.

    With ``c`` as in :class:`cosodkit.CorrelationFusion`::

        proxy      = mean over n and p of masks[n, p] u[n, p]
        k[j]       = the u[n, p] of the whole group with the j-th largest <u[n, p], proxy>
        A[n]       = minmax_p(sum_m c[n, m])
        F[n, j, p] = A[n, p] <k[j], u[n, p]>

    All of ``k`` may come from one image. A group needs at least ``count`` positions in all.
    """

    def __init__(self, count: int = 32) -> None:
        super().__init__()
        check_counts(count=count)
        self.count = count

    def forward(self, features: Tensor, masks: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) and (N, 1, h, w) -> (N, count, H, W)."""
        unit, pooled = _unit_and_pooled(features, masks)
        sizes = resolve_group_sizes(group_sizes, len(features))
        if (positions := min(sizes) * unit.shape[1]) < self.count:
            raise ValueError(
                f"A group has {positions} positions in all, too few to pick count={self.count}. "
                "Lower count, or pass larger maps."
            )
        groups = zip(unit.split(sizes), pooled.split(sizes), strict=True)
        with without_autocast(features.device):
            correlations = torch.cat([self._purify(*group) for group in groups])
        return to_maps(correlations, features).to(features.dtype)

    def _purify(self, unit: Tensor, pooled: Tensor) -> Tensor:
        pool = unit.flatten(0, 1)
        chosen = (pool.detach() @ pooled.detach().mean((0, 1))).topk(self.count).indices
        cosines = matmul(pool, pool[chosen].T).unflatten(0, unit.shape[:2])
        return cosines * _fuse(unit, pooled, by_agreement=False)


def _unit_and_weights(features: Tensor, masks: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Return ``u`` (N, P, C), and the masks at its positions (N, P, 1)."""
    check_maps(features)
    check_masks(masks, name)
    check_same_images(features=features, **{name: masks})
    unit = unit_length(to_tokens(widen(features)))
    return unit, to_tokens(resize_features(masks.to(unit.dtype), features.shape[2:]))


def _unit_and_pooled(features: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``u`` (N, P, C), and its masked mean (N, 1, C)."""
    unit, weights = _unit_and_weights(features, masks, "masks")
    with without_autocast(features.device):
        return unit, weights.mT @ unit / unit.shape[1]


def _fuse(unit: Tensor, pooled: Tensor, by_agreement: bool) -> Tensor:
    """Return one group's attention (N, P, 1), never holding the maps of all pairs at inference."""
    foregrounds, fused = unit_length(pooled)[:, 0], []
    for images in unit.split(_IMAGES_AT_ONCE):
        cosines = matmul(images.flatten(0, 1), foregrounds.T).unflatten(0, images.shape[:2])
        maps = unit_length(cosines.mT)
        total = maps.sum(1, keepdim=True)
        fused.append((total @ maps.mT).softmax(2) @ maps if by_agreement else total)
    return unit_range(torch.cat(fused).mT)
