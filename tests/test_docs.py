"""The examples that need no data or download run, and the tables name every block and key."""

import re
from pathlib import Path

import pytest

from cosodkit import list_modules, registry
from cosodkit_models import create_model
from cosodkit_models.recipe import schema

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["blocks.md", "transport.md", "recipes.md", "evaluating.md"])
def test_python_examples_run(page, monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))
    assert examples(page, "python")
    for example in examples(page, "python"):
        exec(example, {"__name__": "example"})


def test_recipe_examples_build(tmp_path):
    for example in examples("recipes.md", "toml"):
        (tmp_path / "example.toml").write_text(example)
        assert "mask" in create_model(tmp_path / "example.toml", "test_resnet", False).steps


def test_every_block_and_recipe_key_is_documented():
    tables = [each for name, each in vars(schema).items() if name.endswith("Settings")]
    keys = [key for table in tables for key in table.model_fields if key != "augmentation"]
    for page, names in (("blocks.md", list_modules()), ("recipes.md", keys)):
        text = (DOCS / page).read_text("utf-8")
        assert not [name for name in names if f"`{name}`" not in text]
