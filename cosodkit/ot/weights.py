"""The marginals that a caller gives."""

import torch
from torch import Tensor

from cosodkit.checks import check_floating


def check_weights(weights: Tensor, name: str, points: int) -> None:
    """Require a finite weight from 0 up for each point, and some weight in each problem."""
    check_floating(weights, name)
    if weights.shape[-1:] != (points,):
        raise ValueError(
            f"{name} has shape {tuple(weights.shape)}. Pass a weight for each point: "
            f"(..., {points})."
        )
    invalid = ~(weights.isfinite() & (weights >= 0))
    if invalid.any():
        raise ValueError(
            f"{name} holds the weight {weights[invalid][0].item():g}. Pass finite weights that "
            "are not negative; 0 leaves a point out."
        )
    if not (weights > 0).any(-1).all():
        raise ValueError(f"{name} is all zero for some problem. Give at least one point weight.")


def drop_negligible(weights: Tensor) -> Tensor:
    """Treat as padding the weights so small that their reciprocals could overflow."""
    negligible = torch.finfo(weights.dtype).tiny ** 0.5 * weights.sum(1, keepdim=True)
    return torch.where(weights > negligible, weights, 0.0)


def check_equal_mass(a: Tensor, b: Tensor, given_dtypes: list[torch.dtype]) -> None:
    """Require the same total on both sides, up to the rounding of the types they came in."""
    slack = max(1e-4, *(2 * torch.finfo(dtype).eps for dtype in given_dtypes))
    a_mass, b_mass = a.detach().sum(1), b.detach().sum(1)
    unequal = (a_mass - b_mass).abs() > slack * a_mass
    if unequal.any():
        raise ValueError(
            f"a has mass {a_mass[unequal][0].item():g} and b has mass "
            f"{b_mass[unequal][0].item():g}, so no plan can meet both. Divide each by its sum; "
            "weights that are left out have mass 1."
        )
