"""Hard masks from soft ones, as PNG files and as one COCO file."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as run_lengths
from scipy import ndimage

from cosodkit.checks import check_fractions
from cosodkit_models.data.folders import mirrored
from cosodkit_models.files import write_durably
from cosodkit_models.labelling.collection import Collection, Label
from cosodkit_models.outputs.confidence import doubt
from cosodkit_models.outputs.guard import check_outputs
from cosodkit_models.outputs.pictures import write_png
from cosodkit_models.progress import progress_bar
from cosodkit_models.threads import finishing_threads, map_ahead


def export(
    images: str | Path,
    masks: str | Path,
    *,
    coco: str | Path | None = None,
    out: str | Path | None = None,
    corrections: str | Path | None = None,
    threshold: float = 0.5,
    speck: float = 0.0005,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Threshold each mask and remove its specks. Returns what the COCO file holds.

    Args:
        images: one group, or a folder of groups. Each group is a category.
        masks: what ``predict`` wrote for them.
        coco: the JSON file to write. A picture without the object is listed, with no annotation.
        out: a folder for the masks in black and white, which mirrors ``images``.
        corrections: true masks for any of the pictures, which are taken as they are.
        threshold: the object is what lies above this level.
        speck: a connected part under this share of its picture is removed.
        overwrite: also replace files that cosodkit did not write.
    """
    check_fractions(threshold=threshold, speck=speck)
    collection = Collection(images, masks, corrections)
    labels = collection.labels
    pngs = {each: mirrored(each.picture, collection.images, Path(out)) for each in labels if out}
    documents = [(Path(coco), _is_our_file)] if coco else []
    check_outputs(collection.folders, collection.files, [*pngs.values()], documents, overwrite)

    def harden(label: Label) -> dict[str, Any]:
        levels = label.levels()
        if label.corrected:
            shape, score = levels > 127, 1.0
        else:
            shape, score = without_specks(levels > 255 * threshold, speck), 1 - doubt(levels)
        if out:
            write_png(Image.fromarray(shape).convert("L"), pngs[label])
        return _annotation(shape, score)

    with progress_bar(progress) as bar:
        hardened = map_ahead(harden, labels, finishing_threads())
        content = _instances(labels, list(bar.track(hardened, len(labels), description="export")))
    if coco:
        write_durably(Path(coco), json.dumps(content).encode())
    return content


def without_specks(shape: NDArray[np.bool_], speck: float) -> NDArray[np.bool_]:
    """Clear the parts, joined by sides or corners, that cover under ``speck`` of the picture."""
    if not speck:
        return shape
    parts, _ = ndimage.label(shape, np.ones((3, 3)))
    inside = parts[shape]
    kept = np.zeros_like(shape)
    kept[shape] = (np.bincount(inside) >= speck * shape.size)[inside]
    return kept


def _annotation(shape: NDArray[np.bool_], score: float) -> dict[str, Any]:
    code: Any = run_lengths.encode(np.asfortranarray(shape, np.uint8))
    return {
        "segmentation": {"size": list(shape.shape), "counts": code["counts"].decode()},
        "bbox": run_lengths.toBbox(code).tolist(),
        "area": int(run_lengths.area(code)),
        "iscrowd": 0,
        "score": round(score, 4),
    }


def _instances(labels: Sequence[Label], annotations: Sequence[dict[str, Any]]) -> dict[str, Any]:
    categories = {name: at for at, name in enumerate(dict.fromkeys(x.group for x in labels), 1)}
    pictures, found = [], []
    for number, (label, annotation) in enumerate(zip(labels, annotations, strict=True), 1):
        height, width = annotation["segmentation"]["size"]
        # COCO does not say whether a mask follows the picture's EXIF tag, so this file does.
        size = {"width": width, "height": height, "upright": True}
        pictures.append({"id": number, "file_name": label.name, **size})
        if annotation["area"]:
            keys = {"id": number, "image_id": number, "category_id": categories[label.group]}
            found.append(keys | annotation)
    listed = [{"id": number, "name": name} for name, number in categories.items()]
    return _signed({"licenses": [], "images": pictures, "annotations": found, "categories": listed})


def _signed(content: dict[str, Any]) -> dict[str, Any]:
    """Annotation tools keep ``info``, so it holds a checksum that shows the rest to be unedited."""
    body = {key: value for key, value in content.items() if key != "info"}
    checksum = zlib.crc32(json.dumps(body).encode())
    return {"info": {"description": f"Written by cosodkit export ({checksum:08x})"}, **body}


def _is_our_file(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(content, dict) and content == _signed(content)
