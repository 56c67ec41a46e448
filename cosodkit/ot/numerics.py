"""What the eager Sinkhorn iteration and its kernels must agree on."""

import torch
from torch import Tensor


def smallest_entry(dtype: torch.dtype) -> float:
    """Return the floor of a kernel's entries, which keeps slow subnormal numbers out of it."""
    return torch.finfo(dtype).tiny ** 0.75


def reciprocal(values: Tensor) -> Tensor:
    """Return ``1 / values``, and 0 for padding."""
    return torch.where(values > 0, 1 / values, 0.0)


def refuse_second_derivatives() -> None:
    """Raise in a backward pass that is itself being recorded."""
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "Transport plans have first derivatives only, so create_graph=True cannot be used."
        )
