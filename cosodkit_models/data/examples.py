"""Reference pictures: examples of the object that is meant, with masks or without."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, TypeAlias

from torch import Tensor

from cosodkit.resize import resize_pixels
from cosodkit_models.data.decoding import PictureSource, check_several, name_of
from cosodkit_models.data.folders import find_groups, optional_partners, pictures_within, same_name
from cosodkit_models.data.masks import pair_fault, read_mask, shapes_differ
from cosodkit_models.data.reading import pixel_digest, read_reduced
from cosodkit_models.problems import raise_problems

ExampleSource: TypeAlias = PictureSource | tuple[PictureSource, PictureSource | None]
ReferenceSource: TypeAlias = str | Path | Iterable[ExampleSource]
"""A folder, or pictures of which any may be paired with its mask."""

ExampleFiles: TypeAlias = list[tuple[Path, Path | None]]


class Example(NamedTuple):
    """A reference picture as the network will see it."""

    seen: Tensor
    """(3, h, w), bytes."""
    mask: Tensor | None
    """(1, h, w), from 0 to 1."""
    digest: bytes


def example_folders(folder: str | Path) -> tuple[Path, Path]:
    """Return where a folder of references has its pictures, and where it would have their masks."""
    images = Path(folder, "images")
    return images if images.is_dir() else Path(folder), Path(folder, "masks")


def find_examples(folder: str | Path, groups: Collection[str] = ("",)) -> dict[str, ExampleFiles]:
    """Return the references of those ``groups`` that have any, or under '' if all have the same.

    ``folder`` holds the pictures, or ``images/`` and perhaps ``masks/``. Those may in turn hold a
    folder for each group.
    """
    images, masks = example_folders(folder)
    if masks.is_dir() and images == Path(folder):
        raise ValueError(
            f"{folder} holds masks/ but no images/. Move the pictures into {images / 'images'}."
        )
    problems = [
        f"{other} would be passed over. References go in images/, and their masks in masks/."
        for other in (pictures_within(Path(folder)) if images != Path(folder) else ())
        if other not in (images, masks)
    ]
    found = find_groups(images, problems)
    partners = optional_partners(found, masks, problems) if masks.is_dir() else {}
    raise_problems(problems + [text for pair in partners.items() if (text := pair_fault(*pair))])
    examples = {
        name: [(path, partners.get(path)) for path in files.values()]
        for name, files in found.items()
    }
    if "" in examples:
        return examples
    chosen = {name: examples[own] for name in groups for own in examples if same_name(own, name)}
    if "" in groups:
        raise ValueError(f"{folder} holds references for several groups. Give those of one object.")
    lacking = [name for name in groups if name not in chosen]
    unused = {own.casefold(): own for own in examples if examples[own] not in chosen.values()}
    raise_problems(
        [
            f"{folder} has no references for the group {name}, and those in {unused[near]} are for "
            "no group. If they are its own, give them its name; if not, move them."
            for name in lacking
            for near in get_close_matches(name.casefold(), unused, n=1, cutoff=0.8)
        ]
    )
    if not chosen:
        raise ValueError(f"{folder} has no references for any of the groups, such as {lacking[0]}.")
    return chosen


def read_examples(source: ReferenceSource, size: tuple[int, int], most: int) -> list[Example]:
    """Read at most so many references, or any number for 0. Only their contents set their order."""
    if isinstance(source, str | Path):
        source = find_examples(source)[""]
    check_several(source, "reference")
    pairs = [each if isinstance(each, tuple) else (each, None) for each in source]
    if not pairs or len(pairs) > (most or len(pairs)):
        raise ValueError(
            f"There are {len(pairs)} references. Give from 1 to {most or 'any number'}; a few "
            "varied ones are enough."
        )
    examples = [_read(picture, mask, size) for picture, mask in pairs]
    return sorted({each.digest: each for each in examples}.values(), key=lambda each: each.digest)


def _read(picture: PictureSource, mask: PictureSource | None, size: tuple[int, int]) -> Example:
    seen, full_size = read_reduced(picture, size)
    if mask is None:
        return Example(seen, None, pixel_digest(seen))
    shape = read_mask(mask)
    if fault := shapes_differ(full_size[::-1], (shape.shape[1], shape.shape[0])):
        raise ValueError(f"The reference mask {name_of(mask)} {fault}")
    if not shape.any():
        raise ValueError(f"The reference mask {name_of(mask)} is empty, so it shows no object.")
    shares = resize_pixels(shape[None, None].float(), size)[0].clamp(0, 1)
    return Example(seen, shares, pixel_digest(seen, shares))
