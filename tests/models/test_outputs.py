"""A command replaces or deletes only what it wrote itself, and nobody has changed since."""

import errno
import shutil
import zlib
from pathlib import Path

import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cosodkit_models import Predictor, create_model, save_checkpoint
from cosodkit_models.files import remove_partial_files, write_whole
from cosodkit_models.outputs.guard import Outputs
from tests.pictures import TINY

COMMANDS = {
    "predict": "photos --model a.safetensors --out o/m --cutouts o/c --sheet o/s.png "
    "--table o/t.csv",
    "review": "photos truth --out o",
    "export": "photos truth --out o/m --coco o/labels.json",
    "evaluate": "truth truth --out o --json o/scores.json",
    "compare": "--method a=truth --masks set=truth --out o",
}


@pytest.fixture
def run(command, data_folder, tmp_path, monkeypatch):
    """Run a command line in a folder with two photos, and return its exit status or error."""
    monkeypatch.chdir(tmp_path)
    for kind, name in [("images", "photos"), ("masks", "truth")]:
        shutil.copytree(data_folder / kind / "green", name, ignore=lambda *_: ["2.png"])
    torch.manual_seed(0)
    save_checkpoint(create_model("deepacg", overrides=TINY), "a.safetensors")
    return lambda line: command(*line.split())[0]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(path):
    """Change a pixel as an editor that keeps a PNG's text would, or type a note at the end."""
    if path.suffix != ".png":
        path.write_bytes(path.read_bytes() + b" my note")
        return
    image, text = Image.open(path), PngInfo()
    for key, value in image.text.items():
        text.add_text(key, value)
    image.putpixel((0, 0), 77)
    image.save(path, pnginfo=text)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_file_of_every_command_is_safe_once_edited(name, run):
    line = f"{name} {COMMANDS[name]}"
    assert run(line) == 0
    Path("o").rename("moved")
    shutil.copytree("moved", "o")
    assert run(line) == 0
    for path, clean in contents("o").items():
        if not path.name.startswith("."):
            edit(path)
            edited = contents("o")
            assert f"{path} was not written by this command, or was edited" in run(line)
            assert contents("o") == edited
            path.write_bytes(clean)
    for path in Path("o").rglob("[!.]*.*"):
        edit(path)
    assert run(f"{line} --overwrite") == 0
    assert run(line) == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_clears_what_a_killed_run_left(name, run, monkeypatch):
    line = f"{name} {COMMANDS[name]}"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *_: 1 / 0)
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # a kill runs no clean-up
        run(line)
    assert list(Path("o").rglob("*.partial"))
    Path("o/.mine.partial").touch()
    assert run(line) == 0
    assert list(Path("o").rglob("*.partial")) == [Path("o/.mine.partial")]


def test_no_command_replaces_anothers_files(run):
    predict = "predict photos --model a.safetensors"
    assert run(f"{predict} --out masks --table t.csv") == 0
    assert run("export photos truth --out labels") == 0
    assert run("review photos masks --out review") == 0
    assert run("evaluate masks truth --out report --json s.json") == 0
    before = contents(".")
    for line in [
        f"{predict} --out labels",
        f"{predict} --out masks --sheet review/page-0001.png",
        f"{predict} --out masks --table review/review.csv",
        "export photos truth --out masks",
        "export photos truth --coco s.json",
        "compare --method a=masks --masks set=truth --out report",
    ]:
        assert "was not written by this command" in run(line)
    assert contents(".") == before


def test_a_label_that_serves_as_a_correction_is_not_replaced(run):
    assert run("export photos truth --out labels") == 0
    shutil.copytree("labels", "corrections")
    assert "was not written by this command" in run("export photos truth --out corrections")
    assert run("export photos truth --corrections corrections --out labels") == 0
    assert "0.png holds a correction" in run("export photos truth --out labels")
    assert run("export photos truth --corrections corrections --out labels") == 0
    assert run("export photos truth --out labels --overwrite") == 0


@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_a_note_typed_during_a_run_is_kept(flag, run, monkeypatch):
    line, logits = f"predict {COMMANDS['predict']}", Predictor._logits
    assert run(line) == 0
    monkeypatch.setattr(Predictor, "_logits", lambda *x: edit(Path("o/t.csv")) or logits(*x))
    assert "t.csv was not written by this command" in run(f"{line} --alone {flag}")
    assert Path("o/t.csv").read_bytes().endswith(b"my note")


def test_a_caption_added_to_a_mask_is_an_edit(run):
    assert run(line := f"predict {COMMANDS['predict']}") == 0
    image, text = Image.open("o/m/0.png"), PngInfo()
    for key, value in {**image.text, "Comment": "checked"}.items():
        text.add_text(key, value)
    image.save("o/m/0.png", pnginfo=text)
    assert "0.png was not written by this command" in run(line)


@pytest.mark.parametrize(("inputs", "is_predicts"), [("ab" * 16, True), ("", False)])
def test_stamps_of_the_first_format_tell_masks_from_labels(inputs, is_predicts, run):
    image, text = Image.open("truth/0.png"), PngInfo()
    text.add_text("Software", "cosodkit")
    text.add_text("cosodkit", f"{zlib.crc32(image.tobytes()):08x} {inputs}")
    Path("o/m").mkdir(parents=True)
    image.save("o/m/0.png", pnginfo=text)
    assert (run(f"predict {COMMANDS['predict']}") == 0) == is_predicts


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_which_is_still_ours(fault, tmp_path, monkeypatch):
    path, replace = tmp_path / "table.csv", Path.replace
    Outputs("test").write(path, b"old")

    def fail_at_the_table(scratch, target):
        if target == path:
            raise fault
        return replace(scratch, target)

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(Path, "replace", fail_at_the_table)
        Outputs("test").write(path, b"new")
    assert (path.read_bytes(), list(tmp_path.glob("*.partial"))) == (b"old", [])
    Outputs("test").write(path, b"newer")


def test_a_write_survives_another_programs_clearing(tmp_path, monkeypatch):
    def cleared_once(scratch, path):
        monkeypatch.undo()
        remove_partial_files(tmp_path)
        return scratch.replace(path)

    monkeypatch.setattr(Path, "replace", cleared_once)
    write_whole(tmp_path / "file", b"content")
    assert contents(tmp_path) == {tmp_path / "file": b"content"}
