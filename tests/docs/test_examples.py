"""Every example in the README and the manual runs, in its page's order."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from cosodkit import registry
from cosodkit_models import create_model
from tests.docs.pages import PAGES, ROOT, examples
from tests.docs.shell import run_shell
from tests.docs.shrinking import shrink_recipes, shrink_shipped_models
from tests.docs.workspace import make_workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_recipes(monkeypatch)
        shrink_shipped_models(monkeypatch, tmp_path_factory.mktemp("weights"))
        yield make_workspace(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def new_user(workspace, tmp_path, monkeypatch):
    """Work in a copy of the workspace, and forget the modules that were imported from it."""
    folder = shutil.copytree(workspace, tmp_path / "user")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def run_python(example):
    if example.file_name:  # a later example imports it
        return
    names = {"__name__": "example"}
    try:
        exec(example.code, names)
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        pytest.skip("no Triton")
    for name, test in names.items():
        if name.startswith("test_"):  # one case shows that it is set up rightly
            test(*test.pytestmark[0].args[1][0].values)


def run_toml(example):
    if example.file_name == "pyproject.toml":
        whole = tomllib.loads((ROOT / "docs/example_plugin/pyproject.toml").read_text())
        assert tomllib.loads(example.code)["project"].items() <= whole["project"].items()
    elif not example.file_name:  # or else a later command uses it
        Path("example.toml").write_text(example.code)
        assert create_model("example.toml")(torch.rand(2, 3, 20, 30)).shape == (2, 1, 20, 30)


RUNNERS = {"python": run_python, "toml": run_toml, "sh": lambda example: run_shell(example.code)}


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, new_user, monkeypatch):
    on_page, own_blocks = examples(page), dict(registry._BLOCKS)
    for at, example in enumerate(on_page):
        print(f"{page}:{example.line}")
        # Each stands for a program of its own, which knows no block that another registered.
        monkeypatch.setattr(registry, "_BLOCKS", dict(own_blocks))
        if name := example.file_name:
            Path(name).write_text(example.code)
            used = any(name in later.code for later in on_page[at + 1 :])
            assert used or name == "pyproject.toml", f"no example uses {name}"
        RUNNERS[example.language](example)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("cosodkit predict photos", "Missing option"),
        ("cosodkit predict no_photos --out masks", "not a folder"),
        ("cosodkit show topicnet --set backbone.name=resnet17", "timm has no"),
        ("unlisted_program && true; cosodkit list", "unlisted_program"),
        ("make nothing", "exit status 2"),
        ("python -m tests.benchmarks.nothing", "there is no"),
    ],
)
def test_a_wrong_example_fails(new_user, script, error):
    with pytest.raises(Exception, match=error):
        run_shell(script)
