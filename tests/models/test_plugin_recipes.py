import sys

import pytest

from cosodkit_models import list_recipes, load_recipe
from cosodkit_models.recipe.schema import RecipeError

MODULE = "from pathlib import Path\nRECIPE = Path(__file__).with_suffix('.toml')\nTEXT = 'a.toml'\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip would, with one module, one recipe and the given entries."""
    modules = []

    def install(name, entries, module=MODULE):
        record = tmp_path / name / f"{name}-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text("\n".join(["[cosodkit.recipes]", *entries]))
        (record.parent / f"{name}.py").write_text(module)
        (record.parent / f"{name}.toml").write_text('extends = "topicnet"\ntrain.steps = 7')
        monkeypatch.syspath_prepend(record.parent)
        modules.append(name)

    yield install
    for name in modules:
        sys.modules.pop(name, None)


def test_a_plugins_recipe_is_listed_unloaded_and_found_by_name(install, tmp_path):
    install("otter", ["otternet = otter:RECIPE"])
    assert {"otternet", "topicnet"} <= set(list_recipes())
    load_recipe("topicnet")
    assert "otter" not in sys.modules
    assert load_recipe("otternet") == load_recipe("topicnet", ["train.steps=7"])
    (tmp_path / "child.toml").write_text('extends = "otternet"')
    assert load_recipe(tmp_path / "child.toml").train.steps == 7
    with pytest.raises(RecipeError, match="Did you mean 'otternet'"):
        load_recipe("otternt")


def test_a_clash_names_both_sides_and_spares_other_names(install):
    install("otter", ["deepacg = otter:RECIPE", "same = otter:RECIPE", "own = otter:RECIPE"])
    install("stoat", ["same = stoat:RECIPE"])
    with pytest.raises(RecipeError, match=r"cosodkit itself and by otter:RECIPE .*package otter"):
        load_recipe("deepacg")
    with pytest.raises(RecipeError, match=r"package stoat\) and by .*package otter\)"):
        load_recipe("same")
    assert list_recipes().count("same") == 1
    assert load_recipe("own").train.steps == 7


def test_a_broken_plugin_breaks_only_its_own_name(install):
    install("stoat", ["crashes = stoat:RECIPE"], "raise RuntimeError('no luck')")
    install("weasel", ["exits = weasel:RECIPE"], "raise SystemExit(3)")
    install("ferret", ["no equals sign"])
    install("otter", ["absent = otter:NONE", "text = otter:TEXT", "sound = otter:RECIPE"])
    for name, message in [
        ("crashes", "package stoat.* RuntimeError: no luck"),
        ("exits", "package weasel.* SystemExit"),
        ("absent", "package otter.* AttributeError"),
        ("text", "must be the pathlib.Path"),
    ]:
        assert name in list_recipes()
        with pytest.raises(RecipeError, match=message):
            load_recipe(name)
    assert load_recipe("sound").train.steps == 7
    assert load_recipe("topicnet").output == "mask"
