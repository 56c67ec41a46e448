"""Hard masks from soft ones, as PNG files and as one COCO file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as run_lengths
from scipy import ndimage

from cosodkit.checks import check_fractions
from cosodkit_models.data.folders import ImagesSource, mirrored
from cosodkit_models.labelling.collection import Collection, Label
from cosodkit_models.labelling.corrections import IfUnclear
from cosodkit_models.outputs.confidence import doubt
from cosodkit_models.outputs.guard import Outputs, check_apart
from cosodkit_models.problems import raise_problems, raise_skipped
from cosodkit_models.progress import progress_bar
from cosodkit_models.stamps import Stamp
from cosodkit_models.threads import finishing_threads, map_ahead


def export(
    images: ImagesSource,
    masks: str | Path,
    *,
    coco: str | Path | None = None,
    out: str | Path | None = None,
    corrections: str | Path | None = None,
    if_unclear: IfUnclear = "skip",
    threshold: float = 0.5,
    speck: float = 0.0005,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Threshold each mask and remove its specks. Returns what the COCO file holds.

    A picture whose mask is missing, cannot be read or was made before the picture changed is
    skipped, and listed in a ``ValueError`` once the rest are written.

    Args:
        images: as for ``predict``. Each group is a category.
        masks: what ``predict`` wrote for them.
        coco: the JSON file to write. A picture without the object is listed, with no annotation.
        out: a folder for the masks in black and white, which mirrors ``images``.
        corrections: true masks for any of the pictures, which are taken as they are.
        if_unclear: for a correction that can be read in two ways: ``"skip"`` it, take it
            ``"as-shown"``, where only white counts, or read it ``"as-mask"``, as training does.
        threshold: the object is what lies above this level.
        speck: a connected part under this share of its picture is removed.
        overwrite: also replace files that ``export`` did not write, or that were edited since.
    """
    check_fractions(threshold=threshold, speck=speck)
    collection = Collection(images, masks, corrections, if_unclear)
    labels, files = collection.labels, [Path(coco)] if coco else []
    pngs = {path: mirrored(name, Path(out)) for path, name in collection.names.items() if out}
    check_apart([*pngs.values()], files, collection.given, collection.files)
    # A label that was copied to a folder of another name, such as the corrections, is the user's.
    mask_outputs = Outputs(f"export to {Path(out or '').resolve().name}", overwrite)
    file_outputs = Outputs("export", overwrite)
    mask_outputs.check([pngs[label.picture] for label in labels if out])
    file_outputs.check(files)
    raise_problems(
        [
            f"{pngs[label.picture]} holds a correction, which a prediction would replace. Give "
            "those --corrections again, or pass --overwrite."
            for label in labels
            if out and not (overwrite or label.corrected)
            if mask_outputs.stamps.get(pngs[label.picture], Stamp()).corrected
        ]
    )

    def harden(label: Label) -> dict[str, Any] | None:
        if (levels := collection.levels(label)) is None:
            return None
        if label.corrected:
            shape, score = levels > 127, 1.0
        else:
            shape, score = without_specks(levels > 255 * threshold, speck), 1 - doubt(levels)
        if out:
            stamp = Stamp(source=label.source, corrected=label.corrected)
            mask_outputs.write_png(pngs[label.picture], Image.fromarray(shape).convert("L"), stamp)
        return _annotation(shape, score)

    with progress_bar(progress) as bar:
        hardened = map_ahead(harden, labels, finishing_threads())
        found = zip(labels, bar.track(hardened, len(labels), description="export"), strict=True)
        annotations = {label: annotation for label, annotation in found if annotation}
    content = _instances(collection, annotations)
    if coco and annotations:
        file_outputs.write(Path(coco), json.dumps(content).encode())
    if out:  # training would pair a changed picture with its old label
        stale = {pngs[path]: mask_outputs.own_stamp(pngs[path]) for path in collection.changed}
        mask_outputs.remove(path for path, stamp in stale.items() if stamp and not stamp.corrected)
    raise_skipped(f"Exported {len(annotations)} pictures", collection.problems())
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


def _instances(collection: Collection, found: Mapping[Label, dict[str, Any]]) -> dict[str, Any]:
    # Skipped pictures are counted too, so that no id changes when they come back.
    numbers = {path: number for number, path in enumerate(collection.names, 1)}
    categories = {name: number for number, name in enumerate(collection.categories, 1)}
    pictures, annotations = [], []
    for label, annotation in found.items():
        number, (height, width) = numbers[label.picture], annotation["segmentation"]["size"]
        # COCO does not say whether a mask follows the picture's EXIF tag, so this file does.
        size = {"width": width, "height": height, "upright": True}
        pictures.append({"id": number, "file_name": label.name, **size})
        if annotation["area"]:
            keys = {"id": number, "image_id": number, "category_id": categories[label.group]}
            annotations.append(keys | annotation)
    return {
        "info": {"description": "Written by cosodkit export"},
        "licenses": [],
        "images": pictures,
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
