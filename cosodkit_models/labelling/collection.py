"""A folder of pictures with their predicted masks, and the masks that a person corrected."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from cosodkit.names import unknown_name
from cosodkit_models.data.decoding import UnreadableError, opened, upright_size
from cosodkit_models.data.folders import (
    ImagesSource,
    find_groups,
    find_partners,
    given_paths,
    optional_partners,
    relative_names,
)
from cosodkit_models.data.masks import Predictions, pair_fault, resized
from cosodkit_models.data.reading import has_fingerprint
from cosodkit_models.labelling.corrections import IfUnclear, read_correction
from cosodkit_models.problems import raise_problems
from cosodkit_models.stamps import Stamp, stamp_of
from cosodkit_models.threads import map_ahead, reading_threads


class Label(NamedTuple):
    """A picture and the mask that counts for it."""

    picture: Path
    name: str
    """The picture's path within its folder."""
    group: str
    mask: Path
    corrected: bool
    source: str
    """The fingerprint of the picture that the mask was made for, if it records one."""


class Collection:
    """Every picture of ``images``, with its mask in ``corrections`` or else in ``masks``.

    A picture whose mask is missing, unreadable or made for another picture goes into ``skipped``.
    """

    def __init__(
        self,
        images: ImagesSource,
        masks: str | Path,
        corrections: str | Path | None,
        if_unclear: IfUnclear,
    ) -> None:
        if if_unclear not in get_args(IfUnclear):
            raise ValueError(unknown_name("if_unclear", if_unclear, get_args(IfUnclear)))
        sources, self._if_unclear = given_paths(images), if_unclear
        self.given = [*sources, *(Path(each) for each in (masks, corrections) if each is not None)]
        folders = [path.resolve() for path in self.given if path.is_dir()]
        if len(set(folders)) < len(folders):
            raise ValueError("Pictures, masks and corrections each need a folder of their own.")
        problems: list[str] = []
        groups = find_groups(sources, problems)
        # Beside a whole folder, a correction of no picture is misnamed. A list is only a part.
        pair = optional_partners if len(sources) == 1 and sources[0].is_dir() else find_partners
        corrected = {} if corrections is None else pair(groups, corrections, problems)
        predicted = find_partners(groups, masks, problems)
        raise_problems(problems)
        self.names, self._predictions = relative_names(groups), Predictions(predicted.values())
        self._predicted = predicted
        self.files = [*self.names, *corrected.values(), *predicted.values()]
        self.categories = [name or _folder_name(files) for name, files in groups.items()]
        self.skipped: dict[Path, str] = {}
        self.changed: list[Path] = []
        """The skipped pictures that are not those which their masks were made for."""
        found, labels = predicted | corrected, []
        for (group, files), category in zip(groups.items(), self.categories, strict=True):
            for path in files.values():
                if mask := found.get(path):
                    labels.append(
                        Label(path, self.names[path], category, mask, path in corrected, "")
                    )
                else:
                    self.skipped[path] = f"{path} has no mask in {Path(masks) / group}."
        self.labels = list(filter(None, map_ahead(self._checked, labels, reading_threads())))

    def levels(self, label: Label) -> NDArray[np.uint8] | None:
        """Return a mask as grey levels, upright and at its picture's size, or else skip it."""
        try:
            size = upright_size(label.picture)[::-1]
            if label.corrected:
                return resized(read_correction(label.mask, self._if_unclear), size, 1).numpy()
            return self._predictions.read(label.mask, size)[0].numpy()
        except UnreadableError as error:
            self.skipped[label.picture] = str(error)
            return None

    def problems(self) -> list[str]:
        """Say why each skipped picture was skipped."""
        return [self.skipped[path] for path in self.names if path in self.skipped]

    def _checked(self, label: Label) -> Label | None:
        try:
            source = _source_of(label.mask)
            if fault := self._staleness(label, source):
                self.changed.append(label.picture)
            fault = fault or pair_fault(label.picture, label.mask)
        except (UnreadableError, OSError) as error:
            fault = str(error)
        if fault:
            self.skipped[label.picture] = fault
            return None
        return label._replace(source=source)

    def _staleness(self, label: Label, source: str) -> str | None:
        """Say that a picture has changed since its mask was made, if it has."""
        if not source and label.corrected and label.picture in self._predicted:
            # A correction that is older than the change was made for the prediction's picture.
            picture = label.picture.stat()
            if label.mask.stat().st_mtime < max(picture.st_mtime, picture.st_ctime):
                with suppress(UnreadableError):  # a correction does not need its prediction
                    source = _source_of(self._predicted[label.picture])
        if not source or has_fingerprint(label.picture, source):
            return None
        cure = (
            "Run predict again, and correct its new mask"
            if label.corrected
            else "Run predict again"
        )
        return (
            f"{label.mask} was made for another picture than {label.picture} now is: it has been "
            f"replaced, edited or turned. {cure}."
        )


def _source_of(mask: Path) -> str:
    with opened(mask) as image:
        return (stamp_of(image) or Stamp()).source


def _folder_name(files: dict[str, Path]) -> str:
    return next(iter(files.values())).parent.resolve().name
