"""Which pictures a folder holds, how they are grouped, and which files go with them."""

import logging
import sys
import unicodedata
from collections.abc import Container, Sequence
from pathlib import Path
from typing import TypeAlias

from cosodkit_models.files import printable
from cosodkit_models.problems import report

Groups: TypeAlias = dict[str, dict[str, Path]]
"""Files by group name, then by stem, both sorted. A folder that is one group has the name ''."""

# Formats that Pillow may lack are listed too: an error is better than a picture passed over.
_PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".tga", ".jp2", ".jxl", ".mpo", ".avif", ".heic", ".heif"}
    | {".hif", ".pnm", ".pfm", ".j2k", ".apng", ".qoi", ".psd", ".dib", ".jpg_large"}
)
_IGNORES_CASE = sys.platform in ("darwin", "win32")


def find_groups(folder: str | Path, gathered: list[str] | None = None) -> Groups:
    """List a folder of pictures as one group, or a folder of such folders as a group each.

    Problems are raised together, or added to ``gathered`` for the caller to raise with others.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder. Give a folder of pictures or groups.")
    loose, subfolders = _entries(folder)
    contents = {subfolder: _entries(subfolder) for subfolder in subfolders}
    groups = {subfolder.name: files for subfolder, (files, _) in contents.items() if files}
    problems = [
        f"{deeper} holds pictures two folders down. Give the folder just above the groups."
        for _, folders in contents.values()
        for deeper in folders
        if _holds_pictures(deeper)
    ]
    problems += [
        f"{entry} is a link to nothing."
        for entry in _visible(folder)
        if entry.is_symlink() and not entry.exists() and entry not in loose
    ]
    for subfolder, (files, _) in contents.items() if groups else ():
        if not files:
            logging.getLogger("cosodkit").warning(
                "%s holds no pictures.", printable(str(subfolder))
            )
    if loose and groups:
        problems.append(
            f"{folder} holds both pictures ({loose[0].name}) and folders of pictures "
            f"({next(iter(groups))}), so its groups are unclear. Move one or the other."
        )
    if not (loose or groups or problems):
        problems.append(f"{folder} holds no pictures.")
    found = {name: _by_stem(files, problems) for name, files in (groups or {"": loose}).items()}
    report(problems, gathered)
    return found


def pair_files(
    groups: Groups,
    folder: str | Path,
    kind: str,
    gathered: list[str] | None = None,
    exempt: Container[Path] = (),
) -> dict[str, list[tuple[Path, Path]]]:
    """Pair each file with the one of the same group and stem in ``folder``, a ``kind`` of it.

    Only the ``exempt`` files may lack one.
    """
    problems: list[str] = []
    partners = _by_key(find_groups(folder, problems))
    pairs: dict[str, list[tuple[Path, Path]]] = {group: [] for group in groups}
    for group, files in groups.items():
        for stem, path in files.items():
            if partner := partners.get((_normalised(group), _normalised(stem))):
                pairs[group].append((path, partner))
            elif path not in exempt:
                problems.append(f"{path} has no {kind} in {Path(folder) / group}.")
    report(problems, gathered)
    return pairs


def optional_partners(
    groups: Groups, folder: str | Path, gathered: list[str] | None = None
) -> dict[Path, Path]:
    """Return the mask in ``folder`` of each picture that has one. Every mask needs its picture."""
    problems: list[str] = []
    pictures, masks = _by_key(groups), _by_key(find_groups(folder, problems))
    problems += [
        f"{mask} is the mask of no picture. Give it its picture's group and name."
        for key, mask in masks.items()
        if key not in pictures
    ]
    report(problems, gathered)
    return {pictures[key]: mask for key, mask in masks.items() if key in pictures}


def pictures_within(folder: Path) -> list[Path]:
    """Return a folder's own pictures, and its sub-folders that hold any."""
    pictures, folders = _entries(folder)
    return [*pictures, *filter(_holds_pictures, folders)]


def mirrored(picture: Path, root: Path, folder: Path) -> Path:
    """Return the PNG file in ``folder`` that stands for a picture under ``root``."""
    return folder / picture.relative_to(root).with_suffix(".png")


def same_name(one: str, other: str) -> bool:
    """Whether two names are the same, however their accents are spelt."""
    return _normalised(one) == _normalised(other)


def _by_key(groups: Groups) -> dict[tuple[str, str], Path]:
    return {
        (_normalised(group), _normalised(stem)): path
        for group, files in groups.items()
        for stem, path in files.items()
    }


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's pictures and sub-folders, without the ones that systems leave behind."""
    entries = _visible(folder)
    folders = [entry for entry in entries if entry.is_dir()]
    pictures = [e for e in entries if e.suffix.lower() in _PICTURE_SUFFIXES and e not in folders]
    return pictures, folders


def _visible(folder: Path) -> list[Path]:
    return sorted(e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX")))


def _holds_pictures(folder: Path) -> bool:
    return any(
        path.suffix.lower() in _PICTURE_SUFFIXES and not path.name.startswith(".")
        for path in folder.rglob("*")
    )


def _by_stem(files: Sequence[Path], problems: list[str]) -> dict[str, Path]:
    seen: dict[str, Path] = {}
    for path in files:
        key = _normalised(path.stem)
        if (first := seen.setdefault(key.casefold() if _IGNORES_CASE else key, path)) != path:
            problems.append(f"{first} and {path.name} would share one mask name. Rename one.")
    return {path.stem: path for path in seen.values()}


def _normalised(name: str) -> str:
    """macOS spells accents in file names differently from other systems."""
    return unicodedata.normalize("NFC", name)
