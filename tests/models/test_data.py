import shutil
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageDraw, ImageFilter, features
from PIL.PngImagePlugin import PngInfo

from cosodkit_models import GroupDataset, group_loader, load_recipe
from cosodkit_models.data.decoding import upright_size
from cosodkit_models.data.folders import find_groups, pair_files
from cosodkit_models.data.masks import read_mask, read_prediction
from cosodkit_models.data.reading import read_picture, read_reduced
from tests.pictures import GROUPS, TINY, draw, raw_png

PICTURE, MASK = draw((230, 40, 40), np.random.default_rng(0))
SHAPE = np.asarray(MASK) > 0


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def saved(image, path, **options):
    image.save(path, **options)
    return path


def painted(background, foreground, dtype=np.uint8):
    levels = np.array([background, foreground], dtype)[SHAPE.astype(int)]
    return Image.fromarray(levels)


def with_palette(colors):
    image = painted(0, 1)
    image.putpalette(colors)
    return image


@pytest.mark.parametrize(
    "image",
    [
        painted(0, 255),
        painted(0, 1),
        painted(128, 129),
        MASK.convert("1"),
        painted(0, 65535, np.uint16),
        painted(0, 1, np.uint16),
        painted((0, 0, 0), (255, 255, 255)),
        painted((0, 0, 0), (0, 0, 128)),
        painted((0, 0, 0, 255), (255, 255, 255, 255)),
        painted((0, 0, 0, 0), (0, 0, 0, 255)),
        painted((255, 255, 255, 0), (255, 255, 255, 255)),
        with_palette([0, 0, 0, 128, 0, 0]),
    ],
)
def test_every_way_of_saving_a_mask_reads_the_same(image, tmp_path):
    assert np.array_equal(read_mask(saved(image, tmp_path / "mask.png")), SHAPE)


def test_jpeg_ringing_is_not_object_and_an_empty_mask_stays_empty(tmp_path):
    assert np.array_equal(read_mask(saved(MASK, tmp_path / "mask.jpg", quality=80)), SHAPE)
    assert not read_mask(saved(painted(0, 0), tmp_path / "empty.png")).any()


def test_a_faint_prediction_stays_faint(tmp_path):
    assert read_prediction(saved(painted(0, 1), tmp_path / "faint.png"), SHAPE.shape).max() == 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_pictures_are_turned_upright(suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = PICTURE.transpose(Image.Transpose.ROTATE_90)
    path = saved(sideways, tmp_path / f"photo.{suffix}", exif=exif)
    assert upright_size(path) == PICTURE.size
    assert np.abs(np.asarray(read_picture(path), float) - np.asarray(PICTURE)).mean() < 15


def test_picture_modes_become_rgb(tmp_path):
    grey = PICTURE.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for image, expected in [
        (deep, grey),
        (PICTURE.convert("RGBA"), PICTURE),
        (PICTURE.convert("CMYK"), PICTURE),
        (painted((0, 0, 0, 0), (9, 9, 9, 255)), painted(255, 9)),
    ]:
        actual = read_picture(saved(image, tmp_path / "picture.tiff"))
        assert np.array_equal(actual, expected.convert("RGB"))


def test_groups_are_sorted_and_clutter_is_ignored(tmp_path):
    touch(
        tmp_path, "b/2.JPG", "b/1.v2.png", "b/._2.JPG", "b/Thumbs.db", "é [a]/2.jpeg", "notes.txt"
    )
    touch(tmp_path, "__MACOSX/b/._2.JPG", ".DS_Store")
    assert {group: list(files) for group, files in find_groups(tmp_path).items()} == {
        "b": ["1.v2", "2"],
        "é [a]": ["2"],
    }
    assert list(find_groups(tmp_path / "b")) == [""]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no pictures"),
        (["g/a.jpg", "g/a.png"], "a.jpg and a.png would share one mask name"),
        (["a.jpg", "g/b.jpg"], "groups are unclear"),
        (["images/g/a.jpg"], "two folders down"),
    ],
)
def test_unclear_folders_are_refused(names, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        find_groups(touch(tmp_path, *names))


def test_all_missing_partners_are_listed(tmp_path):
    touch(tmp_path, "images/g/a.jpg", "images/g/b.jpg", "images/h/c.jpg", "masks/g/a.png")
    with pytest.raises(ValueError, match=r"b.jpg has no mask.*\n.*c.jpg has no mask"):
        pair_files(find_groups(tmp_path / "images"), tmp_path / "masks", "mask")


def test_bad_training_files_are_listed_before_training(data_folder, tmp_path):
    folder = shutil.copytree(data_folder, tmp_path / "data")
    Image.new("L", (200, 20)).save(folder / "masks/blue/0.png")
    (folder / "images/red/1.png").write_text("not a picture")
    with pytest.raises(ValueError, match=r"0.png is 200x20.*\nCannot read.*1.png"):
        GroupDataset(folder)


def batches(folder, overrides, **options):
    recipe = load_recipe("deepacg", TINY | overrides)
    return list(group_loader(GroupDataset(folder), recipe, **options))


def test_batches_hold_distinct_groups_with_aligned_masks(data_folder):
    augmentation = {"flip": 0.5, "rotation": 90, "crop": 0.7}
    for batch in batches(data_folder, {"train.augmentation": augmentation, "train.group_size": 4}):
        assert sorted(batch.labels.tolist()) == [0, 1, 2]
        groups = [list(GROUPS.values())[label] for label in batch.labels]
        assert batch.group_sizes == [min(count, 4) for count, _ in groups]
        colors = torch.tensor([color for _, color in groups]) / 255
        colors = colors.repeat_interleave(torch.tensor(batch.group_sizes), dim=0)
        drawn = (batch.images - colors[:, :, None, None]).norm(dim=1, keepdim=True) < 0.3
        assert (drawn != batch.targets).float().mean() < 0.01 < batch.targets.mean()


def test_a_batch_depends_only_on_the_seed_and_the_step(data_folder):
    settings = {"train.augmentation": {"flip": 0.5, "color": 0.3}, "train.equal_groups": True}
    first = batches(data_folder, settings, workers=0)
    torch.testing.assert_close(batches(data_folder, settings, first_step=2, workers=2), first[2:])
    assert not torch.equal(first[0].images, first[1].images)
    other_seed = batches(data_folder, settings | {"train.seed": 1}, workers=0)
    assert not torch.equal(first[0].images, other_seed[0].images)


def test_a_voc_border_is_not_object_and_unclear_levels_are_refused(tmp_path):
    voc = Image.fromarray(np.array([[0, 1, 2, 3]], np.uint8))
    with pytest.raises(ValueError, match=r"labels.png has several dim levels, up to 3"):
        read_mask(saved(voc, tmp_path / "labels.png"))
    voc.putpalette([0, 0, 0, 128, 0, 0, 64, 0, 0, 224, 224, 192])
    assert read_mask(saved(voc, tmp_path / "voc.png")).tolist() == [[False, True, True, False]]


def test_a_cutout_counts_by_its_alpha(tmp_path):
    path = saved(Image.merge("RGBA", (*PICTURE.split(), MASK)), tmp_path / "cutout.png")
    assert np.array_equal(read_mask(path), SHAPE)
    assert np.array_equal(read_prediction(path, SHAPE.shape), MASK)


@pytest.mark.parametrize("suffix", ["webp", "avif", "heic"])
def test_the_noise_of_a_lossy_mask_is_not_taken_for_class_numbers(suffix, tmp_path):
    if suffix == "avif" and not features.check("avif"):
        pytest.skip("this Pillow has no AVIF")
    mask = Image.new("L", (300, 200))
    ImageDraw.Draw(mask).ellipse((50, 40, 220, 160), 255)
    mask.save(path := tmp_path / f"mask.{suffix}")
    assert np.array_equal(read_mask(path), np.asarray(mask) > 0)


def test_class_numbers_in_a_lossless_webp_are_refused(tmp_path):
    labels = Image.new("L", (60, 40))
    ImageDraw.Draw(labels).rectangle((10, 10, 40, 30), fill=7, outline=255)
    labels.save(tmp_path / "mask.webp", lossless=True)
    with pytest.raises(ValueError, match="class numbers"):
        read_mask(tmp_path / "mask.webp")


@pytest.mark.parametrize(
    ("levels", "saving"),
    [
        ((0, 85, 170), "png"),
        ((0, 85, 170), "jpg"),
        ((0, 85, 170), "resized"),
        ((0, 128, 255), "png"),
        ((13, 85, 170), "png"),
        ((0, 38, 220), "png"),  # PASCAL VOC as grey: a class, and the void border
        ((0, 147, 220), "png"),
        ((0, 21845, 43690), "png"),
        ((0, 1, 1000), "png"),
    ],
)
def test_a_grey_mask_of_several_classes_is_refused(levels, saving, tmp_path):
    labels = np.zeros((96, 128), int)
    labels[10:50, 10:60], labels[60:90, 50:120] = 1, 2
    image = Image.fromarray(np.array(levels, np.uint8 if levels[2] < 256 else np.uint16)[labels])
    image = image.resize((301, 227), Image.Resampling.BICUBIC) if saving == "resized" else image
    with pytest.raises(ValueError, match=r"mask.* its object is unclear"):
        read_mask(saved(image, tmp_path / ("mask.jpg" if saving == "jpg" else "mask.png")))


@pytest.mark.parametrize("blur", [1, 4, 30])
def test_a_soft_edge_is_no_class(blur, tmp_path):
    soft = MASK.resize((900, 700), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(blur))
    assert np.array_equal(read_mask(saved(soft, tmp_path / "a.png")), np.asarray(soft) > 128)


def test_a_soft_edge_that_was_enlarged_in_blocks_is_no_class(tmp_path):
    small = MASK.resize((900, 700)).reduce(9)
    soft = small.resize((6 * small.width, 6 * small.height), Image.Resampling.NEAREST)
    assert np.array_equal(read_mask(saved(soft, tmp_path / "a.png")), np.asarray(soft) > 128)


@pytest.mark.parametrize("hot", [30000, 65535])
@pytest.mark.parametrize("clean", [0, slice(None)], ids=["grey", "colour"])
def test_a_hot_pixel_leaves_12_bits_bright(hot, clean, tmp_path):
    levels = scaled(COLOURS[..., clean], 4095)
    levels[0, 0] = hot
    tifffile.imwrite(tmp_path / "a.tif", levels)
    assert np.array_equal(
        np.asarray(read_picture(tmp_path / "a.tif"))[1:, :, clean], COLOURS[1:, :, clean]
    )


def test_12_bits_of_grey_with_alpha_are_read(tmp_path):
    rows = np.dstack([scaled(GREYS, 4095), 65535 + 0 * GREYS]).astype(">u2")
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    (tmp_path / "a.png").write_bytes(raw_png(40, 30, 16, pixels, colour_type=4))
    assert np.array_equal(np.asarray(read_picture(tmp_path / "a.png"))[..., 0], GREYS)


def test_a_wholly_transparent_mask_is_empty_or_unclear(tmp_path):
    assert not read_mask(saved(painted(*[(255, 255, 255, 0)] * 2), tmp_path / "a.png")).any()
    with pytest.raises(ValueError, match="wholly transparent"):
        read_mask(saved(painted((0, 0, 0, 0), (255, 255, 255, 0)), tmp_path / "a.png"))


COLOURS = np.random.default_rng(0).integers(0, 256, (30, 40, 3))
GREYS = COLOURS[..., 0]


def scaled(levels, white, dtype=np.uint16):
    return (levels * (white / 255) + (0.5 if dtype == np.uint16 else 0)).astype(dtype)


@pytest.mark.parametrize("stray", [1.02, 300, -0.03, -9999, np.nan, np.inf])
@pytest.mark.parametrize("white", [1, 255, 65535])
def test_one_stray_float_spoils_only_its_own_pixel(stray, white, tmp_path):
    levels = scaled(GREYS, white, np.float32)
    levels[0, 0] = stray * white
    found = read_picture(saved(Image.fromarray(levels), tmp_path / "a.tif"))
    assert np.array_equal(np.asarray(found)[1:, :, 0], GREYS[1:])


def test_floats_of_no_usual_range_are_refused(tmp_path):
    for levels, read, message in [
        (GREYS / 127 - 1, read_picture, "black and white are unclear"),
        (GREYS / 40, read_picture, "black and white are unclear"),
        (np.where(SHAPE, 1, np.nan), read_mask, "holds NaN"),
    ]:
        with pytest.raises(ValueError, match=f"a.tif .*{message}"):
            read(saved(Image.fromarray(levels.astype(np.float32)), tmp_path / "a.tif"))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("clean", [GREYS, COLOURS], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "saving", ["png", {}, {"byteorder": ">"}, {"compression": "zlib"}], ids=str
)
def test_fewer_bits_in_sixteen_read_as_the_clean_picture(bits, clean, saving, tmp_path):
    levels, path = scaled(clean, 2**bits - 1), tmp_path / ("a.png" if saving == "png" else "a.tif")
    if saving == "png":
        cv2.imwrite(str(path), levels[..., ::-1] if levels.ndim == 3 else levels)
    else:
        tifffile.imwrite(path, levels, **saving)
    difference = np.asarray(read_picture(path)) - np.atleast_3d(clean)
    assert np.abs(difference).max() <= (bits == 16)


def test_a_hot_pixel_or_a_dark_scene_does_not_change_the_bits(tmp_path):
    levels = scaled(GREYS, 4095)
    levels[0, 0] = 65535
    for image, clean in [(levels, GREYS), (scaled(GREYS // 20, 65535), GREYS // 20)]:
        found = read_picture(saved(Image.fromarray(image), tmp_path / "a.png"))
        assert np.array_equal(np.asarray(found)[1:, :, 0], clean[1:])


@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (65535, np.uint16), (1, np.float32)])
def test_white_is_zero_is_read_as_it_is_shown(white, dtype, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, scaled(255 - GREYS, white, dtype), photometric="miniswhite")
    assert np.array_equal(np.asarray(read_picture(path))[..., 0], GREYS)
    tifffile.imwrite(path, scaled(~SHAPE * 255, white, dtype), photometric="miniswhite")
    assert np.array_equal(read_mask(path), SHAPE)
    assert np.array_equal(read_prediction(path, SHAPE.shape), MASK)


@pytest.mark.parametrize("kind", ["png", "png, after the pixels", "jpg", "webp", "tiff"])
@pytest.mark.parametrize("metadata", ["XMP", "EXIF"])
def test_a_turned_picture_has_one_size_in_every_reader(kind, metadata, tmp_path):
    xmp, exif, text = '<rdf:Description tiff:Orientation="6"/>', Image.Exif(), PngInfo()
    exif[ExifTags.Base.Orientation] = 6
    text.add_itxt("XML:com.adobe.xmp", xmp)
    options = {"pnginfo": text, "xmp": xmp.encode(), "tiffinfo": {700: xmp.encode()}}
    path = tmp_path / f"a.{kind.partition(',')[0]}"
    saved(Image.new("RGB", (300, 200)), path, **options if metadata == "XMP" else {"exif": exif})
    if "after" in kind:
        content = path.read_bytes()
        pixels = content.index(b"IDAT") - 4
        path.write_bytes(content[:33] + content[pixels:-12] + content[33:pixels] + content[-12:])
    sizes = upright_size(path), read_picture(path).size, read_reduced(path, (16, 16))[1][::-1]
    assert sizes == ((200, 300),) * 3


@pytest.mark.parametrize("name", ["@eaDir", "#recycle", "$RECYCLE.BIN", "@__thumb", ".thumbnails"])
def test_a_drives_own_folders_are_ignored_at_any_depth(name, tmp_path):
    touch(
        tmp_path, "g/a.jpg", f"{name}/g/x.jpg", f"g/{name}/a.jpg/THUMB.jpg", f"g/raw/{name}/y.jpg"
    )
    assert find_groups(tmp_path) == {"g": {"a": tmp_path / "g/a.jpg"}}
    assert find_groups(tmp_path / "g") == {"": {"a": tmp_path / "g/a.jpg"}}
