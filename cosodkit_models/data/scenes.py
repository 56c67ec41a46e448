"""Training scenes: a picture's object among other objects, and whose each pixel is.

Saliency sets show one large object a picture, so a network trained on them never needs its group.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cosodkit_models.data.augmentation import augment
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.data.masks import read_mask
from cosodkit_models.data.reading import read_picture
from cosodkit_models.recipe.schema import Recipe

BACKGROUND = -1

_SAME_CLASS_IN_COLLAGE = 0.25
_PASTED_SIDES = (0.15, 0.65)  # the geometric mean of a pasted object's sides, over the scene's
_MOST_HIDDEN = 0.3  # the share of the scene's own object that one pasted object may cover
_PLACES_TRIED = 6


class View(NamedTuple):
    """A scene as the network sees it."""

    picture: Tensor
    """(3, H, W), bytes."""
    owners: Tensor
    """(1, H, W), int16: the class of the object at each pixel, or ``BACKGROUND``."""
    levels: Mapping[str, Tensor] | None = None
    """The backbone's maps, if they were computed ahead."""


class Scenes:
    """Draws a fresh, augmented view around any picture of a data set."""

    def __init__(self, dataset: GroupDataset, recipe: Recipe) -> None:
        self.dataset, self.size = dataset, recipe.train.image_size or recipe.image_size
        self.settings = recipe.train.augmentation

    def __call__(self, label: int, index: int, random: np.random.Generator) -> View:
        def happens(chance: float) -> bool:
            return chance > 0 and random.random() < chance

        settings, own = self.settings, (label, index)
        picture = Image.new("RGB", (self.size, self.size))
        owners = np.full((self.size, self.size), BACKGROUND, np.int16)
        cells, sources, pasted = [(0, 0, self.size, self.size)], [own], []
        if happens(settings.collage):
            cells = self._collage_cells(random)
            sources += [
                self._draw(label, happens(_SAME_CLASS_IN_COLLAGE), random) for _ in cells[1:]
            ]
        elif happens(settings.transplant):
            sources, pasted = [self._draw(label, False, random)], [own]
        for chance, same_class in [(settings.copies, True), (settings.distractors, False)] * 2:
            if len(cells) == 1 and happens(1 - (1 - chance) ** 0.5):
                pasted.append(self._draw(label, same_class, random))

        for (left, top, right, bottom), source in zip(cells, sources, strict=True):
            part, mask = augment(
                *self._read(source), (right - left, bottom - top), settings, random
            )
            picture.paste(part, (left, top))
            owners[top:bottom, left:right][np.asarray(mask) > 127] = source[0]
        for source in pasted:
            self._paste(source, picture, owners, label, random)
        return View(
            torch.from_numpy(np.array(picture)).permute(2, 0, 1), torch.from_numpy(owners)[None]
        )

    def _read(self, source: tuple[int, int]) -> tuple[Image.Image, Image.Image]:
        picture, mask = self.dataset.groups[source[0]][source[1]]
        return read_picture(picture), Image.fromarray(read_mask(mask).numpy()).convert("L")

    def _draw(self, label: int, same_class: bool, random: np.random.Generator) -> tuple[int, int]:
        if not same_class:
            label = self.dataset.other_class(label, random)
        return label, int(random.integers(len(self.dataset.groups[label])))

    def _collage_cells(self, random: np.random.Generator) -> list[tuple[int, int, int, int]]:
        """Cut the scene in two, then perhaps each half in two the other way."""

        def cuts(pieces: int) -> list[tuple[int, int]]:
            middle = min(max(round(random.uniform(0.35, 0.65) * self.size), 1), self.size - 1)
            return [(0, self.size)] if pieces == 1 else [(0, middle), (middle, self.size)]

        cells = [(a, c, b, d) for a, b in cuts(2) for c, d in cuts(1 + (random.random() < 0.7))]
        if random.random() < 0.5:
            cells = [(top, left, bottom, right) for left, top, right, bottom in cells]
        return [cells[at] for at in random.permutation(len(cells))]

    def _paste(
        self,
        source: tuple[int, int],
        picture: Image.Image,
        owners: NDArray[np.int16],
        label: int,
        random: np.random.Generator,
    ) -> None:
        """Paste a picture's object at a random size, where it hides little of class ``label``."""
        donor, mask = self._read(source)
        if (box := mask.getbbox()) is None:
            return
        sides = np.array([box[2] - box[0], box[3] - box[1]])
        side = self.size * np.exp(random.uniform(*np.log(_PASTED_SIDES)))
        width, height = (
            (sides * side / np.sqrt(sides.prod())).clip(1, self.size).astype(int).tolist()
        )
        donor = (donor if donor.size == mask.size else donor.resize(mask.size)).crop(box)
        donor, mask = augment(donor, mask.crop(box), (width, height), self.settings, random)
        shape, wanted = np.asarray(mask) > 127, owners == label
        for _ in range(_PLACES_TRIED):
            left, top = (int(random.integers(self.size - extent + 1)) for extent in (width, height))
            region = np.s_[top : top + height, left : left + width]
            if np.count_nonzero(wanted[region] & shape) <= _MOST_HIDDEN * np.count_nonzero(wanted):
                picture.paste(donor, (left, top), mask)
                owners[region][shape] = source[0]
                return
