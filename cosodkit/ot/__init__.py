"""Batched, differentiable entropic optimal transport. Nothing here knows about images."""

from cosodkit.ot.batch import Transport
from cosodkit.ot.fused import fused_sinkhorn
from cosodkit.ot.gromov import gromov_wasserstein, gromov_wasserstein_features
from cosodkit.ot.linear import sinkhorn

__all__ = [
    "Transport",
    "fused_sinkhorn",
    "gromov_wasserstein",
    "gromov_wasserstein_features",
    "sinkhorn",
]
