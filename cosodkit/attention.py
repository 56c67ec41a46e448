"""Dot-product attention, by plain products where torch's fused CPU kernel is slower.

That kernel multiplies with MKL (see :mod:`cosodkit.matmul`), and in bfloat16 its backward pass
takes several times as long as autograd's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cosodkit.matmul import matmul, suits_onednn

# As many scores as stay in a CPU's cache. Past that the fused kernel's tiling wins.
_MOST_SCORES = 2**21


def attention(
    query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float = 0.0
) -> Tensor:
    """Attend within each image: queries (N, P, C), and keys and values (N, Q, C) -> (N, P, C)."""
    query, key, value = (
        rearrange(each, "n p (head c) -> n head p c", head=heads) for each in (query, key, value)
    )
    return rearrange(_attend(query, key, value, dropout_p=dropout), "n head p c -> n p (head c)")


class FasterAttention(TorchFunctionMode):
    """A context in which other code's ``scaled_dot_product_attention`` takes the same paths."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is F.scaled_dot_product_attention and len(args) == 3:
            func = _attend
        return func(*args, **kwargs or {})


def _attend(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    plain = options.get("attn_mask") is None and options.get("scale") is None
    if not plain or any(options.values()) or not _suits_products(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, **options)
    tensors, half = (query, key, value), query.dtype == torch.bfloat16
    image_fits = query.shape[1:3].numel() * key.shape[2] <= _MOST_SCORES
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        if half and image_fits:
            return _by_products(*tensors)
    elif half and image_fits:
        return _in_turn(tensors)
    elif half or suits_onednn(query[0, 0], key[0, 0].T):
        return _in_turn([each.flatten(0, 1) for each in tensors]).unflatten(0, query.shape[:2])
    return F.scaled_dot_product_attention(*tensors)


def _suits_products(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether the operands can be taken head by head: none is empty, and none broadcasts."""
    return (
        query.is_cpu
        and not torch.compiler.is_compiling()
        and query.ndim == key.ndim == value.ndim == 4
        and query.shape[:2] == key.shape[:2] == value.shape[:2]
        and query.numel() > 0
        and 0 < query.shape[2] * key.shape[2] <= _MOST_SCORES
    )


def _in_turn(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack([_by_products(*each) for each in zip(*tensors, strict=True)])


def _by_products(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return matmul(matmul(query * query.shape[-1] ** -0.5, key.mT).softmax(-1), value)
