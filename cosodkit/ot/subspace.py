"""Fewer coordinates that keep most of the inner products among a set of points."""

import torch
from torch import Tensor

from cosodkit.matmul import matmul


def principal_coordinates(points: Tensor, rank: int) -> Tensor:
    """Express points (..., C) in their ``rank`` leading singular directions: (..., rank).

    The directions are constants for the gradient: theirs is unbounded wherever two singular
    values meet, while the inner products that are kept barely depend on them.
    """
    flat = points.flatten(0, -2)
    moments = matmul(flat.detach().T, flat.detach())
    # Non-finite points would make the decomposition fail; they reach the result through `flat`.
    directions = torch.linalg.eigh(moments.nan_to_num(0.0, 0.0, 0.0)).eigenvectors[:, -rank:]
    return matmul(flat, directions).unflatten(0, points.shape[:-1])
