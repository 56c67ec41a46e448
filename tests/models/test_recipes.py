import tomllib
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn

from cosodkit import list_modules, register_module, registry
from cosodkit_models import create_model, describe, list_recipes, load_recipe
from cosodkit_models.recipe.schema import RecipeError
from tests.compare import assert_same
from tests.pictures import TINY
from tests.reference import dcfm, gconet, topicnet

SMALL = """
output = "mask"
image_size = 32
backbone = { name = "test_resnet", pretrained = false }

[steps]
mask = { block = "mask_head", inputs = ["mixed"] }
mixed = { block = "add", inputs = ["c5", "second"] }
first = { block = "igp", inputs = ["c5"] }
second = { reuse = "first", inputs = ["first"] }
spare = { block = "gam", inputs = ["c1"] }

[losses]
iou = { block = "iou_loss", inputs = ["mask", "target"], weight = 3 }
"""


def write(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def tiny(recipe, **options):
    return create_model(load_recipe(recipe, TINY), **options)


def test_the_papers_settings():
    assert {"topicnet", "topicnet3", "deepacg", "hybrid"} <= set(list_recipes())
    two, three, deepacg = map(load_recipe, ("topicnet", "topicnet3", "deepacg"))
    assert two.backbone.name == deepacg.backbone.name == "vgg16.tv_in1k"
    assert (two.train.groups, three.train.groups, two.train.steps) == (2, 3, 29_100)
    assert (two.backbone.train, two.train.backbone_lr) == ("last_conv", 1e-6)
    assert (deepacg.train.groups, deepacg.train.group_size, deepacg.train.steps) == (6, 5, 140_000)


def test_topicnet_has_the_weights_of_its_release_without_theta_and_phi():
    model = create_model("topicnet", pretrained_backbone=False, overrides={"image_size": 32})
    outside = [*model.steps.parameters(), *model.losses.parameters()]
    assert sum(weight.numel() for weight in outside) == 8_567_815 - 1_179_648
    trained = [name for name, weight in model.backbone.named_parameters() if weight.requires_grad]
    assert trained == ["model.features_28.weight", "model.features_28.bias"]


def paper_batch(recipe, sizes):
    """Return a float64 network, its losses on a random batch, and that batch's results."""
    model = tiny(recipe, class_names="abc").double()
    images = torch.rand(sum(sizes), 3, 48, 48, dtype=torch.float64)
    truth = {"target": images[:, :1].round(), "label": torch.tensor([2, 0])[: len(sizes)]}
    results = model.run(model.graph.training_steps, images, sizes, truth)
    return model, model.compute_losses(images, *truth.values(), sizes), results


def test_gconet_has_its_papers_losses():
    model, losses, results = paper_batch("gconet", [2, 2])
    gam, head, x = model.steps.r5, model.losses.collaborating, results["c5"]
    e = [topicnet.gam(half, gam.query, gam.key, gam.output).mean((0, 2, 3)) for half in x.chunk(2)]
    parts = *x.chunk(2), *e, *results["target"].chunk(2), head.hidden, head.output
    classes = gconet.classification_loss(x, [2, 2, 0, 0], *model.steps.classes.parameters())
    assert list(losses) == ["iou", "collaborating", "classes"]
    assert_same(losses["collaborating"], 250 * gconet.collaborating_loss(*parts))
    assert_same(losses["classes"], 3 * classes)


def test_dcfm_has_its_papers_losses():
    model, losses, results = paper_batch("dcfm", [3])
    target, sides = results["target"], [results[n] for n in ("mask", "side2", "side3", "side4")]
    masks = [nn.functional.interpolate(side, 48, mode="bilinear").sigmoid() for side in sides]
    expected = sum(dcfm.iou_loss(mask, target) for mask in masks)
    expected += 0.1 * dcfm.self_contrastive_loss(results["c5"], target, model.steps.proto)
    assert_same(sum(losses.values()), expected)


def test_dcfm_starts_unsaturated_at_its_papers_map_size():
    model = tiny("dcfm", overrides={"image_size": 112, "backbone.levels": [1, 1, 2, 2, 2]})
    results = model.run(model.graph.inference_steps, torch.rand(2, 3, 112, 112), None, {})
    assert results["c5"].shape[2:] == (14, 14)
    assert results["mask"].abs().max() < 10


def test_the_comparison_has_every_consensus_block_and_each_row_trains():
    path = Path(__file__).parents[1] / "benchmarks" / "comparison.toml"
    rows, compared = tomllib.loads(path.read_text()), set()
    small = {"image_size": 48, "train.image_size": 48, "backbone.levels": [1, 1, 2, 2, 2]}
    base = load_recipe(path.with_name(rows.pop("base")), TINY | small)
    rows.pop("common", None)
    for changes in rows.values():
        model, images = create_model(base, overrides=changes), torch.rand(3, 3, 48, 48)
        losses = model.compute_losses(images, images[:, :1].round(), torch.arange(2), [2, 1])
        sum(losses.values()).backward()
        assert all(w.grad.isfinite().all() for w in model.parameters() if w.requires_grad)
        compared |= {step.block for step in model.graph.inference_steps}
    own = [name for name in list_modules() if registry.is_loaded(name)]
    assert {name for name in own if registry.registration(name).kind == "consensus"} <= compared


def test_steps_are_ordered_shared_pruned_and_weighted(tmp_path):
    model = create_model(write(tmp_path, "small.toml", SMALL)).eval()
    assert list(model.steps) == ["first", "mixed", "mask"]
    images, target = torch.rand(2, 3, 32, 32), torch.ones(2, 1, 32, 32)
    c5 = model.backbone(model.backbone.prepare(images))["c5"]
    logits = model.steps.mask(c5 + model.steps.first(model.steps.first(c5)))
    torch.testing.assert_close(model(images), logits.expand(2, 1, 32, 32))
    losses = model.compute_losses(images, target, torch.tensor([0]))
    torch.testing.assert_close(losses["iou"], 3 * (1 - logits.sigmoid().mean()))


def test_steps_that_only_losses_need_do_not_run_at_inference():
    model, calls = tiny("topicnet"), []
    model.steps.side2.register_forward_hook(lambda *_: calls.append(1))
    images = torch.rand(2, 3, 20, 20)
    model(images)
    assert not calls
    model.compute_losses(images, images[:, :1], torch.arange(2), [1, 1])
    assert calls == [1]


def test_extends_merges_tables_and_replaces_lists_and_blocks(tmp_path):
    (tmp_path / "sub").mkdir()
    write(tmp_path, "parent.toml", 'extends = "deepacg"\nsteps.matched.alpha = 0.5')
    child = """
    extends = "../parent.toml"
    remove = ["losses.classes"]
    train.optimizer.lr = 0.5
    steps.matched = { epsilon = 0.1 }
    steps.mask.inputs = ["decoder.fine"]
    losses.iou = { block = "dice_loss", inputs = ["mask", "target"] }
    """
    recipe = load_recipe(write(tmp_path / "sub", "child.toml", child))
    assert (recipe.train.optimizer.lr, recipe.train.optimizer.weight_decay) == (0.5, 1e-6)
    assert recipe.steps["matched"] == {
        "block": "gw_matching",
        "inputs": ["c5"],
        "alpha": 0.5,
        "epsilon": 0.1,
    }
    assert recipe.losses["iou"] == {"block": "dice_loss", "inputs": ["mask", "target"]}
    assert list(recipe.losses) == ["iou", "wbce"]
    assert "edges" not in tiny(recipe).steps


def test_overrides_aliases_and_removals():
    overrides = [
        "steps.matched=c5",
        'steps.decoder.inputs=[["c1", "c3", "top"]]',
        "train.optimizer.lr=1e-3",
        "train.augmentation={flip = 1}",
    ]
    model = tiny("deepacg", overrides=overrides, remove=["losses.classes"])
    assert list(model.steps) == ["top", "decoder", "edges", "mask"]
    assert (model.recipe.train.optimizer.lr, model.recipe.train.augmentation.flip) == (1e-3, 1)
    assert model(torch.rand(2, 3, 9, 9)).shape == (2, 1, 9, 9)


def test_a_step_whose_reader_is_removed_and_an_inherited_option_are_no_mistakes(tmp_path):
    child = """
    extends = "deepacg"
    steps.mask2 = { block = "mask_head", inputs = ["decoder.coarse"] }
    losses.extra = { block = "iou_loss", inputs = ["mask2", "target"] }
    train.schedule.name = "cosine"
    """
    recipe = load_recipe(write(tmp_path, "child.toml", child), remove=["losses.extra"])
    assert "mask2" not in tiny(recipe).steps


def test_num_classes_follows_the_class_names():
    assert tiny("deepacg").steps.scam.classifier.out_features == 78
    assert tiny("deepacg", class_names="abc").steps.scam.classifier.out_features == 3
    fixed = tiny("deepacg", class_names="abc", overrides=["steps.scam.num_classes=9"])
    assert fixed.steps.scam.classifier.out_features == 9


def test_a_users_block_gets_its_widths(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))

    @register_module("mine")
    class Mine(nn.Module):
        def __init__(self, channels: int, guide_channels: int, kernel: tuple[int, int] = (1, 1)):
            super().__init__()
            self.given = channels, guide_channels, kernel

        def forward(self, features: Tensor, guide: Tensor) -> Tensor:
            return features

    step = {"block": "mine", "inputs": ["c5", "image"], "kernel": [3, 1]}
    assert tiny("deepacg", overrides={"steps.matched": step}).steps.matched.given == (96, 3, (3, 1))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps.scam.block=scamm", "steps.scam.block: Unknown block 'scamm'. Did you mean 'scam'"),
        (
            "steps.matched.epsilom=0.1",
            "steps.matched: Unknown key 'epsilom'. Did you mean 'epsilon'",
        ),
        ('steps.mask={block="mask_head", input=["c5"]}', "Did you mean 'inputs'"),
        ('steps.mask={blok="mask_head", inputs=["c5"]}', "Did you mean 'block'"),
        ('steps.scam.inputs=["mached"]', "Unknown input 'mached'. Did you mean 'matched'"),
        ('steps.mask.inputs=["decoder.fnie"]', "Unknown field 'fnie'. Did you mean 'fine'"),
        ('steps.mask.inputs=["edges.fine"]', "Unknown field 'fine'"),
        ("steps.matchd=c5", "steps.matchd is new, and nothing reads it. Did you mean 'matched'"),
        ("steps.matchd.alpha=0.5", "Did you mean 'matched'"),
        ("losses.iuo.weight=2", "Did you mean 'iou'"),
        ("losses.iou.wieght=2", "Did you mean 'weight'"),
        ("losses.iou.weight=-1", "weight = -1"),
        ("losses.iou.form=minimax", "losses.iou.form: Input should be 'product' or 'minmax'"),
        ('losses.iou.inputs=["target", "mask"]', "give the logits first"),
        ("train.optimizer.momentum=0.5", "momentum does nothing for 'adam'"),
        ("output=msk", "Did you mean 'mask'"),
        ("train.stpes=3", "train: Unknown key 'stpes'. Did you mean 'steps'"),
        ("trian.steps=3", "Did you mean 'train'"),
        ("train.optimizer.name=adma", "train.optimizer.name: Input should be 'adam'"),
        ("train.steps=0", "train.steps: Input should be greater than 0, not 0"),
        ("train.steps=true", "train.steps: Input should be a valid integer"),
        ("steps.matched.steps=many", "steps.matched.steps: Input should be a valid integer"),
        ('steps.scam.inputs=["c4", "c5"]', r"has 2 entries, but SCAM takes \(features\)"),
        ('steps.matched.inputs=["top"]', "form a cycle"),
        ("steps.matched=matched", "form a cycle"),
        ('steps.mask.inputs=["target"]', "depends on 'target'"),
        ('steps.c5={block="igp", inputs=["c4"]}', "reserved"),
        ('steps.top={reuse="scan", inputs=["c5"]}', "Did you mean 'scam'"),
        ("steps.scam.inputs=[c5]", "need quotes"),
        ("train.steps", "KEY=VALUE"),
    ],
)
def test_mistakes_are_refused_when_the_recipe_is_read(override, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe("deepacg", [override])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("backbone.name=resnet19", "Did you mean 'resnet1"),
        ("backbone.name=resnet18.tv_in1", "Did you mean 'resnet18.tv_in1k'"),
        ('backbone.train=["layr4"]', "Did you mean 'layer4'"),
        ("backbone.levels=[4, 3, 2, 1, 0]", "fine to coarse"),
        ("steps.matched.epsilon=0", "steps.matched: epsilon=0"),
        ('steps.top.inputs=["c1", "c5"]', "steps.top: other has shape"),
        ("output=edges", "not a map of logits"),
        ('losses.iou={block="igp", inputs=["c5"]}', "igp is not a loss"),
    ],
)
def test_mistakes_are_refused_when_the_network_is_built(override, message):
    with pytest.raises(RecipeError, match=message):
        tiny("deepacg", overrides=[override])


def test_unusable_files_are_named(tmp_path):
    for source, message in [
        ("topicnt", "Did you mean 'topicnet'"),
        (tmp_path / "none.toml", "no recipe file"),
        (write(tmp_path, "loop.toml", 'extends = "loop.toml"'), "extends itself"),
        (write(tmp_path, "broken.toml", "[steps"), "broken.toml is not TOML"),
        (write(tmp_path, "key.toml", 'extend = "deepacg"'), "Did you mean 'extends'"),
        (
            write(tmp_path, "cut.toml", 'extends = "deepacg"\nremove = ["losses.clases"]'),
            "'classes'",
        ),
    ]:
        with pytest.raises(RecipeError, match=message):
            load_recipe(source)


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "windows.toml").write_bytes(SMALL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe(tmp_path / "windows.toml") == load_recipe(write(tmp_path, "a.toml", SMALL))


def test_describe_gives_shapes_and_marks_training_steps():
    lines = describe("topicnet", TINY).splitlines()
    assert "  r5 = igp(c5) -> 96x2x2, 18,432 weights" in lines
    assert any(line.startswith("  side2 =") and line.endswith("training only") for line in lines)
