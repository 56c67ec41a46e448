"""Masks for a group of pictures, or for a folder of groups."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cosodkit.resize import resize_pixels
from cosodkit_models.checkpoint import load_checkpoint
from cosodkit_models.data.folders import Groups, find_groups, raise_problems
from cosodkit_models.data.reading import PictureSource, read_picture, to_tensor
from cosodkit_models.devices import choose_device
from cosodkit_models.files import replacing
from cosodkit_models.network import Network
from cosodkit_models.progress import progress_bar


class Predictor:
    """Masks the object that a group of pictures shares.

    Args:
        model: a checkpoint's path, or a network, which is moved to ``device`` and put in eval mode.
        device: CUDA by default if there is a card, else the CPU.
    """

    def __init__(
        self, model: str | Path | Network, device: str | torch.device | None = None
    ) -> None:
        self.device = choose_device(device)
        network = model if isinstance(model, Network) else load_checkpoint(model)
        self.network = network.to(self.device).eval()

    def __call__(
        self, pictures: Iterable[PictureSource], alone: bool = False
    ) -> list[NDArray[np.float32]]:
        """Return a mask in [0, 1] for each path or PIL image, at that picture's own size.

        With ``alone``, each picture is a group of its own.
        """
        return list(self.masks(pictures, alone))

    def masks(
        self, pictures: Iterable[PictureSource], alone: bool = False
    ) -> Iterator[NDArray[np.float32]]:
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


def predict(
    images: str | Path,
    out: str | Path,
    model: str | Path | Network,
    *,
    alone: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> list[Path]:
    """Write an 8-bit PNG mask for each picture, in a tree that mirrors ``images``.

    ``images`` is one group or a folder of groups. Returns the paths written.
    """
    groups = find_groups(images)
    destinations = {
        group: [Path(out) / group / f"{stem}.png" for stem in files]
        for group, files in groups.items()
    }
    _protect_pictures(groups, destinations)
    predictor = Predictor(model, device)
    written = [path for paths in destinations.values() for path in paths]
    with progress_bar(progress) as bar:
        task = bar.add_task("predict", total=len(written))
        for group, files in groups.items():
            masks = predictor.masks(files.values(), alone)
            for mask, path in zip(masks, destinations[group], strict=True):
                _write_mask(mask, path)
                bar.advance(task)
    return written


def _write_mask(mask: NDArray[np.float32], path: Path) -> None:
    with replacing(path) as scratch:
        Image.fromarray((mask * 255).round().astype(np.uint8)).save(
            scratch, "PNG", compress_level=1
        )


def _protect_pictures(groups: Groups, destinations: dict[str, list[Path]]) -> None:
    """Masks among the pictures could replace them, or be taken for pictures by the next run."""
    pictures = [path for files in groups.values() for path in files.values()]
    folders = {path.parent.resolve() for path in pictures} | {p.resolve().parent for p in pictures}
    raise_problems(
        [
            f"{paths[0].parent} holds pictures that are being read. Write the masks elsewhere."
            for paths in destinations.values()
            if paths[0].parent.resolve() in folders
        ]
    )
