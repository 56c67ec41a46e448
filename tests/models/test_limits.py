"""A recipe that would exhaust the stack or the memory, or never end, is refused at a limit."""

import pytest
import torch
from torch import Tensor, nn

from cosodkit import register_module, registry
from cosodkit_models import create_model, load_checkpoint, load_recipe, save_checkpoint
from cosodkit_models.recipe.schema import RecipeError
from tests.pictures import TINY

DEFAULT = TINY | {"train.image_size": 48}


def nested_step(depth):
    return f'steps.spare = {{ block = "sigmoid", inputs = {"[" * depth}"c5"{"]" * depth} }}'


@pytest.mark.parametrize(
    "line",
    [
        nested_step(2000),
        nested_step(500),
        f"steps.spare = {'{ a = ' * 2000}1{' }' * 2000}",
        f"train{'.a' * 100_000} = 1",
        "train" + """ . "a".'b'""" * 1000 + " = 1",
        f"train = {{ a{'.a' * 100_000} = 1 }}",
        f"train{'.a' * 300} = {'[' * 300}{']' * 300}",
    ],
    ids=["arrays", "fewer arrays", "tables", "key", "quoted key", "inline key", "key and arrays"],
)
def test_deep_nesting_is_refused_in_a_file_and_in_an_override(line, tmp_path):
    (path := tmp_path / "deep.toml").write_text(f'extends = "deepacg"\n{line}')
    with pytest.raises(RecipeError, match=r"deep\.toml is nested too deeply.*under 500 levels"):
        load_recipe(path)
    with pytest.raises(RecipeError, match=r"^The override of .{,60} is nested too deeply"):
        load_recipe("deepacg", [line])


def test_a_list_that_holds_itself_is_refused():
    inputs = []
    inputs += [inputs, inputs]
    with pytest.raises(RecipeError, match="nested too deeply"):
        load_recipe("deepacg", {"steps.mask.inputs": inputs})


def test_nesting_under_the_limit_is_built_saved_and_loaded(tmp_path):
    model = create_model(load_recipe("deepacg", TINY), overrides=[nested_step(400)])
    save_checkpoint(model, tmp_path / "model.safetensors")
    assert load_checkpoint(tmp_path / "model.safetensors").recipe == model.recipe


def test_a_chain_of_extends_has_a_limit(tmp_path):
    for link in range(1, 1201):
        parent = f"{link - 1}.toml" if link > 1 else "deepacg"
        (tmp_path / f"{link}.toml").write_text(f'extends = "{parent}"\ntrain.seed = {link}')
    assert load_recipe(tmp_path / "1000.toml").train.seed == 1000
    for link in (1001, 1200):
        with pytest.raises(RecipeError, match=rf"{link}\.toml: .* limit of 1,000"):
            load_recipe(tmp_path / f"{link}.toml")


def test_a_chain_of_aliases_has_a_limit():
    def chain(links):
        names = ["matched", *(f"alias{link}" for link in range(1, links))]
        return {"steps": dict(zip(names, [*names[1:], "c5"], strict=True))}

    assert load_recipe("deepacg", chain(1000)).steps["alias999"] == "c5"
    with pytest.raises(RecipeError, match=r"steps\.matched: .*aliases .* limit of 1,000"):
        load_recipe("deepacg", chain(1001))


@pytest.mark.parametrize(
    ("recipe", "key", "most"),
    [
        ("default", "image_size", 8192),
        ("default", "train.image_size", 8192),
        ("default", "train.groups", 1_000_000),
        ("default", "train.accumulate", 100_000),
        ("default", "train.cached_views", 10_000),
        ("default", "steps.enlarged.width", 65_536),
        ("default", "steps.enlarged.scale", 128),
        ("default", "steps.tokens.depth", 1024),
        ("default", "steps.raw1.grid", 256),
        ("gconet", "losses.collaborating.width", 65_536),
    ],
)
def test_sizes_and_counts_have_limits(recipe, key, most):
    load_recipe(recipe, {key: most})
    with pytest.raises(RecipeError, match=rf"{key.split('.')[-1]}.* ({most}|{most:,})\b"):
        load_recipe(recipe, {key: most + 1})


def test_lists_and_products_of_options_have_limits():
    with pytest.raises(RecipeError, match=r"steps\.detail: widths is 100,000"):
        load_recipe("default", {"steps.detail.widths": [16, 100_000]})
    with pytest.raises(RecipeError, match=r"steps times sinkhorn_steps is 4,000,000.* 1,000,000"):
        load_recipe("deepacg", {"steps.matched": {"steps": 2000, "sinkhorn_steps": 2000}})


def test_counts_that_only_cap_have_no_limit():
    caps = ["steps.matched.steps", "train.group_size", "train.singles", "predict.max_group"]
    create_model("deepacg_emd", overrides=TINY | dict.fromkeys(caps, 10**9))


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("default", {"steps.tokens.width": 30_000}),
        ("default", {"steps.tokens.width": 4096, "steps.tokens.depth": 1000}),
        ("deepacg", {"steps.scam.num_classes": 10**9}),
    ],
)
def test_too_many_parameters_are_refused(recipe, changes):
    with pytest.raises(RecipeError, match=r"steps\.\w+: .* 1,000,000,000 parameters"):
        create_model(recipe, overrides=DEFAULT | changes)


def test_a_users_block_is_limited_by_what_it_makes_and_not_by_its_options(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))

    @register_module("mine")
    class Mine(nn.Module):
        def __init__(self, depth: int = 1, scale: int = 1):
            super().__init__()
            self.gains = nn.ParameterList(torch.empty(1) for _ in range(depth))
            self.scale = torch.tensor(scale).item()  # which the meta device cannot do

        def forward(self, features: Tensor) -> Tensor:
            return features

    def build(**options):
        step = {"block": "mine", "inputs": ["c5"], **options}
        return create_model("deepacg", overrides=TINY | {"steps.matched": step})

    assert build(scale=10**9).steps.matched.scale == 10**9
    with pytest.raises(RecipeError, match="20,000 tensors"):
        build(depth=10**9)
