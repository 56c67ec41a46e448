"""Blocks from installed packages and from a user's own file, and how they are listed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from cosodkit import create_module, list_modules, load_blocks, registry
from cosodkit.testing import check_module
from cosodkit_models import create_model, load_checkpoint, save_checkpoint, train
from cosodkit_models.cli import app
from tests.installing import install_offline
from tests.pictures import TINY

EXAMPLE = Path(__file__).parents[2] / "docs" / "example_plugin"
OWN_FILE = EXAMPLE / "cosodkit_mean_gate" / "blocks.py"
PLAIN = "from torch import nn\nclass Block(nn.Identity): pass"


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith(("plugin_", "cosodkit_mean"))]:
        del sys.modules[name]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a one-file package on the path, which offers its ``Block`` as ``name``."""

    def install(package, name, source=PLAIN, line=None):
        metadata = tmp_path / package / f"{package}-1.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        line = line or f"{name} = {package}:Block"
        (metadata / "entry_points.txt").write_text(f"[cosodkit.blocks]\n{line}\n")
        (metadata.parent / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(metadata.parent)

    return install


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def test_the_example_plugin_installs_and_trains(data_folder, tmp_path, monkeypatch):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    install_offline(source, tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert {"gated", "mean_gate"} <= set(command("list").split())
    assert "cosodkit_mean_gate" not in sys.modules

    gates = []
    for steps in (1, 3):
        path = train("gated", data_folder, tmp_path / f"{steps}", TINY | {"train.steps": steps})
        gates.append(load_checkpoint(path).steps.matched)
    assert Path(sys.modules[type(gates[0]).__module__].__file__).is_relative_to(tmp_path / "site")
    assert not torch.equal(gates[0].gate.weight, gates[1].gate.weight)
    assert "consensus" in command("list", "mean_gate").split()
    check_module(create_module("mean_gate", channels=4), channels=4, examples=4)


def test_a_plugin_is_loaded_only_when_named(install):
    install("plugin_one", "one")
    install("plugin_two", "two")
    assert {"one", "two"} <= set(list_modules())
    assert "plugin_one:Block (from the package plugin_one)" in command("list")
    for _ in range(2):
        assert type(create_module("two")).__module__ == "plugin_two"
    assert "plugin_one" not in sys.modules
    with pytest.raises(ValueError, match="Did you mean 'one'"):
        create_module("onne")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "has no attribute 'Block'"),
        ("Block = 3", "a block is a subclass of torch.nn.Module"),
        (f"{PLAIN}\nimport cosodkit\ncosodkit.register_module('bad')(Block)\n1 / 0", "by zero"),
    ],
)
def test_a_broken_plugin_breaks_only_itself(install, source, cause):
    install("plugin_bad", "bad", source)
    install("plugin_garbled", "garbled", line="no equals sign")
    install("plugin_good", "good")
    for _ in range(2):
        with pytest.raises(ValueError, match=f"'bad', plugin_bad:Block .*{cause}"):
            create_module("bad")
    assert type(create_module("good")).__module__ == "plugin_good"
    assert type(create_module("igp", channels=2)).__name__ == "IGP"


def test_a_plugin_that_fails_midway_gives_the_cause_for_each_name(install):
    source = f"{PLAIN}\nimport cosodkit\ncosodkit.register_module('two')(Block)\n1 / 0"
    install("plugin_bad", "", source, "one = plugin_bad:Block\ntwo = plugin_bad:Block")
    for name in ("one", "two"):
        with pytest.raises(ValueError, match=f"Cannot load the block '{name}'.*by zero"):
            create_module(name)


def test_a_plugin_installed_while_python_runs_is_found(install, tmp_path):
    install("plugin_early", "early")
    assert "late" not in list_modules()
    metadata = tmp_path / "plugin_early" / "plugin_late-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugin_late\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[cosodkit.blocks]\nlate = plugin_early:Block\n")
    os.utime(metadata.parent, (0, 0))  # the clock may not have ticked
    assert "late" in list_modules()


def test_a_clash_names_both_sides_and_spares_other_names(install):
    install("plugin_a", "igp")
    install("plugin_b", "twin")
    install("plugin_c", "twin")
    with pytest.raises(ValueError, match=r"by cosodkit.consensus.igp.IGP and by plugin_a:Block"):
        create_module("igp", channels=2)
    with pytest.raises(ValueError, match=r"by plugin_c:Block .* and by plugin_b:Block"):
        create_module("twin")
    listing = command("list", "*")
    assert listing.count("unusable") == 2
    assert "GAM(channels, keep_scale=False)(features, group_sizes=None)" in listing


def test_a_file_is_run_only_by_the_option(tmp_path):
    words = ["show", "deepacg", "--set", 'steps.matched={block="mean_gate", inputs=["c5"]}']
    words += [w for key, value in TINY.items() for w in ("--set", f"{key}={json.dumps(value)}")]
    with pytest.raises(ValueError, match=r"(?s)Unknown block 'mean_gate'.*--blocks"):
        command(*words)
    assert "matched = mean_gate(c5)" in command(*words, "--blocks", OWN_FILE)

    overrides = TINY | {"steps.matched": {"block": "mean_gate", "inputs": ["c5"]}}
    save_checkpoint(create_model("deepacg", overrides=overrides), tmp_path / "model.safetensors")
    del registry._BLOCKS["mean_gate"]
    with pytest.raises(ValueError, match=r"(?s)Unknown block 'mean_gate'.*--blocks"):
        load_checkpoint(tmp_path / "model.safetensors")
    for _ in range(2):
        load_blocks(OWN_FILE)
    assert (
        type(load_checkpoint(tmp_path / "model.safetensors").steps.matched).__name__ == "MeanGate"
    )


def test_a_file_imports_its_neighbours(tmp_path):
    (tmp_path / "plugin_layers.py").write_text(PLAIN)
    source = "import cosodkit, plugin_layers\ncosodkit.register_module('own')(plugin_layers.Block)"
    (tmp_path / "own.py").write_text(source)
    load_blocks(tmp_path / "own.py")
    assert type(create_module("own")).__module__ == "plugin_layers"


def test_unusable_files_are_named(tmp_path):
    (tmp_path / "typo.py").write_text("import json\n\njson.loads('{')")
    with pytest.raises(ValueError, match=r"typo\.py, line 3\. JSONDecodeError"):
        load_blocks(tmp_path / "typo.py")
    load_blocks(OWN_FILE)
    with pytest.raises(ValueError, match=r"Cannot load .*blocks.py.*MeanGate has that name"):
        load_blocks(shutil.copy(OWN_FILE, tmp_path))
    with pytest.raises(FileNotFoundError, match=r"none\.py"):
        load_blocks(tmp_path / "none.py")


def test_list_gives_kind_paper_and_signature():
    assert command("list", "scam").split("\n")[1:3] == [
        "  scam                          consensus  DeepACG 3.2",
        "      SCAM(channels, num_classes, relu=False)(features, group_sizes=None)",
    ]
    assert "GroupMean()(features, group_sizes=None)" in command("list")
    with pytest.raises(ValueError, match="Did you mean 'scam'"):
        command("list", "scamm")


TYPED_FOR_CHECKERS = """
from __future__ import annotations
from typing import TYPE_CHECKING
from torch import nn
from cosodkit import register_module

if TYPE_CHECKING:
    from decimal import Decimal
    from torch import Tensor

@register_module("scaled")
class Scaled(nn.Module):
    def __init__(self, channels: int, gain: float | Decimal = 1.0) -> None:
        super().__init__()
        self.channels, self.gain = channels, gain

    def forward(self, features: Tensor, group_sizes: list[int] | None = None) -> Tensor:
        self.group_sizes = group_sizes
        return features * self.gain
"""


def test_annotations_may_name_what_only_type_checkers_import(tmp_path):
    (tmp_path / "plugin_typed.py").write_text(TYPED_FOR_CHECKERS)
    load_blocks(tmp_path / "plugin_typed.py")
    step = {"block": "scaled", "inputs": ["c5"], "gain": 0.5}
    model = create_model("deepacg", overrides=TINY | {"steps.matched": step})
    assert model(torch.rand(3, 3, 20, 30), [2, 1]).shape == (3, 1, 20, 30)
    block = model.steps.matched
    assert (block.channels, block.gain, list(block.group_sizes)) == (96, 0.5, [2, 1])


def test_a_file_may_be_both_loaded_and_imported(tmp_path):
    load_blocks(shutil.copy(OWN_FILE, tmp_path / "plugin_twice.py"))
    import plugin_twice

    assert type(create_module("mean_gate", channels=4)) is plugin_twice.MeanGate
    with pytest.raises(ValueError, match="has that name"):
        load_blocks(shutil.copy(OWN_FILE, tmp_path / "plugin_other.py"))


def test_a_consensus_block_that_is_not_told_its_groups_is_refused():
    @registry.register_module("misnamed", kind="consensus")
    class Misnamed(torch.nn.Module):
        def forward(self, features, sizes=None):
            return features

    step = {"steps.r5": {"block": "misnamed", "inputs": ["c5"]}}
    with pytest.raises(ValueError, match="an argument named group_sizes"):
        create_model("topicnet", overrides=TINY | step)
