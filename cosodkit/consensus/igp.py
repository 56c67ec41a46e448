"""Image-to-group propagation, from TopicNet (Tan et al., 2022), section 3.2.1."""

import torch
from torch import Tensor, nn

from cosodkit.checks import check_counts, check_maps
from cosodkit.consensus.coattention import attend, summed_affinity
from cosodkit.groups import GroupSizes
from cosodkit.matmul import matmul
from cosodkit.registry import register_module
from cosodkit.tokens import Linear, to_maps, to_tokens


@register_module("igp", "consensus", paper="TopicNet 3.2.1")
class IGP(nn.Module):
    """Weight each position by how strongly the group's images answer it.

    With ``g = W_g x``, for image n and position p of a group of N::

        s[n, p] = sum_q max_m <g[n, p], g[m, q]> / (N sqrt(C))
        r[n, p] = W (softmax_p(s)[n, p] x[n, p])

    The paper also has a theta/phi branch. It is summed over the axis that its softmax normalises,
    so it cancels exactly and is left out. The factor 1/N flattens the attention of large groups.

    The softmax shrinks the features by the number of positions. ``keep_scale`` multiplies that
    back, which normalised features need if the result is to count beside a bias.
    """

    def __init__(self, channels: int, keep_scale: bool = False) -> None:
        super().__init__()
        check_counts(channels=channels)
        self.keep_scale = keep_scale
        self.embed = Linear(channels, channels, bias=False)
        self.output = Linear(channels, channels, bias=False)

    def forward(self, features: Tensor, group_sizes: GroupSizes = None) -> Tensor:
        """(N, C, H, W) -> same shape."""
        check_maps(features, self.embed.in_features)
        tokens = to_tokens(features)
        attended = attend(tokens, _group_scores, [self.embed(tokens)], group_sizes, self.keep_scale)
        return to_maps(self.output(attended), features)


def _group_scores(embedded: Tensor) -> Tensor:
    """Return ``sum_q max_m <g[n, p], g[m, q]>`` for one group (N, P, C)."""
    best, winners = _strongest_images(embedded.detach(), with_winners=embedded.requires_grad)
    if winners is None:
        return best.sum(2)
    positions = torch.arange(embedded.shape[1], dtype=winners.dtype, device=winners.device)
    return summed_affinity(embedded, embedded, winners * len(positions) + positions)


def _strongest_images(embedded: Tensor, with_winners: bool) -> tuple[Tensor, Tensor | None]:
    """Return the maximum over m as (N, P, P) and, if asked, the m that attains it.

    The affinity is symmetric, so each image meets only itself and those after it, and the block
    serves both sides.
    """
    images, positions, _ = embedded.shape
    best = embedded.new_full((images, positions, positions), -torch.inf)
    winners = torch.zeros_like(best, dtype=torch.int32) if with_winners else None
    for image in range(images):
        block = matmul(embedded[image:].flatten(0, 1), embedded[image].T)
        block = block.view(-1, positions, positions)
        own, later = best[image], best[image + 1 :]
        if winners is None:
            strongest = block.amax(0)
        else:
            strongest, offset = block.max(0)
            winners[image] = torch.where(own < strongest.T, offset.T + image, winners[image])
            winners[image + 1 :].masked_fill_(block[1:] > later, image)
        own.clamp_(min=strongest.T)
        later.clamp_(min=block[1:])
    return best, winners
