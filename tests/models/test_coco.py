import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.mask import encode
from typer.testing import CliRunner

from cosodkit_models import GroupDataset, import_coco
from cosodkit_models.cli import app
from cosodkit_models.data.masks import read_mask
from cosodkit_models.data.reading import read_picture

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def box(left, top, right, bottom):
    mask = np.zeros((20, 30), bool)
    mask[top:bottom, left:right] = True
    return mask


def polygon(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


@pytest.fixture
def instances(tmp_path):
    """Three pictures with cats, one of them too small; two with hot dogs; one with an owl."""
    (tmp_path / "pictures").mkdir()
    for index in range(3):
        Image.fromarray(box(2, 3, 12, 9)).convert("RGB").save(tmp_path / f"pictures/{index}.png")
    compressed = encode(np.asfortranarray(box(5, 5, 25, 15), np.uint8))["counts"].decode()
    objects = [
        (0, 7, [polygon(2, 3, 12, 9), [1, 1, 5, 5]]),
        (0, 7, [polygon(20, 10, 22, 12)]),
        (1, 7, {"size": [20, 30], "counts": [40, 60, 500]}),
        (2, 7, [polygon(0, 0, 3, 3)]),
        (0, 9, {"size": [20, 30], "counts": compressed}),
        (2, 9, [polygon(0, 0, 30, 10)]),
        (2, 11, [polygon(0, 0, 30, 10)]),
    ]
    names = {7: "cat", 9: "../hot dog", 11: "owl"}
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "height": 20, "width": 30} for n in range(3)],
        "categories": [{"id": key, "name": name} for key, name in names.items()],
        "annotations": [
            {"image_id": image, "category_id": category, "segmentation": shape}
            for image, category, shape in objects
        ],
    }


def places(instances, folder):
    (folder / "instances.json").write_text(json.dumps(instances))
    return folder / "instances.json", folder / "pictures", folder / "out"


def test_groups_hold_each_categorys_objects_unless_small(instances, tmp_path):
    file, pictures, out = map(str, places(instances, tmp_path))
    result = CliRunner().invoke(app, ["import-coco", file, pictures, "--out", out])
    assert "2 groups with 4 masks" in result.stdout
    expected = {
        "cat/0.png": box(2, 3, 12, 9) | box(20, 10, 22, 12),
        "cat/1.png": box(2, 0, 5, 20),
        "hot_dog/0.png": box(5, 5, 25, 15),
        "hot_dog/2.png": box(0, 0, 30, 10),
    }
    for name, mask in expected.items():
        np.testing.assert_array_equal(read_mask(tmp_path / "out/masks" / name), mask)
    assert GroupDataset(out).class_names == ["cat", "hot_dog"]


def test_a_box_or_an_unused_category_does_not_spoil_the_file(instances, tmp_path):
    instances["categories"].append({"id": 0, "name": "cat"})
    instances["annotations"][1]["segmentation"] = []
    sizes = import_coco(*places(instances, tmp_path), min_pictures=1)
    assert sizes == {"cat": 1, "hot_dog": 2, "owl": 1}


def test_the_limits_can_be_lowered_and_pictures_linked(instances, tmp_path):
    (tmp_path / "out").mkdir()
    sizes = import_coco(*places(instances, tmp_path), min_area=0.015, min_pictures=1, link=True)
    assert sizes == {"cat": 3, "hot_dog": 2, "owl": 1}
    assert (tmp_path / "out/images/owl/2.png").readlink().samefile(tmp_path / "pictures/2.png")


@pytest.mark.parametrize(("orientation", "turns"), [(3, 0), (6, 0), (6, 1)])
def test_a_mask_lies_on_its_turned_picture(instances, tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(box(2, 0, 5, 20), turns)).save(tmp_path / "pictures/1.png", exif=exif)
    import_coco(*places(instances, tmp_path))
    shown = np.asarray(read_picture(tmp_path / "out/images/cat/1.png"))[..., 0] > 0
    np.testing.assert_array_equal(read_mask(tmp_path / "out/masks/cat/1.png"), shown)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (
            "annotations",
            {"segmentation": None},
            "with segmentations. In annotations.2.segmentation",
        ),
        ("annotations", {"image_id": 5}, "annotations.2 has image_id 5"),
        ("annotations", {"segmentation": {"size": [3, 2], "counts": [6]}}, r"has size \(3, 2\)"),
        ("annotations", {"segmentation": {"size": [20, 30], "counts": [6]}}, "do not add up"),
        ("annotations", {"segmentation": {"size": [20, 30], "counts": "55"}}, "are damaged"),
        ("images", {"file_name": "none.jpg"}, r"no picture .*none\.jpg"),
        ("images", {"file_name": "0.png"}, "would share a mask"),
        ("images", {"id": 0}, "the same id"),
        ("images", {"width": 31}, r"2\.png has size \(30, 20\)"),
        ("categories", {"name": "Cat"}, "no folder name of its own"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(instances, tmp_path, table, change, message):
    instances[table][2] |= change
    with pytest.raises(ValueError, match=message):
        import_coco(*places(instances, tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == {"instances.json", "pictures"}


def test_unusable_settings_are_named(instances, tmp_path):
    file, pictures, out = places(instances, tmp_path)
    with pytest.raises(FileExistsError, match="not an empty folder"):
        import_coco(file, pictures, pictures)
    with pytest.raises(ValueError, match="Lower --min-area"):
        import_coco(file, pictures, out, min_area=0.9)
    with pytest.raises(ValueError, match="not a share"):
        import_coco(file, pictures, out, min_area=1024)
