"""The folders that the examples take for granted, as tiny drawn data."""

import json
import shutil

import numpy as np
from PIL import Image

from tests.docs.pages import ROOT
from tests.pictures import GROUPS, draw

# Each set's folder of pictures, and of masks.
GROUPED = {
    **dict.fromkeys(["duts_class", "icoseg", "pascal", "my_photos"], ("images", "masks")),
    "CoCA": ("image", "binary"),
    "CoSOD3k": ("Image", "GroundTruth"),
    "DUTS_class": ("img", "gt"),
}


def make_workspace(folder):
    random = np.random.default_rng(0)

    def group(color, count, pictures, masks):
        for index in range(count):
            picture, mask = draw(GROUPS[color][1], random)
            for image, path in (
                (picture, pictures / f"{index}.jpg"),
                (mask, masks / f"{index}.png"),
            ):
                path.parent.mkdir(parents=True, exist_ok=True)
                image.save(path)

    for name, (pictures, masks) in GROUPED.items():
        for color in GROUPS:
            group(color, 3, folder / name / pictures / color, folder / name / masks / color)
    group("red", 4, folder / "photos", folder / "true_masks")
    group("red", 2, folder / "reference/images", folder / "reference/masks")
    shutil.copytree(folder / "true_masks", folder / "corrections")
    (folder / "corrections/3.png").unlink()
    for method in ("ours-seed0", "ours-seed1", "gconet"):
        for name in ("CoCA", "CoSOD3k"):
            shutil.copytree(folder / name / GROUPED[name][1], folder / "results" / method / name)
    _make_coco(folder)
    shutil.copytree(ROOT / "docs/example_plugin", folder / "docs/example_plugin")
    return folder


def _make_coco(folder):
    pictures = sorted(shutil.copytree(folder / "photos", folder / "train2017").iterdir())
    instances = {"images": [], "annotations": []}
    instances["categories"] = [{"id": 0, "name": "cup"}, {"id": 1, "name": "hand"}]
    for at, path in enumerate(pictures):
        with Image.open(path) as picture:
            size = {"width": picture.width, "height": picture.height}
        instances["images"].append({"id": at, "file_name": path.name, **size})
        triangle = [5, 5, 35, 5, 20, 35]
        instances["annotations"].append(
            {"image_id": at, "category_id": at % 2, "segmentation": [triangle]}
        )
    (folder / "annotations").mkdir()
    (folder / "annotations/instances_train2017.json").write_text(json.dumps(instances))
