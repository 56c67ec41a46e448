"""What IGP, GAM and DCFM share: each position is scored against its whole group."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cosodkit.groups import GroupSizes, split_groups
from cosodkit.matmul import matmul
from cosodkit.precision import widen, without_autocast


def attend(
    tokens: Tensor,
    score: Callable[..., Tensor],
    operands: list[Tensor],
    group_sizes: GroupSizes,
    keep_scale: bool,
) -> Tensor:
    """Weight tokens (N, P, C) by ``softmax_p(score / (N sqrt(C)))``, N being the group's size.

    ``score`` takes one group's part of each operand and returns (N, P). ``keep_scale`` multiplies
    the weights by P.
    """
    groups = zip(*(split_groups(widen(each), group_sizes) for each in operands), strict=True)
    with without_autocast(tokens.device):
        scores = torch.cat([score(*group) / len(group[0]) for group in groups])
    attention = (scores / tokens.shape[2] ** 0.5).softmax(1)
    # Weights that cannot matter would become subnormal numbers, which slow a CPU badly.
    attention = F.threshold(attention, torch.finfo(attention.dtype).tiny ** 0.5, 0.0)
    attention = attention * tokens.shape[1] if keep_scale else attention
    return tokens * attention[..., None].to(tokens.dtype)


def summed_affinity(queries: Tensor, keys: Tensor, chosen: Tensor) -> Tensor:
    """Sum the inner products of each query (N, P, C) with its ``chosen`` (N, P, K) keys.

    ``chosen`` counts through all the group's positions. A maximum passes its gradient only to the
    winner, so finding winners without gradients and calling this keeps no affinity for backward.
    """
    pooled = F.embedding_bag(chosen.flatten(0, 1), keys.flatten(0, 1), mode="sum")
    return (queries * pooled.view_as(queries)).sum(2)


def best_match_scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return ``sum_m max_q <query[n, p], key[m, q]>`` for one group, a query image at a time."""
    images, positions, _ = keys.shape
    all_keys = keys.detach().flatten(0, 1).T
    blocks = (matmul(image, all_keys).view(-1, images, positions) for image in queries.detach())
    if not (queries.requires_grad or keys.requires_grad):
        return torch.stack([block.amax(2).sum(1) for block in blocks])
    winners = torch.stack([block.max(2).indices for block in blocks])
    starts = torch.arange(images, device=keys.device) * positions
    return summed_affinity(queries, keys, winners + starts)
