"""Build a data folder, with a group for each category, from a COCO instances file."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from PIL import Image
from pycocotools import mask as run_lengths
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError

from cosodkit_models.data.decoding import opened, orientation, turn
from cosodkit_models.data.folders import raise_problems
from cosodkit_models.data.reading import read_picture
from cosodkit_models.progress import progress_bar


class _Picture(BaseModel):
    id: int | str
    file_name: str
    height: PositiveInt
    width: PositiveInt
    upright: bool = False


class _Category(BaseModel):
    id: int | str
    name: str


class _RunLengths(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[NonNegativeInt]


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[FiniteFloat]] | _RunLengths


class _Instances(BaseModel):
    images: list[_Picture]
    categories: list[_Category]
    annotations: list[_Annotation]


class _Member(NamedTuple):
    """A picture in a group, with the run-length code of all that category's objects in it."""

    picture: _Picture
    code: Any


def import_coco(
    instances: str | Path,
    pictures: str | Path,
    out: str | Path,
    *,
    min_area: float = 0.02,
    min_pictures: int = 2,
    link: bool = False,
    progress: bool = False,
) -> dict[str, int]:
    """Write ``out/images/<category>/`` and ``out/masks/<category>/``; return each group's size.

    Args:
        instances: the JSON file, with polygons or run-length codes.
        pictures: the folder that its file names start from.
        out: a new or empty folder. It is filled whole or not at all.
        min_area: a picture joins a category's group only if those objects cover this share of it.
            DeepACG drops pictures with small objects, and names no threshold.
        min_pictures: smaller groups are dropped.
        link: make symbolic links to the pictures, in place of copies.
        progress: show a progress bar.
    """
    if not 0 <= min_area <= 1:
        raise ValueError(f"min_area={min_area} is not a share of a picture. Give 0 to 1.")
    pictures, out = Path(pictures), Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not an empty folder. Give a new one.")
    found = _find_members(_read(Path(instances)), min_area)
    groups = {name: members for name, members in found.items() if len(members) >= min_pictures}
    if not groups:
        raise ValueError(
            f"No category of {instances} covers {min_area:g} of {min_pictures} or more pictures. "
            "Lower --min-area or --min-pictures."
        )
    _check_files(groups, pictures)
    members = [(name, member) for name, group in groups.items() for member in group]
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", out.parent) as scratch, progress_bar(progress) as bar:
        whole = Path(scratch) / "data"
        for name, member in bar.track(members, description="import"):
            _write(member, pictures / member.picture.file_name, whole, name, link)
        if out.exists():
            out.rmdir()
        whole.rename(out)
    return {name: len(group) for name, group in sorted(groups.items())}


def _read(path: Path) -> _Instances:
    try:
        return _Instances.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not JSON in UTF-8: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3])) or "the file"
        raise ValueError(
            f"{path} is not a COCO instances file with segmentations. In {place}: {first['msg']}."
        ) from None


def _find_members(instances: _Instances, min_area: float) -> dict[str, list[_Member]]:
    pictures = {picture.id: picture for picture in instances.images}
    used = {annotation.category_id for annotation in instances.annotations}
    categories = [category for category in instances.categories if category.id in used]
    names = _folder_names(categories)
    if len(pictures) < len(instances.images) or len(names) < len(categories):
        raise ValueError("Two images or two categories of the instances file have the same id.")
    codes = defaultdict(list)
    for index, annotation in enumerate(instances.annotations):
        image, category = annotation.image_id, annotation.category_id
        if image not in pictures or category not in names:
            raise ValueError(
                f"annotations.{index} has image_id {image!r} and category_id {category!r}, and "
                "the instances file does not list both."
            )
        for code in _codes(annotation, pictures[image], f"annotations.{index}"):
            codes[image, category].append(code)
    # A mask that lacked an object with only a box would teach that it is background.
    boxed = {
        (each.image_id, each.category_id) for each in instances.annotations if not each.segmentation
    }
    if boxed and not codes:
        raise ValueError("The instances file has boxes, but no segmentations.")
    groups = defaultdict(list)
    for (image, category), parts in codes.items():
        if (image, category) in boxed:
            continue
        picture, code = pictures[image], run_lengths.merge(parts)
        if run_lengths.area(code) >= max(min_area * picture.height * picture.width, 1):
            groups[names[category]].append(_Member(picture, code))
    return groups


def _codes(annotation: _Annotation, picture: _Picture, where: str) -> Iterator[Any]:
    shape, size = annotation.segmentation, (picture.height, picture.width)
    if isinstance(shape, list):
        # Fewer than three points enclose nothing, and pycocotools would take two for a box.
        if polygons := [polygon for polygon in shape if len(polygon) >= 6]:
            yield from run_lengths.frPyObjects(polygons, *size)
    elif shape.size != size:
        raise ValueError(f"{where} has size {shape.size}, and its image has {size}.")
    elif isinstance(shape.counts, str):
        code: Any = {"size": list(size), "counts": shape.counts}
        # pycocotools does not check a code's length, and merging a short one never ends.
        again: Any = run_lengths.encode(run_lengths.decode(code))
        if not shape.counts.encode().startswith(again["counts"]):
            raise ValueError(f"The run lengths of {where} are damaged.")
        yield code
    elif sum(shape.counts) != picture.height * picture.width:
        raise ValueError(f"The run lengths of {where} do not add up to its size, {size}.")
    else:
        yield run_lengths.frPyObjects(shape.model_dump(), *size)


def _folder_names(categories: list[_Category]) -> dict[int | str, str]:
    names = {each.id: re.sub(r"[^\w-]+", "_", each.name).strip("_") for each in categories}
    uses = Counter(name.casefold() for name in names.values())
    raise_problems(
        [
            f"The category {each.name!r} (id {each.id}) gives no folder name of its own. Rename it."
            for each in categories
            if not names[each.id] or uses[names[each.id].casefold()] > 1
        ]
    )
    return names


def _check_files(groups: dict[str, list[_Member]], folder: Path) -> None:
    files = {member.picture.file_name for group in groups.values() for member in group}
    paths = [folder / name for name in sorted(files)]
    problems = [f"There is no picture {path}." for path in paths if not path.is_file()]
    for name, group in groups.items():
        stems = Counter(Path(member.picture.file_name).stem.casefold() for member in group)
        problems += [
            f"{count} pictures of {name} are named {stem}, and would share a mask. Rename them."
            for stem, count in stems.items()
            if count > 1
        ]
    raise_problems(problems)


def _write(member: _Member, source: Path, out: Path, group: str, link: bool) -> None:
    images, masks = out / "images" / group, out / "masks" / group
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    _upright_mask(member, source).save(masks / f"{source.stem}.png")
    if link:
        (images / source.name).symlink_to(source.resolve())
    else:
        shutil.copyfile(source, images / source.name)


def _upright_mask(member: _Member, source: Path) -> Image.Image:
    """COCO annotates pixels as they are stored, and pictures are read as their EXIF turns them."""
    mask = Image.fromarray(run_lengths.decode(member.code) * 255)
    with opened(source) as picture:
        stored, tag = picture.size, orientation(picture)
    if mask.size == stored and not member.picture.upright:
        return turn(mask, tag)
    if mask.size == read_picture(source).size:  # annotated in a tool that showed it upright
        return mask
    raise ValueError(f"{source} has size {stored}, and the instances file says {mask.size}.")
