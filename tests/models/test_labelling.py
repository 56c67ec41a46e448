"""``export`` and ``review``, on drawn soft masks."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter
from pycocotools.coco import COCO

from cosodkit_models import create_model, doubt, export, import_coco, review, save_checkpoint, train
from cosodkit_models.data.masks import read_mask
from cosodkit_models.labelling.corrections import read_correction
from tests.pictures import TINY


@pytest.fixture
def folders(data_folder, tmp_path):
    """Pictures and perfect predictions, but that red/0 is blank and red/1 has a speck."""
    images, masks = (shutil.copytree(data_folder / x, tmp_path / x) for x in ("images", "masks"))
    Image.new("L", Image.open(masks / "red/0.png").size, 100).save(masks / "red/0.png")
    speckled = Image.open(masks / "red/1.png")
    speckled.putpixel((speckled.width - 1, speckled.height - 1), 255)
    speckled.save(masks / "red/1.png")
    return images, masks


def test_pycocotools_reads_back_the_same_masks(command, folders, data_folder, tmp_path):
    file, hard = tmp_path / "labels.json", tmp_path / "hard"
    assert "12 pictures, 11 with" in command("export", *folders, "--coco", file, "--out", hard)[1]
    coco = COCO(file)
    assert len(coco.imgs) == 12
    for picture in coco.imgs.values():
        name, found = picture["file_name"], coco.imgToAnns[picture["id"]]
        truth = (np.asarray(Image.open(data_folder / "masks" / name)) > 0) & (name != "red/0.png")
        assert np.array_equal(Image.open(hard / name), truth * 255)
        assert len(found) == truth.any()
        for annotation in found:
            assert np.array_equal(coco.annToMask(annotation), truth)
            left, top, right, bottom = Image.fromarray(truth).getbbox()
            assert annotation["bbox"] == [left, top, right - left, bottom - top]
            assert (annotation["area"], annotation["score"]) == (truth.sum(), 1)
            assert coco.cats[annotation["category_id"]]["name"] == name.split("/")[0]


def test_the_threshold_and_the_speck_size_hold(folders):
    def areas(**options):
        found = export(*(each / "red" for each in folders), **options)["annotations"]
        return {each["image_id"]: each["area"] for each in found}

    assert areas(speck=0)[2] == areas()[2] + 1
    assert 1 in areas(threshold=0.39)
    assert 1 not in areas(threshold=0.4)
    with pytest.raises(ValueError, match="threshold=128"):
        areas(threshold=128)


@pytest.mark.parametrize("tag", [1, 3, 6])
def test_the_importer_gives_back_the_masks_of_turned_photos(tag, folders, tmp_path):
    images, masks = folders
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.open(images / "blue/0.png").resize((50, 50)).save(images / "blue/0.png", exif=exif)
    Image.open(masks / "blue/0.png").resize((50, 50)).save(masks / "blue/0.png")
    export(images, masks, coco=tmp_path / "labels.json", out=tmp_path / "hard")
    sizes = import_coco(tmp_path / "labels.json", images, tmp_path / "data", min_area=0)
    assert sizes == {"blue": 4, "green": 3, "red": 4}
    for path in (tmp_path / "data/masks").glob("*/*"):
        assert read_mask(path).equal(read_mask(tmp_path / "hard" / path.parent.name / path.name))


def test_a_model_is_fine_tuned_on_one_exported_group(folders, tmp_path):
    images, masks = (each / "red" for each in folders)
    export(images, masks, coco=tmp_path / "labels.json")
    assert import_coco(tmp_path / "labels.json", images, tmp_path / "data") == {"red": 4}
    small = TINY | {"backbone.name": "test_vit", "train.image_size": 48, "train.steps": 30}
    small |= {"train.optimizer.lr": 5e-3}  # it starts from untrained weights here
    save_checkpoint(create_model("finetune", overrides=small), start := tmp_path / "a.safetensors")
    train("finetune", tmp_path / "data", tmp_path / "run", small, init=start)
    rows = csv.DictReader((tmp_path / "run/log.csv").read_text().splitlines())
    losses = [float(row["loss"]) for row in rows]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])


def test_a_correction_replaces_its_prediction_as_it_is(folders, tmp_path):
    images, masks = folders
    dot = np.zeros(Image.open(images / "red/0.png").size[::-1], np.uint8)
    dot[3, 4] = 1
    (tmp_path / "fixed/red").mkdir(parents=True)
    Image.fromarray(dot).save(tmp_path / "fixed/red/0.png")
    (masks / "red/0.png").unlink()
    export(images, masks, out=tmp_path / "hard", corrections=tmp_path / "fixed")
    assert np.array_equal(Image.open(tmp_path / "hard/red/0.png"), dot * 255)
    with pytest.raises(ValueError, match=r"0.png has no mask"):
        export(images, masks)
    (tmp_path / "fixed/red/0.png").rename(tmp_path / "fixed/red/O.png")
    with pytest.raises(ValueError, match=r"O.png is the mask of no picture"):
        export(images, masks, corrections=tmp_path / "fixed")


def test_nothing_of_the_users_is_replaced(folders, tmp_path):
    images, masks = folders
    (file := tmp_path / "labels.json").write_text('{"images": []}')
    for options, message in [({"coco": file}, "not written by"), ({"out": masks}, "elsewhere")]:
        with pytest.raises(ValueError, match=message):
            export(images, masks, **options)
    with pytest.raises(ValueError, match="Write it elsewhere"):
        review(images, masks, images / "review")
    export(images, masks, coco=file, overwrite=True)
    assert export(images, masks, coco=file, threshold=0.2) == json.loads(file.read_text())


def test_doubt_is_the_expected_loss_of_overlap():
    mask = np.zeros((100, 100), np.float32)
    assert doubt(mask) == 0
    mask[:10], mask[10:20] = 0.8, 0.2
    assert doubt(mask) == pytest.approx(
        1 - (2000 / 3 + 20) / (1000 + 1000 / 3 + 20)
    )  # odds of 4 become 2
    assert doubt((mask * 255).round().astype(np.uint8)) == pytest.approx(doubt(mask))


def test_the_review_puts_the_most_doubtful_first_in_pages(command, tmp_path):
    images, masks, out = (tmp_path / name for name in ("images", "masks", "review"))
    square = Image.new("L", (200, 160))
    square.paste(255, (60, 40, 140, 120))
    for folder in (images, masks):
        folder.mkdir()
    for blur in range(26):
        Image.new("RGB", square.size, (9 * blur, 0, 255)).save(images / f"={blur}.png")
        square.filter(ImageFilter.BoxBlur(blur)).save(masks / f"={blur}.png")
    assert command("review", images, masks, "--out", out)[0] == 0
    rows = list(csv.DictReader((out / "review.csv").read_text("utf-8-sig").splitlines()))
    assert [row["picture"] for row in rows] == [f"./={blur}.png" for blur in range(25, -1, -1)]
    assert [row["page"] for row in rows] == ["1"] * 24 + ["2"] * 2
    assert Image.open(out / "page-0001.png").getpixel((134, 134)) == (9 * 25, 0, 255)
    assert Image.open(out / "page-0002.png").getpixel((134, 134)) == (9, 0, 255)

    for blur in (0, 1):
        (images / f"={blur}.png").unlink()
    review(images, masks, out)
    assert sorted(path.name for path in out.iterdir()) == ["page-0001.png", "review.csv"]


@pytest.mark.parametrize("haze", [0, 1, 3])
@pytest.mark.parametrize("paint", [None, "white", "red"])
@pytest.mark.parametrize("rubbed", [(0, 0, 0, 255), (0, 0, 0, 0)], ids=["black", "erased"])
def test_a_painted_over_copy_of_a_soft_mask_is_read_as_it_looks(haze, paint, rubbed, tmp_path):
    images, masks, fixed = (tmp_path / name for name in ("images", "masks", "fixed"))
    for folder in (images, masks, fixed):
        folder.mkdir()
    soft, truth = np.zeros((60, 80), np.uint8), Image.new("L", (80, 60))
    soft[40:], soft[50:], soft[5:20, 5:20] = min(haze, 1), haze, 250
    Image.new("RGB", truth.size).save(images / "a.jpg")
    Image.fromarray(soft).save(masks / "a.png")
    copy = Image.fromarray(soft).convert("RGBA")
    copy.paste(rubbed, (0, 0, 25, 25))
    if paint:
        copy.paste(paint, (50, 10, 70, 30))
        truth.paste(255, (50, 10, 70, 30))
    copy.save(fixed / "a.png")
    export(images, masks, out=tmp_path / "hard", corrections=fixed)
    assert np.array_equal(Image.open(tmp_path / "hard/a.png"), truth)
    if haze and not rubbed[3]:  # the eraser's work is known without the prediction
        (masks / "a.png").rename(masks / "other.png")
        export(images, masks, out=tmp_path / "hard", corrections=fixed)
        assert np.array_equal(Image.open(tmp_path / "hard/a.png"), truth)


@pytest.mark.parametrize("soft_level", [3, 90])
def test_a_painted_over_copy_may_be_saved_as_jpeg(soft_level, tmp_path):
    soft = np.zeros((64, 96), np.uint8)
    soft[35:, 3:], soft[:16, :16] = (
        soft_level + np.random.default_rng(0).integers(-3, 4, (29, 93)),
        250,
    )
    Image.fromarray(soft).save(tmp_path / "a.png")
    copy, truth = Image.fromarray(soft).convert("RGB"), np.zeros(soft.shape, bool)
    copy.paste("black", (0, 0, 16, 16))
    if soft_level > 8:
        copy.paste("red", (48, 0, 80, 16))
        truth[:16, 48:80] = True
    copy.save(tmp_path / "a.jpg", quality=90, subsampling=0)
    assert np.array_equal(read_correction(tmp_path / "a.jpg", tmp_path / "a.png"), truth)


@pytest.mark.parametrize("kind", ["0/1", "alpha"])
def test_a_correction_drawn_afresh_is_read_as_a_true_mask(kind, folders, tmp_path):
    images, masks = (each / "blue" for each in folders)
    shape = np.asarray(Image.open(masks / "0.png"))[::-1] > 0
    black = np.zeros((*shape.shape, 3))
    levels = shape if kind == "0/1" else np.dstack([black, shape * 255])
    (tmp_path / "fixed").mkdir()
    Image.fromarray(levels.astype(np.uint8)).save(tmp_path / "fixed/0.png")
    export(images, masks, out=tmp_path / "hard", corrections=tmp_path / "fixed")
    assert np.array_equal(Image.open(tmp_path / "hard/0.png"), shape * 255)


def test_a_coco_file_that_was_edited_is_not_replaced(folders, tmp_path):
    content = export(*folders, coco=(file := tmp_path / "labels.json"))
    content["annotations"].pop()
    file.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="or was edited since"):
        export(*folders, coco=file)
    assert json.loads(file.read_text()) == content
