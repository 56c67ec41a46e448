"""Files as people have them, and groups larger than a network takes at once."""

import os
import shutil
import struct
import subprocess
import sys
import weakref
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms, ImageFilter, ImageOps
from torch.testing import assert_close

from cosodkit_models import (
    GroupDataset,
    Predictor,
    create_model,
    group_loader,
    load_recipe,
    predict,
    save_checkpoint,
)
from cosodkit_models.cli import main
from cosodkit_models.data.decoding import upright_size
from cosodkit_models.data.folders import find_groups
from cosodkit_models.data.masks import read_mask, read_prediction
from cosodkit_models.data.reading import read_picture, read_reduced, to_tensor
from cosodkit_models.model import inference
from cosodkit_models.model.chunks import in_chunks
from cosodkit_models.prediction import subgroups
from tests.pictures import TINY, draw, raw_png

RANDOM = np.random.default_rng(0)
PICTURES = [draw(tuple(RANDOM.integers(0, 255, 3).tolist()), RANDOM)[0] for _ in range(13)]
PICTURE, MASK = draw((230, 40, 40), RANDOM)
GREY = PICTURE.convert("L")
TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return create_model("default", overrides=TINY | {"backbone.name": "test_vit"}).eval()


@pytest.fixture(scope="module")
def predictor(network):
    return Predictor(network, "cpu")


def folder_of(folder, pictures=PICTURES[:3]):
    folder.mkdir(parents=True)
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index}.png")
    return folder


def smooth(width, height):
    return PICTURE.resize((12, 9)).resize((width, height), Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("name", "kind", "image", "clean"),
    [
        ("a.BMP", "BMP", PICTURE, PICTURE),
        ("a.tif", "TIFF", PICTURE, PICTURE),
        ("a.webp", "WEBP", PICTURE, PICTURE),
        ("png.JPG", "PNG", PICTURE, PICTURE),
        ("grey.png", "PNG", GREY, GREY),
        ("palette.png", "PNG", PICTURE.quantize(), PICTURE.quantize()),
        ("alpha.png", "PNG", PICTURE.convert("RGBA"), PICTURE),
        ("cmyk.tiff", "TIFF", PICTURE.convert("CMYK"), PICTURE),
        ("deep.png", "PNG", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
    ],
)
def test_a_lossless_file_gives_the_clean_pictures_mask(
    name, kind, image, clean, predictor, tmp_path
):
    image.save(tmp_path / name, kind, lossless=True)
    (written,) = predict(tmp_path, tmp_path.parent / f"{tmp_path.name}-out", predictor.network)
    (expected,) = predictor([clean.convert("RGB")])
    assert np.array_equal(Image.open(written), (expected * 255).round())


@pytest.mark.parametrize("size", [(60, 40), (1203, 805)])
@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpeg", "RGB", {}),
        ("cmyk.jpg", "CMYK", {}),
        ("mpo.jpg", "RGB", {"format": "MPO", "save_all": True, "append_images": [GREY]}),
        ("phone.HEIC", "RGB", {}),
    ],
)
def test_a_lossy_file_held_sideways_reads_as_the_clean_one(name, mode, options, size, tmp_path):
    clean, path = smooth(*size), tmp_path / name
    sideways = clean.transpose(Image.Transpose.ROTATE_90).convert(mode)
    sideways.save(path, quality=95, exif=TURNED.tobytes(), **options)
    seen, full_size = read_reduced(path, (48, 48))
    assert full_size[::-1] == upright_size(path) == read_picture(path).size == size
    assert (seen.float() - to_tensor(clean, (48, 48))).abs().mean() < 2


def test_arrays_and_tensors_give_the_same_masks(predictor):
    pixels = np.array(PICTURE)
    tensor, (expected,) = torch.from_numpy(pixels).permute(2, 0, 1), predictor([PICTURE])
    for source in (pixels, pixels / 255, pixels.astype(np.uint16) * 257, tensor, tensor / 255):
        assert np.array_equal(predictor([source])[0], expected)
    assert np.array_equal(predictor(tensor[None])[0], expected)
    assert np.array_equal(predictor([np.array(GREY)])[0], predictor([GREY])[0])
    for source, message in [(pixels * 1.0, "from 0 to 1"), (torch.tensor(pixels), r"\(C, H, W\)")]:
        with pytest.raises(ValueError, match=message):
            predictor([source])
    with pytest.raises(TypeError, match="pictures is one ndarray"):
        predictor(pixels)


def test_each_mask_has_its_pictures_size(predictor):
    sizes = [(10, 10), (3000, 40), (1, 1), (30, 900)]
    masks = predictor([PICTURE.resize(size) for size in sizes])
    assert [mask.shape[::-1] for mask in masks] == sizes
    assert all(np.isfinite(mask).all() for mask in masks)


def test_a_turned_training_picture_stays_on_its_mask(tmp_path):
    for kind in ("images", "masks"):
        (tmp_path / kind / "g").mkdir(parents=True)
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "images/g/a.png", exif=TURNED)
    MASK.save(tmp_path / "masks/g/a.png")
    batch = next(group_loader(tmp_path, load_recipe("deepacg", TINY)))
    assert ((batch.images[:, :1] > 0.67) == batch.targets.bool()).float().mean() > 0.98


def test_masks_whose_object_is_unclear_are_refused_and_a_blank_palette_is_read(tmp_path):
    shape, path = np.asarray(MASK) > 0, tmp_path / "mask.png"
    labels = shape.astype(np.uint8) * 3
    blank = Image.fromarray(labels)
    blank.putpalette([0] * 768)
    blank.save(path)
    assert np.array_equal(read_mask(path), shape)
    labels[0] = 255
    colours = np.array([(68, 1, 84), (253, 231, 36)], np.uint8)[shape.astype(int)]
    for levels, message in [(labels, "class numbers and 255"), (colours, "no black")]:
        Image.fromarray(levels).save(path)
        with pytest.raises(ValueError, match=f"mask.png has .*{message}"):
            read_mask(path)


def test_masks_that_an_editor_or_jpeg_touched_keep_their_object(tmp_path):
    shape, path = np.asarray(MASK) > 0, tmp_path / "mask"
    faint, column = (np.array(MASK.convert("RGBA")) for _ in range(2))
    faint[0, 0, 3], column[:, 0] = 254, (255, 255, 255, 0)
    for levels, kind in [
        (faint, "PNG"),
        (column, "PNG"),
        (np.where(shape, 255, 13), "PNG"),
        (shape * 128, "JPEG"),
        (shape * 120, "JPEG"),
    ]:
        Image.fromarray(levels.astype(np.uint8)).save(path, kind, quality=85)
        assert np.array_equal(read_mask(path), shape)
    Image.fromarray(faint).save(path, "PNG")
    assert np.array_equal(read_prediction(path, shape.shape), MASK)
    MASK.filter(ImageFilter.BoxBlur(1)).save(path, "PNG")
    assert (read_mask(path).numpy() != shape).mean() < 0.01


def test_a_small_numbered_object_and_dim_16_bit_colour_are_refused(tmp_path):
    labels = np.pad(np.pad(np.full((6, 6), 56, np.uint8), 3, constant_values=255), 20)
    Image.fromarray(labels).save(tmp_path / "labels.png")
    pixel = zlib.compress(b"\0" + b"\0\xff" * 3)
    (tmp_path / "deep.png").write_bytes(raw_png(1, 1, 16, pixel))
    for name, message in [("labels.png", "class numbers"), ("deep.png", "16-bit colour")]:
        with pytest.raises(ValueError, match=message):
            read_mask(tmp_path / name)


@pytest.mark.parametrize("tag", range(1, 9))
def test_every_orientation_is_turned_despite_a_mistyped_tag(tag, tmp_path):
    entries = struct.pack("<HHIHH", 274, 3, 1, tag, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    PICTURE.save(tmp_path / "a.png", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
    clean = PICTURE.copy()
    clean.getexif()[ExifTags.Base.Orientation] = tag
    assert np.array_equal(read_picture(tmp_path / "a.png"), ImageOps.exif_transpose(clean))


def test_an_empty_group_is_named_and_a_broken_link_refused(tmp_path, caplog):
    folder_of(tmp_path / "full")
    (tmp_path / "empty").mkdir()
    assert list(find_groups(tmp_path)) == ["full"]
    assert "empty holds no pictures" in caplog.text
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="gone is a link to nothing"):
        find_groups(tmp_path)


def test_odd_names_and_links_are_followed(network, tmp_path):
    real = folder_of(tmp_path / "elsewhere", [PICTURE])
    (tmp_path / "in" / "été [1].x").mkdir(parents=True)
    (tmp_path / "in" / "été [1].x" / "0.v 2.png").symlink_to(real / "0.png")
    (tmp_path / "in" / "linked").symlink_to(real)
    written = predict(tmp_path / "in", tmp_path / "out", network)
    names = [path.relative_to(tmp_path / "out").as_posix() for path in written if path.exists()]
    assert names == ["linked/0.png", "été [1].x/0.v 2.png"]
    (tmp_path / "trap").symlink_to(real)
    with pytest.raises(ValueError, match="among the pictures"):
        predict(tmp_path / "in" / "été [1].x", tmp_path / "trap", network, overwrite=True)


def test_all_of_a_training_sets_problems_come_together(data_folder, tmp_path):
    folder = shutil.copytree(data_folder, tmp_path / "data")
    PICTURE.save(folder / "images/blue/0.jpg")
    (folder / "masks/green/1.png").unlink()
    Image.new("L", (200, 20)).save(folder / "masks/red/2.png")
    with pytest.raises(ValueError, match=r"(?s)one mask name.*has no mask.*is 200x20"):
        GroupDataset(folder)


@pytest.mark.filterwarnings("error")
def test_a_phones_largest_photo_is_within_the_limit(tmp_path):
    (tmp_path / "a.png").write_bytes(raw_png(16320, 12240))
    before = Image.MAX_IMAGE_PIXELS
    assert upright_size(tmp_path / "a.png") == (16320, 12240)
    assert before == Image.MAX_IMAGE_PIXELS


def test_unreadable_pictures_are_listed_and_the_rest_finished(network, tmp_path, monkeypatch):
    folder = folder_of(tmp_path / "in")
    clean = [Image.open(path).tobytes() for path in predict(folder, tmp_path / "clean", network)]
    for name in ("cut.jpg", "short.heic"):
        smooth(600, 400).save(folder / name)
        (folder / name).write_bytes((folder / name).read_bytes()[:-900])
    (folder / "huge.png").write_bytes(raw_png(20000, 20000))
    (folder / "\x1b[2Jempty.png").touch()
    save_checkpoint(network, model := tmp_path / "model.safetensors")
    words = ["predict", folder, "--out", tmp_path / "out", "--model", model]
    monkeypatch.setattr(sys, "argv", ["cosodkit", *map(str, words)])
    with pytest.raises(SystemExit) as stop:
        main()
    for text in ("skipped 4", "cut.jpg", "short.heic", "250 megapixels", r"\x1b[2Jempty.png"):
        assert text in stop.value.code
    assert "\x1b" not in stop.value.code
    assert [Image.open(path).tobytes() for path in sorted((tmp_path / "out").iterdir())] == clean


def test_a_cutout_keeps_its_colour_profile_and_no_other_metadata(network, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tmp_path / "in").mkdir()
    PICTURE.save(tmp_path / "in/a.jpg", icc_profile=profile, exif=TURNED, comment="home")
    predict(tmp_path / "in", tmp_path / "out", network, cutouts=tmp_path / "cut")
    info = Image.open(tmp_path / "cut/a.png").info
    assert info.keys() == {"icc_profile", "Software", "cosodkit"}
    assert info["icc_profile"] == profile


def test_a_large_group_goes_in_balanced_parts_whatever_its_order(network, caplog):
    pictures, sizes = [*PICTURES, PICTURES[0].copy()], []
    hook = network.steps["raw1"].register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    predictor = Predictor(network, "cpu", max_group=4)
    masks = predictor(pictures)
    assert sizes[::6] == [4, 3, 3, 3]  # it is called six times for each part
    assert "14 pictures is over the limit of 4" in caplog.text
    assert np.array_equal(masks[0], masks[-1])
    order = np.random.default_rng(0).permutation(len(pictures))
    for at, mask in zip(order, predictor([pictures[at] for at in order]), strict=True):
        assert np.array_equal(mask, masks[at])
    whole = Predictor(network, "cpu", max_group=0)(pictures)
    hook.remove()
    assert sizes[-1] == 14
    assert not np.array_equal(whole[1], masks[1])


def test_streaming_holds_only_a_few_parts(network, monkeypatch):
    alive, most = weakref.WeakValueDictionary(), 0

    def tracked(*arguments):
        seen, size = read_reduced(*arguments)
        alive[id(seen)] = seen
        return seen, size

    monkeypatch.setattr(subgroups, "read_reduced", tracked)
    pictures, places = torch.rand(120, 3, 8, 8), []
    for place, _ in Predictor(network, "cpu", max_group=4).stream(pictures):
        most = max(most, len(alive))
        places.append(place)
    assert sorted(places) == list(range(120))
    assert most < 30


@pytest.mark.parametrize("recipe", ["default", "topicnet", "deepacg"])
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "test_efficientnet"])
@pytest.mark.parametrize("most_bytes", [0, 1e9])
def test_a_few_pictures_at_a_time_change_nothing(recipe, backbone, most_bytes, monkeypatch):
    monkeypatch.setattr(inference, "_MOST_IDLE_BYTES", most_bytes)
    network, images = (
        create_model(recipe, backbone, overrides=TINY).eval(),
        torch.rand(7, 3, 40, 40),
    )
    whole = network(images, [4, 3])
    with torch.no_grad():
        assert_close(network(images, [4, 3]), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_chunks_keep_the_layout_that_a_users_block_may_take_a_view_of(layout):
    maps = torch.rand(7, 3, 4, 5).contiguous(memory_format=layout)
    assert in_chunks(torch.neg, maps, 7, 4).stride() == maps.stride()


@pytest.mark.parametrize("recipe", ["topicnet", "deepacg"])
def test_a_large_group_does_not_hold_the_levels_that_only_the_decoder_reads(recipe, monkeypatch):
    stages, images = (
        create_model(recipe, overrides=TINY).eval().inference(),
        torch.rand(3, 3, 9, 9),
    )
    held = stages.before(images)
    assert {
        name: held[name][0].nbytes for name in ("c1", "c2")
    }.items() < stages.backbone.level_bytes.items()
    monkeypatch.setattr(inference, "_MOST_IDLE_BYTES", 0)
    assert held.keys() - stages.before(images).keys() == {"c1", "c2"}


def test_two_processes_share_the_groups(network, data_folder, tmp_path):
    images, model = data_folder / "images", tmp_path / "model.safetensors"
    save_checkpoint(network, model)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    words = ["predict", images, "--out", tmp_path / "two", "--table", tmp_path / "two.csv"]
    subprocess.run(
        [*launch, "-m", "cosodkit_models", *words, "--model", model, "--device", "cpu"],
        check=True,
        timeout=300,
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
    )
    for path in predict(images, tmp_path / "one", model, table=tmp_path / "one.csv", device="cpu"):
        other = Image.open(tmp_path / "two" / path.relative_to(tmp_path / "one"))
        assert np.abs(np.asarray(Image.open(path), int) - other).max() <= 1
    names = [
        [line.split(b",")[0] for line in (tmp_path / name).read_bytes().splitlines()]
        for name in ("one.csv", "two.csv")
    ]
    assert names[0] == names[1]
