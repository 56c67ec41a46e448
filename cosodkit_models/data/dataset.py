"""A training set on disk."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from cosodkit_models.data.folders import find_groups, pair_files
from cosodkit_models.data.masks import pair_fault
from cosodkit_models.files import file_digest
from cosodkit_models.problems import raise_problems
from cosodkit_models.threads import map_ahead, reading_threads

DataSource: TypeAlias = str | Path | tuple[str | Path, str | Path]
"""A folder with ``images/`` and ``masks/``, or a folder of pictures and one of masks."""


class GroupDataset:
    """The pairs of picture and mask in one or more sets of groups.

    Groups of different sets stay apart even if they share a name, which may be a mere number.
    As they may also be one class, neither is ever used as the other's negative.
    """

    def __init__(self, source: DataSource, *more: DataSource) -> None:
        self.class_names: list[str] = []
        self.groups: list[list[tuple[Path, Path]]] = []
        problems: list[str] = []
        self.folders = [_folders(each) for each in (source, *more)]
        """Each set's folder of pictures, and of masks."""
        self._names: dict[Path, str] = {}
        for number, (images, masks) in enumerate(self.folders, 1):
            found = pair_files(find_groups(images, problems), masks, "mask", problems)
            for name, pairs in found.items():
                self.class_names.append(name or (str(images) if more else ""))
                self.groups.append(pairs)
                group, where = name and f"{name}/", f" in set {number}" if more else ""
                self._names |= {
                    path: f"{kind}/{group}{path.name}{where}"
                    for pair in pairs
                    for kind, path in zip(("images", "masks"), pair, strict=True)
                }
        problems += [text for group in self.groups for pair in group if (text := pair_fault(*pair))]
        raise_problems(problems)

    def split(self, share: float) -> tuple[Self, Self]:
        """Return the groups to train on, and an evenly spaced ``share``, rounded down, held out."""
        names = list(dict.fromkeys(self.class_names))
        count = int(round(share * len(names), 6))
        held = {names[(2 * at + 1) * len(names) // (2 * count)] for at in range(count)}
        return self._part(set(names) - held), self._part(held)

    def file_digests(self) -> dict[str, str]:
        """Hash every file, under a name that stays the same if its set is moved."""
        paths = [path for group in self.groups for pair in group for path in pair]
        digests = map_ahead(file_digest, paths, reading_threads())
        return {self._names[path]: each.hex() for path, each in zip(paths, digests, strict=True)}

    def other_class(self, label: int, random: np.random.Generator) -> int:
        """Draw a class of another name than ``label``, or that one if there is none."""
        names = self.class_names[label:] + self.class_names[:label]
        steps = [step for step, name in enumerate(names) if name != names[0]] or [0]
        return (label + steps[random.integers(len(steps))]) % len(names)

    def namesakes(self, labels: Sequence[int]) -> list[int]:
        """Return these classes, and those of other sets with the same names."""
        names = {self.class_names[label] for label in labels}
        return [label for label, name in enumerate(self.class_names) if name in names]

    def _part(self, names: set[str]) -> Self:
        part = copy.copy(self)
        labels = [label for label, name in enumerate(self.class_names) if name in names]
        part.groups = [self.groups[label] for label in labels]
        part.class_names = [self.class_names[label] for label in labels]
        return part


def _folders(source: DataSource) -> tuple[Path, Path]:
    if isinstance(source, tuple):
        images, masks = map(Path, source)
        if images.resolve() == masks.resolve():
            raise ValueError(f"{images} is given for both the pictures and the masks.")
        return images, masks
    images, masks = Path(source, "images"), Path(source, "masks")
    if not (images.is_dir() and masks.is_dir()):
        raise NotADirectoryError(
            f"{source} is not a data folder. It must hold images/<group>/ and masks/<group>/. "
            "Give folders of other names with --images and --masks."
        )
    return images, masks
