"""Evidence that a position shows what the rest of its group has in the foreground."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_fractions, check_maps, check_same_images
from cosodkit.groups import GroupSizes, resolve_group_sizes
from cosodkit.matmul import matmul
from cosodkit.precision import widen, without_autocast
from cosodkit.registry import register_module
from cosodkit.resize import resize_features
from cosodkit.tokens import to_maps, to_tokens, unit_length

_LEAST_WEIGHT = 1e-4
_TEMPERATURE = 0.1
_IMAGES_AT_ONCE = 16


@register_module("foreground_cues", "consensus")
class ForegroundCues(nn.Module):
    """Compare each position with the foreground that the group's other images are thought to have.

    The foreground is ``sigmoid(logits)``. Three agreements are measured as cosines:

    1. with the mean of the other images' foregrounds;
    2. with the best of each other image's ``grid`` x ``grid`` foreground regions, averaged;
    3. the same under a soft maximum over the images, for objects that come in several kinds.

    Each is given as it is, less the image's peak, and over the group's typical peak; the image's
    peak is given over the typical peak and as a z-score. With the cosines to the image's own
    foreground and the others' background, the foreground itself and 1/N, that makes 19 maps.
    They say nothing of what the object is, so what is learnt from them carries to unseen classes.

    In training, ``jitter`` weakens the cosines by a random share, up to that much for each group
    and half as much for each image. Real groups are less alike than those of a fine-grained set.
    """

    def __init__(self, grid: int = 4, jitter: float = 0.0) -> None:
        super().__init__()
        check_counts(grid=grid)
        check_fractions(jitter=jitter)
        self.grid, self.jitter = grid, jitter

    def forward(self, features: Tensor, logits: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, h, w) and (N, 1, H, W) -> (N, 19, H, W)."""
        check_maps(features)
        check_maps(logits, 1, "logits")
        check_same_images(features=features, logits=logits)
        sizes = resolve_group_sizes(group_sizes, len(features))
        with without_autocast(features.device):
            unit = unit_length(to_tokens(resize_features(widen(features), logits.shape[2:])))
            cues = self._cues(unit, logits.to(unit.dtype).sigmoid() + _LEAST_WEIGHT, sizes)
        return to_maps(cues, logits).to(features.dtype)

    def _cues(self, unit: Tensor, foreground: Tensor, sizes: list[int]) -> Tensor:
        weights = to_tokens(foreground)
        members = torch.block_diag(*(unit.new_ones(size, size) for size in sizes))
        # An image that seems to lack the object has little say.
        votes = members * weights.amax((1, 2))
        others = _shares(votes * (1 - torch.eye(len(unit), device=unit.device)))

        sides = torch.cat([weights, 1 + 2 * _LEAST_WEIGHT - weights], dim=2)
        own = unit_length(sides.mT @ unit)
        shared = unit_length((others @ own.flatten(1)).view_as(own))
        to_shared, to_background, to_own = (unit @ torch.cat([shared, own[:, :1]], dim=1).mT).split(
            1, dim=2
        )
        agreement = torch.cat([to_shared, self._region_support(unit, foreground, others, sizes)], 2)
        if self.training and self.jitter:
            agreement = agreement * self._weakening(members)

        share = _shares(votes)
        peak = agreement.amax(1)
        typical = share @ peak
        spread = (share @ (peak - typical).square() + 1e-3).sqrt()
        scale = typical.abs() + 0.05
        per_image = [peak / scale, (peak - typical) / spread / 2, 1 / members.sum(1, keepdim=True)]
        return torch.cat(
            [
                agreement,
                agreement - peak[:, None],
                agreement / scale[:, None],
                to_own,
                to_background,
                weights,
                torch.cat(per_image, dim=1)[:, None].expand(-1, unit.shape[1], -1),
            ],
            dim=2,
        )

    def _region_support(
        self, unit: Tensor, foreground: Tensor, others: Tensor, sizes: Sequence[int]
    ) -> Tensor:
        """Return agreements 2 and 3 as (N, P, 2); both are 0 for a group of one."""
        sums, peaks = _pool_regions(unit, foreground, self.grid)
        regions, doubt = unit_length(sums), 1 - peaks
        supports, start = [], 0
        for group, keys, penalty in zip(
            unit.split(sizes), regions.split(sizes), doubt.split(sizes), strict=True
        ):
            shares = others[start : start + len(group), None, start : start + len(group)]
            start += len(group)
            for queries, share in zip(
                group.split(_IMAGES_AT_ONCE), shares.split(_IMAGES_AT_ONCE), strict=True
            ):
                cosines = matmul(queries.flatten(0, 1), keys.flatten(0, 1).T)
                best = cosines.view(*queries.shape[:2], *penalty.shape).sub_(penalty).amax(3)
                both = torch.stack([best, (best / _TEMPERATURE).exp()], dim=2)
                supports.append((both * share[:, :, None]).sum(3))
        mean, boosted = torch.cat(supports).unbind(2)
        return torch.stack([mean, _TEMPERATURE * boosted.log1p()], dim=2)

    def _weakening(self, members: Tensor) -> Tensor:
        by_group, by_image = torch.rand(2, len(members), device=members.device) * self.jitter
        return ((1 - by_group[members.argmax(1)]) * (1 - by_image / 2))[:, None, None]


def _pool_regions(tokens: Tensor, weights: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """Return each region's weighted sum of tokens (N, grid**2, C), and its largest weight.

    The regions are those of adaptive pooling, which is not used: where the grid does not divide
    the map, MPS refuses the average and gets the maximum wrong. Weights (N, 1, H, W) are positive.
    """
    height, width = weights.shape[2:]
    rows = _windows(height, grid, weights)
    columns = rows if width == height else _windows(width, grid, weights)
    in_rows = weights.transpose(1, 2) * columns  # (N, H, grid, W)
    sums = rows @ (in_rows @ tokens.unflatten(1, (height, width))).flatten(2)
    peaks = (rows[:, :, None] * in_rows.amax(3)[:, None]).amax(2)
    return sums.reshape(len(tokens), grid**2, -1), peaks.flatten(1)


def _windows(size: int, grid: int, like: Tensor) -> Tensor:
    """Return (grid, size): 1 where one of ``grid`` equal parts of an axis overlaps a position."""
    # In units of 1 / grid of a position, so that all edges are whole numbers.
    starts = torch.arange(0, grid * size, size, device=like.device)[:, None]
    offsets = torch.arange(0, grid * size, grid, device=like.device) - starts
    return ((offsets > -grid) & (offsets < size)).to(like.dtype)


def _shares(votes: Tensor) -> Tensor:
    """Scale each row to sum to 1, or leave it at 0."""
    return votes / votes.sum(1, keepdim=True).clamp(min=_LEAST_WEIGHT / 2)
