"""``export`` and ``review``, on drawn soft masks."""

import csv
import json
import os
import shutil
import time

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter, ImageOps
from PIL.PngImagePlugin import PngInfo
from pycocotools.coco import COCO

from cosodkit_models import (
    create_model,
    doubt,
    export,
    import_coco,
    predict,
    review,
    save_checkpoint,
    train,
)
from cosodkit_models.data.masks import read_mask
from cosodkit_models.labelling.corrections import read_correction
from cosodkit_models.stamps import Stamp, png_bytes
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
    dot[3, 4] = 255
    (tmp_path / "fixed/red").mkdir(parents=True)
    Image.fromarray(dot).save(tmp_path / "fixed/red/0.png")
    (masks / "red/0.png").unlink()
    export(images, masks, out=tmp_path / "hard", corrections=tmp_path / "fixed")
    assert np.array_equal(Image.open(tmp_path / "hard/red/0.png"), dot)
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
    assert sorted(path.name for path in out.glob("[!.]*")) == ["page-0001.png", "review.csv"]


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
    assert np.array_equal(read_correction(tmp_path / "a.jpg"), truth)


@pytest.mark.parametrize("kind", ["0/1", "alpha"])
def test_a_correction_drawn_afresh_is_read_as_a_true_mask(kind, folders, tmp_path):
    images, masks = (each / "blue" for each in folders)
    shape = np.asarray(Image.open(masks / "0.png"))[::-1] > 0
    black = np.zeros((*shape.shape, 3))
    levels = shape if kind == "0/1" else np.dstack([black, shape * 255])
    (tmp_path / "fixed").mkdir()
    Image.fromarray(levels.astype(np.uint8)).save(tmp_path / "fixed/0.png")
    options = {"out": tmp_path / "hard", "corrections": tmp_path / "fixed"}
    if kind == "0/1":  # which is also what is left of a prediction whose object was painted out
        with pytest.raises(ValueError, match=r"(?s)Exported 3 .*0.png holds only 0 and 1"):
            export(images, masks, **options)
        options["if_unclear"] = "as-mask"
    export(images, masks, **options)
    assert np.array_equal(Image.open(tmp_path / "hard/0.png"), shape * 255)


def test_a_coco_file_that_was_edited_is_not_replaced(folders, tmp_path):
    content = export(*folders, coco=(file := tmp_path / "labels.json"))
    content["annotations"].pop()
    file.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="or was edited since"):
        export(*folders, coco=file)
    assert json.loads(file.read_text()) == content


@pytest.fixture
def predicted(data_folder, tmp_path):
    """A group of pictures, and the masks that ``predict`` wrote for them."""
    images = shutil.copytree(data_folder / "images/red", tmp_path / "photos")
    predict(images, tmp_path / "masks", create_model("deepacg", overrides=TINY))
    return images, tmp_path / "masks"


def resave(path, change=lambda image: image, **tags):
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    change(Image.open(path).copy()).save(path, exif=exif)


SPOILERS = {
    "replaced": lambda path: resave(path, ImageOps.invert),
    "turned": lambda path: resave(path, lambda image: image.rotate(180)),
    "turned by its tag": lambda path: resave(path, Orientation=3),
    "turned sideways": lambda path: resave(path, Orientation=6),
    "damaged": lambda path: path.write_bytes(path.read_bytes()[:-900]),
    "never predicted": lambda path: (path.parents[1] / "masks" / path.name).unlink(),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_mask_that_is_not_its_photos_is_listed_and_the_rest_done(spoil, predicted, tmp_path):
    spoil(predicted[0] / "1.png")
    with pytest.raises(ValueError, match=r"Exported 4 pictures, and skipped 1:\n.*1.png"):
        export(*predicted, coco=tmp_path / "labels.json", out=tmp_path / "labels")
    listed = json.loads((tmp_path / "labels.json").read_text())["images"]
    rest = ["0.png", "2.png", "3.png", "4.png"]
    assert [(each["id"], each["file_name"]) for each in listed] == [
        *zip([1, 3, 4, 5], rest, strict=True)
    ]
    assert sorted(path.name for path in (tmp_path / "labels").iterdir()) == rest
    with pytest.raises(ValueError, match=r"Reviewed 4 pictures .* skipped 1:\n.*1.png"):
        review(*predicted, tmp_path / "review")
    rows = csv.DictReader((tmp_path / "review/review.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["picture"] for row in rows) == rest


def test_a_photo_that_was_only_tagged_keeps_its_mask(predicted):
    before = export(*predicted)
    resave(predicted[0] / "1.png", ImageDescription="a red thing")
    assert export(*predicted) == before


def test_a_changed_photo_loses_its_exported_label_but_never_a_correction(predicted, tmp_path):
    (images, masks), labels, fixed = predicted, tmp_path / "labels", tmp_path / "fixed"
    fixed.mkdir()
    shutil.copy(masks / "0.png", fixed)
    export(images, masks, out=labels, corrections=fixed)
    for name, spoiler in [("0.png", "replaced"), ("1.png", "replaced"), ("2.png", "damaged")]:
        SPOILERS[spoiler](images / name)
    with pytest.raises(ValueError, match=r"skipped 3:\n.*fixed.0.png was made for another"):
        export(images, masks, out=labels, corrections=fixed)
    assert sorted(path.stem for path in labels.iterdir()) == ["0", "2", "3", "4"]


def test_masks_that_record_no_source_are_taken_as_they_are(predicted):
    images, masks = predicted
    before, text = export(images, masks), PngInfo()
    text.add_text("cosodkit", "0badc0de " + "ab" * 16)  # the first format of a stamp
    for name, info in [("0.png", None), ("1.png", text)]:
        Image.fromarray(np.asarray(Image.open(masks / name))).save(masks / name, pnginfo=info)
        SPOILERS["replaced"](images / name)
    assert export(images, masks) == before


def test_nothing_is_written_if_no_picture_has_a_mask(predicted, data_folder, tmp_path):
    export(*predicted, coco=(file := tmp_path / "labels.json"))
    before = file.read_bytes()
    with pytest.raises(ValueError, match="Exported 0 pictures, and skipped 5"):
        export(predicted[0], data_folder / "masks", coco=file)
    assert file.read_bytes() == before


BOX = np.zeros((60, 80), bool)
BOX[10:30, 20:50] = True
NOTHING, NOISE = np.zeros_like(BOX), np.random.default_rng(0).integers(0, 256, (60, 80, 3))
AROUND = np.zeros_like(BOX)
AROUND[5:35, 15:55] = True
HAZE = np.tile(np.arange(80) // 20, (60, 1))


def layered(levels, alpha):
    colours = levels if np.ndim(levels) == 3 else np.dstack([levels + 0 * BOX] * 3)
    return np.dstack([colours, alpha + 0 * BOX])


CORRECTIONS = {
    "white on black": (BOX * 255, BOX),
    "painted over haze": (np.maximum(BOX * 255, HAZE), BOX),
    "painted out": (~BOX * HAZE, NOTHING),
    "painted out, with alpha": (layered(~BOX * 1, 255), NOTHING),
    "all black": (NOTHING * 0, NOTHING),
    "wholly erased": (layered(BOX * 255, 0), NOTHING),
    "transparent white": (layered(255, 0), NOTHING),
    "object erased": (layered(BOX * 255, ~BOX * 255), NOTHING),
    "object erased to white": (layered(np.maximum(BOX * 255, HAZE * 10), ~BOX * 255), NOTHING),
    "all erased but some black": (layered(BOX[::-1] * 255, BOX * 255), NOTHING),
    "background erased": (layered(BOX * 255, BOX * 255), BOX),
    "white on transparent white": (layered(255, BOX * 255), BOX),
    "a silhouette": (layered(0, BOX * 255), BOX),
    "a cut-out": (layered(NOISE, BOX * 255), BOX),
    "a translucent layer": (layered(BOX[..., None] * [255, 0, 0], BOX * 100), BOX),
    "red paint, and the margin erased": (layered(BOX[..., None] * [255, 0, 0], AROUND * 255), BOX),
    "a cut-out's fringe": (layered(NOISE, BOX * NOISE[..., 0] // 2), NOTHING),
    "a dark colour": (BOX[..., None] * [0, 0, 64], BOX),
}


@pytest.mark.parametrize(("pixels", "truth"), CORRECTIONS.values(), ids=CORRECTIONS)
def test_a_correction_means_the_same_whatever_is_predicted(pixels, truth, tmp_path):
    images, masks, fixed = (tmp_path / name for name in ("images", "masks", "fixed"))
    for folder in (images, masks, fixed):
        folder.mkdir()
    Image.new("RGB", (80, 60)).save(images / "a.jpg")
    (correction := Image.fromarray(pixels.astype(np.uint8))).save(fixed / "a.png")
    for prediction in (correction.convert("L"), Image.fromarray(NOISE[..., 0].astype(np.uint8))):
        prediction.save(masks / "a.png")
        content = export(images, masks, out=tmp_path / "hard", corrections=fixed)
        assert np.array_equal(Image.open(tmp_path / "hard/a.png"), truth * 255)
        assert len(content["annotations"]) == truth.any()


@pytest.mark.parametrize(
    ("pixels", "suffix", "message"),
    [
        (BOX * 1, "png", "holds only 0 and 1"),
        (BOX * 100, "png", "holds only 0 and 100"),
        (BOX * 120, "jpg", "is compressed"),
        (layered(0, np.pad(np.full((52, 72), 255), 4)), "png", "is black and partly transparent"),
    ],
)
def test_a_correction_with_two_readings_needs_a_choice(pixels, suffix, message, tmp_path):
    Image.fromarray(pixels.astype(np.uint8)).save(path := tmp_path / f"a.{suffix}")
    with pytest.raises(ValueError, match=f"a.{suffix} {message}.*--if-unclear"):
        read_correction(path)
    assert np.array_equal(
        read_correction(path, "as-mask"), pixels[..., 3] > 0 if pixels.ndim == 3 else BOX
    )
    assert read_correction(path, "as-shown").mean() < 0.01


def test_a_copy_that_kept_its_stamp_or_a_16_bit_mask_has_one_reading(tmp_path):
    (path := tmp_path / "a.png").write_bytes(png_bytes(Image.fromarray(BOX * np.uint8(1)), Stamp()))
    assert not read_correction(path).any()
    for levels, truth in [(BOX, BOX), (BOX * 255, BOX), (BOX * 65535, BOX), (HAZE * 257, NOTHING)]:
        Image.fromarray(levels.astype(np.uint16)).save(path)
        assert np.array_equal(read_correction(path), truth)


def test_a_photo_or_a_strip_that_the_eraser_missed_is_no_annotation(tmp_path):
    on_white, strip = np.where(BOX[..., None], NOISE, 255), np.indices(BOX.shape)[0] < 6
    for pixels, message in [
        (on_white, "as a photo"),
        (layered(0, strip * 255), "a silhouette, or"),
    ]:
        Image.fromarray(pixels.astype(np.uint8)).save(path := tmp_path / "a.png")
        with pytest.raises(ValueError, match=message):
            read_correction(path)


def test_a_correction_from_before_its_photo_changed_is_skipped(predicted, tmp_path):
    (images, masks), fixed = predicted, tmp_path / "fixed"
    fixed.mkdir()
    Image.new("L", Image.open(images / "0.png").size).save(fixed / "0.png")
    SPOILERS["turned"](images / "0.png")
    os.utime(fixed / "0.png", (0, time.time() - 60))
    with pytest.raises(ValueError, match=r"fixed.0.png was made for another picture"):
        export(images, masks, corrections=fixed)
    os.utime(fixed / "0.png", (0, time.time() + 60))
    assert len(export(images, masks, corrections=fixed)["images"]) == 5
    assert len(export([images / "1.png"], masks, corrections=fixed)["images"]) == 1
