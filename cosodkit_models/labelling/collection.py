"""A folder of pictures with their predicted masks, and the masks that a person corrected."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosodkit_models.data.decoding import upright_size
from cosodkit_models.data.folders import find_groups, optional_partners, pair_files
from cosodkit_models.data.masks import pair_fault, read_prediction
from cosodkit_models.labelling.corrections import read_correction
from cosodkit_models.problems import raise_problems


class Label(NamedTuple):
    """A picture and the mask that counts for it."""

    picture: Path
    name: str
    """The picture's path within its folder."""
    group: str
    mask: Path
    predicted: Path | None
    """A corrected picture may lack it."""

    @property
    def corrected(self) -> bool:
        return self.mask != self.predicted

    def levels(self) -> NDArray[np.uint8]:
        """Return the mask as grey levels, upright and at the picture's size."""
        width, height = upright_size(self.picture)
        source = read_correction(self.mask, self.predicted) if self.corrected else self.mask
        return read_prediction(source, (height, width)).numpy()


class Collection:
    """Every picture of ``images``, with its mask in ``corrections`` or else in ``masks``."""

    def __init__(
        self, images: str | Path, masks: str | Path, corrections: str | Path | None
    ) -> None:
        self.images = Path(images)
        self.folders = [Path(each) for each in (images, masks, corrections) if each is not None]
        if len({folder.resolve() for folder in self.folders}) < len(self.folders):
            raise ValueError("Pictures, masks and corrections each need a folder of their own.")
        problems: list[str] = []
        groups = find_groups(images, problems)
        corrected = {} if corrections is None else optional_partners(groups, corrections, problems)
        predicted = dict(chain(*pair_files(groups, masks, "mask", problems, corrected).values()))
        found = predicted | corrected
        raise_problems(problems + [text for pair in found.items() if (text := pair_fault(*pair))])
        self.files = [*found, *found.values(), *predicted.values()]
        self.labels = [
            Label(
                path,
                path.relative_to(images).as_posix(),
                name or self.images.resolve().name,
                found[path],
                predicted.get(path),
            )
            for name, files in groups.items()
            for path in files.values()
        ]
