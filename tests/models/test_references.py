"""Pictures judged against references, on untrained networks. See also test_pretrained."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from cosodkit_models import Predictor, create_model, predict
from tests.pictures import TINY, draw

RANDOM = np.random.default_rng(0)
PICTURES, MASKS = zip(*(draw((230, 40, 40 * at), RANDOM) for at in range(7)), strict=True)
PAIRS = list(zip(PICTURES[:3], MASKS[:3], strict=True))


def build(recipe="default"):
    torch.manual_seed(0)
    return create_model(recipe, "test_vit" if recipe == "default" else None, overrides=TINY).eval()


@pytest.mark.parametrize("recipe", ["default", "accurate", "topicnet", "deepacg", "dcfm"])
def test_a_mask_is_that_of_the_group_of_the_references_and_its_picture(recipe):
    network = build(recipe)
    masks = Predictor(network, "cpu", reference=PICTURES[:3])(PICTURES[3:])
    for picture, mask in zip(PICTURES[3:], masks, strict=True):
        expected = Predictor(network, "cpu")([picture, *PICTURES[:3]])[0]
        np.testing.assert_allclose(mask, expected, atol=2e-3 if recipe == "accurate" else 1e-4)


def test_neither_other_pictures_nor_the_references_order_change_a_bit():
    predictor = Predictor(build(), "cpu", reference=PAIRS)
    expected = predictor(PICTURES[3:])[1]
    assert np.array_equal(predictor([PICTURES[4]])[0], expected)
    assert np.array_equal(predictor.with_reference(PAIRS[::-1])([PICTURES[4]])[0], expected)
    assert not np.array_equal(predictor.with_reference(PICTURES[:3])([PICTURES[4]])[0], expected)


def test_the_backbone_sees_each_reference_once():
    network, seen = build(), []
    network.backbone.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    predictor = Predictor(network, "cpu", reference=PAIRS)
    predictor(PICTURES[3:5])
    predictor(PICTURES[5:])
    assert sum(seen) == len(PICTURES)


def test_a_mask_stands_in_for_the_networks_estimate():
    network, given = build(), []
    network.steps["raw1"].register_forward_pre_hook(lambda _, inputs: given.append(inputs[1]))
    left = np.zeros((48, 48), bool)
    left[:, :24] = True
    Predictor(network, "cpu", reference=[(PICTURES[0].resize((48, 48)), left)])(PICTURES[1:2])
    assert len(given) == 6
    for logits in given:
        assert logits[0, 0, :, 0].min() > 5 > -5 > logits[0, 0, :, -1].max()
        assert logits[1].abs().max() < 5


def test_each_group_of_a_folder_has_its_own_references(data_folder, tmp_path):
    network, reference = build(), shutil.copytree(data_folder, tmp_path / "reference")
    (reference / "masks/red/0.png").unlink()
    predict(data_folder / "images", tmp_path / "out", network, reference=reference, device="cpu")
    pictures = sorted((data_folder / "images/red").iterdir())
    examples = [pictures[0], *((p, data_folder / "masks/red" / p.name) for p in pictures[1:])]
    (expected,) = Predictor(network, "cpu", reference=examples)(pictures[2:3])
    assert np.array_equal(Image.open(tmp_path / "out/red/2.png"), (expected * 255).round())


def test_bad_references_are_named(data_folder, tmp_path):
    network, images = build(), data_folder / "images"
    for reference, message in [
        ([], "0 references"),
        (PICTURES * 10, "70 references. Give from 1 to 63"),
        ([(PICTURES[0], Image.new("L", PICTURES[0].size))], "is empty"),
        ([(PICTURES[0], Image.new("L", (200, 20), 255))], "is 200x20"),
        (images, "references for several groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            Predictor(network, "cpu", reference=reference)
    with pytest.raises(TypeError, match="reference is one Image"):
        Predictor(network, "cpu", reference=PICTURES[0])

    reference = shutil.copytree(data_folder, tmp_path / "reference")
    with pytest.raises(ValueError, match="Write it elsewhere"):
        predict(images, reference / "masks", network, reference=reference, overwrite=True)
    with pytest.raises(ValueError, match="both alone and against"):
        predict(images, tmp_path / "out", network, reference=reference, alone=True)
    shutil.rmtree(reference / "images/red")
    with pytest.raises(ValueError, match=r"0.png is the mask of no picture"):
        predict(images, tmp_path / "out", network, reference=reference)
    shutil.rmtree(reference / "masks")
    (reference / "images/green").rename(reference / "images/Greeen")
    with pytest.raises(ValueError, match="no references for the group green, and those in Greeen"):
        predict(images, tmp_path / "out", network, reference=reference)
    shutil.rmtree(reference / "images/Greeen")
    (reference / "images/blue").rename(reference / "images/owl")
    with pytest.raises(ValueError, match="no references for any of the groups"):
        predict(images, tmp_path / "out", network, reference=reference)


def test_a_group_without_references_is_predicted_as_a_group(data_folder, tmp_path, caplog):
    network, images = build(), data_folder / "images"
    shutil.copytree(images / "red", tmp_path / "reference/red")
    predict(images, tmp_path / "out", network, reference=tmp_path / "reference")
    assert "blue has no references" in caplog.text
    for group, reference in [("blue", None), ("red", tmp_path / "reference/red")]:
        expected = Predictor(network, reference=reference)(sorted((images / group).iterdir()))[0]
        assert np.array_equal(
            Image.open(tmp_path / "out" / group / "0.png"), (expected * 255).round()
        )


def test_no_output_goes_where_it_would_become_a_reference(data_folder, tmp_path):
    network, images = build(), data_folder / "images/red"
    shutil.copytree(images, tmp_path / "reference/images")
    for folder, out in [("reference", "masks"), ("reference/images", "out")]:
        with pytest.raises(ValueError, match="Write it elsewhere"):
            predict(images, tmp_path / folder / out, network, reference=tmp_path / folder)


def test_every_groups_misshapen_reference_mask_is_named_before_any_work(data_folder, tmp_path):
    reference = shutil.copytree(data_folder, tmp_path / "reference")
    for group in ("green", "red"):
        Image.new("L", (200, 20), 255).save(reference / "masks" / group / "0.png")
    with pytest.raises(ValueError, match=r"(?s)green.0.png is 200x20.*red.0.png is 200x20"):
        predict(data_folder / "images", tmp_path / "out", build(), reference=reference)
    assert not (tmp_path / "out").exists()


def test_a_misspelt_folder_of_masks_is_not_passed_over(data_folder, tmp_path):
    reference = shutil.copytree(data_folder, tmp_path / "reference")
    (reference / "masks").rename(reference / "mask")
    with pytest.raises(ValueError, match="mask would be passed over"):
        predict(data_folder / "images", tmp_path / "out", build(), reference=reference)
