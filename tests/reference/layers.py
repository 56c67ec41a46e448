"""What keeps a literal form from borrowing our speed."""

import copy

from torch import nn


def plain(layer):
    """Return torch's own linear layer, with the very weights of one of ours."""
    twin = copy.copy(layer)
    twin.__class__ = nn.Linear
    return twin
