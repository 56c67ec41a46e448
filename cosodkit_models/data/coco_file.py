"""Reading and checking a COCO instances file, as annotation tools and converters write it."""

import json
import logging
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as run_lengths
from pydantic import (
    BaseModel,
    BeforeValidator,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from cosodkit_models.data.decoding import MOST_PIXELS
from cosodkit_models.data.folders import caseless
from cosodkit_models.files import printable
from cosodkit_models.problems import raise_problems

Size: TypeAlias = tuple[int, int]
"""(height, width), in COCO's order."""


def _as_text(value: Any) -> Any:
    """1, 1.0 and "1" are one id."""
    whole = isinstance(value, float) and value.is_integer()
    return str(int(value)) if whole or type(value) is int else value


_Text: TypeAlias = Annotated[str, BeforeValidator(_as_text)]
_OR_NONE = BeforeValidator(lambda value: value or None)


class Entry(BaseModel):
    """An image of the file. One that has no annotation needs no name or size."""

    id: _Text
    file_name: Annotated[_Text | None, _OR_NONE] = None
    height: Annotated[PositiveInt | None, _OR_NONE] = None
    width: Annotated[PositiveInt | None, _OR_NONE] = None
    upright: bool | None = None


class _Category(BaseModel):
    id: _Text
    name: _Text | None = None


class _RunLengths(BaseModel):
    size: Annotated[tuple[PositiveInt, PositiveInt] | None, _OR_NONE] = None
    counts: str | list[NonNegativeInt]


class _Annotation(BaseModel):
    id: Any = None
    image_id: _Text
    category_id: _Text | None = None
    segmentation: Any = None
    bbox: Any = None


class _Instances(BaseModel):
    images: list[Entry]
    categories: list[_Category]
    annotations: list[_Annotation]


_FARTHEST_VERTEX = 10  # times an image's longer side; a tile keeps the whole of a large object
_NUMBERS = TypeAdapter(list[FiniteFloat])


class Shape(NamedTuple):
    """An annotation's polygons, each (points, 2), or its run lengths."""

    where: str
    outline: list[NDArray[np.float64]] | _RunLengths

    def own_size(self) -> Size | None:
        """Return the size that run lengths state. Polygons have that of their image's entry."""
        return None if isinstance(self.outline, list) else self.outline.size

    def extent(self) -> Size:
        """Return how far down and to the right any polygon reaches."""
        points = (
            np.concatenate(self.outline) if isinstance(self.outline, list) else np.zeros((1, 2))
        )
        return int(points[:, 1].max()), int(points[:, 0].max())

    def encode(self, listed: Size, stretched: Size | None = None) -> Any:
        """Return pycocotools' code at the ``listed`` size. Polygons can be ``stretched`` first."""
        size = self.own_size() or listed
        if sorted(size) != sorted(listed):
            raise ValueError(f"{self.where} has size {size}, and its image has {listed}.")
        if size[0] * size[1] > MOST_PIXELS:
            raise ValueError(
                f"{self.where} is on an image of over {MOST_PIXELS // 10**6} megapixels."
            )
        if not isinstance(self.outline, list):
            return _checked_code(self.outline.counts, size, self.where)
        _check_polygons(self.outline, size, self.where)
        target = stretched or size
        scale = np.divide(target, size)[::-1]
        polygons = [(points * scale).ravel().tolist() for points in self.outline]
        return run_lengths.merge(run_lengths.frPyObjects(polygons, *target))


class Instances(NamedTuple):
    """A file's images, and the shapes of each category's objects in each."""

    images: dict[str, Entry]
    shapes: dict[str, dict[str, list[Shape]]]
    """By the image's id, and then by the category's folder name."""


def read_instances(path: Path) -> Instances:
    """Read a file. An image is left out of a category if one of those objects has only a box."""
    instances = _read(path)
    images = {entry.id: entry for entry in instances.images}
    used = {annotation.category_id for annotation in instances.annotations}
    categories = [category for category in instances.categories if category.id in used]
    names = _folder_names(categories)
    if len(images) < len(instances.images) or len(names) < len(categories):
        raise ValueError("Two images or two categories of the instances file have the same id.")
    shapes: dict[str, dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
    boxed, problems = {}, []
    for index, annotation in enumerate(instances.annotations):
        image, category = annotation.image_id, annotation.category_id
        where = f"annotations.{index}" + ("" if annotation.id is None else f" (id {annotation.id})")
        if category is None and not annotation.segmentation:  # it stands for "nothing here"
            continue
        if image not in images or category is None or category not in names:
            problems.append(
                f"{where} has image_id {image} and category_id {category}, and the instances file "
                "does not list both."
            )
            continue
        try:
            outline = _outline(annotation.segmentation)
        except ValueError as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            problems.append(
                f"The segmentation of {where} is no polygon or run-length code: {reason}."
            )
            continue
        if outline:
            shapes[image][names[category]].append(Shape(where, outline))
        elif not _is_stray_click(annotation):
            boxed[image, names[category]] = where
    raise_problems(problems)
    outlines = [x.outline for found in shapes.values() for each in found.values() for x in each]
    polygons = [points for each in outlines if isinstance(each, list) for points in each]
    if polygons and all(points.max() <= 1 for points in polygons):
        raise ValueError(f"The polygons of {path} run from 0 to 1, where COCO counts pixels.")
    if boxed and not shapes:
        raise ValueError("The instances file has boxes, but no segmentations.")
    # A mask that lacked an object with only a box would teach that it is background.
    for image, name in boxed:
        shapes[image].pop(name, None)
    if boxed:
        logging.getLogger("cosodkit").warning(
            "%d pictures are left out of a group, as an object has no segmentation; see %s.",
            len(boxed),
            printable(next(iter(boxed.values()))),
        )
    return Instances(images, {image: found for image, found in shapes.items() if found})


def _read(path: Path) -> _Instances:
    try:
        return _Instances.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:3]))
        reason = f"In {place}: {first['msg']}." if place else "It holds no JSON object."
        raise ValueError(f"{path} is not a COCO instances file. {reason}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON in UTF-8: {error}") from None


def _outline(segmentation: Any) -> list[NDArray[np.float64]] | _RunLengths | None:
    """Return an annotation's polygons or run lengths, or nothing for any empty form."""
    if isinstance(segmentation, dict):
        if segmentation and "counts" not in segmentation:
            raise ValueError("it has no counts")
        return _RunLengths.model_validate(segmentation) if segmentation.get("counts") else None
    if not isinstance(segmentation, list):
        if segmentation:
            raise ValueError("it is not a list")
        return None
    is_one_polygon = not any(isinstance(each, list | None) for each in segmentation)
    polygons = []
    for polygon in [segmentation] if is_one_polygon or _is_points(segmentation) else segmentation:
        flat = [x for point in polygon for x in point] if _is_points(polygon) else polygon or []
        numbers = _NUMBERS.validate_python(flat)
        if len(numbers) % 2:
            raise ValueError(
                f"it has {len(numbers)} numbers, which are no pairs of x and y. Run lengths need "
                'the form {"size": [height, width], "counts": [...]}'
            )
        if len(numbers) >= 6:  # fewer enclose nothing, and pycocotools would take four for a box
            polygons.append(np.reshape(numbers, (-1, 2)))
    return polygons


def _is_stray_click(annotation: _Annotation) -> bool:
    """Whether an annotation that encloses nothing has a point or two, which are not its box."""
    drawn = annotation.segmentation
    return isinstance(drawn, list) and any(drawn) and annotation.bbox not in (drawn, drawn[0])


def _is_points(value: Any) -> bool:
    """Whether a value is a polygon written as [[x, y], [x, y], ...]."""
    return isinstance(value, list) and all(isinstance(x, list) and len(x) == 2 for x in value)


def _check_polygons(polygons: list[NDArray[np.float64]], size: Size, where: str) -> None:
    """Tools let a vertex stray past the edge, but pycocotools' memory grows with its distance."""
    points, corner = np.concatenate(polygons), np.array(size[::-1])
    low, high = points.min(0), points.max(0)
    if (high > corner).any() and len(polygons) == 1 and points.sum() == corner.prod():
        fault = "has run lengths in place of a polygon"
    elif max(-low.min(), high.max()) > _FARTHEST_VERTEX * corner.max():
        fault = f"has a vertex far outside its image, at {points.flat[abs(points).argmax()]:g}"
    else:
        return
    raise ValueError(f"{where} {fault}. The image is {size[1]}x{size[0]}.")


def _checked_code(counts: str | list[int], size: Size, where: str) -> Any:
    code: Any = {"size": list(size), "counts": counts}
    if isinstance(counts, list):
        if sum(counts) != size[0] * size[1]:
            raise ValueError(f"The run lengths of {where} do not add up to its size, {size}.")
        return run_lengths.frPyObjects(code, *size)
    # pycocotools does not check that a code is long enough, and merging a short one never ends.
    with suppress(ValueError):
        again: Any = run_lengths.encode(run_lengths.decode(code))
        if counts.encode().startswith(again["counts"]):
            return code
    raise ValueError(f"The run lengths of {where} are damaged, or not for the size {size}.")


def _folder_names(categories: list[_Category]) -> dict[str, str]:
    names = {each.id: _folder_name(each.name or "") for each in categories}
    keys = {at: caseless(name) for at, name in names.items()}
    uses = Counter(keys.values())
    raise_problems(
        [
            f"The category {each.name!r} (id {each.id}) gives no folder name of its own. Rename it."
            for each in categories
            if not names[each.id] or uses[keys[each.id]] > 1
        ]
    )
    return names


def _folder_name(name: str) -> str:
    """Keep a name's words. Many scripts spell with marks and joiners, which are not ``isalnum``."""
    kept = " "
    for letter in name:
        attached = unicodedata.category(letter)[0] == "M" or letter in "\u200c\u200d"
        kept += (
            letter if letter.isalnum() or letter in "_-" or (attached and kept[-1] != " ") else " "
        )
    return "_".join(kept.split()).strip("_")
