"""The convolution stacks that decoders and heads are made of."""

import math

import torch.nn.functional as F
from torch import Tensor, nn


def plain_block(channels: int, width: int, kernel_size: int = 3) -> nn.Sequential:
    """Return TopicNet's convolution, ReLU, convolution, with no normalisation."""
    first = nn.Conv2d(channels, width, kernel_size, padding=kernel_size // 2)
    second = nn.Conv2d(width, width, kernel_size, padding=kernel_size // 2)
    # The default initialisation shrinks the signal sixfold in each block, and there are a dozen.
    nn.init.kaiming_normal_(first.weight, nonlinearity="linear")
    nn.init.kaiming_normal_(second.weight, nonlinearity="linear")
    return nn.Sequential(first, nn.ReLU(inplace=True), second)


def normalised_block(channels: int, width: int) -> nn.Sequential:
    """Return a 3x3 convolution, group norm and ReLU; batch norm would let groups interact."""
    return nn.Sequential(
        nn.Conv2d(channels, width, 3, padding=1, bias=False),
        nn.GroupNorm(math.gcd(width, max(width // 8, 1)), width),
        nn.ReLU(inplace=True),
    )


def convolve_gated(layer: nn.Conv2d, features: Tensor, gates: Tensor) -> list[Tensor]:
    """Return ``layer(features * gate)``, less its bias, for each of the gates (G, C).

    The convolution is linear, so a gate goes into its weights and the features are not copied.
    """
    return [
        F.conv2d(features, layer.weight * gate[:, None, None], padding=layer.padding)
        for gate in gates
    ]
