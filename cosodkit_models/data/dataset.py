"""A training set on disk."""

from pathlib import Path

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


def _fault(picture: Path, mask: Path) -> str | None:
    try:
        (width, height), (mask_width, mask_height) = upright_size(picture), upright_size(mask)
    except ValueError as error:
        return str(error)
    if abs(width * mask_height / (height * mask_width) - 1) > _ASPECT_SLACK:
        return f"{mask} is {mask_width}x{mask_height}, but its picture is {width}x{height}."
    return None
