"""``predict`` redoes no finished mask, and keeps none that something else made."""

import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cosodkit import load_blocks, registry
from cosodkit_models import Predictor, create_model, predict
from cosodkit_models.prediction.finishing import finish
from tests.pictures import TINY


@pytest.fixture
def network():
    return create_model("default", overrides=TINY | {"backbone.name": "test_vit"}).eval()


@pytest.fixture
def images(data_folder, tmp_path):
    return shutil.copytree(data_folder / "images", tmp_path / "images")


@pytest.fixture
def redone(images, network, tmp_path, monkeypatch):
    """Run ``predict``, and return how many pictures went through the network."""
    counts, logits = [], Predictor._logits

    def counted(self, seen, alone):
        counts.append(len(seen))
        return logits(self, seen, alone)

    def run(model=network, out="out", **options):
        counts.clear()
        predict(images, tmp_path / out, model, device="cpu", **options)
        return sum(counts)

    monkeypatch.setattr(Predictor, "_logits", counted)
    return run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_stopped_run_carries_on_to_the_same_files(redone, tmp_path, monkeypatch):
    def outputs(name):
        files = {"cutouts": "cut", "sheet": "sheet.png", "table": "table.csv"}
        return {key: tmp_path / name / file for key, file in files.items()} | {"out": f"{name}/out"}

    assert redone(**outputs("whole")) == 12
    with monkeypatch.context() as patch:

        def stopped_at_red(estimate, picture):
            if estimate.source.parent.name == "red":
                raise KeyboardInterrupt
            return finish(estimate, picture)

        patch.setattr("cosodkit_models.prediction.folder.finish", stopped_at_red)
        with pytest.raises(KeyboardInterrupt):
            redone(out="stopped/out")
    assert redone(**outputs("stopped")) == 5
    assert contents(tmp_path / "stopped") == contents(tmp_path / "whole")
    assert redone(**outputs("stopped")) == 0


def test_only_the_unfinished_part_of_a_large_group_is_redone(redone, tmp_path):
    redone(max_group=4)
    before = contents(tmp_path / "out")
    (tmp_path / "out/red/0.png").unlink()
    assert redone(max_group=4) in (2, 3)
    assert contents(tmp_path / "out") == before


def test_other_weights_settings_or_references_redo_masks(redone, network, data_folder, tmp_path):
    redone()
    with torch.no_grad():
        network.steps["mask"].correction.expand.bias += 1e-3
    assert (redone(), redone()) == (12, 0)
    assert (redone(max_group=10), redone(alone=True)) == (12, 12)
    reference = shutil.copytree(data_folder, tmp_path / "reference")
    assert (redone(reference=reference), redone(reference=reference)) == (12, 0)
    Image.open(reference / "masks/red/0.png").rotate(180).save(reference / "masks/red/0.png")
    assert redone(reference=reference) == 5


def test_an_edited_block_of_the_users_own_redoes_every_mask(redone, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))
    code = (
        "import torch, cosodkit\n@cosodkit.register_module('mine')\nclass Mine(torch.nn.Module):\n"
        "    def forward(self, x): return x * {}\n"
    )
    for factor, expected in [(1, 12), (1, 0), (10, 12)]:
        (tmp_path / "mine.py").write_text(code.format(factor))
        load_blocks(tmp_path / "mine.py")
        torch.manual_seed(0)
        mine = {"steps.matched": {"block": "mine", "inputs": ["c5"]}}
        assert redone(create_model("deepacg", overrides=TINY | mine)) == expected


@pytest.mark.parametrize(("alone", "changed", "added"), [(False, 3, 4), (True, 1, 1)])
def test_a_new_picture_redoes_the_masks_that_depend_on_it(alone, changed, added, redone, images):
    redone(alone=alone)
    Image.open(images / "green/0.png").rotate(180).save(images / "green/0.png")
    assert redone(alone=alone) == changed
    shutil.copy(images / "red/0.png", images / "green/new.png")
    assert redone(alone=alone) == added


def test_a_picture_that_cannot_be_read_just_now_keeps_its_files(
    redone, images, tmp_path, monkeypatch
):
    redone(cutouts=tmp_path / "cut")
    files = [tmp_path / folder / "green/0.png" for folder in ("out", "cut")]
    before = [path.read_bytes() for path in files]
    (images / "green/0.png").write_bytes(b"damaged")
    for _ in range(2):
        with pytest.raises(ValueError, match=r"Wrote 11 masks .* skipped 1"):
            redone(cutouts=tmp_path / "cut")
        assert [path.read_bytes() for path in files] == before
        monkeypatch.setattr(Predictor, "_logits", lambda *_: pytest.fail("work was redone"))


def test_a_picture_that_goes_away_during_the_run_is_skipped(redone, images, tmp_path, monkeypatch):
    logits = Predictor._logits

    def then_remove(self, seen, alone):
        (images / "blue/0.png").unlink(missing_ok=True)
        return logits(self, seen, alone)

    monkeypatch.setattr(Predictor, "_logits", then_remove)
    with pytest.raises(ValueError, match=r"Wrote 11 masks .* skipped 1"):
        redone(cutouts=tmp_path / "cut")


def test_cutouts_are_not_kept_as_masks(redone, tmp_path):
    redone(out="a", cutouts=tmp_path / "b")
    assert redone(out="b", cutouts=tmp_path / "a") == 12
    assert [Image.open(tmp_path / x / "red/0.png").mode for x in "ab"] == ["RGBA", "L"]


@pytest.mark.parametrize("keys", [["Software", "cosodkit"], ["Software"]])
def test_a_cut_off_mask_is_redone_and_an_edited_one_is_never_replaced(keys, redone, tmp_path):
    redone()
    path = tmp_path / "out/green/0.png"
    whole = path.read_bytes()
    path.write_bytes(whole[:-60])
    assert (redone(), path.read_bytes()) == (3, whole)

    edited, text = Image.open(path), PngInfo()
    for key in keys:  # editors keep all of a file's text, or only the standard keys
        text.add_text(key, edited.info[key])
    Image.fromarray(255 - np.asarray(edited)).save(path, pnginfo=text)
    with pytest.raises(ValueError, match=r"0.png was not written by this command, or was edited"):
        redone()
    assert (redone(overwrite=True), path.read_bytes()) == (3, whole)


def test_an_edited_module_beside_a_users_block_redoes_every_mask(redone, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))
    (tmp_path / "mine.py").write_text(
        "import torch, cosodkit\nfrom my_factor import FACTOR\n@cosodkit.register_module('mine')\n"
        "class Mine(torch.nn.Module):\n    def forward(self, x): return x * FACTOR\n"
    )
    for factor, expected in [(1, 12), (1, 0), (10, 12)]:
        (tmp_path / "my_factor.py").write_text(f"FACTOR = {factor}")
        load_blocks(tmp_path / "mine.py")
        torch.manual_seed(0)
        mine = {"steps.matched": {"block": "mine", "inputs": ["c5"]}}
        assert redone(create_model("deepacg", overrides=TINY | mine)) == expected
        del sys.modules["my_factor"]
