"""A training set on disk."""

import copy
from pathlib import Path
from typing import Self

from cosodkit_models.data.folders import find_groups, pair_files, raise_problems
from cosodkit_models.data.reading import upright_size

# A mask may be a resized copy of its picture, whose sides were rounded.
_ASPECT_SLACK = 0.05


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

    def split(self, share: float) -> tuple[Self, Self]:
        """Return the groups to train on, and an evenly spaced ``share`` of them held out."""
        total = len(self.groups)
        count = max(round(share * total), 1) if share else 0
        if count >= total:
            raise ValueError("train.held_out leaves no group to train on. Set it to 0.")
        held = [(2 * at + 1) * total // (2 * count) for at in range(count)]
        return self._part([label for label in range(total) if label not in held]), self._part(held)

    def _part(self, labels: list[int]) -> Self:
        part = copy.copy(self)
        part.groups = [self.groups[label] for label in labels]
        part.class_names = [self.class_names[label] for label in labels]
        return part


def _fault(picture: Path, mask: Path) -> str | None:
    try:
        (width, height), (mask_width, mask_height) = upright_size(picture), upright_size(mask)
    except ValueError as error:
        return str(error)
    if abs(width * mask_height / (height * mask_width) - 1) > _ASPECT_SLACK:
        return f"{mask} is {mask_width}x{mask_height}, but its picture is {width}x{height}."
    return None
