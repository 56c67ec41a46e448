"""Each row of the papers' ablation tables builds, has the row's blocks, and takes a step."""

from collections import Counter
from pathlib import Path

import pytest
import torch

from cosodkit_models import create_model, list_recipes, load_recipe
from tests.pictures import TINY
from tests.reference.networks import literal_deepacg, literal_topicnet


def topicnet(attention="igp", pooling="gpp", contrastive=True, levels=3):
    per_level = [attention, pooling, "channel_gate"] * levels + ["resize"] * (levels - 1)
    return [*per_level, "fpn", *["side_head"] * 4, "iou_loss", *["contrastive_loss"] * contrastive]


def deepacg(matching="gw_matching", scam=True, eem=True):
    blocks = ["modulated_fpn", "mask_head", "iou_loss", "wbce_loss"]
    blocks += [matching, "add"] if matching else []
    return blocks + ["scam", "class_bce_loss"] * scam + ["eem"] * eem


LEVELS = ["5", "45", "345", "2345", "12345"]
BLOCKS = {
    "topicnet": topicnet(),
    "topicnet3": topicnet(),
    "topicnet_a": topicnet("gam", "group_mean", False),
    "topicnet_b": topicnet("igp", "group_mean", False),
    "topicnet_c": topicnet("gam", "gpp", False),
    "topicnet_d": topicnet("igp", "gpp", False),
    "topicnet_e": topicnet("gam", "group_mean", True),
    "topicnet_f": topicnet("igp", "group_mean", True),
    "topicnet_g": topicnet("gam", "gpp", True),
    "topicnet_h": topicnet("igp", "gpp", True),
    **{f"topicnet_levels{levels}": topicnet(levels=len(levels)) for levels in LEVELS},
    "deepacg": deepacg(),
    "deepacg_no_gw": deepacg(None),
    "deepacg_no_scam": deepacg(scam=False),
    "deepacg_no_gw_scam": deepacg(None, scam=False),
    "deepacg_no_eem": deepacg(eem=False),
    "deepacg_nla": deepacg("nonlocal_matching"),
    "deepacg_emd": deepacg("emd_matching"),
}


def test_every_paper_recipe_is_checked():
    assert {name for name in list_recipes() if name.startswith(("topicnet", "deepacg"))} == {
        *BLOCKS
    }


@pytest.mark.parametrize("name", BLOCKS)
def test_has_its_rows_blocks_and_a_step_trains_them_all(name):
    model = create_model(name, overrides=TINY, class_names="abc")
    nodes = [*model.graph.training_steps, *model.graph.losses]
    assert Counter(node.block for node in nodes) == Counter(BLOCKS[name])

    sizes = [2] * min(model.recipe.train.groups, 3)
    images = torch.rand(sum(sizes), 3, 48, 48)
    losses = model.compute_losses(images, images[:, :1].round(), torch.arange(len(sizes)), sizes)
    before = {key: weight.clone() for key, weight in model.named_parameters()}
    sum(losses.values()).backward()
    torch.optim.Adam(model.parameters()).step()
    assert all(weight.isfinite().all() for weight in model.parameters())
    moved = [key for key, weight in model.named_parameters() if not weight.equal(before[key])]
    owners = [{".".join(key.split(".")[:2]) for key in keys} for keys in (moved, before)]
    assert owners[0] == owners[1]


@pytest.mark.parametrize("name", [name for name in BLOCKS if "_" in name])
def test_an_ablation_keeps_its_papers_backbone_and_training(name):
    ablation, whole = load_recipe(name), load_recipe(name.partition("_")[0])
    assert (ablation.backbone, ablation.train) == (whole.backbone, whole.train)


@pytest.mark.parametrize("levels", LEVELS)
def test_the_levels_of_table_3_are_gated_and_contrasted(levels):
    graph = create_model(f"topicnet_levels{levels}", overrides=TINY).graph
    inputs = {node.name: node.inputs for node in [*graph.training_steps, *graph.losses]}
    names = {key: [[*map(str, each)] for each in inputs[key]] for key in ("decoder", "contrastive")}
    assert names["decoder"] == [[f"z{at}" if at in levels else f"c{at}" for at in "12345"]]
    assert names["contrastive"] == [[f"c{at}" for at in levels], [f"e{at}" for at in levels]]


def test_the_docs_name_every_recipe():
    page = (Path(__file__).parents[2] / "docs/papers.md").read_text("utf-8")
    assert not [name for name in BLOCKS if f"`{name}`" not in page]


@pytest.mark.parametrize(
    ("name", "literal"), [("topicnet", literal_topicnet), ("deepacg", literal_deepacg)]
)
@torch.no_grad()
def test_the_network_equals_its_literal_form(name, literal):
    model = create_model(name, "vgg16", False, overrides={"image_size": 64}).eval()
    images = torch.rand(3, 3, 64, 64)
    expected = literal(model)(images)
    assert (model(images) - expected).abs().max() < 1e-3 * expected.std()
