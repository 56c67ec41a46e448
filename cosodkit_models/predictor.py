"""Masks for a group of pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cosodkit.resize import resize_pixels
from cosodkit_models.checkpoint import load_checkpoint
from cosodkit_models.data.decoding import PictureSource, UnreadableError
from cosodkit_models.data.reading import read_picture
from cosodkit_models.devices import choose_device
from cosodkit_models.network import Network
from cosodkit_models.outputs.pictures import Mask
from cosodkit_models.snapping import snap_to_edges
from cosodkit_models.subgroups import subgroups
from cosodkit_models.threads import map_ahead, one_ahead

_MOST_FINISHING_THREADS = 4  # each holds a picture at its full size


class Estimate(NamedTuple):
    """The network's answer for one picture, before it is brought to the picture's own size."""

    place: int
    """The picture's index in its group."""
    source: PictureSource
    size: tuple[int, int]
    seen: Tensor
    logits: Tensor


class Predictor:
    """Masks the object that a group of pictures shares.

    Args:
        model: a shipped model's name, a checkpoint's path, or a network, which is then moved to
            ``device`` and put in eval mode.
        device: CUDA by default if there is a card, else the CPU.
        backbone_weights: a local copy of the file that timm would download for a frozen backbone.
        max_group: a larger group goes through in parts. The default is the recipe's
            ``predict.max_group``, and 0 keeps every group whole.
    """

    def __init__(
        self,
        model: str | Path | Network = "default",
        device: str | torch.device | None = None,
        backbone_weights: str | Path | None = None,
        max_group: int | None = None,
    ) -> None:
        if max_group is not None and (max_group < 0 or max_group in (1, 2)):
            raise ValueError(f"max_group={max_group} is not valid. Pass 3 or more, or 0 for none.")
        self.device = choose_device(device)
        network = model if isinstance(model, Network) else load_checkpoint(model, backbone_weights)
        self.network = network.to(self.device).eval()
        self.max_group = network.recipe.predict.max_group if max_group is None else max_group

    def __call__(self, pictures: Iterable[PictureSource], alone: bool = False) -> list[Mask]:
        """Return a mask in [0, 1] for each picture, at that picture's own size.

        A picture is a path, a PIL image, an array (H, W, C) or a tensor (C, H, W).
        With ``alone``, each is a group of its own.
        """
        masks = dict(self.stream(pictures, alone))
        return [masks[place] for place in range(len(masks))]

    def stream(
        self, pictures: Iterable[PictureSource], alone: bool = False
    ) -> Iterator[tuple[int, Mask]]:
        """Yield each picture's index and mask as soon as it is ready, in no fixed order."""
        lone_array = isinstance(pictures, np.ndarray | Tensor) and 1 < pictures.ndim < 4
        if lone_array or isinstance(pictures, str | Path | Image.Image):
            raise TypeError(
                f"pictures is one {type(pictures).__name__}. Pass a list of paths, PIL images, "
                "arrays or tensors."
            )
        return map_ahead(
            lambda estimate: (estimate.place, self.finish(estimate)),
            self.estimates([list(pictures)], alone),
            finishing_threads(),
        )

    def estimates(
        self,
        groups: Iterable[Sequence[PictureSource]],
        alone: bool = False,
        skip: Callable[[UnreadableError], None] | None = None,
    ) -> Iterator[Estimate]:
        """Run the network on each group while the next is read.

        A picture that cannot be read is an error, unless there is a function to ``skip`` it with.
        """
        size = self.network.backbone.input_size
        parts = (
            (group, members)
            for group in groups
            for members in subgroups(group, size, self.max_group, alone, skip)
            if members
        )
        for group, members in one_ahead(parts):
            all_logits = self._logits([member.seen for member in members], alone)
            for member, logits in zip(members, all_logits, strict=True):
                for place, full_size in zip(member.places, member.sizes, strict=True):
                    yield Estimate(place, group[place], full_size, member.seen, logits)

    @torch.inference_mode()
    def finish(self, estimate: Estimate, picture: Image.Image | None = None) -> Mask:
        """Return the mask at its picture's own size. Pass the ``picture`` if it is already read."""
        if self.network.recipe.predict.snap_edges:
            pixels = torch.from_numpy(np.array(picture or read_picture(estimate.source)))
            seen, pixels = estimate.seen.to(self.device), pixels.to(self.device).permute(2, 0, 1)
            logits = snap_to_edges(estimate.logits, seen, pixels)
            return logits.sigmoid_().cpu().numpy()
        return (
            resize_pixels(estimate.logits[None, None], estimate.size)[0, 0].sigmoid().cpu().numpy()
        )

    @torch.inference_mode()
    def _logits(self, seen: Sequence[Tensor], alone: bool) -> Tensor:
        images = torch.stack(list(seen)).to(self.device) / 255
        logits = self.network(images, [1] * len(images) if alone else None).float()
        if logits.isnan().any():
            raise FloatingPointError("The network gave NaN. Its weights are probably damaged.")
        return logits[:, 0]


def finishing_threads() -> int:
    """Return how many pictures may be brought to their full size at once."""
    return min(torch.get_num_threads(), _MOST_FINISHING_THREADS)
