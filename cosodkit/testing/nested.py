"""Arguments and results, which may be tensors or lists, tuples and dicts of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def flatten(nested: Any) -> list[Tensor]:
    """Return all the tensors, in order."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def floats(nested: Any) -> list[Tensor]:
    """Return the floating-point tensors, in order."""
    return [tensor for tensor in flatten(nested) if tensor.is_floating_point()]


def map_tensors(change: Callable[[Tensor], Tensor], nested: Any) -> Any:
    """Return the same structure with each tensor changed."""
    return tree_map_only(Tensor, change, nested)


def map_floats(change: Callable[[Tensor], Tensor], nested: Any) -> Any:
    """As :func:`map_tensors`, leaving alone integers such as class indices."""
    return map_tensors(lambda each: change(each) if each.is_floating_point() else each, nested)


def convert(nested: Any, dtype: torch.dtype, device: str = "cpu") -> Any:
    """Return copies on ``device``, the floats as leaves of ``dtype`` that take gradients."""
    copies = map_tensors(lambda each: each.detach().to(device, copy=True), nested)
    return map_floats(lambda each: each.to(dtype).requires_grad_(), copies)
