"""Which pictures a folder holds, how they are grouped, and which files go with them."""

import logging
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from cosodkit_models.files import printable
from cosodkit_models.problems import report

Groups: TypeAlias = dict[str, dict[str, Path]]
"""Files by group name, then by stem, both sorted. A folder that is one group has the name ''."""
ImagesSource: TypeAlias = str | Path | Iterable[str | Path]
"""A folder of images or of groups; image files, which are one group; or several groups' folders."""

# Formats that Pillow may lack are listed too: an error is better than a picture passed over.
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".tga", ".jp2", ".jxl", ".mpo", ".avif", ".heic", ".heif"}
    | {".hif", ".pnm", ".pfm", ".j2k", ".apng", ".qoi", ".psd", ".dib", ".jpg_large"}
)
# Where operating systems and network drives keep thumbnails, deleted files and snapshots.
_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot", "@tmp", "@sharebin"}
    | {"#recycle", "#snapshot", "$recycle.bin", "system volume information", "lost+found"}
    | {"_vti_cnf", "__pycache__"}
)
_IGNORES_CASE = sys.platform in ("darwin", "win32")
_LOG = logging.getLogger("cosodkit")


def given_paths(source: ImagesSource) -> list[Path]:
    """Return the paths that the caller gave, each once."""
    paths = [source] if isinstance(source, str | os.PathLike) else source
    return list({Path(path).absolute(): Path(path) for path in paths}.values())


def find_groups(source: ImagesSource, gathered: list[str] | None = None) -> Groups:
    """List images as one group, or folders of images as a group each.

    Problems are raised together, or added to ``gathered`` for the caller to raise with others.
    """
    given = given_paths(source)
    if missing := [str(path) for path in given if not path.exists()]:
        raise NotADirectoryError(
            f"{', '.join(missing[:3])} is not a folder or a file. Give pictures, or a folder of "
            "pictures or groups."
        )
    if len(given) == 1 and given[0].is_dir():
        folder, entries = str(given[0]), _visible(given[0])
    else:  # as from a shell's wildcard, which takes in other files too
        folder = str(given[0]) if len(given) == 1 else "The list of paths"
        entries = sorted(path for path in given if path.name.casefold() not in _SYSTEM_FOLDERS)
        for path in entries:
            if len(given) > 1 and path.is_file() and path.suffix.lower() not in PICTURE_SUFFIXES:
                _LOG.warning("%s has no picture's suffix, and is left out.", printable(str(path)))
    loose, subfolders = _split(entries)
    contents = {subfolder: _split(_visible(subfolder)) for subfolder in subfolders}
    groups: dict[str, list[Path]] = {}
    problems = [
        f"{deeper} holds pictures two folders down. Give the folder just above the groups."
        for _, folders in contents.values()
        for deeper in folders
        if _holds_pictures(deeper)
    ]
    for subfolder, (files, _) in contents.items():
        name = Path(os.path.abspath(subfolder)).name  # noqa: PTH100, for "." and ".."
        if files and groups.setdefault(name, files) is not files:
            problems.append(f"{groups[name][0].parent} and {subfolder} have one name. Rename one.")
    problems += [
        f"{entry} is a link to nothing."
        for entry in entries
        if entry.is_symlink() and not entry.exists() and entry not in loose
    ]
    for subfolder, (files, _) in contents.items() if groups else ():
        if not files:
            _LOG.warning("%s holds no pictures.", printable(str(subfolder)))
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
    groups: Groups, folder: str | Path, kind: str, gathered: list[str] | None = None
) -> dict[str, list[tuple[Path, Path]]]:
    """Pair each file with the one of the same group and stem in ``folder``, a ``kind`` of it."""
    problems: list[str] = []
    partners = find_partners(groups, folder, problems)
    problems += [
        f"{path} has no {kind} in {Path(folder) / group}."
        for group, files in groups.items()
        for path in files.values()
        if path not in partners
    ]
    report(problems, gathered)
    return {
        group: [(path, partners[path]) for path in files.values() if path in partners]
        for group, files in groups.items()
    }


def find_partners(groups: Groups, folder: str | Path, gathered: list[str]) -> dict[Path, Path]:
    """Return the file of the same group and stem in ``folder``, for each file that has one."""
    partners = _by_key(find_groups(folder, gathered))
    return {path: partners[key] for key, path in _by_key(groups).items() if key in partners}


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
    pictures, folders = _split(_visible(folder))
    return [*pictures, *filter(_holds_pictures, folders)]


def all_files(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth in a folder, but for hidden ones and the system's."""
    for parent, folders, files in os.walk(folder):
        folders[:] = filter(_is_visible, folders)
        yield from (Path(parent, name) for name in filter(_is_visible, files))


def relative_names(groups: Groups) -> dict[Path, str]:
    """Return each image's name in tables, which is also its place in a folder of outputs."""
    return {
        path: f"{group}/{path.name}" if group else path.name
        for group, files in groups.items()
        for path in files.values()
    }


def mirrored(name: str, folder: Path) -> Path:
    """Return the PNG file in ``folder`` that stands for the image of a relative name."""
    return (folder / name).with_suffix(".png")


def same_name(one: str, other: str) -> bool:
    """Whether two names are the same, however their accents are spelt."""
    return _normalised(one) == _normalised(other)


def caseless(name: str) -> str:
    """Return a name as a file system that ignores case and the spelling of accents sees it."""
    return _normalised(name).casefold()


def _by_key(groups: Groups) -> dict[tuple[str, str], Path]:
    return {
        (_normalised(group), _normalised(stem)): path
        for group, files in groups.items()
        for stem, path in files.items()
    }


def _split(entries: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the pictures and the folders among some paths."""
    folders = [entry for entry in entries if entry.is_dir()]
    pictures = [e for e in entries if e.suffix.lower() in PICTURE_SUFFIXES and e not in folders]
    return pictures, folders


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if _is_visible(entry.name))


def _is_visible(name: str) -> bool:
    return not (name.startswith(".") or name.casefold() in _SYSTEM_FOLDERS)


def _holds_pictures(folder: Path) -> bool:
    return any(path.suffix.lower() in PICTURE_SUFFIXES for path in all_files(folder))


def _by_stem(files: Sequence[Path], problems: list[str]) -> dict[str, Path]:
    seen: dict[str, Path] = {}
    for path in files:
        key = caseless(path.stem) if _IGNORES_CASE else _normalised(path.stem)
        if (first := seen.setdefault(key, path)) != path:
            other = path.name if path.parent == first.parent else path
            problems.append(f"{first} and {other} would share one mask name. Rename one.")
    return {path.stem: path for path in seen.values()}


def _normalised(name: str) -> str:
    """macOS spells accents in file names differently from other systems."""
    return unicodedata.normalize("NFC", name)
