"""Working on a batch a few pictures at a time, so that its maps stay in a CPU's cache."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_all, tree_flatten, tree_map, tree_unflatten


def in_chunks(function: Callable[[Any], Any], inputs: Any, pictures: int, count: int) -> Any:
    """Return ``function(inputs)``, having given it ``count`` of the ``pictures`` at a time.

    Both sides are nested tensors. The batch goes whole unless each has a row for each picture.
    """
    if pictures <= count or not has_rows(inputs, pictures):
        return function(inputs)
    wholes: list[Tensor] = []
    for start in range(0, pictures, count):
        rows = slice(start, start + count)
        parts, layout = tree_flatten(function(take_rows(inputs, rows)))
        if not wholes:
            if not has_rows(parts, count):
                return function(inputs)
            # Joining the parts at the end would hold every map twice.
            wholes = [_room_for(part, pictures) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[rows] = part
    return tree_unflatten(wholes, layout)


def has_rows(nested: Any, count: int) -> bool:
    """Whether every leaf is a tensor of ``count`` rows."""
    return tree_all(lambda each: isinstance(each, Tensor) and each.shape[:1] == (count,), nested)


def take_rows(nested: Any, rows: slice) -> Any:
    """Slice every tensor's first axis."""
    return tree_map(itemgetter(rows), nested)


def _room_for(part: Tensor, rows: int) -> Tensor:
    # The part's own layout, since the block that reads it may take a view.
    last = part.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if last else torch.contiguous_format
    shape = rows, *part.shape[1:]
    return torch.empty(shape, dtype=part.dtype, device=part.device, memory_format=layout)
