import csv
import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cosodkit_models import Predictor, evaluate, load_checkpoint, predict, presence, train
from cosodkit_models.outputs.sheet import overlay_tile
from tests.pictures import TINY

SETTINGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={json.dumps(value)}")]


@pytest.fixture(scope="module")
def model(data_folder, tmp_path_factory):
    return train("deepacg", data_folder, tmp_path_factory.mktemp("run"), TINY)


def test_train_predict_evaluate(command, data_folder, tmp_path):
    run, masks, scores = tmp_path / "run", tmp_path / "masks", tmp_path / "scores.json"
    assert command("train", "topicnet3", "--data", data_folder, "--out", run, *SETTINGS)[0] == 0
    moved = shutil.move(run / "model.safetensors", tmp_path)
    assert command("predict", data_folder / "images", "--out", masks, "--model", moved)[0] == 0
    for picture in (data_folder / "images").glob("*/*"):
        with (
            Image.open(picture) as source,
            Image.open(masks / picture.parent.name / picture.name) as mask,
        ):
            assert (mask.mode, mask.size) == ("L", source.size)
    status, output = command("evaluate", masks, data_folder / "masks", "--json", scores)
    saved = json.loads(scores.read_text())
    assert saved == evaluate(masks, data_folder / "masks")
    assert (status, saved["images"]) == (0, 12)
    assert f"{saved['s_measure']:.4f}" in output


def test_list_and_show(command):
    assert {"topicnet", "deepacg", "igp", "wbce_loss"} <= set(command("list")[1].split())
    status, output = command("show", "deepacg", *SETTINGS, "--remove", "losses.classes")
    assert status == 0
    assert "matched = gw_matching(c5)" in output
    assert "class_bce_loss" not in output


def test_bad_input_gives_a_message(command, data_folder, model, tmp_path):
    images = data_folder / "images"
    for words, message in [
        (("show", "deepacg", "--set", "train.sed=1"), "Did you mean 'seed'"),
        (("train", "deepacg", "--data", images, "--out", tmp_path), "not a data folder"),
        (("predict", images, "--out", tmp_path, "--model", "none"), "no checkpoint file"),
        (("predict", images, "--out", tmp_path, "--model", model, "--device", "gpu"), "'gpu'"),
        (("evaluate", images / "red", data_folder / "masks"), "has no prediction"),
    ]:
        assert message in command(*words)[0]


def test_files_hold_the_predictors_masks_unstretched(data_folder, model, tmp_path):
    pictures = sorted((data_folder / "images/red").iterdir())
    written = predict(pictures[0].parent, tmp_path, model, device="cpu")
    assert written == [tmp_path / picture.name for picture in pictures]
    masks = Predictor(model, "cpu")([Image.open(picture) for picture in pictures])
    for path, mask in zip(written, masks, strict=True):
        assert np.abs(np.asarray(Image.open(path)) - 255 * mask).max() <= 0.501


def test_the_predictor_agrees_with_the_network_on_tensors(data_folder, model):
    pictures = [
        Image.open(path).resize((60, 70)) for path in (data_folder / "images").glob("red/*")
    ]
    images = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255
    expected = load_checkpoint(model)(images).sigmoid()[:, 0].detach().numpy()
    assert np.abs(np.stack(Predictor(model, "cpu")(pictures)) - expected).mean() < 0.005


def test_alone_means_a_group_for_each_picture(data_folder, model):
    pictures, predictor = sorted((data_folder / "images").glob("*/0.png")), Predictor(model, "cpu")
    single = predictor(pictures[:1])[0]
    np.testing.assert_allclose(predictor(pictures, alone=True)[0], single, atol=1e-5)
    assert np.abs(predictor(pictures)[0] - single).max() > 1e-4


def test_pictures_are_never_overwritten(data_folder, model, tmp_path):
    images = shutil.copytree(data_folder / "images", tmp_path / "images")
    (tmp_path / "link").symlink_to(images)
    for source, out in [(images, images), (images, tmp_path / "link"), (images / "red",) * 2]:
        with pytest.raises(ValueError, match="Write it elsewhere"):
            predict(source, out, model)
    assert (images / "red/0.png").read_bytes() == (data_folder / "images/red/0.png").read_bytes()


def test_true_masks_score_perfectly_at_any_prediction_size(data_folder, tmp_path):
    for path in (data_folder / "masks/red").iterdir():
        with Image.open(path) as mask:
            mask.resize((3 * mask.width, 3 * mask.height), Image.NEAREST).save(tmp_path / path.name)
    assert evaluate(tmp_path, data_folder / "masks/red")["jaccard"] == 1


def test_only_predicts_own_files_are_replaced_unasked(data_folder, model, tmp_path):
    masks, images = (
        shutil.copytree(data_folder / "masks", tmp_path / "masks"),
        data_folder / "images",
    )
    (tmp_path / "mine.csv").write_text("my,data")
    with pytest.raises(ValueError, match=r"0.png was not written by this command"):
        predict(images, masks, model)
    with pytest.raises(ValueError, match=r"mine.csv was not written by this command"):
        predict(images, tmp_path / "out", model, table=tmp_path / "mine.csv")
    with pytest.raises(ValueError, match="written twice"):
        predict(images, tmp_path / "out", model, cutouts=tmp_path / "out")
    with pytest.raises(ValueError, match="Write it elsewhere"):
        predict(images / "red", images / "red" / "masks", model)
    assert (masks / "red/0.png").read_bytes() == (data_folder / "masks/red/0.png").read_bytes()
    predict(images, masks, model, table=tmp_path / "mine.csv", overwrite=True)
    assert len(predict(images, masks, model, table=tmp_path / "mine.csv")) == 12


def test_cutouts_sheet_and_table(command, data_folder, model, tmp_path):
    images = shutil.copytree(data_folder / "images/green", tmp_path / "images")
    (images / "0.png").rename(images / "=1+é.png")
    outputs = {"out": "masks", "cutouts": "cut", "sheet": "sheet.png", "table": "table.csv"}
    words = [word for key, name in outputs.items() for word in (f"--{key}", tmp_path / name)]
    assert command("predict", images, "--model", model, *words)[0] == 0
    mask, cutout, picture = (
        np.asarray(Image.open(tmp_path / folder / "1.png")) for folder in ("masks", "cut", "images")
    )
    assert np.array_equal(cutout[..., 3], mask)
    assert np.array_equal(cutout[..., :3], picture * (mask[..., None] > 0))
    assert Image.open(tmp_path / "sheet.png").size == (3 * 262 + 6, 286)
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines()))
    assert [row["picture"] for row in rows] == ["1.png", "2.png", "./=1+é.png"]
    assert float(rows[0]["area"]) == pytest.approx((mask > 127).mean(), abs=1e-3)
    assert float(rows[0]["presence"]) == pytest.approx(mask.max() / 255, abs=0.05)


def test_presence_ignores_a_speck_and_not_a_small_object():
    mask = np.zeros((200, 200), np.float32)
    mask[0, 0] = 1
    assert presence(mask) == pytest.approx(1 / 80)
    mask[:10, :10] = 1
    assert presence(mask) == 1


def test_show_takes_a_checkpoint(command, model):
    status, output = command("show", model)
    assert status == 0
    assert "logits 3)" in output  # the three classes that it was trained on


def test_the_version_is_the_packages(command):
    assert command("--version") == (0, f"cosodkit {version('cosodkit')}\n")


def test_an_output_in_the_way_of_another_is_refused_before_any_work(model, data_folder, tmp_path):
    (tmp_path / "link").symlink_to("nothing")
    for out, table in [("masks", "masks"), ("link", "table.csv")]:
        with pytest.raises(ValueError, match="where a folder is needed"):
            predict(data_folder / "images", tmp_path / out, model, table=tmp_path / table)
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_captions_tell_accented_letters_apart():
    picture = Image.new("RGB", (9, 9))
    one, other = (overlay_tile(picture, picture.convert("L"), name, 64) for name in "éü")
    assert one != other


def test_infinite_logits_give_a_full_mask(model):
    network = load_checkpoint(model)
    network.steps["mask"].register_forward_hook(lambda _, __, logits: logits + torch.inf)
    (mask,) = Predictor(network)([Image.new("RGB", (200, 150))])
    assert (mask == 1).all()


def test_one_file_a_list_of_files_or_of_folders_is_predicted(
    command, data_folder, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(data_folder / "images", tmp_path / "photos"))
    whole = {path: Image.open(path).tobytes() for path in predict(".", "../whole", model)}
    shutil.copy("red/0.png", "photo.png")
    Path("red/notes.txt").touch()
    words = ["--model", model, "--out"]
    assert command("predict", "photo.png", "--sheet", "sheet.png", *words, "masks")[0] == 0
    assert [path.name for path in Path("masks").iterdir()] == ["photo.png"]
    assert command("export", "photo.png", "masks", "--coco", "labels.json")[0] == 0
    assert command("predict", *Path("red").iterdir(), "red/0.png", *words, "../files/red")[0] == 0
    assert command("predict", "blue", "green", *words, "../files")[0] == 0
    for path, pixels in whole.items():
        assert Image.open(Path("../files", *path.parts[2:])).tobytes() == pixels
    for images, message in [
        (["red/0.png", "blue/0.png"], "would share one mask name"),
        (["photo.png", "blue"], "groups are unclear"),
        (["none.jpg"], "none.jpg is not a folder or a file"),
        (["photo.png"], "is one of the pictures"),
        ([shutil.copy("photo.png", "other.jpg")], "would be taken for its own picture"),
    ]:
        assert message in command("predict", *images, *words, ".", "--overwrite")[0]
