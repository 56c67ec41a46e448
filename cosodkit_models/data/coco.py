"""Build a data folder, with a group for each category, from a COCO instances file."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import unquote

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths

from cosodkit.names import unknown_name
from cosodkit_models.data.coco_file import Entry, Instances, Shape, Size, read_instances
from cosodkit_models.data.decoding import (
    SIDEWAYS_ORIENTATIONS,
    opened,
    orientation,
    turn,
    turned_size,
)
from cosodkit_models.data.folders import PICTURE_SUFFIXES, all_files, caseless
from cosodkit_models.files import locked
from cosodkit_models.problems import raise_problems
from cosodkit_models.progress import progress_bar

DrawnOn: TypeAlias = Literal["upright", "stored"]

_STRAY_PIXELS = 2


def import_coco(
    instances: str | Path,
    pictures: str | Path,
    out: str | Path,
    *,
    min_area: float = 0.02,
    min_pictures: int = 2,
    link: bool = False,
    drawn_on: DrawnOn | None = None,
    progress: bool = False,
) -> dict[str, int]:
    """Write ``out/images/<category>/`` and ``out/masks/<category>/``; return each group's size.

    Args:
        instances: the JSON file, with polygons or run-length codes.
        pictures: the folder that holds its pictures.
        out: a new or empty folder. It is filled whole or not at all.
        min_area: a picture joins a category's group only if those objects cover this share of it.
            DeepACG drops pictures with small objects, and names no threshold.
        min_pictures: smaller groups are dropped.
        link: make symbolic links to the pictures, in place of copies.
        drawn_on: for a photo that its EXIF turns, whether the shapes were drawn on it
            ``"upright"``, as annotation tools show it, or as it is ``"stored"``, as in COCO
            itself. It is an error to leave this out where the file does not tell.
        progress: show a progress bar.
    """
    if not 0 <= min_area <= 1:
        raise ValueError(f"min_area={min_area} is not a share of a picture. Give 0 to 1.")
    if drawn_on not in (None, *get_args(DrawnOn)):
        raise ValueError(unknown_name("drawn_on", str(drawn_on), get_args(DrawnOn)))
    out = Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not an empty folder. Give a new one.")
    found = _find_members(read_instances(Path(instances)), Path(pictures), min_area, min_pictures)
    if not found:
        raise ValueError(
            f"No category of {instances} covers {min_area:g} of {min_pictures} or more pictures. "
            "Lower --min-area or --min-pictures."
        )
    problems = (member.placement_fault(drawn_on) for group in found.values() for member in group)
    raise_problems(list(dict.fromkeys(filter(None, problems))))
    jobs = [
        (name, member, file_name)
        for name, group in found.items()
        for member, file_name in zip(group, _file_names(name, group), strict=True)
    ]
    with _filling(out) as whole, progress_bar(progress) as bar:
        for name, member, file_name in bar.track(jobs, description="import"):
            copy, masks = whole / "images" / name / file_name, whole / "masks" / name
            for folder in (copy.parent, masks):
                folder.mkdir(parents=True, exist_ok=True)
            member.upright_mask(drawn_on).save(masks / f"{copy.stem}.png")
            if link:
                copy.symlink_to(member.photo.path.resolve())
            else:
                shutil.copyfile(member.photo.path, copy)
    return {name: len(group) for name, group in sorted(found.items())}


class _Photo(NamedTuple):
    """What a picture's header says."""

    path: Path
    format: str
    stored: Size
    upright: Size
    tag: Any
    """Its EXIF orientation if that turns or mirrors it, and else ``None``."""

    @classmethod
    def read(cls, path: Path) -> "_Photo":
        with opened(path) as image:
            tag, upright = orientation(image), turned_size(image)[::-1]
            stored = upright[::-1] if tag in SIDEWAYS_ORIENTATIONS else upright
            return cls(
                path, image.format or "", stored, upright, tag if tag in range(2, 9) else None
            )


class _Member(NamedTuple):
    """A picture in a group, with all that category's objects in it."""

    entry: Entry
    photo: _Photo
    shapes: list[Shape]

    def placement_fault(self, drawn_on: DrawnOn | None) -> str | None:
        """Say why the shapes cannot be laid on the upright picture, if they cannot."""
        photo, listed = self.photo, self._listed(drawn_on)
        if listed not in (photo.stored, photo.upright):
            sizes = photo.stored[::-1], listed[::-1]
            return f"{photo.path} has size {sizes[0]}, and the instances file says {sizes[1]}."
        for shape in self.shapes:
            size = shape.own_size() or listed
            if size not in (photo.stored, photo.upright):
                return f"{shape.where} has size {size}, and its image has {listed}."
            if (view := self._view(shape, drawn_on)) is None:
                return (
                    f"{photo.path} is turned or mirrored by its EXIF tag, and the instances file "
                    "does not say how it was shown. Pass --drawn-on upright if it was annotated in "
                    "a tool such as CVAT, labelme or Label Studio, or --drawn-on stored if on its "
                    "pixels as they are stored, as COCO itself was."
                )
            if view == "upright" and size != photo.upright:
                beyond = np.subtract(shape.extent(), size).max() > _STRAY_PIXELS
                if beyond and np.subtract(shape.extent(), photo.upright).max() <= _STRAY_PIXELS:
                    return (
                        f"{shape.where} fits {photo.path} upright, but not the width and height "
                        "that the instances file lists for it. Swap those two."
                    )
        return None

    def upright_mask(self, drawn_on: DrawnOn | None) -> Image.Image:
        """Return the union of the objects, as the picture is read: turned by its EXIF tag."""
        photo, codes = self.photo, defaultdict(list)
        for shape in self.shapes:
            view = self._view(shape, drawn_on)
            # Label Studio lists the stored size, and squeezes upright polygons into it.
            stretched = photo.upright if view == "upright" else None
            code = shape.encode(self._listed(drawn_on), stretched)
            codes[view, *code["size"]].append(code)
        union = np.zeros(photo.upright, bool)
        for (view, *_), parts in codes.items():
            mask = Image.fromarray(run_lengths.decode(run_lengths.merge(parts)))
            mask = turn(mask, photo.tag) if view == "stored" else mask
            union |= np.asarray(mask.resize(photo.upright[::-1], Image.Resampling.NEAREST)) > 0
        return Image.fromarray(union).convert("L")

    def _listed(self, drawn_on: DrawnOn | None) -> Size:
        upright = self.entry.upright or drawn_on == "upright"
        return _listed_size(self.entry) or (self.photo.upright if upright else self.photo.stored)

    def _view(self, shape: Shape, drawn_on: DrawnOn | None) -> DrawnOn | None:
        """Return what a shape was drawn on, as far as the file or the caller tells."""
        size = shape.own_size() or _listed_size(self.entry)
        if (
            not self.photo.tag
            or self.entry.upright
            or size == self.photo.upright != self.photo.stored
        ):
            return "upright"
        return drawn_on


def _find_members(
    instances: Instances, folder: Path, min_area: float, min_pictures: int
) -> dict[str, list[_Member]]:
    """Return the groups. Only the pictures that they need must be there."""
    finder, problems = _Finder(folder, [*instances.images.values()]), []
    large = defaultdict(list)
    for image, by_category in instances.shapes.items():
        entry = instances.images[image]
        for name, shapes in by_category.items():
            try:
                size = _listed_size(entry) or finder.photo(entry).upright
                if _covered(shapes, size) >= max(min_area, 1 / (size[0] * size[1])):
                    large[name].append((entry, shapes))
            except ValueError as error:
                problems.append(str(error))
    groups = defaultdict(list)
    for name, found in large.items():
        for entry, shapes in found if len(found) >= min_pictures else ():
            try:
                groups[name].append(_Member(entry, finder.photo(entry), shapes))
            except ValueError as error:
                problems.append(str(error))
    raise_problems(list(dict.fromkeys(problems)))
    return groups


def _listed_size(entry: Entry) -> Size | None:
    return (entry.height, entry.width) if entry.height and entry.width else None


def _covered(shapes: Sequence[Shape], listed: Size) -> float:
    """Return the share of an image that some shapes cover, which no turn changes."""
    codes = defaultdict(list)
    for shape in shapes:
        codes[shape.own_size() or listed].append(shape.encode(listed))
    merged = {size: run_lengths.merge(parts) for size, parts in codes.items()}
    return sum(int(run_lengths.area(code)) / (h * w) for (h, w), code in merged.items())


class _Finder:
    """Finds the picture of an entry, whose path may be that of another machine."""

    def __init__(self, folder: Path, entries: Sequence[Entry]) -> None:
        self.folder, self.entries = folder, entries
        self._photos: dict[str, _Photo] = {}

    def photo(self, entry: Entry) -> _Photo:
        """Return the header of an entry's picture."""
        if entry.file_name is None:
            raise ValueError(f"The image with id {entry.id} has annotations, but no file_name.")
        if entry.file_name not in self._photos:
            self._photos[entry.file_name] = _Photo.read(self._path(entry.file_name))
        return self._photos[entry.file_name]

    def _path(self, name: str) -> Path:
        for path in (self.folder / name, self.folder / name.replace("\\", "/")):
            if path.is_file():
                return path
        # The longest ending that is a path in the folder, unless it is another entry's ending too.
        for ending in (*_endings(name), *_endings(unquote(name))):
            if files := self._files.get(ending):
                if len(files) > 1 or self._listed[ending] > 1:
                    raise ValueError(
                        f"There is no picture {name} in {self.folder}, and {files[0]} may not be "
                        "it, as that name is not unique. Give the folder that the paths start from."
                    )
                return files[0]
        raise ValueError(f"There is no picture {self.folder / name}.")

    @cached_property
    def _files(self) -> dict[tuple[str, ...], list[Path]]:
        files = defaultdict(list)
        for path in all_files(self.folder):
            files[_endings(path.relative_to(self.folder).as_posix())[0]].append(path)
        return files

    @cached_property
    def _listed(self) -> Counter[tuple[str, ...]]:
        names = {entry.file_name for entry in self.entries if entry.file_name}
        return Counter(x for name in names for x in {*_endings(name), *_endings(unquote(name))})


def _endings(path: str) -> list[tuple[str, ...]]:
    """Return the last parts of a path or a URL, the most first, whatever their case."""
    parts = re.split(r"\?d=|[\\/]", caseless(path))
    parts = [part for part in parts if part]
    return [tuple(parts[start:]) for start in range(len(parts))]


def _file_names(group: str, members: Sequence[_Member]) -> list[str]:
    """Name each copy as its picture. Namesakes also get their folders' names, or a number."""
    photos = [member.photo for member in members]
    raise_problems(
        [
            f"The instances file lists {path} {count} times with {group}, and they would share a "
            "mask. Merge them."
            for path, count in Counter(photo.path for photo in photos).items()
            if count > 1
        ]
    )

    stems = [photo.path.stem.lstrip(".") for photo in photos]  # a hidden copy would be passed over
    uses = Counter(map(caseless, stems))
    taken, names = {stem for stem, count in uses.items() if count == 1}, []
    for photo, stem in zip(photos, stems, strict=True):
        if uses[caseless(stem)] > 1:
            stem = wanted = f"{photo.path.parent.name}_{stem}".lstrip(".")
            while caseless(stem) in taken:
                uses[wanted] += 1
                stem = f"{wanted}_{uses[wanted] + 1}"
            taken.add(caseless(stem))
        known = photo.path.suffix.lower() in PICTURE_SUFFIXES
        names.append(stem + (photo.path.suffix if known else f".{photo.format.lower()}"))
    return names


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes ``out`` if all goes well. A killed run's is cleared."""
    scratch = out.with_name(f".{out.name}.import-coco.partial")
    with ExitStack() as stack:
        stack.enter_context(locked(scratch / "lock", f"Another import is now filling {out}."))
        try:
            shutil.rmtree(whole := scratch / "data", ignore_errors=True)
            yield whole
            if out.exists():
                out.rmdir()
            whole.rename(out)
        finally:
            stack.close()  # Windows cannot delete a lock that is held
            shutil.rmtree(scratch, ignore_errors=True)
