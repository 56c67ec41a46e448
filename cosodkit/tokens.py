"""Maps as sequences of positions, (N, P, C), and the layers that work on those."""

import torch
from einops import rearrange
from torch import Tensor, nn

from cosodkit.matmul import linear
from cosodkit.precision import widen, without_autocast


def to_tokens(features: Tensor) -> Tensor:
    """(N, C, H, W) -> contiguous (N, P, C); free for channels-last input."""
    return rearrange(features, "n c h w -> n (h w) c").contiguous()


def to_maps(tokens: Tensor, like: Tensor) -> Tensor:
    """(N, P, C) -> (N, C, H, W), with the height and width of ``like``."""
    return rearrange(tokens, "n (h w) c -> n c h w", h=like.shape[2])


def directions_and_lengths(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Split tokens into unit vectors and lengths. A zero token stays as it is, with "length" 1."""
    lengths = torch.linalg.vector_norm(tokens, dim=2, keepdim=True)
    lengths = lengths.masked_fill(lengths == 0, 1.0)
    return tokens / lengths, lengths


def unit_length(tokens: Tensor) -> Tensor:
    """Scale each token to length 1, with a bounded gradient at zero."""
    return directions_and_lengths(tokens)[0]


def unit_range(values: Tensor) -> Tensor:
    """Scale each image's values (N, P, 1) to run from 0 to 1; constant ones become 0."""
    raised = values - values.amin(1, keepdim=True)
    span = raised.amax(1, keepdim=True)
    return raised / torch.where(span > 0, span + 1e-12, 1.0)


def pick(tokens: Tensor, positions: Tensor) -> Tensor:
    """Return each image's tokens at its own ``positions``: (N, P, C) and (N, K) -> (N, K, C)."""
    return tokens[torch.arange(len(tokens), device=tokens.device)[:, None], positions]


class Linear(nn.Linear):
    """``nn.Linear`` by the faster product of :mod:`cosodkit.matmul`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class WideLinear(nn.Linear):
    """A :class:`Linear` that computes in float32 or wider, whatever its weights are stored in."""

    def forward(self, input: Tensor) -> Tensor:
        with without_autocast(input.device):
            bias = None if self.bias is None else widen(self.bias)
            return linear(widen(input), widen(self.weight), bias)
