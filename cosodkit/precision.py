"""Sums over many pixels overflow or stall in half precision, so they run in float32 or wider."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """Return ``tensor`` in float32, or as it is if it is at least that wide."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def narrow(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return ``tensor`` in ``dtype``, saturating where that would overflow."""
    if tensor.dtype == dtype:
        return tensor
    return tensor.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which autocast does not narrow products on ``device``."""
    # The compiler of torch 2.11 cannot trace is_autocast_available.
    available = torch.compiler.is_compiling() or torch.amp.is_autocast_available(device.type)
    if available and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
