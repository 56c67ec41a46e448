import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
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


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("annotations", {"segmentation": "AAAA"}, "annotations.2 is no polygon"),
        ("annotations", {"segmentation": [[1, 2, None, 4, 5, 6]]}, "annotations.2 is no polygon"),
        ("annotations", {"segmentation": [[40, 5, 15, 5, 535]]}, "annotations.2 .* Run lengths"),
        ("annotations", {"segmentation": [[40, 5, 15, 5, 15, 520]]}, "annotations.2 has run len"),
        ("annotations", {"segmentation": [polygon(4, 4, 1e8, 9)]}, "annotations.2 has a vertex"),
        ("annotations", {"segmentation": [polygon(-1e8, 4, 9, 9)]}, "annotations.2 has a vertex"),
        ("annotations", {"segmentation": {"size": [20, 30], "counts": "oooo0"}}, "are damaged"),
        ("annotations", {"category_id": None}, "annotations.2 .* category_id None"),
        ("images", {"file_name": None}, "id 2 has annotations, but no file_name"),
        ("images", {"width": 10**6, "height": 10**6}, "over 250 megapixels"),
        ("categories", {"name": None}, "no folder name of its own"),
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


def imported(instances, folder, **options):
    """Import, and return each mask by its group and stem."""
    file, pictures, out = places(instances, folder)
    shutil.rmtree(out, ignore_errors=True)
    import_coco(file, pictures, out, **options)
    pairs = [pair for group in GroupDataset(out).groups for pair in group]
    return {f"{mask.parent.name}/{mask.stem}": read_mask(mask).tolist() for _, mask in pairs}


def points(flat):
    return np.reshape(flat, (-1, 2)).tolist()


FORMS = {
    "ids as text": ("annotations", lambda x: {"image_id": str(x["image_id"])}),
    "ids as floats": ("categories", lambda x: {"id": float(x["id"])}),
    "no sizes": ("images", lambda x: {"width": None, "height": None}),
    "sizes of 0": ("images", lambda x: {"width": 0, "height": 0}),
    "sizes as text": ("images", lambda x: {"width": "30", "height": 20.0}),
    "Windows": ("images", lambda x: {"file_name": f"C:\\Users\\me\\{x['file_name'].upper()}"}),
    "relative on Windows": ("images", lambda x: {"file_name": f".\\{x['file_name']}"}),
    "a server": ("images", lambda x: {"file_name": f"/data/upload/4/{x['file_name']}"}),
    "a query": ("images", lambda x: {"file_name": f"/local-files/?d=my%20set%2F{x['file_name']}"}),
}


@pytest.mark.parametrize(("table", "change"), FORMS.values(), ids=FORMS)
def test_each_tools_spelling_gives_the_clean_files_masks(instances, tmp_path, table, change):
    clean = imported(instances, tmp_path)
    instances[table] = [entry | change(entry) for entry in instances[table]]
    assert imported(instances, tmp_path) == clean


@pytest.mark.parametrize(
    "spell", [list, points, lambda x: [points(x)], lambda x: [None, [], [*map(str, x)]]]
)
def test_each_spelling_of_a_polygon_is_read(instances, tmp_path, spell):
    clean = imported(instances, tmp_path)
    instances["annotations"][5]["segmentation"] = spell(polygon(0, 0, 30, 10))
    assert imported(instances, tmp_path) == clean


@pytest.mark.parametrize(
    "empty", ["absent", None, "", [], [[]], {}, [[1, 1, 5, 5]], {"size": None, "counts": []}]
)
def test_an_object_with_no_outline_takes_only_its_picture_out(instances, tmp_path, empty, caplog):
    clean = imported(instances, tmp_path, min_pictures=1)
    instances["images"].append({"id": 8, "file_name": None, "width": None})
    box_only = {"image_id": 0, "category_id": 9, "bbox": [1, 1, 5, 5]}
    instances["annotations"].append(
        box_only | ({} if empty == "absent" else {"segmentation": empty})
    )
    del clean["hot_dog/0"]
    assert imported(instances, tmp_path, min_pictures=1) == clean
    assert "see annotations.7" in caplog.text


def test_namesakes_in_two_folders_stay_apart_and_are_never_guessed(instances, tmp_path):
    clean = imported(instances, tmp_path)
    for at in (0, 1):
        (folder := tmp_path / f"pictures/cam{at}").mkdir()
        (tmp_path / f"pictures/{at}.png").rename(folder / "a.png")
        instances["images"][at]["file_name"] = f"/mnt/set/cam{at}/a.png"
    found = imported(instances, tmp_path)
    assert [found["cat/cam0_a"], found["cat/cam1_a"]] == [clean["cat/0"], clean["cat/1"]]
    shutil.rmtree(folder)
    with pytest.raises(ValueError, match=r"no picture .*cam1/a.png"):
        imported(instances, tmp_path)
    (tmp_path / "pictures/cam0/a.png").rename(tmp_path / "pictures/a.png")
    with pytest.raises(ValueError, match=r"cam1/a.png in .* not unique"):
        imported(instances, tmp_path)


def test_a_missing_picture_is_not_taken_from_another_folder(instances, tmp_path):
    (tmp_path / "pictures/val").mkdir()
    (tmp_path / "pictures/0.png").rename(tmp_path / "pictures/val/0.png")
    for name in ("train/0.png", "0.png"):
        instances["images"][0]["file_name"] = name
        with pytest.raises(ValueError, match="There is no picture"):
            imported(instances, tmp_path)


@pytest.mark.parametrize(
    "extra",
    [
        {"segmentation": [[5, 5, 6, 6]]},
        {"segmentation": [polygon(-100, 4, -2, 9)]},
        {"segmentation": [polygon(0.1, 0.1, 0.2, 0.2)]},
        {"category_id": None},
    ],
)
def test_an_annotation_that_encloses_nothing_changes_nothing(instances, tmp_path, extra):
    clean = imported(instances, tmp_path)
    instances["annotations"].append({"image_id": 0, "category_id": 7} | extra)
    assert imported(instances, tmp_path) == clean


def test_coordinates_from_0_to_1_are_named(instances, tmp_path):
    for annotation in instances["annotations"]:
        annotation["segmentation"] = [polygon(0.1, 0.1, 0.9, 0.9)]
    with pytest.raises(ValueError, match="run from 0 to 1"):
        imported(instances, tmp_path)


@pytest.mark.parametrize("name", ["कुत्ता", "สุนัข", "cafe\u0301", "سگ\u200cچی"])
def test_a_category_keeps_its_name_in_any_script(instances, tmp_path, name):
    instances["categories"][0]["name"] = name
    assert name in import_coco(*places(instances, tmp_path))


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("size", [(48, 32), (40, 40)])
@pytest.mark.parametrize("tool", ["stored", "upright", "squeezed", "brush", "no size"])
def test_a_mask_lies_on_its_turned_picture_or_a_choice_is_asked_for(tag, size, tool, tmp_path):
    stored = Image.new("L", size)
    stored.paste(255, (4, 6, 20, 14))
    stored.getexif()[ExifTags.Base.Orientation] = tag
    (tmp_path / "pictures").mkdir()
    stored.save(tmp_path / "pictures/a.png", exif=stored.getexif())
    upright = ImageOps.exif_transpose(stored)
    listed = {"upright": upright.size, "no size": (None, None)}.get(tool, size)
    corners = np.array(points(polygon(*(stored if tool == "stored" else upright).getbbox())))
    shape = [
        (corners * (np.divide(size, upright.size) if tool == "squeezed" else 1)).ravel().tolist()
    ]
    if tool == "brush":
        code = encode(np.asfortranarray(upright) // 255)
        shape = {"size": code["size"], "counts": code["counts"].decode()}
    instances = {
        "images": [{"id": 0, "file_name": "a.png", "width": listed[0], "height": listed[1]}],
        "categories": [{"id": 0, "name": "mug"}],
        "annotations": [{"image_id": 0, "category_id": 0, "segmentation": shape}],
    }
    options = {"min_pictures": 1}
    if tag > 1 and not (tool in ("upright", "brush") and upright.size != size):
        with pytest.raises(ValueError, match=r"a.png is turned .* --drawn-on upright"):
            imported(instances, tmp_path, **options)
        options["drawn_on"] = "stored" if tool == "stored" else "upright"
    assert imported(instances, tmp_path, **options) == {"mug/a": (np.asarray(upright) > 0).tolist()}
    assert (
        read_picture(tmp_path / "out/images/mug/a.png").convert("L").tobytes() == upright.tobytes()
    )


def test_a_killed_imports_scratch_folder_is_cleared(instances, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # a kill runs no clean-up
        patch.setattr(shutil, "copyfile", lambda *_: 1 / 0)
        import_coco(*places(instances, tmp_path), min_pictures=1)
    assert list(tmp_path.glob("*.partial/data/masks/*/*"))
    import_coco(*places(instances, tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == {"instances.json", "pictures", "out"}


def test_an_emoji_leaves_nothing_invisible_in_a_folders_name(instances, tmp_path):
    instances["categories"][0]["name"] = "cat 👨\u200d🔧 ❤\ufe0f"
    assert "cat" in import_coco(*places(instances, tmp_path))
