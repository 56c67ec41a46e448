"""The shipped model, on the demo's pictures. Its backbone is downloaded on first use."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import cosodkit_models
from cosodkit_models import Predictor, demo, load_recipe, presence
from cosodkit_models.model.checkpoint import read_checkpoint
from cosodkit_models.recipe.schema import parse_recipe

PACKAGE = Path(cosodkit_models.__file__).parent
PICTURES = {path.stem: path for path in sorted((PACKAGE / "demo_pictures").glob("*.jpg"))}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(device="cpu")


def covered(mask, left, top, right, bottom):
    """The share that is masked of a box given in shares of the picture."""
    height, width = mask.shape
    rows, columns = (
        slice(int(top * height), int(bottom * height)),
        slice(int(left * width), int(right * width)),
    )
    return (mask[rows, columns] > 0.5).mean()


@pytest.mark.parametrize("name", ["default", "accurate"])
def test_the_shipped_weights_are_small_and_come_from_the_shipped_recipe(name):
    path = PACKAGE / "weights" / f"{name}.safetensors"
    assert path.stat().st_size <= 10e6
    header, _ = read_checkpoint(path)
    assert header.keys() >= {"checksum", "backbone_sha256", "backbone_revision"}
    saved = parse_recipe(header["recipe"])
    recipe = load_recipe(name)
    for key in ("train", "predict", "image_size"):
        assert getattr(saved, key) == getattr(recipe, key)
    assert saved.steps.keys() == recipe.steps.keys()
    for step, entry in recipe.steps.items():
        assert entry.items() <= saved.steps[step].items()


def test_the_demo_finds_the_cup_and_not_its_neighbours(tmp_path):
    assert demo(tmp_path).is_file()
    masks = {
        name: np.asarray(Image.open(tmp_path / "masks" / f"{name}.png")) / 255 for name in PICTURES
    }
    outline = Image.new("1", (600, 400))
    for ellipse in ((79, 64, 479, 388), (173, 18, 409, 207)):  # the saucer and the cup's rim
        ImageDraw.Draw(outline).ellipse(ellipse, fill=1)
    found, cup = masks["coffee"] > 0.5, np.asarray(outline)
    assert (found & cup).sum() / (found | cup).sum() > 0.9
    assert covered(masks["camera"], 0.73, 0.7, 0.88, 0.85) > 0.9
    assert covered(masks["camera"], 0, 0, 0.6, 1) < 0.01
    rows = csv.DictReader((tmp_path / "presence.csv").read_text("utf-8-sig").splitlines())
    assert [row["picture"] for row in rows if float(row["presence"]) < 0.5] == ["without_cup.jpg"]


@pytest.mark.xfail(strict=True, reason="the model card's failure: part of the astronaut is masked")
def test_a_neighbour_of_the_objects_colour_is_left_out(predictor):
    # NASA's public-domain portrait from scikit-image, with the demo's cup pasted on the helmet.
    mask, *_ = predictor([Path(__file__).with_name("cup_on_helmet.jpg"), *PICTURES.values()])
    assert covered(mask, 0.72, 0.75, 0.88, 0.95) > 0.9
    assert covered(mask, 0, 0, 0.55, 1) < 0.01


def test_order_changes_nothing(predictor):
    pictures = list(PICTURES.values())[:3]
    for one, other in zip(predictor(pictures), predictor(pictures[::-1])[::-1], strict=True):
        np.testing.assert_allclose(one, other, atol=1e-3)


def test_a_single_picture_gives_its_salient_object_and_a_pair_what_it_shares(predictor):
    (alone,) = predictor([PICTURES["camera"]])
    paired, _ = predictor([PICTURES["camera"], PICTURES["coffee"]])
    coat = (0.05, 0.35, 0.25, 0.7)
    assert covered(alone, *coat) > 0.9
    assert covered(paired, *coat) < 0.01
    assert presence(paired) > 0.9


CAT, CUP = (0.2, 0.2, 0.55, 0.8), (0.76, 0.65, 0.9, 0.85)


@pytest.fixture(scope="module")
def chosen(predictor):
    """The mask of the picture with both a cat and a cup, given a reference of each."""
    both, references = [PICTURES["chelsea"]], {CUP: "coffee", CAT: "without_cup"}
    return {box: predictor.with_reference([PICTURES[x]])(both)[0] for box, x in references.items()}


def test_the_references_choose_between_two_objects(chosen):
    for box, mask in chosen.items():
        assert covered(mask, *box) > 0.9
    assert covered(chosen[CUP], *CAT) < 0.01
    assert covered(chosen[CAT], *CUP) < 0.5


@pytest.mark.xfail(strict=True, reason="the model card's failure: specks of the cup are masked")
def test_an_object_in_front_of_the_chosen_one_is_left_out_whole(chosen):
    assert covered(chosen[CAT], *CUP) < 0.01
