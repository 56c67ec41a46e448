"""Training batches of whole groups."""

import os
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cosodkit_models.data.augmentation import augment
from cosodkit_models.data.folders import find_groups, pair_files, raise_problems
from cosodkit_models.data.reading import read_mask, read_picture, to_tensor, upright_size
from cosodkit_models.recipe.schema import Recipe

# A mask may be a resized copy of its picture, whose sides were rounded.
_ASPECT_SLACK = 0.05


class Batch(NamedTuple):
    """The arguments of ``Network.compute_losses``."""

    images: Tensor
    """(N, 3, H, W), RGB in [0, 1]."""
    targets: Tensor
    """(N, 1, H, W), 0 or 1."""
    labels: Tensor
    """(G), each group's index in ``GroupDataset.class_names``."""
    group_sizes: list[int]

    def to(self, device: torch.device | str) -> Self:
        """Return the batch on ``device``."""
        images, targets, labels = (each.to(device, non_blocking=True) for each in self[:3])
        return self._replace(images=images, targets=targets, labels=labels)


class GroupDataset:
    """The pairs of picture and mask in a folder with ``images/<group>/`` and ``masks/<group>/``."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        if not ((folder / "images").is_dir() and (folder / "masks").is_dir()):
            raise NotADirectoryError(
                f"{folder} is not a data folder. It must hold images/<group>/ and masks/<group>/."
            )
        pairs = pair_files(find_groups(folder / "images"), folder / "masks", "mask")
        self.class_names = list(pairs)
        self.groups = list(pairs.values())
        raise_problems([text for group in self.groups for pair in group if (text := _fault(*pair))])


def group_loader(
    dataset: GroupDataset, recipe: Recipe, first_step: int = 0, workers: int | None = None
) -> DataLoader[Batch]:
    """Yield a :class:`Batch` for each training step from ``first_step`` on.

    A batch depends only on the data, the recipe and the step's number, so neither ``workers`` nor
    a restart changes it. Reading uses spare cores by default if there is a GPU to feed.
    """
    on_gpu = torch.cuda.is_available()
    if workers is None:
        workers = min((os.cpu_count() or 1) - 1, 16) if on_gpu else 0
    return DataLoader(
        _Steps(dataset, recipe),
        batch_size=None,
        sampler=range(first_step, recipe.train.steps),
        num_workers=workers,
        pin_memory=on_gpu,
        generator=torch.Generator(),  # or the loader would draw from the global one
    )


class _Steps(Dataset[Batch]):
    def __init__(self, dataset: GroupDataset, recipe: Recipe) -> None:
        self.groups, self.settings, self.size = dataset.groups, recipe.train, recipe.image_size

    def __getitem__(self, step: int) -> Batch:
        random = np.random.default_rng([self.settings.seed, step])
        labels = random.permutation(len(self.groups))[: self.settings.groups]
        sizes = [min(len(self.groups[label]), self.settings.group_size) for label in labels]
        if self.settings.equal_groups:
            sizes = [min(sizes)] * len(sizes)
        views = [
            self._view(self.groups[label][index], random)
            for label, size in zip(labels, sizes, strict=True)
            for index in random.permutation(len(self.groups[label]))[:size]
        ]
        images, targets = map(torch.stack, zip(*views, strict=True))
        return Batch(images / 255, targets.float(), torch.from_numpy(labels), sizes)

    def _view(self, paths: tuple[Path, Path], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        picture_path, mask_path = paths
        mask = Image.fromarray(read_mask(mask_path).numpy()).convert("L")
        picture, mask = augment(
            read_picture(picture_path), mask, self.size, self.settings.augmentation, random
        )
        target = torch.from_numpy(np.asarray(mask) > 127)[None]
        return to_tensor(picture, (self.size, self.size)), target


def _fault(picture: Path, mask: Path) -> str | None:
    try:
        (width, height), (mask_width, mask_height) = upright_size(picture), upright_size(mask)
    except ValueError as error:
        return str(error)
    if abs(width * mask_height / (height * mask_width) - 1) > _ASPECT_SLACK:
        return f"{mask} is {mask_width}x{mask_height}, but its picture is {width}x{height}."
    return None
