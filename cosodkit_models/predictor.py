"""Masks for a group of pictures."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from cosodkit.resize import resize_pixels
from cosodkit_models.checkpoint import load_checkpoint
from cosodkit_models.data.reading import PictureSource, read_picture, to_tensor
from cosodkit_models.devices import choose_device
from cosodkit_models.network import Network
from cosodkit_models.outputs.pictures import Mask


class Predictor:
    """Masks the object that a group of pictures shares.

    Args:
        model: a shipped model's name, a checkpoint's path, or a network, which is then moved to
            ``device`` and put in eval mode.
        device: CUDA by default if there is a card, else the CPU.
        backbone_weights: a local copy of the file that timm would download for a frozen backbone.
    """

    def __init__(
        self,
        model: str | Path | Network = "default",
        device: str | torch.device | None = None,
        backbone_weights: str | Path | None = None,
    ) -> None:
        self.device = choose_device(device)
        network = model if isinstance(model, Network) else load_checkpoint(model, backbone_weights)
        self.network = network.to(self.device).eval()

    def __call__(self, pictures: Iterable[PictureSource], alone: bool = False) -> list[Mask]:
        """Return a mask in [0, 1] for each path or PIL image, at that picture's own size.

        With ``alone``, each picture is a group of its own.
        """
        return list(self.masks(pictures, alone))

    def masks(self, pictures: Iterable[PictureSource], alone: bool = False) -> Iterator[Mask]:
        """Yield what a call returns, with one full-size mask in memory at a time."""
        if isinstance(pictures, str | Path | Image.Image):
            raise TypeError(f"pictures is {pictures!r}. Pass a list of paths or PIL images.")
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            read = list(pool.map(self._read, pictures))
        if not read:
            return
        images, sizes = zip(*read, strict=True)
        with torch.inference_mode():
            batch = torch.stack(images).to(self.device) / 255
            logits = self.network(batch, [1] * len(batch) if alone else None).float()
        if logits.isnan().any():
            raise FloatingPointError("The network gave NaN. Its weights are probably damaged.")
        for image_logits, size in zip(logits, sizes, strict=True):
            yield resize_pixels(image_logits[None], size)[0, 0].sigmoid().cpu().numpy()

    def _read(self, source: PictureSource) -> tuple[Tensor, tuple[int, int]]:
        picture = read_picture(source)
        return to_tensor(picture, self.network.backbone.input_size), (picture.height, picture.width)
