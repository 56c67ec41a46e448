"""Telling a damaged checkpoint: by its checksum or, if it has none, by its weights."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

CHECKSUM_KEY = "checksum"
_LEAST_ZEROED_BYTES = 1024


def checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the header's other keys, and of the tensors with their names."""
    names = sorted(tensors)
    rest = {key: value for key, value in header.items() if key != CHECKSUM_KEY}
    layout = [[name, str(tensors[name].dtype), list(tensors[name].shape)] for name in names]
    digest = hashlib.sha256(json.dumps([rest, layout]).encode())
    for name in names:
        digest.update(_bytes(tensors[name]))
    return digest.hexdigest()


def weights_hash(model: nn.Module) -> str:
    """Return the SHA-256 of a network's weights and running statistics."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(_bytes(tensor))
    return digest.hexdigest()


def damaged(path: Path, reason: str) -> ValueError:
    """Return the error for a checkpoint that must not be used."""
    return ValueError(f"{path} is damaged, so copy or download it again: {reason}")


def check_weights(
    path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor], untrained: nn.Module
) -> None:
    """Refuse weights that no training leaves, in a checkpoint that has no checksum to go by.

    ``untrained`` is the recipe's network as built, which shows what may be zero or infinite.
    """
    if CHECKSUM_KEY in header:
        return
    start, parameters = untrained.state_dict(), dict(untrained.named_parameters())
    for name, tensor in tensors.items():
        # The sum is a quick filter. A running statistic may overflow and still serve.
        if name in start and tensor.is_floating_point() and not tensor.sum().isfinite():
            wrong = ~tensor.isfinite() if name in parameters else tensor.isnan()
            if wrong.any() and start[name].isfinite().all():
                raise damaged(path, f"{name} holds NaN or infinite values.")
    if "backbone.std" in tensors and not tensors["backbone.std"].all():
        raise damaged(path, "backbone.std, which images are divided by, is zero.")
    _check_tail(path, tensors, parameters)


def _check_tail(
    path: Path, tensors: Mapping[str, Tensor], untrained: Mapping[str, nn.Parameter]
) -> None:
    """Look for the zeros that an unfinished copy ends in, over parameters that start non-zero."""

    def place_in_file(name: str) -> tuple[int, bool, str]:
        return -tensors[name].element_size(), not tensors[name].is_floating_point(), name

    zeroed, cut = 0, False
    for name in sorted(tensors, key=place_in_file, reverse=True):
        tensor = tensors[name]
        zeros = (tensor.nbytes - len(bytes(_bytes(tensor)).rstrip(b"\0"))) // tensor.element_size()
        partly = zeros < tensor.numel()
        # Zeros that start within a row, or run on into other tensors, follow no layer's shape.
        cut = partly and zeros > 0 and (zeroed > 0 or zeros % tensor.shape[1:].numel() > 0)
        if name in untrained and untrained[name].any():
            zeroed += zeros * tensor.element_size()
        if partly:
            break
    if zeroed >= _LEAST_ZEROED_BYTES:
        reason = f"it ends in {zeroed:,} bytes of zeros where weights should be."
        if cut:
            raise damaged(path, reason)
        warnings.warn(f"{path} is damaged, unless it was pruned: {reason}", stacklevel=2)


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.cpu().flatten().view(torch.uint8).numpy().data
