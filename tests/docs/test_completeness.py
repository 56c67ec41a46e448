"""The manual leaves nothing out."""

import inspect
import tomllib

from cosodkit.registry import registration
from cosodkit.testing import PROPERTIES
from cosodkit_models.recipe import schema
from tests.blocks.cases import SUBJECTS
from tests.docs.pages import PAGES, ROOT


def text(name):
    return (ROOT / name).read_text("utf-8")


def test_every_recipe_key_is_documented():
    tables = [each for name, each in vars(schema).items() if name.endswith("Settings")]
    keys = [key for table in tables for key in table.model_fields if key != "augmentation"]
    assert not [key for key in keys if f"`{key}`" not in text("docs/recipes.md")]


def test_every_block_has_an_entry_with_shapes_in_the_reference():
    for name in SUBJECTS:
        block, kind, _ = registration(name)
        assert f"{{blocks}} {kind}\n" in text("docs/reference.md"), name
        assert block.__doc__, name
        assert "->" in inspect.getdoc(block.forward), name


def test_every_property_of_the_kit_is_documented():
    assert not [name for name in PROPERTIES if f"| `{name}` |" not in text("docs/testing.md")]


def test_the_readme_links_to_every_page():
    names = {page.name for page in PAGES} - {"README.md", "index.md"}
    assert not [name for name in names if f"{name})" not in text("README.md")]


def test_the_citation_has_the_packages_version():
    version = tomllib.loads(text("pyproject.toml"))["project"]["version"]
    assert f"version: {version}" in text("CITATION.cff").splitlines()
