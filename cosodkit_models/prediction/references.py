"""Judging each picture against references alone."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from cosodkit.resize import resize_pixels
from cosodkit_models.data.examples import Example
from cosodkit_models.model.chunks import has_rows, in_chunks, take_rows
from cosodkit_models.model.inference import Inference

_GPU_ROWS_AT_ONCE = 128
_LEAST_SHARE = 1e-3
_GREY = 0.5


class References:
    """Holds what the network makes of the references before it looks across a group.

    A picture's group is the references and itself. A reference with a mask shows only its object,
    on grey. Where the network passes its own estimate of the foreground between pictures, that
    mask also stands in for the estimate.
    """

    @torch.inference_mode()
    def __init__(
        self, examples: Sequence[Example], inference: Inference, device: torch.device
    ) -> None:
        self.inference, self.count = inference, len(examples)
        self.digest = hashlib.sha256(b"".join(each.digest for each in examples)).digest()
        seen = torch.stack([each.seen for each in examples]).to(device) / 255
        whole = torch.ones_like(examples[0].seen[:1], dtype=seen.dtype)
        masks = [whole if each.mask is None else each.mask for each in examples]
        # With a last row for the picture that is judged.
        self._masks = torch.stack([*masks, whole]).to(device)
        masked = [each.mask is not None for each in examples]
        self._masked = torch.tensor([*masked, False], device=device).view(-1, 1, 1, 1)
        seen = torch.lerp(torch.full_like(seen, _GREY), seen, self._masks[:-1])
        self._held = inference.before(seen, recompute=False)

    def logits(self, images: Tensor) -> Tensor:
        """RGB images (N, 3, h, w) in [0, 1] -> the recipe's output for each."""
        # One at a time on a CPU, so that not even rounding depends on the other pictures.
        count = 1 if images.is_cpu else max(_GPU_ROWS_AT_ONCE // (self.count + 1), 1)
        return in_chunks(self._judge, images, len(images), count)

    def _judge(self, images: Tensor) -> Tensor:
        size, groups = self.count + 1, len(images)
        own = self.inference.before(images, recompute=False)
        joined = tree_map(partial(_after_each, count=groups), self._held, own)
        joined = {name: self._amend(name, value) for name, value in joined.items()}
        shared = self.inference.together(joined, [size] * groups, self._amend)
        judged = slice(self.count, None, size)
        if has_rows(shared, size * groups):
            return self.inference.after(take_rows(shared, judged))
        return self.inference.after(shared)[judged]

    def _amend(self, name: str, value: Any) -> Any:
        if name not in self.inference.stages.estimates:
            return value
        known = resize_pixels(self._masks, value.shape[2:]).logit(_LEAST_SHARE).to(value.dtype)
        by_group = value.unflatten(0, (-1, self.count + 1))
        return torch.where(self._masked, known, by_group).flatten(0, 1)


def _after_each(held: Any, own: Any, count: int) -> Any:
    """Put the references' rows before each picture's own."""
    if not has_rows(own, count):
        return own
    return torch.cat([rows for row in own.split(1) for rows in (held, row)])
