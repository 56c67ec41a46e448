"""Reading and checking a COCO instances file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pycocotools import mask as run_lengths
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError

from cosodkit_models.problems import raise_problems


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


class Member(NamedTuple):
    """A picture in a group, with the run-length code of all that category's objects in it."""

    picture: _Picture
    code: Any


def read_groups(path: Path, min_area: float) -> dict[str, list[Member]]:
    """Return, by folder name, the pictures of which a category covers ``min_area`` or more."""
    instances = _read(path)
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
            groups[names[category]].append(Member(picture, code))
    return groups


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
